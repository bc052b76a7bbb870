//! A node's mirrors, and files that its runtime or the agent can't use.

use e2e::*;

/// A registry that no node can reach, and that no other test names.
fn unreachable() -> String {
    format!("r{}.nowhere.test", unused_port())
}

fn mirror(host: &str) -> String {
    format!("[host.\"https://{host}\"]\n")
}

fn file_of(registry: &str) -> String {
    Runtime::get().mirror_file(registry)
}

#[test]
fn a_failing_mirror_is_named_with_its_file() {
    Namespace::create().cases(&[
        ("down", &|case| {
            let upstream = unreachable();
            let port = unused_port();
            let down = format!("mirror.reg.test:{port}");
            let _files = [NODE1, NODE2].map(|node| node.mirror(&upstream, &down));
            let image = case.image(&upstream);
            case.workload(&image).on(NODE1).pod();
            let found = case.confirmed("ConnectionRefused", &format!("the mirror {down}"));
            found.lies_in("Cluster", "Registry").mentions("summary", &file_of(&upstream));

            let _started = Front::at("mirror.reg.test", port, Some(Certificate::Trusted), |_| Reply::Forward);
            case.now_starts(&image, NODE1);
        }),
        ("retired", &|case| {
            let upstream = unreachable();
            let down = format!("mirror.reg.test:{}", unused_port());
            let _files = [(NODE1, &*down), (NODE2, OPEN)].map(|(node, host)| node.mirror(&upstream, host));
            case.workload(&case.image(&upstream)).on(NODE1).pod();
            let found = case.confirmed("ConnectionRefused", "It works from node node2");
            found.lies_in("Node", "Node").mentions("fixes", &file_of(&upstream));
        }),
        ("lacks-tag", &|case| {
            let upstream = unreachable();
            let _files = [NODE1, NODE2].map(|node| node.mirror(&upstream, OPEN));
            case.repository().push("old");
            let image = case.repository().at(&upstream, "2");
            case.workload(&image).on(NODE1).pod();
            let found = case.confirmed("TagNotFound", &format!("the mirror {OPEN}"));
            found.lies_in("Cluster", "Registry").mentions("summary", &file_of(&upstream));
            found.mentions("fixes", &format!("Copy the image to the mirror {OPEN}"));

            expect_change();
            case.repository().push("2");
            case.now_starts(&image, NODE1);
        }),
        ("bystander", &|case| {
            let upstream = Front::start(|_| Reply::Forward);
            let down = format!("mirror.reg.test:{}", unused_port());
            let _files = [NODE1, NODE2].map(|node| node.mirror(&upstream.host, &down));
            case.repository().push("1.0");
            case.workload(&case.repository().at(&upstream.host, "v1.0")).on(NODE1).pod();
            let found = case.confirmed("TagNotFound", "v1.0");
            found.lies_in("Cluster", "Workload").mentions("notes", &down);
            case.is_fixed_by(&found, true);
        }),
        ("untrusted", &|case| {
            let upstream = unreachable();
            let front = Front::with_certificate(Some(Certificate::Untrusted), |_| Reply::Forward);
            let _files = [NODE1, NODE2].map(|node| node.mirror(&upstream, &front.host));
            let image = case.image(&upstream);
            case.workload(&image).on(NODE1).pod();
            let found = case.confirmed("CertificateUntrusted", &format!("the mirror {}", front.host));
            found.lies_in("Cluster", "Node");

            if Runtime::get() == Runtime::CriO {
                NODE1.run_fix(&found);
                return case.now_starts(&image, NODE1);
            }
            let _ca = NODE1.write(found.advised(" as ", ", and"), &untrusted_ca_pem());
            let _named = NODE1.hosts_toml(&upstream, &(mirror(&front.host) + found.advised("and set ", " for ")));
            case.now_starts(&image, NODE1);
        }),
    ]);
}

#[test]
fn the_https_fallback_of_an_http_endpoint_is_not_blamed() {
    let namespace = Namespace::create();
    let case = namespace.case("web");
    let front = Front::with_certificate(None, |_| Reply::Forward);
    let _files = [NODE1, NODE2].map(|node| node.mirror(&front.host, &front.url()));
    case.repository().push("1.0");
    case.workload(&case.repository().at(&front.host, "v1.0")).on(NODE1).pod();
    case.is_fixed_by(&case.confirmed("TagNotFound", "1.0 does"), true);
}

#[test]
fn a_file_that_the_runtime_cannot_use_is_the_cause() {
    if Runtime::get() == Runtime::CriO { half_a_client_certificate() } else { invalid_hosts_toml() }
}

/// An invalid registries.conf would stop the pulls of every other test.
fn half_a_client_certificate() {
    let namespace = Namespace::create();
    let case = namespace.case("web");
    let front = Front::start(|_| Reply::Forward);
    let file = format!("/etc/containers/certs.d/{}/client.cert", front.host);
    let half = NODE1.write(&file, &front.certificate);
    let image = case.image(&front.host);
    case.workload(&image).on(NODE1).pod();
    case.confirmed("RuntimeConfigInvalid", &file).lies_in("Node", "Node");

    drop(half);
    case.now_starts(&image, NODE1);
}

fn invalid_hosts_toml() {
    let broken = |case: &Case, content: &str, words: &str| {
        let upstream = unreachable();
        let _files = [(NODE1, content), (NODE2, &mirror(OPEN))].map(|(node, text)| node.hosts_toml(&upstream, text));
        let image = case.image(&upstream);
        case.workload(&image).on(NODE1).pod();
        let found = case.confirmed("RuntimeConfigInvalid", words);
        found.lies_in("Node", "Node").mentions("summary", &format!("/etc/containerd/certs.d/{upstream}/"));

        let _corrected = NODE1.hosts_toml(&upstream, &mirror(OPEN));
        case.now_starts(&image, NODE1);
    };
    Namespace::create().cases(&[
        ("syntax", &|case| broken(case, &format!("\n[host.\"https://{OPEN}\"\n"), "is not valid TOML (line 2)")),
        ("absent-ca", &|case| broken(case, &(mirror(OPEN) + "ca = 'gone.crt'"), "gone.crt does not exist")),
        ("only-server", &|case| {
            let content = format!("server = 'https://{OPEN}'\n");
            if Runtime::get() == Runtime::Containerd1 {
                return broken(case, &content, "has no [host] table");
            }
            let upstream = unreachable();
            let _file = NODE1.hosts_toml(&upstream, &content);
            case.now_starts(&case.image(&upstream), NODE1);
        }),
        ("everywhere", &|case| {
            let upstream = unreachable();
            let _files = [NODE1, NODE2].map(|node| node.hosts_toml(&upstream, "[host"));
            case.workload(&case.image(&upstream)).on(NODE1).pod();
            case.confirmed("RuntimeConfigInvalid", &file_of(&upstream)).lies_in("Cluster", "Node");
        }),
        ("harmless", &|case| {
            let upstream = Front::start(|_| Reply::Forward);
            let _file = NODE1.hosts_toml(&upstream.host, "[host");
            case.repository().push("old");
            case.workload(&case.repository().at(&upstream.host, "2")).on(NODE1).pod();
            case.confirmed("TagNotFound", "2").mentions("notes", "hosts.toml is not valid TOML");
        }),
    ]);
}
