//! Completes a verdict with its evidence, and makes every word of it safe to publish.

use super::case::Case;
use super::replays::{Asked, Replays, got_an_answer};
use super::{commands, content, credential_report, fault, node, secrets};
use crate::model::cause::{Category, Cause, FixIn};
use crate::model::credentials::Contents;
use crate::model::evidence::Position;
use crate::model::reference::Reference;
use crate::model::replay::{Attempt, Depth, Offered, Step};
use crate::model::report::{Probe, ProbeStep, StepOutcome};
use crate::model::symptom::Stage;
use crate::model::verdict::{Health, Outcome, Scope, Verdict};
use crate::text;

const SENTENCE_BYTES: usize = 700;
const DETAIL_BYTES: usize = 400;
const ERROR_BYTES: usize = 1024;
const COMMAND_BYTES: usize = 2048;
const MAX_ITEMS: usize = 16;

pub fn complete(case: &Case, replays: &Replays, verdict: &mut Verdict) {
    let category = verdict.cause.category();
    if let Some(image) = case.image.as_ref().filter(|_| !verdict.outcome.passes()) {
        let at_own_registry = verdict.endpoint.as_ref().is_none_or(|host| host == image.api_host());
        if matches!(category, Category::Network | Category::Tls) && image.is_loopback() && at_own_registry {
            node::explain_loopback(case, image, verdict);
        }
        if category == Category::Auth && case.is_resolved_by_node {
            verdict.say("Kubelet takes a short name for Docker Hub's, and so sends no Secret of another registry.");
            verdict.fixes.insert(0, commands::set_image(case, &image.to_string(), false));
        }
        if category == Category::Network {
            note_other_registries(case, image, verdict);
        }
        if category == Category::Network
            || verdict.cause.is_unrefined()
            || matches!(verdict.cause, Cause::TagNotFound | Cause::RepositoryNotFound)
        {
            content::note_misreadings(image, verdict);
        }
    }
    if case.is_sandbox() {
        verdict.say("This is the pause image, without which no new pod starts on the node.");
        if verdict.fix_in == FixIn::Workload {
            verdict.fix_in = FixIn::Node;
        }
    }
    note_secrets(case, verdict);
    secrets::mention_missing(case, verdict);
    note_replays(case, replays, verdict);
    node::complete(case, replays, verdict);

    verdict.runtime_error = case.evidence.symptom().map(|symptom| symptom.text.clone()).filter(|text| !text.is_empty());
    verdict.credentials.splice(0..0, credential_report::list(case, replays));
    verdict.probes = replays
        .all()
        .flat_map(|asked| asked.replay.attempts.iter().map(move |attempt| probe(case, asked, attempt)))
        .collect();
    verdict.health = health(case, replays, verdict);
}

fn note_other_registries(case: &Case, image: &Reference, verdict: &mut Verdict) {
    let others = case.evidence.subject.other_images.iter().filter_map(|other| Reference::parse(other).ok());
    let mut hosts: Vec<String> = others.map(|other| other.host).collect();
    hosts.sort();
    hosts.dedup();
    if !hosts.is_empty() && !hosts.contains(&image.host) {
        verdict.note(format!(
            "The pod's other images come from {}. Is this one meant to come from there too?",
            text::list(&hosts, 3)
        ));
    }
}

/// Rule 2: a broken Secret that doesn't explain the error is a note.
fn note_secrets(case: &Case, verdict: &mut Verdict) {
    for secret in case.secrets() {
        let problem = match &secret.contents {
            Contents::NotFound => "does not exist".to_owned(),
            Contents::Unreadable(why) => format!("could not be read: {why}"),
            Contents::Unused(unused) => unused.to_string(),
            Contents::Undecodable(error) => format!("can't be decoded: {error}"),
            Contents::Entries { .. } => continue,
        };
        let is_the_cause = verdict.cause.category() == Category::Auth
            && [" ", ".", ":", ","].iter().any(|end| verdict.summary.contains(&format!("Secret {}{end}", secret.name)));
        if !is_the_cause || matches!(secret.contents, Contents::Unreadable(_)) {
            verdict.note(format!("Pull Secret {} {problem}.", secret.name));
        }
    }
}

/// Rule 5: what could not be seen.
fn note_replays(case: &Case, replays: &Replays, verdict: &mut Verdict) {
    let Some(asked) = replays.node.or(replays.here) else { return };
    if let Some(platform) = asked.replay.attempts.last().and_then(|attempt| attempt.foreign_platform.as_ref()) {
        verdict.note(format!(
            "The image is built only for {platform}. It pulls on any node, and starts only on that platform."
        ));
    }
    if let Some(count) = asked.untried_logins() {
        verdict.note(format!("The replay met its limit on logins, with {count} not tried. One of those may work."));
    }
    if verdict.reproduced_from.is_some()
        || case.is_prediction()
        || (verdict.outcome == Outcome::MayBeOver && asked.replay.passes())
        || asked.depth == Depth::Connect
    {
        return;
    }
    let from = asked.replay.from.prose();
    match asked.faults().last().filter(|_| !asked.replay.passes()) {
        None if asked.replay.attempts.is_empty() => {}
        None if verdict.scope == Scope::Node || node::has_unseen_proxy(case, replays) => {}
        None if verdict.cause == Cause::ContentCorrupt => verdict.note(format!(
            "The replay from {from} finds each blob with the right size. It downloads no layer, so it can't check one."
        )),
        None => verdict
            .note(format!("The replay from {from} passes: the failure has ended, or lies beyond what a replay tries.")),
        Some((_, fault)) => {
            verdict.note(format!(
                "The replay from {from} could not confirm this. It stopped at {}: {}.",
                fault.host, fault.kind
            ));
            let setting = match asked.replay.from {
                Position::Cluster => "in the chart's extraCaCertificates",
                Position::Local => "with --ca-file",
                Position::Node(_) => return,
            };
            if fault::cause_of(case, &fault.kind) == Some(Cause::CertificateUntrusted) {
                verdict.note(format!("If the nodes trust that CA, give it to pulldoctor {setting}."));
            }
        }
    }
}

