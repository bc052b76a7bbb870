//! Files of the node that explain a failure, and those that could not be read.

use crate::diagnose::case::Case;
use crate::diagnose::fault;
use crate::diagnose::replays::{Asked, Role, depends_on_position};
use crate::model::cause::{Category, Cause};
use crate::model::node_report::{Concern, ConfigFinding, Effect};
use crate::model::replay::Step;
use crate::model::verdict::{Verdict, advice};

pub fn invalid(case: &Case, node: Asked) -> Option<Verdict> {
    let (config, error) = (&node.replay.config, case.error_cause()?);
    let verdict = |finding: &ConfigFinding, consequence: String| {
        let fix = finding.fix.clone().unwrap_or_else(|| format!("Correct {} on the node.", finding.file));
        let summary = format!("On {}, {} {}.{consequence}", node.replay.from.prose(), finding.file, finding.problem);
        let all_read = !rests_on_unread(&node, Cause::RuntimeConfigInvalid);
        let verdict = Verdict::new(Cause::RuntimeConfigInvalid, summary).with_fix(advice(fix));
        Verdict {
            reproduced_from: Some(node.replay.from.clone()),
            ..verdict.confirmed_if(config.runtime_tested && all_read && node.role != Role::StandIn)
        }
    };
    if let Some(fatal) = config.findings.iter().find(|finding| finding.effect == Effect::Fatal)
        && matches!(error, Cause::RuntimeConfigInvalid | Cause::RuntimeError | Cause::Unknown)
    {
        return Some(verdict(fatal, String::new()));
    }

    // Rule 3: the runtime went to the upstream because it ignored what should have sent it elsewhere.
    let (_, upstream) = node.faults().find(|(attempt, _)| !attempt.mirror).filter(|_| node.shows_the_error(case))?;
    let cause = fault::cause_of(case, &upstream.kind)?;
    let explains = |finding: &&ConfigFinding| {
        let wanted_trust = matches!(cause, Cause::CertificateUntrusted | Cause::TlsHandshakeFailed);
        let wanted_endpoint = upstream.step < Step::Auth && depends_on_position(cause);
        finding.effect == Effect::Ignored
            && match finding.concern {
                Concern::Endpoints => wanted_endpoint,
                Concern::Trust => wanted_trust,
                _ => false,
            }
    };
    let consequence = format!(" Without it, the pull fails at {}: {}.", upstream.host, upstream.kind);
    Some(verdict(config.findings.iter().find(explains)?, consequence))
}

/// Whether a file that the agent could not read might have led it to another cause.
pub fn rests_on_unread(node: &Asked, cause: Cause) -> bool {
    node.replay.config.findings.iter().any(|finding| finding.effect == Effect::Unread && bears_on(finding, node, cause))
}

/// No route changes what the registry itself answers, and no CA changes anything but TLS.
pub fn bears_on(unread: &ConfigFinding, node: &Asked, cause: Cause) -> bool {
    match unread.concern {
        Concern::Trust => cause.category() == Category::Tls,
        Concern::Login => cause.category() == Category::Auth,
        Concern::Endpoints => {
            depends_on_position(cause)
                || matches!(cause, Cause::RuntimeConfigInvalid | Cause::ShortNameUnresolved)
                || node.has_mirror()
        }
    }
}
