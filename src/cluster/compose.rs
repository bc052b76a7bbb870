//! Sorts a group's pods by how they fail, and makes one status of their verdicts. All of it is pure.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use crate::api::{Affected, OtherCause, PullDiagnosisStatus};
use crate::cluster::Failure;
use crate::cluster::status::{self, Ending};
use crate::model::cause::Category;
use crate::model::verdict::Verdict;

pub const LISTED: usize = 10;
const NO_POD_NOTE: &str = "No pod fails now. This resolves shortly, unless another does.";

/// Pods with the same error and the same credentials need only one inquiry.
pub fn fail_alike(a: &Failure, b: &Failure) -> bool {
    (a.meaning == b.meaning || a.lacks_error() || b.lacks_error()) && have_same_secrets(a, b)
}

/// A refusal's words change as kubelet catches up with a Secret, and it is still that Secret's failure.
pub fn are_refused_alike(a: &Failure, b: &Failure) -> bool {
    [a, b].iter().all(|failure| failure.symptom.cause.category() == Category::Auth) && have_same_secrets(a, b)
}

fn have_same_secrets(a: &Failure, b: &Failure) -> bool {
    (&a.pod.secrets, &a.pod.service_account) == (&b.pod.secrets, &b.pod.service_account)
}

/// The largest kind first. Within a kind, pods whose error is known come first.
pub fn sort_by_kind<'a>(members: impl Iterator<Item = &'a Arc<Failure>>) -> Vec<Vec<Arc<Failure>>> {
    let (bare, told): (Vec<_>, Vec<_>) = members.partition(|failure| failure.lacks_error());
    let mut kinds: Vec<Vec<Arc<Failure>>> = Vec::new();
    for failure in told.into_iter().chain(bare) {
        match kinds.iter_mut().find(|kind| fail_alike(&kind[0], failure)) {
            Some(kind) => kind.push(failure.clone()),
            None => kinds.push(vec![failure.clone()]),
        }
    }
    kinds.sort_by_key(|kind| std::cmp::Reverse(kind.len()));
    kinds
}

/// The cause with most pods leads, and the incumbent wins a tie. One that is fixed never leads one that isn't.
pub fn failing(
    judged: &[(Arc<Verdict>, &[Arc<Failure>])],
    incumbent: Option<&str>,
    now: Timestamp,
) -> Option<PullDiagnosisStatus> {
    let mut causes: Vec<(&Verdict, Vec<&Failure>)> = Vec::new();
    for (verdict, failures) in judged {
        let is_same =
            |other: &Verdict| (other.cause, other.outcome.passes()) == (verdict.cause, verdict.outcome.passes());
        match causes.iter_mut().find(|(other, _)| is_same(other)) {
            Some((_, pods)) => pods.extend(failures.iter().map(Arc::as_ref)),
            None => causes.push((verdict, failures.iter().map(Arc::as_ref).collect())),
        }
    }
    causes.sort_by_key(|(verdict, pods)| {
        (verdict.outcome.passes(), std::cmp::Reverse(pods.len()), Some(verdict.cause.name()) != incumbent)
    });
    let ((lead, _), others) = causes.split_first()?;
    let other = |(verdict, pods): &(&Verdict, Vec<&Failure>)| {
        let Affected { pod_count, nodes, .. } = affected(pods.iter().copied());
        OtherCause { cause: verdict.cause.name().to_owned(), summary: verdict.summary.clone(), pod_count, nodes }
    };
    Some(PullDiagnosisStatus { other_causes: others.iter().map(other).collect(), ..lead.to_status(now) })
}

pub fn affected<'a>(failures: impl Iterator<Item = &'a Failure> + Clone) -> Affected {
    let first = |names: BTreeSet<&String>| names.into_iter().take(LISTED).cloned().collect();
    Affected {
        pod_count: failures.clone().count().try_into().unwrap_or(i32::MAX),
        pods: first(failures.clone().map(|failure| &failure.pod.name).collect()),
        nodes: first(failures.clone().flat_map(|failure| &failure.pod.node).collect()),
        containers: first(failures.flat_map(|failure| &failure.containers).collect()),
    }
}

/// The status once no pod fails, while it waits to be resolved or is.
pub fn without_pods(mut status: PullDiagnosisStatus, ending: Option<Ending>, now: Timestamp) -> PullDiagnosisStatus {
    if status.resolved_at().is_some() {
        return status;
    }
    status.affected.get_or_insert_default().pod_count = 0;
    status.other_causes.clear();
    status.notes.retain(|note| note != NO_POD_NOTE);
    match ending {
        Some(ending) => status.resolve(ending, now),
        None => status.notes.insert(0, NO_POD_NOTE.to_owned()),
    }
    status
}

