//! A controller of a test's own, which runs on the hub and whose way to the API server can be broken.

use std::fs;
use std::io::{self, Write};
use std::net::{Shutdown, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::api::{self, text};
use crate::shell::binary;
use crate::{Front, Namespace, Reply, Request, Undo, sh, state_path, unused_port, wait_for, wait_until};

/// Watches one namespace, which the installed controller must not, and keeps its Lease there. Killed when dropped.
pub struct Replica {
    /// Sees every call to the API server.
    pub api: Front,
    process: Child,
    http_port: u16,
    log: PathBuf,
    faults: Arc<Mutex<Faults>>,
    _proxy: Undo,
}

#[derive(Default)]
struct Faults {
    refuses_leases: bool,
    refuses_watches: bool,
    /// The paths whose next watch is to start from a version that the API server has forgotten.
    expired: Vec<String>,
    watches: Vec<(String, TcpStream)>,
}

impl Replica {
    pub fn start(namespace: &Namespace, flags: &[&str]) -> Replica {
        let proxy_port = unused_port();
        let http_port = unused_port();
        let proxy = Undo::spawn(Command::new("kubectl").args(["proxy", &format!("--port={proxy_port}")]));
        wait_until("kubectl proxy", || TcpStream::connect(("127.0.0.1", proxy_port)).is_ok());
        let faults = Arc::<Mutex<Faults>>::default();
        let shared = faults.clone();
        let api = Front::with_certificate(None, move |request| lock(&shared).answer(request, proxy_port));

        let log = state_path(&format!("log/replica-{http_port}.log"));
        let mut command = Replica::command(&format!("http://127.0.0.1:{}", api.port), "", http_port);
        command.args(["--own-namespace", &namespace.name, "--watch-namespace", &namespace.name]).args(flags);
        command.stderr(fs::File::create(&log).expect("the log folder is writable"));
        let process = command.spawn().expect("the controller starts");
        Replica { api, process, http_port, log, faults, _proxy: proxy }
    }

    /// Runs a controller as this namespace's default ServiceAccount until it gives up, and gives its last log line.
    pub fn startup_error(namespace: &Namespace) -> String {
        let token = api::create(&namespace.path("serviceaccounts/default/token"), &json!({"spec": {}}));
        let server = format!("https://{}:6443", crate::HUB);
        let mut command = Replica::command(&server, text(&token["status"]["token"]), unused_port());
        let output = command.args(["--own-namespace", &namespace.name]).output().expect("the controller starts");
        let log = String::from_utf8_lossy(&output.stderr);
        let last: Value = serde_json::from_str(log.lines().last().unwrap_or_default()).expect("the log is JSON");
        assert_eq!((output.status.code(), text(&last["level"])), (Some(1), "ERROR"), "{log}");
        text(&last["message"]).to_owned()
    }

    fn command(server: &str, token: &str, http_port: u16) -> Command {
        let kubeconfig = state_path(&format!("pki/replica-{http_port}.kubeconfig"));
        let cluster = json!({"server": server, "certificate-authority": state_path("pki/ca.crt")});
        let config = json!({
            "clusters": [{"name": "e2e", "cluster": cluster}],
            "users": [{"name": "e2e", "user": {"token": Some(token).filter(|token| !token.is_empty())}}],
            "contexts": [{"name": "e2e", "context": {"cluster": "e2e", "user": "e2e"}}],
            "current-context": "e2e",
        });
        fs::write(&kubeconfig, config.to_string()).expect("the cluster's folder is writable");
        let mut command = Command::new(binary());
        command.args(["controller", &format!("--http-port={http_port}")]).env("KUBECONFIG", kubeconfig);
        command.stdin(Stdio::null());
        command
    }

    /// The message of each log line, all of which must be JSON.
    pub fn messages(&self) -> Vec<String> {
        let log = fs::read_to_string(&self.log).expect("the log is readable");
        let parse = |line| serde_json::from_str::<Value>(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        let complete = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        complete.map(|line| text(&parse(line)["message"]).to_owned()).collect()
    }

    /// The body at `/metrics`, `/healthz` or `/readyz`; `None` if the status is an error.
    pub fn get(&self, path: &str) -> Option<String> {
        let url = format!("http://127.0.0.1:{}{path}", self.http_port);
        api::http(|client| client.get(url)).ok().map(|reply| reply.into_body())
    }

    pub fn refuse_leases(&self, refuses: bool) {
        lock(&self.faults).refuses_leases = refuses;
    }

    /// Cuts every watch while `meanwhile` runs. The API server then answers each with `410 Expired`.
    pub fn expire_watches(&self, meanwhile: impl FnOnce()) {
        let mut faults = lock(&self.faults);
        faults.refuses_watches = true;
        for (path, socket) in std::mem::take(&mut faults.watches) {
            socket.shutdown(Shutdown::Both).ok();
            faults.expired.push(path);
        }
        drop(faults);
        meanwhile();
        lock(&self.faults).refuses_watches = false;
        wait_until("every watch to expire", || lock(&self.faults).expired.is_empty());
    }

    /// Sends SIGTERM, and waits for the exit.
    pub fn terminate(&mut self) -> ExitStatus {
        sh(&format!("kill -TERM {}", self.process.id()));
        wait_for("the exit", || self.process.try_wait().ok().flatten().ok_or("that it still runs"))
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("The replica's log:\n{}", fs::read_to_string(&self.log).unwrap_or_default());
        }
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

impl Faults {
    fn answer(&mut self, request: &Request, port: u16) -> Reply {
        let is_watch = request.parameters("watch") == ["true"];
        if (is_watch && self.refuses_watches) || (request.path.contains("/leases") && self.refuses_leases) {
            return Reply::json(500, &json!({"kind": "Status", "code": 500, "message": "refused by the test"}));
        }
        if !is_watch {
            return Reply::ForwardTo(port);
        }
        let mut request = request.clone();
        let identity = format!("{} {:?}", request.path, request.parameters("fieldSelector"));
        let mut upstream = TcpStream::connect(("127.0.0.1", port)).expect("kubectl proxy listens");
        if let Some(at) = self.expired.iter().position(|expired| *expired == identity) {
            self.expired.swap_remove(at);
            let version = request.parameters("resourceVersion").concat();
            request.query = request.query.replace(&format!("resourceVersion={version}"), "resourceVersion=1");
        } else {
            self.watches.retain(|(known, _)| *known != identity);
            self.watches.push((identity, upstream.try_clone().expect("a socket can be shared")));
        }
        Reply::raw(move |client| {
            upstream.write_all(&request.forwarded("http"))?;
            io::copy(&mut upstream, client).map(drop)
        })
    }
}

fn lock(faults: &Mutex<Faults>) -> MutexGuard<'_, Faults> {
    faults.lock().expect("nothing panics under this lock")
}
