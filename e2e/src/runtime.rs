//! What differs between the runtimes that the nodes may run.

use crate::api::{self, text};
use crate::{Node, Undo, wait_until};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Runtime {
    Containerd1,
    /// It tries TLS on loopback, and takes a hosts.toml without a `[host]` table.
    Containerd2,
    CriO,
}

impl Runtime {
    /// Both nodes run the same.
    pub fn get() -> Runtime {
        let node = api::get("/api/v1/nodes/node1").expect("the node is registered");
        match text(&node["status"]["nodeInfo"]["containerRuntimeVersion"]).replace("//v", "//") {
            version if version.starts_with("cri-o://") => Runtime::CriO,
            version if version.starts_with("containerd://1.") => Runtime::Containerd1,
            _ => Runtime::Containerd2,
        }
    }

    /// Its main configuration file.
    pub fn config(self) -> &'static str {
        if self == Runtime::CriO { "/etc/crio/crio.conf" } else { "/etc/containerd/config.toml" }
    }
}

impl Node {
    /// Restarts the runtime with this setting beside its pause image's, until the result is dropped.
    pub fn with_image_setting(self, setting: &str) -> Undo {
        let file = Runtime::get().config();
        let config = self.sh(&format!("cat {file}")).replace("pause:1\"", &format!("pause:1\"\n{setting}"));
        self.restart("runtime", &[], Some((file, &config)))
    }

    /// Deletes an unpacked layer behind the runtime's back, as a hard reboot can. `identity` is its file of that name.
    pub fn lose_layer(self, identity: &str) {
        let layers = match Runtime::get() {
            Runtime::CriO => "/var/lib/containers/storage/overlay/*/diff",
            _ => "/var/lib/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots/*/fs",
        };
        self.sh(&format!("file=$(grep -lsxF '{identity}' {layers}/identity || true); rm -r \"${{file%/*/*}}\""));
    }

    /// As `crictl rmi` does.
    pub fn remove_image(self, image: &str) {
        let script = match Runtime::get() {
            Runtime::CriO => format!("podman rmi --force '{image}'"),
            _ => format!(
                "ctr() {{ command ctr --namespace k8s.io \"$@\"; }}
                 digest=$(ctr images list 'name==\"{image}\"' | awk 'NR == 2 {{print $3}}')
                 ctr images remove --sync $(ctr images list --quiet \"target.digest==$digest\")"
            ),
        };
        wait_until("the image to be removed", || self.sh(&format!("{script} && echo removed")).contains("removed"));
    }
}
