//! Names that are invalid, and images that aren't there.

use super::case::Case;
use super::replays::Reproduction;
use super::{commands, wording};
use crate::model::cause::Cause;
use crate::model::evidence::Purpose;
use crate::model::reference::{Invalid, Reference};
use crate::model::replay::{Depth, Repository, Step};
use crate::model::tags::{self, Shortlist};
use crate::model::verdict::{Verdict, advice};
use crate::text;

pub fn invalid_name(case: &Case, invalid: &Invalid) -> Verdict {
    let written = text::clean(case.evidence.subject.image.as_deref().unwrap_or_default(), 200);
    let mut verdict = wording::generic(case, Cause::InvalidImageName, None).confirmed_if(true);
    verdict.summary = format!("'{written}' is not a valid image name: {invalid}.");
    if let Some(repaired) = &invalid.repaired {
        verdict.fixes = vec![commands::set_image(case, repaired, false)];
    }
    verdict
}

pub fn not_found(
    case: &Case,
    image: &Reference,
    found: &Reproduction,
    cause: Cause,
    repository: &Repository,
) -> Verdict {
    let mut verdict = wording::generic(case, cause, Some(&found.fault.host));
    let tags = match (cause, repository) {
        (Cause::DigestNotFound, _) => return repin(case, image, found, verdict),
        (Cause::TagNotFound, Repository::Exists(Some(tags))) => tags,
        (_, Repository::Missing) => return verdict,
        _ => {
            if cause == Cause::ImageNotFound {
                verdict.say(format!("{} doesn't list tags, which would tell.", found.fault.host));
            }
            return guess_tag(case, image, found).unwrap_or(verdict);
        }
    };
    if tags.partial
        && tags.meant.is_empty()
        && let Some(verdict) = guess_tag(case, image, found)
    {
        return verdict;
    }
    let missing = verdict.summary.trim_end_matches('.').to_owned();
    // With no tag given and only one to be had, there is nothing else that the author could mean.
    let only = tags.examples.first().filter(|_| image.tag.is_none() && tags.count == 1 && !tags.partial);
    match tags.meant.first().or(only) {
        Some(meant) => {
            let fixed = image.with_tag(meant);
            let verified =
                Reference::parse(&fixed).is_ok_and(|fixed| found.asked.passes_with(case, &fixed, &case.logins));
            verdict.summary = match image.tag {
                Some(_) => format!("{missing}; {meant} does."),
                None => format!("{missing}; the repository has {meant}."),
            };
            verdict.fixes = vec![commands::set_image(case, &fixed, verified)];
        }
        None if tags.count == 0 => verdict.summary = format!("{missing}; the repository has no tags."),
        None => {
            verdict.summary = format!("{missing}; the repository has {}.", examples(tags));
            verdict.fixes = vec![advice(format!(
                "Push {}:{}, or set the image to a tag that exists.",
                image.name(),
                image.target()
            ))];
        }
    }
    if tags.partial {
        verdict.note(format!("Only the first {} tags were searched.", tags.count));
    }
    verdict
}

/// Where the tags can't all be listed, one request still finds the commonest slip.
fn guess_tag(case: &Case, image: &Reference, found: &Reproduction) -> Option<Verdict> {
    let meant = tags::with_other_prefix(image.tag.as_deref().filter(|_| image.digest.is_none())?)?;
    let fixed = image.with_tag(&meant);
    found.asked.passes_with(case, &Reference::parse(&fixed).ok()?, &case.logins).then(|| {
        let verdict = wording::generic(case, Cause::TagNotFound, Some(&found.fault.host));
        let summary = format!("{}; {meant} does.", verdict.summary.trim_end_matches('.'));
        Verdict { summary, fixes: vec![commands::set_image(case, &fixed, true)], ..verdict }
    })
}

/// A tag beside a missing digest makes people look at the tag, which no runtime does.
fn repin(case: &Case, image: &Reference, found: &Reproduction, mut verdict: Verdict) -> Verdict {
    let Some(tag) = &image.tag else { return verdict };
    let pinned = || {
        let by_tag = Reference::parse(&image.with_tag(tag)).ok()?;
        let asked = found.asked.again(case, Purpose::TryFix, case.plan(&by_tag, &case.logins, Depth::Manifest))?;
        let (_, digest) = asked.replay.attempts.last()?.passed.iter().find(|(step, _)| *step == Step::Manifest)?;
        Reference::parse(&format!("{}@{digest}", image.with_tag(tag))).ok().filter(|pinned| pinned != image)
    };
    match pinned() {
        Some(pinned) => {
            verdict.say(format!("Tag {tag} exists with another digest, but a tag beside a digest is ignored."));
            let verified = found.asked.passes_with(case, &pinned, &case.logins);
            let mut fix = commands::set_image(case, &String::from(pinned), verified);
            fix.description += " That is the tag's present content, not the build that was pinned.";
            verdict.fixes.insert(0, fix);
        }
        None => verdict.note(format!("The tag {tag} is ignored, since the image also has a digest.")),
    }
    verdict
}

/// The count is left out, since it changes with every push and means nothing new.
fn examples(tags: &Shortlist) -> String {
    let shown = &tags.examples[..tags.examples.len().min(3)];
    if tags.count > shown.len() { format!("{} and others", shown.join(", ")) } else { text::list(shown, 3) }
}

/// Ways in which a valid name may not mean what its author thinks.
pub fn note_misreadings(image: &Reference, verdict: &mut Verdict) {
    let looks_like_port =
        image.tag.as_deref().and_then(|tag| tag.parse::<u16>().ok()).filter(|port| (5000..=32767).contains(port));
    if let Some(port) = image.port_as_tag() {
        verdict.say(format!("The port {port} became the tag: without a /repository, the name means {image}."));
        verdict.fixes.insert(0, advice(format!("Set the image to {}:{port}/REPOSITORY:TAG.", image.written_name)));
    } else if let Some(port) = looks_like_port.filter(|_| !image.is_short_name() && !image.host.contains(':')) {
        verdict.note(format!(
            "The tag {port} looks like a port. If it is one, write {}:{port}/{}:TAG.",
            image.host, image.path
        ));
    } else if image.is_short_name() {
        verdict.note(format!("{} names no registry, so it means {}.", image.written_name, image.name()));
    }
}
