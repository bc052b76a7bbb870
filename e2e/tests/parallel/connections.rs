//! Pulls that fail before any HTTP: DNS, TCP and TLS.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use e2e::*;

/// A TCP port of the hub, and its `host:port`.
fn listen() -> (TcpListener, String) {
    let port = unused_port();
    (TcpListener::bind((HUB, port)).unwrap(), format!("r{port}.reg.test:{port}"))
}

#[test]
fn network_faults_are_told_apart() {
    Namespace::create().cases(&[
        ("dns", &|case| {
            let sidecar = json!({"name": "sidecar", "image": case.image(OPEN)});
            let image = case.repository().at("public.nowhere.test", "1");
            case.workload(&image).edit(|spec| spec["containers"].as_array_mut().unwrap().push(sidecar)).pod();
            case.confirmed("DnsFailure", "public.nowhere.test")
                .has("ActionRequired", "True")
                .mentions("notes", "other images come from open.reg.test");
        }),
        ("refused", &|case| {
            let host = format!("closed.reg.test:{}", unused_port());
            case.workload(&case.repository().at(&host, "1")).pod();
            case.confirmed("ConnectionRefused", &host).mentions("scope", "Cluster");
        }),
        ("reset", &|case| {
            let front = Front::start(|_| Reply::Reset);
            case.workload(&case.repository().at(&front.host, "1")).pod();
            case.confirmed("ConnectionReset", &front.host);
        }),
        ("silent", &|case| {
            let (_listener, host) = listen();
            case.workload(&case.repository().at(&host, "1")).pod();
            case.confirmed("ConnectionTimeout", "the TLS handshake never completes");
            // The port closes.
            expect_change();
        }),
        ("dropped", &|case| {
            let front = Front::start(|_| Reply::Forward);
            let _rule = NODE1.firewall(&format!("tcp dport {} drop", front.port));
            case.workload(&case.image(&front.host)).on(NODE1).pod();
            case.confirmed("ConnectionTimeout", &front.host).mentions("scope", "Node").has("NodeHealthy", "False");
        }),
    ]);
}

#[test]
fn tls_faults_are_told_apart() {
    let serve = |case: &Case, certificate, cause, words| {
        let front = Front::with_certificate(certificate, |_| Reply::Forward);
        case.workload(&case.repository().at(&front.host, "1")).pod();
        case.confirmed(cause, words).mentions("summary", &front.host).has("Authorized", "Unknown");
    };
    Namespace::create().cases(&[
        ("untrusted", &|case| serve(case, Some(Certificate::Untrusted), "CertificateUntrusted", "e2e untrusted CA")),
        ("self-signed", &|case| serve(case, Some(Certificate::SelfSigned), "CertificateUntrusted", "self-signed")),
        ("expired", &|case| serve(case, Some(Certificate::Expired), "CertificateExpired", "expired at 2021-01-01")),
        ("early", &|case| serve(case, Some(Certificate::NotYetValid), "CertificateExpired", "before 2090-01-01")),
        ("name", &|case| serve(case, Some(Certificate::WrongName), "CertificateNameMismatch", "other.example.test")),
        ("plain", &|case| serve(case, None, "PlainHttpRegistry", "speaks plain HTTP")),
        ("alert", &|case| {
            const HANDSHAKE_FAILURE: [u8; 7] = [21, 3, 3, 0, 2, 2, 40];
            let (listener, host) = listen();
            thread::spawn(move || {
                for mut socket in listener.incoming().flatten() {
                    socket.read(&mut [0; 8192]).and_then(|_| socket.write_all(&HANDSHAKE_FAILURE)).ok();
                }
            });
            case.workload(&case.repository().at(&host, "1")).pod();
            case.confirmed("TlsHandshakeFailed", &host);
        }),
    ]);
}
