//! Registries on a node's loopback, which only that node can reach.

use crate::diagnose::finding::{Finding, ImageRemark, Remark};
use crate::diagnose::pull::Pull;
use crate::model::cause::{Category, FixIn, Retry};
use crate::model::evidence::{Answer, Question};
use crate::model::reference::{Reference, split_host_port};

/// What a loopback address means, and which Service owns the port.
pub fn explain_loopback<'a>(pull: &'a Pull, image: &'a Reference, finding: &mut Finding<'a>) {
    finding.detail(Remark::Image(image, ImageRemark::Loopback));
    let Some(port) = split_host_port(&image.host).1 else { return };
    if pull.evidence.subject.namespace.is_none() {
        return;
    }
    let Some(Answer::NodePort(service)) = pull.answer(Question::NodePort(port)) else { return };
    let is_unreachable = finding.cause.category() == Category::Network;
    match service {
        Some(service) if is_unreachable => {
            finding.detail(Remark::Image(image, ImageRemark::NodePortUnreachable(port, service)));
            finding.fix_in = if service.has_endpoints { FixIn::Node } else { FixIn::Registry };
        }
        Some(service) => finding.detail(Remark::Image(image, ImageRemark::NodePort(port, service))),
        None if is_unreachable => {
            finding.detail(Remark::Image(image, ImageRemark::NoNodePort(port)));
            finding.fix_in = FixIn::Workload;
            finding.retry = Retry::WontHelp;
        }
        None => {}
    }
}
