//! Registries on a node's loopback, which only that node can reach.

use crate::diagnose::case::Case;
use crate::model::cause::{Category, Cause, FixIn, Retry};
use crate::model::reference::{Reference, split_host_port};
use crate::model::symptom::{Stage, Symptom};
use crate::model::verdict::{Verdict, advice};

/// The error's cause, given what we know of where the node sent its request.
pub fn reread(case: &Case, symptom: &Symptom) -> Cause {
    let spoke_http = symptom.plain_http || case.image.as_ref().is_some_and(Reference::is_loopback);
    let is_bare_400 =
        symptom.cause == Cause::RegistryError && symptom.status == Some(400) && symptom.stage == Stage::Resolve;
    if is_bare_400 && spoke_http { Cause::HttpsRequired } else { symptom.cause }
}

/// What a loopback address means, and which Service owns the port.
pub fn explain_loopback(case: &Case, image: &Reference, verdict: &mut Verdict) {
    verdict.say("Loopback means each node itself.");
    let port = split_host_port(&image.host).1.filter(|_| case.evidence.subject.namespace.is_some());
    let Some((port, service)) = port.and_then(|port| Some((port, case.node_port(port)?))) else { return };
    let is_network = verdict.cause.category() == Category::Network;
    let (fix_in, fix) = match service {
        Some(service) => {
            let name = service.name.as_ref();
            let name = name.map_or("a Service in another namespace".to_owned(), |name| format!("Service {name}"));
            let ready = if service.has_endpoints { "ready" } else { "no ready" };
            verdict.say(format!("Port {port} is the NodePort of {name}, which has {ready} endpoints."));
            if service.has_endpoints {
                let fix = format!(
                    "Pull from a node's own address and port {port}, in the image or as a mirror of {}. kube-proxy serves \
                     NodePorts on loopback only in iptables mode; if it runs in that mode, check the node's firewall.",
                    image.host
                );
                (FixIn::Node, fix)
            } else {
                (FixIn::Registry, format!("Get the registry's pods behind {name} ready."))
            }
        }
        None if is_network => {
            verdict.say(format!("No Service has the NodePort {port}."));
            verdict.retry = Retry::WontHelp;
            let fix = format!(
                "Name the registry by an address that nodes can reach, or serve it on port {port} of every node."
            );
            (FixIn::Workload, fix)
        }
        None => return,
    };
    if is_network {
        (verdict.fix_in, verdict.fixes) = (fix_in, vec![advice(fix)]);
    }
}
