//! Which answers an inquiry keeps from one look to the next, so that an unchanged failure costs one probe.

use std::mem::{Discriminant, discriminant};

use crate::model::cause::{Category, FixIn};
use crate::model::evidence::{AgentStatus, Answer, Evidence, Position, Purpose, Question, Replay, ReplayRequest};
use crate::model::replay::{Attempt, FaultKind};
use crate::model::verdict::Verdict;

/// How each attempt of a replay ended, without the details that change by themselves.
type Outcome = Vec<Option<Discriminant<FaultKind>>>;

/// The one position that an unchanged failure is probed from again, and what it saw last.
pub struct Witness {
    from: Position,
    saw: Option<Outcome>,
}

impl Witness {
    /// Chooses it, and forgets its answers. A fix that was tried stays tried.
    pub fn recall(evidence: &mut Evidence, verdict: &Verdict) -> Option<Witness> {
        let from = choose(evidence, verdict);
        let witness = from.clone().map(|from| Witness { saw: outcome(evidence, &from), from });
        drop_answers(evidence, |evidence, question, answer| {
            let (Question::Replay(ReplayRequest { plan, .. }), Answer::Replay(replay)) = (question, answer) else {
                return true;
            };
            let is_another_image = evidence.subject.image != Some(plan.image.clone().into());
            Some(&replay.from) == from.as_ref() && !(is_another_image && replay.passes())
        });
        witness
    }

    /// If so, what the other positions saw is stale.
    pub fn sees_a_change(&self, evidence: &Evidence, verdict: &Verdict) -> bool {
        let gist = |verdict: &Verdict| (verdict.cause, verdict.outcome, verdict.reproduced_from.clone());
        outcome(evidence, &self.from) != self.saw || evidence.earlier.as_ref().map(gist) != Some(gist(verdict))
    }
}

fn choose(evidence: &Evidence, verdict: &Verdict) -> Option<Position> {
    let find = |fits: &dyn Fn(Purpose, &Position) -> bool| {
        replays(evidence).find(|(purpose, replay)| fits(*purpose, &replay.from)).map(|(_, replay)| replay.from.clone())
    };
    let reproducer = find(&|_, from| Some(from) == verdict.reproduced_from.as_ref());
    // Where the registry tells everyone the same, all workloads can share the controller's probe.
    let is_registrys_answer =
        matches!(verdict.cause.category(), Category::Content | Category::Auth | Category::Registry)
            && verdict.fix_in != FixIn::Node;
    let is_seen_here = |from: &Position| outcome(evidence, from) == outcome(evidence, &Position::Cluster);
    if is_registrys_answer && reproducer.as_ref().is_some_and(is_seen_here) {
        return Some(Position::Cluster);
    }
    reproducer
        .or_else(|| {
            find(&|purpose, from| {
                purpose == Purpose::Reproduce
                    && from.node_name().is_some()
                    && evidence.agent != AgentStatus::NotConnected
            })
        })
        .or_else(|| find(&|_, from| *from == Position::Cluster))
}

/// Those of the pod's own image. At each position the pull itself comes before any fix.
fn replays(evidence: &Evidence) -> impl Iterator<Item = (Purpose, &Replay)> {
    evidence.answers.iter().filter_map(|(question, answer)| match (question, answer) {
        (Question::Replay(ReplayRequest { purpose, plan, .. }), Answer::Replay(replay))
            if evidence.subject.image == Some(plan.image.clone().into()) =>
        {
            Some((*purpose, replay))
        }
        _ => None,
    })
}

fn outcome(evidence: &Evidence, from: &Position) -> Option<Outcome> {
    let (_, replay) = replays(evidence).find(|(_, replay)| replay.from == *from)?;
    Some(replay.attempts.iter().map(|attempt| attempt.fault_kind().map(discriminant)).collect())
}

/// Forgets what a node said that no longer stands for the failure.
pub fn drop_other_nodes(evidence: &mut Evidence) {
    drop_answers(evidence, |evidence, question, _| {
        let asked = match &evidence.agent {
            AgentStatus::StandIn(node) => Some(node),
            _ => evidence.node.as_ref().map(|node| &node.name),
        };
        let Question::Replay(ReplayRequest { from: Position::Node(node), purpose, .. }) = question else {
            return false;
        };
        *purpose != Purpose::Compare && Some(node) != asked
    });
}

