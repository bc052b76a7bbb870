//! Faults of a whole node. Each test breaks both nodes at once, in different ways.

use e2e::*;

const CONFIG: &str = "/etc/containerd/config.toml";

fn config_with(node: Node, old: &str, new: &str) -> String {
    let config = node.sh(&format!("cat {CONFIG}"));
    assert!(config.contains(old), "{config}");
    config.replace(old, new)
}

#[test]
fn settings_that_containerd_takes_at_its_start_are_diagnosed() {
    let namespace = Namespace::create();
    namespace.cases(&[
        ("pause", &|case| {
            let config = config_with(NODE1, "pause:1", "pause:v1");
            let broken = NODE1.restart("runtime", &[], Some((CONFIG, &config)));
            case.workload(&case.image(OPEN)).on(NODE1).pod();
            let found = case.confirmed("TagNotFound", "pause image");
            found.lies_in("Unknown", "Node").mentions("fixes", &format!("sandbox image to {OPEN}/pause:1"));
            assert_eq!(found["spec"]["image"], format!("{OPEN}/pause:v1"));

            drop(broken);
            case.now_starts(&case.image(OPEN), NODE1);
        }),
        ("node2", &|_| {
            let _restored = Undo::new(|| drop(cluster(&["restart", "node2-runtime"])));
            let edited = namespace.case("edited");
            let upstream = "edited.nowhere.test";
            let _mirror =
                NODE2.write(&format!("/etc/containerd/new/{upstream}/hosts.toml"), &format!("[host.'{OPEN}']"));
            let _config = NODE2.write(CONFIG, &config_with(NODE2, "containerd/certs.d", "containerd/new"));
            edited.workload(&edited.image(upstream)).on(NODE2).pod();
            let reminder = format!("reads {CONFIG} only when it starts");
            let found = edited.wait_for("a reminder", |found| found["status"].to_string().contains(&reminder));
            println!("edited: {}", found.brief());
            found.mentions("cause", "DnsFailure");

            a_dead_proxy_is_named(&namespace);
            edited.now_starts(&edited.image(upstream), NODE2);
        }),
    ]);
}

/// Ends with the restart that its fixes ask for.
fn a_dead_proxy_is_named(namespace: &Namespace) {
    let drop_in = "/etc/systemd/system/containerd.service.d/proxy.conf";
    let proxy = format!("{HUB}:{}", unused_port());
    let variable = format!("HTTPS_PROXY=http://{USER}:{PASSWORD}@{proxy}");
    let file = NODE2.write(drop_in, &format!("[Service]\nEnvironment=\"{variable}\"\n"));
    let _restarted = NODE2.restart("runtime", &[&variable], None);

    let case = namespace.case("proxy");
    case.workload(&case.image(OPEN)).on(NODE2).pod();
    case.confirmed("ProxyFailure", &format!("{proxy}, set in {drop_in}")).lies_in("Node", "Node");

    drop(file);
    let case = namespace.case("in-no-file");
    case.workload(&case.image(OPEN)).on(NODE2).pod();
    let found = case.confirmed("ProxyFailure", "No file that the agent reads on node node2 sets a proxy");
    found.mentions("summary", &proxy).mentions("fixes", "restart the runtime on node node2");
}

#[test]
fn a_nodes_own_limits_are_not_blamed_on_the_registry() {
    Namespace::create().cases(&[
        ("disk", &|case| {
            let downloads = "/var/lib/containerd/io.containerd.content.v1.content/ingest";
            NODE1.sh(&format!(
                "mount -t tmpfs -o size=4k full {downloads}; head -c 4096 /dev/zero >{downloads}/.filler"
            ));
            let full = Undo::new(move || drop(NODE1.sh(&format!("umount --lazy {downloads}"))));
            case.workload(&case.image(OPEN)).on(NODE1).pod();
            case.confirmed("NodeDiskFull", "disk space").lies_in("Node", "Node");

            drop(full);
            case.now_starts(&case.image(OPEN), NODE1);
        }),
        ("qps", &|case| {
            let limited = NODE2.restart("kubelet", &["--registry-qps=1", "--registry-burst=1"], None);
            // Pulls of missing tags end at once, so they follow each other within a second on any machine.
            let tags = ["a", "b", "c", "d"];
            let containers = tags.map(|tag| json!({"name": tag, "image": case.repository().at(OPEN, tag)}));
            case.workload("").edit(|spec| spec["containers"] = json!(containers)).on(NODE2).pod();
            let found = case.wait_for("kubelet's limit", |found| found.status("cause") == "PullQpsExceeded");
            // Kubelet's next try may get as far as the missing tag.
            expect_change();
            println!("qps: {}", found.brief());
            found.lies_in("Node", "Node").mentions("confidence", "Confirmed").has("ActionRequired", "False");
            found.mentions("fixes", "registryPullQPS");

            let _images = tags.map(|tag| case.repository().push(tag));
            drop(limited);
            case.namespace.wait_for_running(case.name);
        }),
    ]);
}
