//! A registry goes down under 300 images, stays down, and comes back.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::thread;
use std::time::{Duration, Instant};

use e2e::*;

use crate::report;
use crate::stage::{self, Stage};
use crate::work::Work;

const IMAGES: usize = 300;
const NAMESPACES: usize = 30;
const DOWN_MINUTES: u64 = 2;
const NAME: &str = "outage.reg.test";

pub fn run() {
    let port = unused_port();
    let repository = Repository { name: "outage/app".to_owned() };
    let image = |n: usize| repository.at(&format!("{NAME}:{port}"), &format!("t{n}"));
    let namespace = |n: usize| format!("team-{}", n % NAMESPACES);
    // One by one, since the registry fails pushes that run side by side in one repository.
    (0..IMAGES).for_each(|n| drop(repository.push(&format!("t{n}"))));
    let first = Namespace::create();
    first.workload("first", &image(0)).pod();
    let error = first.wait_for_pull_error("first");
    drop(first);
    let _stage = Stage::set();
    let _agent = stage::node_with_agent("watched");
    (0..NAMESPACES).for_each(|n| stage::namespace(&namespace(n)));
    stage::in_parallel(IMAGES, |n| stage::workload_in(&namespace(n), &format!("w{n}"), &image(n), &["watched".into()]));

    let count = |holds: &dyn Fn(&Value) -> bool| {
        thread::sleep(Duration::from_millis(500));
        let diagnoses = api::list("/apis/pulldoctor.dev/v1alpha1/pulldiagnoses");
        diagnoses.iter().filter(|found| holds(&found["status"])).count()
    };
    let start = Instant::now();
    stage::in_parallel(IMAGES, |n| {
        let error = error.replace(&image(0), &image(n)).replace("manifests/t0", &format!("manifests/t{n}"));
        stage::fail_with(&namespace(n), &format!("w{n}-0"), &image(n), &error);
    });
    wait_until("every diagnosis", || count(&|status| status["confidence"] == "Confirmed") == IMAGES);
    let seconds = start.elapsed().as_secs_f64();
    report("all 300 confirmed", format!("after {seconds:.1} s"), "10 s", seconds <= 10.0);
    wait_until("every count", || count(&|status| status["outage"]["workloadCount"] == IMAGES) == IMAGES);
    println!("       all tell of the other 299 after {:.0} s", start.elapsed().as_secs_f64());

    let most = count_connections(port).into_values().max().unwrap_or_default() as f64 / DOWN_MINUTES as f64;
    report("connections from each position", format!("at most {most:.1} a minute"), "15", most <= 15.0);

    let before = Work::so_far();
    let registry = Front::at(NAME, port, Some(Certificate::Trusted), |_| Reply::Forward);
    let start = Instant::now();
    wait_until("the first probe", || !registry.requests().is_empty());
    println!("       a probe has found it after {:.1} s", start.elapsed().as_secs_f64());
    wait_until("the outage's end", || count(&|status| status["state"] == "Failing") == 0);
    let seconds = start.elapsed().as_secs_f64();
    report("none still Failing", format!("{seconds:.1} s after the registry's return"), "15 s", seconds <= 15.0);
    println!("       each: {:.1} requests to the registry", registry.requests().len() as f64 / IMAGES as f64);
    Work::print_since(&before, IMAGES);
}

/// The port stays closed, so the kernel counts what knocks there.
fn count_connections(port: u16) -> BTreeMap<IpAddr, usize> {
    sh(&format!(
        "nft 'add table ip outage; add set ip outage sources {{ type ipv4_addr; flags dynamic; counter; }};
        add chain ip outage input {{ type filter hook input priority 0; }};
        add rule ip outage input tcp dport {port} tcp flags syn update @sources {{ ip saddr }}'"
    ));
    thread::sleep(Duration::from_secs(60 * DOWN_MINUTES));
    let listed: Value =
        sh("nft --json list set ip outage sources && nft delete table ip outage").parse().expect("JSON");
    let sources = api::items(&listed["nftables"][1]["set"]["elem"]).iter().map(|source| &source["elem"]);
    let count = |source: &Value| {
        let packets = source["counter"]["packets"].as_u64().expect("a source has a count");
        (api::text(&source["val"]).parse().expect("a source is an address"), packets as usize)
    };
    let counts: BTreeMap<_, _> = sources.map(count).collect();
    assert!(!counts.is_empty(), "nothing was counted: {listed}");
    counts
}
