//! What `check` found, for programs and for people.

use std::collections::{BTreeSet, HashMap};
use std::process::ExitCode;

use jiff::Timestamp;
use serde::Serialize;

use crate::api::{PullDiagnosisStatus, Workload};
use crate::cli::describe;
use crate::cli::page::{BAD, DIM, DOUBTFUL, GOOD, PLAIN, Page};
use crate::cluster::next_pod::Origin;
use crate::model::evidence::Subject;
use crate::model::verdict::{Confidence, Verdict};
use crate::text;

const MARK_WIDTH: usize = 12;

/// Best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum Outcome {
    Pulls,
    Unknown,
    Fails,
}

#[derive(Serialize)]
pub struct Check {
    image: String,
    result: Outcome,
    #[serde(flatten)]
    origin: Origin,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    platforms: Vec<String>,
    #[serde(flatten)]
    status: PullDiagnosisStatus,
}

impl Check {
    pub fn new(origin: Origin, subject: Subject, verdict: &Verdict) -> Self {
        let result = match (verdict.outcome.passes(), verdict.confidence) {
            (true, _) => Outcome::Pulls,
            (false, Confidence::Confirmed) => Outcome::Fails,
            (false, _) => Outcome::Unknown,
        };
        let full = verdict.to_status(Timestamp::now());
        let status = match result {
            Outcome::Pulls => PullDiagnosisStatus {
                summary: full.summary,
                credentials: full.credentials,
                probes: full.probes,
                notes: full.notes,
                ..PullDiagnosisStatus::default()
            },
            // These three are about a failure that has happened.
            _ => PullDiagnosisStatus { state: String::new(), scope: String::new(), conditions: Vec::new(), ..full },
        };
        let platforms = subject.platforms.iter().map(ToString::to_string).collect();
        Check { image: text::clean(&subject.image.unwrap_or_default(), 1024), result, origin, platforms, status }
    }

    fn user(&self) -> Option<String> {
        let Origin { namespace, workload, file } = &self.origin;
        let (Workload { kind, name, .. }, namespace) = workload.as_ref().zip(namespace.as_ref())?;
        Some(format!("{kind} {namespace}/{name}{}", file.as_ref().map(|file| format!(" ({file})")).unwrap_or_default()))
    }
}

pub fn exit_code(checks: &[Check]) -> ExitCode {
    match checks.iter().map(|check| check.result).max() {
        None | Some(Outcome::Pulls) => ExitCode::SUCCESS,
        Some(Outcome::Fails) => ExitCode::from(1),
        Some(Outcome::Unknown) => ExitCode::from(3),
    }
}

/// The failures come last, where a terminal or a pipeline's log ends.
pub fn describe(page: &mut Page, checks: &[Check]) {
    let mut groups = group_equal(checks);
    groups.sort_by_key(|group| group[0].result);
    for group in &groups {
        let Check { image, result, status, .. } = group[0];
        let users: Vec<String> = group.iter().filter_map(|check| check.user()).collect();
        let facts = [("Image", image.clone()), ("Used by", describe::names(&users, users.len()))];
        let heading = match result {
            Outcome::Pulls => {
                let login = status.credentials.iter().find(|credential| credential.outcome == "Accepted");
                let login = login.map(|login| format!(", with {}", describe::source(&login.source)));
                page.row(0, (GOOD, "Pulls"), MARK_WIDTH, (PLAIN, &format!("{image}{}", login.unwrap_or_default())));
                status.notes.iter().for_each(|note| page.row(MARK_WIDTH, (PLAIN, ""), 0, (DIM, note)));
                continue;
            }
            Outcome::Unknown if status.confidence == Confidence::Unknown.name() => (DOUBTFUL, "Can't tell".to_owned()),
            Outcome::Unknown => (DOUBTFUL, format!("Can't tell from here, where it fails with {}", status.cause)),
            Outcome::Fails => (BAD, format!("Won't pull: {}", status.cause)),
        };
        page.gap();
        page.row(0, (heading.0, &heading.1), 0, (PLAIN, ""));
        describe::body(page, &facts, status);
    }
    page.gap();
    page.paragraph(0, &tally(checks));
}

/// Workloads with the same image and the same result are described together.
fn group_equal(checks: &[Check]) -> Vec<Vec<&Check>> {
    let mut groups: Vec<Vec<&Check>> = Vec::new();
    let mut indexes = HashMap::new();
    for check in checks {
        let PullDiagnosisStatus { summary, notes, fixes, .. } = &check.status;
        let fixes: Vec<_> = fixes.iter().map(|fix| (&fix.description, &fix.command)).collect();
        let index = *indexes.entry((&check.image, summary, notes, fixes)).or_insert(groups.len());
        match groups.get_mut(index) {
            Some(group) => group.push(check),
            None => groups.push(vec![check]),
        }
    }
    groups
}

/// An image counts by its worst outcome.
fn tally(checks: &[Check]) -> String {
    let images = |worst: Outcome| {
        checks.iter().filter(|check| check.result >= worst).map(|check| &check.image).collect::<BTreeSet<_>>().len()
    };
    let all = images(Outcome::Pulls);
    let doubtful = images(Outcome::Unknown);
    let failing = images(Outcome::Fails);
    let parts =
        [(all - doubtful, "will pull"), (failing, "won't pull"), (doubtful - failing, "can't be judged from here")];
    let parts: Vec<String> =
        parts.iter().filter(|(number, _)| *number > 0).map(|(number, result)| format!("{number} {result}")).collect();
    if all == 0 {
        "There is no image to check.".to_owned()
    } else {
        format!("{}: {}.", text::count(all, "image"), parts.join(", "))
    }
}