pub fn has_mishap(evidence: &Evidence) -> bool {
    evidence.answers.iter().any(|(question, answer)| is_mishap(evidence, question, answer))
}

pub fn drop_mishaps(evidence: &mut Evidence) {
    drop_answers(evidence, is_mishap);
}

/// A read that failed, or a replay that timed out where the node's pull did not. A busy moment can cause either.
fn is_mishap(evidence: &Evidence, question: &Question, answer: &Answer) -> bool {
    let is_expected =
        evidence.symptom().is_none_or(|error| matches!(error.cause.category(), Category::Network | Category::Node));
    match (question, answer) {
        (_, Answer::Replay(replay)) => {
            !is_expected && replay.attempts.last().and_then(Attempt::fault_kind) == Some(&FaultKind::Timeout)
        }
        (Question::UnlistedSecrets | Question::NodePort(_), Answer::Unanswered) => true,
        _ => false,
    }
}

fn drop_answers(evidence: &mut Evidence, is_stale: impl Fn(&Evidence, &Question, &Answer) -> bool) {
    let mut answers = std::mem::take(&mut evidence.answers);
    answers.retain(|(question, answer)| !matches!(answer, Answer::Unanswered) && !is_stale(evidence, question, answer));
    evidence.answers = answers;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::cause::Cause;
    use crate::model::evidence::{Subject, Trigger};
    use crate::model::reference::Reference;
    use crate::model::replay::{Depth, Fault, Offered, Plan, Repository, Step};
    use crate::model::symptom::Symptom;

    const IMAGE: &str = "r.test/app:1";
    const MISSING: Option<FaultKind> = Some(FaultKind::NotFound(Repository::Missing));

    fn answer(from: Position, kind: Option<FaultKind>) -> (Question, Answer) {
        let attempt = Attempt {
            endpoint: "https://r.test".to_owned(),
            mirror: false,
            source: None,
            login: Offered::Anonymous,
            login_sent: false,
            passed: Vec::new(),
            fault: kind.map(|kind| Fault { step: Step::Manifest, host: "r.test".to_owned(), kind }),
            foreign_platform: None,
        };
        let plan =
            Plan { image: Reference::parse(IMAGE).unwrap(), logins: vec![], platforms: vec![], depth: Depth::Manifest };
        let request = ReplayRequest { from: from.clone(), purpose: Purpose::Reproduce, plain_http: false, plan };
        let replay = Replay { from, attempts: vec![attempt], config: Default::default(), clock_offset_seconds: 0 };
        (Question::Replay(request), Answer::Replay(replay))
    }

    #[test]
    fn a_timeout_gets_a_second_try_unless_the_node_had_one_too() {
        for (error, kept) in [("manifest unknown", 1), ("i/o timeout", 2)] {
            let answers = vec![
                answer(Position::Node("a".to_owned()), MISSING),
                answer(Position::Cluster, Some(FaultKind::Timeout)),
            ];
            let mut evidence =
                Evidence { trigger: Trigger::Failed(Symptom::parse(error)), answers, ..Evidence::default() };
            assert_eq!(has_mishap(&evidence), kept == 1);
            drop_mishaps(&mut evidence);
            assert_eq!(evidence.answers.len(), kept);
        }
    }

    #[test]
    fn the_controller_is_the_witness_where_it_sees_what_the_node_sees() {
        let verdict = Verdict {
            reproduced_from: Some(Position::Node("a".to_owned())),
            ..Verdict::new(Cause::RepositoryNotFound, "")
        };
        let recall = |here| {
            let mut evidence = Evidence {
                subject: Subject { image: Some(IMAGE.to_owned()), ..Subject::default() },
                answers: vec![answer(Position::Node("a".to_owned()), MISSING), answer(Position::Cluster, here)],
                earlier: Some(verdict.clone()),
                ..Evidence::default()
            };
            (Witness::recall(&mut evidence, &verdict).unwrap(), evidence)
        };
        assert_eq!(recall(Some(FaultKind::Timeout)).0.from, Position::Node("a".to_owned()));

        for (now, has_changed) in [(MISSING, false), (None, true)] {
            let (witness, mut evidence) = recall(MISSING);
            assert_eq!((&witness.from, evidence.answers.len()), (&Position::Cluster, 1));
            evidence.answers.push(answer(Position::Cluster, now));
            assert_eq!(witness.sees_a_change(&evidence, &verdict), has_changed);
        }
    }
}
