//! Commands to run on a node, as root.

use super::super::phrases;
use crate::diagnose::pull::Pull;
use crate::model::report::{Fix, advice};
use crate::model::runtime::Kind;

pub fn read_provider_log(pull: &Pull, provider: &str) -> Fix {
    let units = if pull.runtime().kind == Kind::K3s { "-u 'k3s*' -u 'rke2*'" } else { "-u kubelet" };
    Fix {
        command: Some(format!("journalctl {units} --since -1h | grep -i credential")),
        ..advice(format!("Repair {provider}. Run on {}, the command shows what it told kubelet.", phrases::node(pull)))
    }
}
