//! Faults of a whole node. Each test breaks both nodes at once, in different ways.

use e2e::*;

fn config_with(node: Node, old: &str, new: &str) -> String {
    let config = node.sh(&format!("cat {}", Runtime::get().config()));
    assert!(config.contains(old), "{config}");
    config.replace(old, new)
}

/// Names a mirror in a file that the runtime has yet to read, and gives that file.
fn edit_without_restart(upstream: &str) -> (String, Vec<Undo>) {
    let runtime = Runtime::get();
    if runtime == Runtime::CriO {
        let file = runtime.mirror_file(upstream);
        let mirror =
            NODE2.write(&file, &format!("[[registry]]\nlocation = '{upstream}'\nmirror = [{{location = '{OPEN}'}}]"));
        return (file, vec![mirror]);
    }
    let mirror = NODE2.write(&format!("/etc/containerd/new/{upstream}/hosts.toml"), &format!("[host.'{OPEN}']"));
    let config = NODE2.write(runtime.config(), &config_with(NODE2, "containerd/certs.d", "containerd/new"));
    (runtime.config().to_owned(), vec![mirror, config])
}

#[test]
fn settings_that_the_runtime_takes_at_its_start_are_diagnosed() {
    let namespace = Namespace::create();
    namespace.cases(&[
        ("pause", &|case| {
            let config = config_with(NODE1, "pause:1", "pause:v1");
            let broken = NODE1.restart("runtime", &[], Some((Runtime::get().config(), &config)));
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
            let (file, _edits) = edit_without_restart(upstream);
            edited.workload(&edited.image(upstream)).on(NODE2).pod();
            let reminder = format!("reads {file} only when it starts");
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
    let unit = if Runtime::get() == Runtime::CriO { "crio" } else { "containerd" };
    let drop_in = format!("/etc/systemd/system/{unit}.service.d/proxy.conf");
    let proxy = format!("{HUB}:{}", unused_port());
    let variable = format!("HTTPS_PROXY=http://{USER}:{PASSWORD}@{proxy}");
    let file = NODE2.write(&drop_in, &format!("[Service]\nEnvironment=\"{variable}\"\n"));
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
            let downloads = match Runtime::get() {
                Runtime::CriO => "/var/lib/containers/downloads",
                _ => "/var/lib/containerd/io.containerd.content.v1.content/ingest",
            };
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

/// On containerd the cache stands before every registry, so this can't run beside other tests.
#[test]
fn the_miss_of_a_cache_on_the_node_is_no_evidence() {
    let namespace = Namespace::create();
    let case = namespace.case("web");
    let upstream = "regsitry.nowhere.test";
    let cache = Front::with_certificate(None, |_| Reply::new(404, "text/plain", ""));
    let _relay = NODE1.nft("nat hook output", &format!("tcp dport 30020 dnat ip to {HUB}:{}", cache.port));
    let registry = if Runtime::get() == Runtime::CriO { upstream } else { "_default" };
    let _file = NODE1.mirror(registry, &format!("http://{}:30020", NODE1.address));
    case.workload(&case.image(upstream)).on(NODE1).pod();
    let found = case.confirmed("DnsFailure", upstream);
    assert!(!found["status"]["fixes"].to_string().contains("Copy the image"), "{found:?}");
    assert!(cache.requests().iter().any(Request::is_from_runtime));
}

/// On CRI-O such a file may be about any registry, so this can't run beside other tests.
#[test]
fn a_file_that_the_agent_cannot_read_is_a_note() {
    let restarts = || NODE2.agent()["status"]["containerStatuses"][0]["restartCount"].clone();
    let before = restarts();
    let unread = |case: &Case, content: &str, mode: &str, words: &str| {
        let upstream = format!("{}.nowhere.test", case.name);
        let file = Runtime::get().mirror_file(&upstream);
        let _file = NODE2.write(&file, content);
        NODE2.sh(&format!("chmod {mode} {file}"));
        case.workload(&case.image(&upstream)).on(NODE2).pod();
        case.wait_for("the note", |found| found["status"]["notes"].to_string().contains(words));
        case.likely("DnsFailure", &upstream).mentions("notes", &file);
    };
    let tables: String = (0..1800).map(|number| format!("a{number}{} = 1\n", ".a".repeat(60))).collect();
    Namespace::create().cases(&[
        ("huge", &|case| unread(case, &"# padding\n".repeat(100_000), "644", "is too large")),
        ("tables", &|case| unread(case, &tables, "644", "is too large")),
        ("private", &|case| unread(case, "", "600", "can't be read by the agent's user")),
    ]);
    assert_eq!(restarts(), before);
}