fn probe(case: &Case, asked: Asked, attempt: &Attempt) -> Probe {
    // Where the node could not connect, the controller says only whether it could.
    let is_reticent = asked.depth == Depth::Connect && asked.replay.from == Position::Cluster;
    let step = |step: Step, outcome: StepOutcome, detail: String| ProbeStep {
        step,
        outcome,
        detail: Some(detail).filter(|detail| !detail.is_empty() && (!is_reticent || outcome == StepOutcome::Skipped)),
    };
    let passed = attempt.passed.iter().map(|(passed, detail)| step(*passed, StepOutcome::Passed, detail.clone()));
    let failed = attempt.fault.iter().map(|fault| {
        let outcome = if fault.kind.is_inconclusive() { StepOutcome::Skipped } else { StepOutcome::Failed };
        let elsewhere = if attempt.host() == fault.host { String::new() } else { format!("{}: ", fault.host) };
        step(fault.step, outcome, format!("{elsewhere}{}", fault.kind))
    });
    let credential = match &attempt.login {
        Offered::Node { source } => Some(source.clone()),
        offered => case.login(offered).map(|login| login.source.clone()),
    };
    Probe {
        from: asked.replay.from.clone(),
        endpoint: attempt.endpoint.clone(),
        source: attempt.source.clone(),
        credential,
        steps: passed.chain(failed).collect(),
    }
}

fn health(case: &Case, replays: &Replays, verdict: &Verdict) -> Health {
    if verdict.outcome.passes() {
        return Health::PASSING;
    }
    let (cause, category) = (verdict.cause, verdict.cause.category());
    let symptom = case.error;
    let stage = symptom.map_or(Stage::Unknown, |symptom| symptom.stage);
    let witness = replays.all().find(|asked| Some(&asked.replay.from) == verdict.reproduced_from.as_ref());
    let passed =
        |step| witness.is_some_and(|witness| witness.replay.attempts.iter().any(|attempt| attempt.has_passed(step)));
    let got_manifest = matches!(stage, Stage::Blob | Stage::Unpack) || passed(Step::Manifest);
    let got_answer = symptom.is_some_and(got_an_answer) || (witness.is_some() && category != Category::Node);
    let judge = |wrong: bool, right: bool| if wrong { Some(false) } else { right.then_some(true) };
    let is_nodes_fault = (category == Category::Node && cause != Cause::SignatureRejected)
        || (verdict.scope == Scope::Node && category != Category::Reference);
    Health {
        reference_valid: judge(
            matches!(cause, Cause::InvalidImageName | Cause::ShortNameUnresolved),
            case.image.is_some(),
        ),
        registry_reachable: judge(
            matches!(category, Category::Network | Category::Tls) || cause == Cause::NotARegistry,
            got_answer,
        ),
        authorized: judge(
            category == Category::Auth && cause != Cause::NotFoundOrUnauthorized,
            got_manifest || category == Category::Content,
        ),
        image_available: judge(category == Category::Content, got_manifest),
        node_healthy: judge(
            is_nodes_fault,
            case.evidence.node.as_ref().is_some_and(|node| !node.disk_pressure)
                && verdict.scope == Scope::Cluster
                && verdict.fix_in != FixIn::Node,
        ),
    }
}

/// The one gate between a verdict and the world. Tenants, registries and nodes all had a hand in its words.
pub fn make_safe(case: &Case, mut verdict: Verdict) -> Verdict {
    let image = case.evidence.subject.image.as_deref().unwrap_or_default();
    let clean = |words: &mut String, bytes| *words = text::clean(words, bytes);
    // Our own words are left alone: blanking a password that is a common word there would give it away.
    if let (Some(error), Some(credentials)) = (&mut verdict.runtime_error, &case.evidence.credentials) {
        *error = credentials.scrub(error, image);
    }
    verdict.runtime_error.iter_mut().for_each(|error| clean(error, ERROR_BYTES));
    verdict.notes.truncate(MAX_ITEMS);
    verdict.credentials.truncate(MAX_ITEMS);
    verdict.probes.truncate(MAX_ITEMS);
    let sentences = verdict
        .fixes
        .iter_mut()
        .map(|fix| &mut fix.description)
        .chain(&mut verdict.notes)
        .chain([&mut verdict.summary]);
    sentences.for_each(|sentence| clean(sentence, SENTENCE_BYTES));
    for fix in &mut verdict.fixes {
        // A command that was cut or changed would do something else.
        fix.command.take_if(|command| command.len() > COMMAND_BYTES || text::clean(command, COMMAND_BYTES) != *command);
    }
    verdict.endpoint.iter_mut().for_each(|endpoint| clean(endpoint, DETAIL_BYTES));
    for credential in &mut verdict.credentials {
        [&mut credential.source]
            .into_iter()
            .chain(&mut credential.key)
            .chain(&mut credential.detail)
            .for_each(|words| clean(words, DETAIL_BYTES));
    }
    for probe in &mut verdict.probes {
        probe.steps.truncate(MAX_ITEMS);
        let details = probe.steps.iter_mut().flat_map(|step| &mut step.detail);
        details
            .chain([&mut probe.endpoint])
            .chain(&mut probe.source)
            .chain(&mut probe.credential)
            .for_each(|words| clean(words, DETAIL_BYTES));
    }
    verdict
}
