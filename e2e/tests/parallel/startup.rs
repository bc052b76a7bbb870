//! A controller that can't work says why. A missing definition is among the serial faults.

use e2e::*;

#[test]
fn a_missing_permission_is_named() {
    let namespace = Namespace::create();
    assert_eq!(
        Replica::startup_error(&namespace),
        format!("missing permission to get leases, create leases, update leases in namespace {namespace}")
    );

    namespace.kubectl("create role leases --verb get,create,update --resource leases");
    namespace.kubectl(&format!("create rolebinding leases --role leases --serviceaccount {namespace}:default"));
    let error = Replica::startup_error(&namespace);
    assert!(error.starts_with("missing permission to list pods, watch pods"), "{error}");
    assert!(error.ends_with("update pulldiagnoses/status across the cluster"), "{error}");
}

#[test]
fn a_bad_flag_is_named_with_what_it_takes() {
    for (flag, words) in [
        ("--retention=soon", "expected a duration"),
        ("--recheck-interval=0s", "expected at least 1s"),
        ("--deny-range=10.210.9.1", "expected a range"),
        ("--watch-namespace=Shop", "expected a Kubernetes name"),
        ("--max-diagnoses-per-namespace=0", "expected a number"),
        ("--log-level=loud", "trace"),
        ("--extra-ca-file=/absent.pem", "/absent.pem"),
        ("--proxy=socks5://user:e2e-planted-password@proxy.reg.test", "http://"),
    ] {
        let output = pulldoctor(&["controller", flag], "");
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && stderr.contains(words) && !stderr.contains(PASSWORD), "{flag}: {stderr}");
    }
}
