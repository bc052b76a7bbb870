//! Runs a test again in namespaces of its own, where `/etc` is a case's and the network holds only our servers.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use super::Case;
use super::servers::{self, Servers};

/// Holds the directory that stands for the node's root, in the process inside.
const ROOT_VARIABLE: &str = "PULLDOCTOR_COMPARISON_ROOT";

pub struct Sandbox {
    root: Box<Path>,
    pub servers: Servers,
}

/// Runs `test` as the first process of new network, mount and process namespaces, which end with it.
pub fn run(test: impl FnOnce(&Sandbox)) {
    match std::env::var_os(ROOT_VARIABLE) {
        Some(root) if std::process::id() == 1 => test(&Sandbox::enter(root.as_ref())),
        _ => {
            let root = tempfile::tempdir().unwrap();
            let thread = std::thread::current();
            let output = Command::new("unshare")
                .args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"])
                .arg(std::env::current_exe().unwrap())
                .args(["--exact", thread.name().unwrap(), "--ignored", "--nocapture"])
                .env(ROOT_VARIABLE, root.path())
                .output()
                .expect("unshare is installed");
            let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            assert!(output.status.success() && text.contains(" 1 passed"), "{text}");
            println!("{text}");
        }
    }
}

impl Sandbox {
    fn enter(root: &Path) -> Self {
        let script = format!(
            r#"ip link set lo up
            ip address add {}/32 dev lo
            ip address add {}/32 dev lo
            mkdir -p /var/cache/containers
            for directory in "$1" /run /dev/shm /var/lib /var/cache/containers; do
                mount -t tmpfs tmpfs "$directory"
            done
            mkdir "$1/etc" "$1/root"
            for file in ld.so.cache alternatives; do [ ! -e /etc/$file ] || cp -a /etc/$file "$1/etc"; done
            mount --bind "$1/etc" /etc"#,
            servers::ADDRESS,
            servers::ADDRESS_WITHOUT_TLS,
        );
        assert!(Command::new("sh").args(["-ec", &script, "sh"]).arg(root).status().unwrap().success());
        let sandbox = Sandbox { root: root.into(), servers: Servers::start() };
        let pki = servers::pki();
        for (path, content) in [
            ("/etc/passwd", "root:x:0:0::/root:/bin/sh\n"),
            ("/etc/nsswitch.conf", "hosts: files\n"),
            ("/etc/hosts", &servers::hosts_file()),
            ("/etc/ssl/certs/ca-certificates.crt", &pki.public_ca.pem()),
            ("/etc/pki/private-ca.pem", &pki.private_ca.pem()),
            ("/etc/pki/client.pem", &pki.client_cert),
            ("/etc/pki/client.key", &pki.client_key),
        ] {
            sandbox.write(path, content);
        }
        sandbox
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Replaces the last case's files with this one's. Its environment goes in a drop-in of `unit`.
    pub fn set_up(&self, case: &Case, unit: &str) {
        for directory in ["etc/containerd", "etc/containers", "etc/crio", "etc/docker", "etc/systemd", "root"] {
            fs::create_dir_all(self.root.join(directory)).unwrap();
            fs::remove_dir_all(self.root.join(directory)).unwrap();
        }
        self.write("/etc/containers/policy.json", r#"{"default": [{"type": "insecureAcceptAnything"}]}"#);
        let lines = case.environment.iter().map(|(name, value)| format!("Environment=\"{name}={value}\"\n"));
        let drop_in = format!("[Service]\n{}", lines.collect::<String>());
        self.write(&format!("/etc/systemd/system/{unit}.service.d/proxy.conf"), &drop_in);
        for (path, content) in &case.files {
            self.write(path, content);
        }
        self.servers.take_requests();
    }

    /// A program with the case's environment and none of ours.
    pub fn command(&self, case: &Case, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(std::env::vars().filter(|(name, _)| name == "PATH"));
        command.env("HOME", self.root.join("root")).envs(case.environment.clone());
        command.current_dir("/").stdin(Stdio::null());
        command
    }

    fn write(&self, path: &str, content: &str) {
        let path = self.root.join(path.trim_start_matches('/'));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
}

/// All that a program prints. A missing program fails the test.
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("can't run {:?}: {error}", command.get_program()));
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}
