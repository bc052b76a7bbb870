//! Running programs.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::{env, fs, thread};

use crate::expect_change;

pub(crate) const CLUSTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/cluster");

/// A path in the cluster's folder, such as `log/audit.log`.
pub fn state_path(path: &str) -> PathBuf {
    // Outside the cluster's namespaces, its addresses could be anybody's.
    let is_inside = fs::read_to_string("/proc/1/cmdline").is_ok_and(|line| line.contains("boot-hub"));
    assert!(is_inside, "these tests run inside the cluster: use `make e2e`");
    PathBuf::from(env::var_os("E2E_STATE").expect("e2e/cluster sets E2E_STATE")).join(path)
}

/// Runs a bash script, which must succeed, and gives its output.
pub fn sh(script: &str) -> String {
    run(Command::new("bash").args(["-euo", "pipefail", "-c", script]), "")
}

/// Runs kubectl with these arguments, as a shell reads them.
pub fn kubectl(arguments: &str) -> String {
    sh(&format!("kubectl {arguments}"))
}

/// Runs `e2e/cluster`, as in `cluster(&["restart", "apiserver"])`.
pub fn cluster(arguments: &[&str]) -> String {
    run(Command::new(CLUSTER).args(arguments), "")
}

/// Runs the binary under test on the hub, with this input, and leaves its exit code to the caller.
pub fn pulldoctor(arguments: &[&str], input: &str) -> Output {
    output(Command::new(binary()).args(arguments), input)
}

pub(crate) fn binary() -> PathBuf {
    env::var_os("PULLDOCTOR_BINARY").expect("e2e/cluster sets PULLDOCTOR_BINARY").into()
}

pub(crate) fn run(command: &mut Command, input: &str) -> String {
    let Output { status, stdout, stderr } = output(command, input);
    let stdout = String::from_utf8_lossy(&stdout);
    let stderr = String::from_utf8_lossy(&stderr);
    assert!(status.success(), "{command:?}: {status}\n{stdout}{stderr}");
    stdout.into_owned()
}

fn output(command: &mut Command, input: &str) -> Output {
    command.env("KUBECONFIG", state_path("pki/admin.kubeconfig"));
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let mut stdin = child.stdin.take().expect("stdin is piped");
    thread::scope(|scope| {
        // A program may rightly stop reading early.
        scope.spawn(move || stdin.write_all(input.as_bytes()).ok());
        child.wait_with_output().expect("the child can be waited for")
    })
}

/// Undoes a change when dropped, also after a failed assertion. Bind it: `let _undo = ...`.
#[must_use = "the change is undone as soon as this is dropped"]
pub struct Undo(Option<Box<dyn FnOnce() + Send + Sync>>);

impl Undo {
    pub fn new(undo: impl FnOnce() + Send + Sync + 'static) -> Undo {
        expect_change();
        Undo(Some(Box::new(undo)))
    }

    /// Starts a program that runs until the result is dropped.
    pub fn spawn(command: &mut Command) -> Undo {
        let log = fs::File::options().create(true).append(true).open(state_path("log/tests.log"));
        let log = log.expect("the log folder is writable");
        command.stdin(Stdio::null()).stdout(log.try_clone().expect("a file can be shared")).stderr(log);
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Undo::new(move || {
            child.kill().and_then(|()| child.wait()).expect("the program can be stopped");
        })
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        expect_change();
        // On a thread of its own, since a second panic on this one would abort the whole run.
        let outcome = self.0.take().map(|undo| thread::spawn(undo).join());
        assert!(thread::panicking() || !matches!(outcome, Some(Err(_))), "a change could not be undone");
    }
}
