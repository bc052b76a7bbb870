//! The setting that makes a node trust a CA or use another scheme, as its own runtime spells it.

use crate::diagnose::finding::Finding;
use crate::diagnose::pull::Pull;
use crate::diagnose::replay::ReplayResult;
use crate::diagnose::replays::Replays;
use crate::model::cause::Cause;
use crate::model::reference::split_host_port;
use crate::model::report::{Fix, advice};
use crate::model::runtime::{Kind, Runtime};
use crate::model::verdict::Scope;

const USUAL_ROOT: &str = "/etc/containerd/certs.d";

#[derive(Clone, Copy)]
enum Need {
    Ca,
    Scheme(&'static str),
}

/// More exact than the cause's own advice, which has to cover every runtime.
pub fn fix(pull: &Pull, replays: &Replays, finding: &Finding) -> Option<Fix> {
    let need = match finding.cause {
        Cause::CertificateUntrusted => Need::Ca,
        Cause::PlainHttpRegistry => Need::Scheme("http"),
        Cause::HttpsRequired => Need::Scheme("https"),
        _ => return None,
    };
    let node = pull.evidence.node.as_ref()?;
    let image = pull.image.as_ref()?;
    let host = finding.endpoint.as_ref()?;
    let host_dir = replays.node.and_then(|node| node.replay.config.host_dir.as_deref());
    let save_under = |root: &str| match host_dir {
        Some(directory) if *host == image.host => format!("save the CA's certificate as {directory}/ca.crt."),
        _ => format!("save the CA's certificate as {root}/{host}/ca.crt."),
    };
    let in_yaml = "in /etc/rancher/k3s/registries.yaml (rke2 in place of k3s on RKE2), then restart k3s or RKE2.";
    let setting = match (Runtime::parse(&node.runtime).kind, need) {
        (Kind::Containerd, _) => replays.node.and_then(|node| for_containerd(&node, &image.host, host, need)),
        (Kind::K3s, Need::Ca) => Some(format!("set configs.\"{host}\".tls.ca_file to the CA's certificate {in_yaml}")),
        (Kind::K3s, Need::Scheme(scheme)) => {
            Some(format!("list {scheme}://{host} under mirrors.\"{}\".endpoint {in_yaml}", image.host))
        }
        (Kind::CriO, Need::Ca) => Some(format!(
            "{} On OpenShift, add it to additionalTrustedCA in the cluster's image settings.",
            save_under("/etc/containers/certs.d")
        )),
        (Kind::CriO, Need::Scheme("http")) => Some(format!(
            "set insecure = true for the location {host} in /etc/containers/registries.conf, then reload CRI-O."
        )),
        (Kind::Docker, Need::Ca) => Some(save_under("/etc/docker/certs.d")),
        (Kind::Docker, Need::Scheme("http")) => {
            Some(format!("add {host} to insecure-registries in /etc/docker/daemon.json, then reload Docker."))
        }
        _ => None,
    }?;
    let nodes = if finding.scope == Scope::Node { format!("node {}", node.name) } else { "each node".to_owned() };
    Some(advice(match need {
        Need::Scheme("http") => format!("Serve {host} over TLS. Or, on {nodes}, {setting}"),
        _ => format!("On {nodes}, {setting}"),
    }))
}

fn for_containerd(node: &ReplayResult, registry: &str, host: &str, need: Need) -> Option<String> {
    let (attempt, _) = node.faults().find(|(_, fault)| fault.host == host)?;
    let host_dir = node.replay.config.host_dir.as_deref();
    let directory = host_dir.map_or_else(|| format!("{USUAL_ROOT}/{registry}"), str::to_owned);
    let in_use = attempt.source.as_deref().and_then(|file| file.strip_suffix("/hosts.toml"));
    let change = match (need, in_use) {
        (Need::Ca, None) => format!("save the CA's certificate as {directory}/ca.crt"),
        // Beside a hosts.toml, a certificate counts only if it is named.
        (Need::Ca, Some(directory)) => {
            let (name, url) = (split_host_port(host).0, &attempt.endpoint);
            format!(
                "save the CA's certificate as {directory}/{name}.crt, and set ca = \"{name}.crt\" for {url} in the \
                 hosts.toml there"
            )
        }
        // The registry chose the URL of a token service or CDN.
        (Need::Scheme(_), _) if attempt.host() != host => return None,
        // containerd 1.6 ignores a file without a [host] table.
        (Need::Scheme(scheme), None) => {
            format!("create {directory}/hosts.toml with the two lines `server = \"{scheme}://{host}\"` and `[host]`")
        }
        (Need::Scheme(scheme), Some(directory)) => {
            let setting = if attempt.mirror { "the mirror's URL" } else { "server" };
            format!("set {setting} to \"{scheme}://{host}\" in {directory}/hosts.toml")
        }
    };
    Some(match host_dir {
        Some(_) => format!("{change}. containerd needs no restart."),
        None => format!(
            "{change}. Then set config_path = \"{USUAL_ROOT}\" in containerd's config.toml, in place of any mirrors \
             and tls tables, and restart it."
        ),
    })
}