/// The status without what [`without_pods`] says of an open one.
pub fn with_pods(status: &PullDiagnosisStatus) -> PullDiagnosisStatus {
    let mut status = status.clone();
    status.notes.retain(|note| note != NO_POD_NOTE);
    status
}

/// Sets the times, keeping those of `earlier` that still hold.
pub fn date(status: &mut PullDiagnosisStatus, earlier: Option<&PullDiagnosisStatus>, last_failure: Timestamp) {
    let open = earlier.filter(|earlier| earlier.resolved_at().is_none() || status.resolved_at().is_some());
    status.last_failure_time = Some(status::time(last_failure));
    status.first_failure_time =
        open.and_then(|open| open.first_failure_time.clone()).or(status.last_failure_time.clone());
    if let Some(earlier) = earlier {
        status.keep_transition_times(earlier);
    }
}

/// Whether the two say the same of what is wrong, and differ at most in which pods it befalls.
pub fn agree_but_for_pods(a: &PullDiagnosisStatus, b: &PullDiagnosisStatus) -> bool {
    let without_pods = |status: &PullDiagnosisStatus| {
        let mut status = PullDiagnosisStatus { affected: None, ..with_pods(status) };
        status.other_causes.iter_mut().for_each(|other| (other.pod_count, other.nodes) = (0, Vec::new()));
        status.fixes.iter_mut().for_each(|fix| fix.command = None);
        status
    };
    without_pods(a).means_the_same_as(&without_pods(b))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::Pod;
    use crate::model::cause::Cause;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn failure(name: &str, reason: &str, message: &str) -> Arc<Failure> {
        let pod = json!({
            "metadata": {"name": name},
            "spec": {"nodeName": format!("node-{name}"), "containers": [{"name": "c", "image": "app"}]},
            "status": {"containerStatuses": [{"name": "c", "state": {"waiting": {"reason": reason, "message": message}}}]},
        });
        serde_json::from_value::<Pod>(pod).unwrap().failures(&[]).remove(0).into()
    }

    #[test]
    fn a_bare_back_off_joins_the_pods_whose_error_is_known() {
        let members = [
            failure("a", "ImagePullBackOff", "Back-off pulling image \"app\""),
            failure("b", "ErrImagePull", "pull QPS exceeded"),
            failure("c", "ErrImagePull", "no space left on device"),
        ];
        let names = |kind: &Vec<Arc<Failure>>| kind.iter().map(|failure| &*failure.pod.name).collect::<String>();
        assert_eq!(sort_by_kind(members.iter()).iter().map(names).collect::<Vec<_>>(), ["ba", "c"]);
    }

    #[test]
    fn refusals_are_alike_whatever_their_words() {
        let [anonymous, refused, full] = ["no basic auth credentials", "401 Unauthorized", "no space left"]
            .map(|error| failure("a", "ErrImagePull", error));
        assert!(!fail_alike(&anonymous, &refused) && are_refused_alike(&anonymous, &refused));
        assert!(!are_refused_alike(&refused, &full));
    }

    #[test]
    fn most_pods_lead_and_the_incumbent_wins_a_tie() {
        let pods = ["a", "b", "c"].map(|name| failure(name, "ErrImagePull", "x"));
        let (dns, disk) =
            (Arc::new(Verdict::new(Cause::DnsFailure, "")), Arc::new(Verdict::new(Cause::NodeDiskFull, "")));
        let tied = [(dns.clone(), &pods[..1]), (disk.clone(), &pods[1..2])];
        assert_eq!(failing(&tied, Some("NodeDiskFull"), NOW).unwrap().cause, "NodeDiskFull");
        assert_eq!(failing(&tied, Some("DnsFailure"), NOW).unwrap().cause, "DnsFailure");

        let status = failing(&[(dns, &pods[..1]), (disk, &pods[1..])], Some("DnsFailure"), NOW).unwrap();
        assert_eq!(status.cause, "NodeDiskFull");
        let other = OtherCause {
            cause: "DnsFailure".into(),
            summary: String::new(),
            pod_count: 1,
            nodes: vec!["node-a".into()],
        };
        assert_eq!(status.other_causes, [other]);
    }
}
