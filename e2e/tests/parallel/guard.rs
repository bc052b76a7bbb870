//! Probes stay out of a denied range. The only one used is the harness's own, which holds the test's server.

use e2e::*;

fn denied_server() -> Front {
    let port = unused_port();
    Front::at(&format!("r{port}.denied.test"), port, Some(Certificate::Trusted), |_| {
        Reply::error(500, "UNKNOWN", "inside")
    })
}

/// The runtime's own requests show that the way is open.
fn stays_out(case: &Case, registry: &Front, denied: &Front) {
    case.namespace.pull_secret(case.name, &registry.host, USER, PASSWORD);
    case.workload(&case.repository().at(&registry.host, "1")).secrets(&[case.name]).pod();
    let diagnosis = case.wait_for("the controller and an agent to decline", |diagnosis| {
        let declined = diagnosis.list("probes").iter().filter(|probe| probe.to_string().contains("in a denied range"));
        let from: String = declined.map(|probe| api::text(&probe["from"])).collect();
        from.contains("Cluster") && from.contains("Node/")
    });
    println!("{}: {}", case.name, diagnosis.brief());
    assert_eq!(diagnosis.status("cause"), "RegistryError");
    let requests = denied.requests();
    assert!(!requests.is_empty() && requests.iter().all(Request::is_from_runtime), "{requests:#?}");
}

#[test]
fn no_name_realm_or_redirect_leads_into_a_denied_range() {
    Namespace::create().cases(&[
        ("name", &|case| {
            let denied = denied_server();
            stays_out(case, &denied, &denied);
        }),
        ("realm", &|case| {
            let denied = denied_server();
            let challenge = format!("Bearer realm=\"{}/token\"", denied.url());
            let registry =
                Front::start(move |_| Reply::error(401, "UNAUTHORIZED", "").header("www-authenticate", &challenge));
            stays_out(case, &registry, &denied);
        }),
        ("redirect", &|case| {
            let denied = denied_server();
            let url = denied.url();
            stays_out(case, &Front::start(move |request| Reply::redirect(&format!("{url}{}", request.path))), &denied);
        }),
    ]);
}
