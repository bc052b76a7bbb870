//! From a reproduced fault to its cause, in words that the fault makes exact.

use super::case::Case;
use super::replays::Reproduction;
use super::{auth, content, node, secrets, wording};
use crate::model::cause::{Category, Cause, FixIn, Retry};
use crate::model::reference::Reference;
use crate::model::replay::{Certificate, CertificateProblem, FaultKind, Reply, Repository, Step};
use crate::model::symptom::Symptom;
use crate::model::verdict::{Verdict, advice};
use crate::text;

/// `None` for a fault that is the probe's own.
pub fn cause_of(case: &Case, kind: &FaultKind) -> Option<Cause> {
    let by_digest = case.image.as_ref().is_some_and(|image| image.digest.is_some());
    Some(match kind {
        FaultKind::Guarded(_) | FaultKind::Inconclusive(_) | FaultKind::LoginsUntried(_) => return None,
        FaultKind::Dns { .. } => Cause::DnsFailure,
        FaultKind::Refused => Cause::ConnectionRefused,
        FaultKind::Unreachable => Cause::HostUnreachable,
        FaultKind::Timeout => Cause::ConnectionTimeout,
        FaultKind::Reset => Cause::ConnectionReset,
        FaultKind::Proxy { .. } => Cause::ProxyFailure,
        FaultKind::Certificate(CertificateProblem::Dates, _) => Cause::CertificateExpired,
        FaultKind::Certificate(CertificateProblem::Name, _) => Cause::CertificateNameMismatch,
        FaultKind::Certificate(CertificateProblem::Issuer, _) => Cause::CertificateUntrusted,
        FaultKind::Handshake(_) => Cause::TlsHandshakeFailed,
        FaultKind::PlainHttp => Cause::PlainHttpRegistry,
        FaultKind::HttpsRequired => Cause::HttpsRequired,
        FaultKind::LoginRequired { reply, .. } | FaultKind::LoginOrAccessRefused(reply) => {
            said(reply).unwrap_or(Cause::Unauthorized)
        }
        FaultKind::LoginRejected(reply) => said(reply).unwrap_or(Cause::CredentialsRejected),
        FaultKind::AccessRefused(reply) => said(reply).unwrap_or(Cause::AccessDenied),
        FaultKind::NotFound(Repository::Exists(_)) if by_digest => Cause::DigestNotFound,
        FaultKind::NotFound(Repository::Exists(_)) => Cause::TagNotFound,
        FaultKind::NotFound(Repository::Missing) => Cause::RepositoryNotFound,
        FaultKind::NotFound(Repository::Unknown) => Cause::ImageNotFound,
        FaultKind::Status(reply) => said(reply).unwrap_or(match reply.status {
            401 => Cause::Unauthorized,
            403 => Cause::AccessDenied,
            402 | 412 | 451 => Cause::RegistryPolicyBlocked,
            407 => Cause::ProxyFailure,
            429 => Cause::RateLimited,
            _ => Cause::RegistryError,
        }),
        FaultKind::NotARegistry(_) => Cause::NotARegistry,
        FaultKind::BadReply(_) => Cause::RegistryError,
        FaultKind::NoPlatform { .. } => Cause::PlatformMismatch,
        FaultKind::Unsupported(_) => Cause::UnsupportedManifest,
        FaultKind::Missing(_) => Cause::BlobMissing,
        FaultKind::Corrupt(_) => Cause::ContentCorrupt,
    })
}

/// A cause that the registry's words give and its status doesn't. They are read by the runtime errors' table.
fn said(reply: &Reply) -> Option<Cause> {
    let code = reply.code.as_deref().unwrap_or_default().to_lowercase().replace('_', " ");
    let cause = Symptom::parse(&format!("{code}: {}", reply.message.as_deref().unwrap_or_default())).cause;
    let is_telling = matches!(cause, Cause::CredentialsExpired | Cause::RateLimited | Cause::RegistryPolicyBlocked);
    (is_telling && reply.status < 500).then_some(cause)
}

pub fn judge(case: &Case, image: &Reference, found: &Reproduction) -> Verdict {
    let (fault, host) = (found.fault, found.fault.host.as_str());
    let mut cause = cause_of(case, &fault.kind).unwrap_or(Cause::Unknown);
    // The node may have seen a body, or used a login, that tells more than the same status told us.
    let is_vague = cause.is_unrefined() || matches!(&fault.kind, FaultKind::Status(reply) if reply.message.is_none());
    if let Some(symptom) = case.error.filter(|symptom| is_vague && symptom.certain && !symptom.cause.is_unrefined())
        && cause.category() != Category::Auth
        && !found.attempt.mirror
    {
        cause = symptom.cause;
    }

    let mut verdict = match (&fault.kind, cause.category()) {
        (FaultKind::NotFound(repository), _) => {
            let mut verdict = content::not_found(case, image, found, cause, repository).confirmed_if(found.confirmed);
            let as_stranger = found.attempt.has_passed(Step::Auth) && !found.attempt.login_sent;
            if as_stranger && matches!(verdict.cause, Cause::RepositoryNotFound | Cause::ImageNotFound) {
                secrets::consider_hidden(case, image, found, &mut verdict);
            }
            verdict
        }
        (_, Category::Auth) if fault.step <= Step::Manifest => auth::judge(case, image, Some(found)),
        (kind, Category::Auth) if found.attempt.host() != host => {
            let registry = found.attempt.host();
            let summary =
                format!("{host} refuses the download: {kind}. {registry} sends clients there for the image's content.");
            let fix =
                advice(format!("Allow {host} in the firewall, proxy or storage policy between it and the nodes."));
            let verdict = Verdict::new(Cause::RegistryPolicyBlocked, summary).with_fix(fix);
            Verdict { fix_in: FixIn::Network, ..verdict.confirmed_if(found.confirmed) }
        }
        _ => sharpen(case, image, found, wording::generic(case, cause, Some(host))).confirmed_if(found.confirmed),
    };
    if found.attempt.mirror {
        node::blame_mirror(found, &mut verdict);
    }
    verdict.endpoint = Some(match &fault.kind {
        FaultKind::Proxy { proxy, .. } => proxy.clone(),
        _ => host.to_owned(),
    });
    verdict.reproduced_from = Some(found.asked.replay.from.clone());
    verdict
}

/// Puts what the probe saw in place of the generic words.
fn sharpen(case: &Case, image: &Reference, found: &Reproduction, mut verdict: Verdict) -> Verdict {
    let (fault, host) = (found.fault, &found.fault.host);
    match &fault.kind {
        FaultKind::Dns { no_such_host } => dns(host, *no_such_host, &mut verdict),
        FaultKind::Timeout if fault.step == Step::Tls => {
            verdict.summary = format!("{host} accepts the connection, and the TLS handshake never completes.");
            verdict.fixes =
                vec![advice(format!("Look for a firewall that filters {host} by name, or for too large an MTU."))];
        }
        FaultKind::Timeout if fault.step > Step::Tls && found.attempt.host() == host => {
            (verdict.summary, verdict.fix_in) =
                (format!("{host} accepts the connection and doesn't answer."), FixIn::Registry);
            verdict.fixes = vec![advice(format!("Check the health of {host}, and of the storage behind it."))];
        }
        FaultKind::Proxy { proxy, source, problem } => {
            let source = source.as_deref().unwrap_or("the runtime's environment");
            verdict.summary = format!("The proxy {proxy}, set in {source}, fails for {host}: {problem}.");
            verdict.fixes = vec![advice(format!(
                "Repair the proxy, or in {source} correct HTTPS_PROXY or add {host} to NO_PROXY; then restart the runtime."
            ))];
        }
        FaultKind::Certificate(problem, certificate) => {
            verdict.summary = certificate_summary(case, host, *problem, certificate)
        }
        FaultKind::Handshake(problem) => verdict.summary = format!("The TLS handshake with {host} fails: {problem}."),
        FaultKind::NotARegistry(why) => verdict.summary = format!("{host} is not a container registry: {why}."),
        FaultKind::BadReply(what) => verdict.summary = format!("{host} breaks the registry protocol: {what}."),
        FaultKind::NoPlatform { wanted, offered } => {
            let offered = if offered.is_empty() { "no platform at all".to_owned() } else { text::list(offered, 6) };
            verdict.summary = format!("{image} has no build for {wanted}; it has {offered}.");
            verdict.fixes = vec![advice(format!(
                "Build and push the image for {wanted} too, or set nodeSelector kubernetes.io/arch (or /os) to a platform that it has."
            ))];
        }
        FaultKind::Unsupported(why) => verdict.summary = format!("{image} can't be run: {why}."),
        FaultKind::Missing(digest) => {
            verdict.summary = format!("{image} is incomplete: {host} lacks {digest}, which it lists.")
        }
        FaultKind::Corrupt(what) => verdict.summary = format!("{host} serves damaged content for {image}: {what}."),
        kind => match (kind.reply(), verdict.cause) {
            (Some(reply), Cause::RateLimited) => verdict.summary = rate_limit_summary(case, found, reply),
            (Some(reply), Cause::RegistryPolicyBlocked) => {
                verdict.summary = format!("A policy of {host} blocks this pull: {reply}.")
            }
            (Some(reply), _) => verdict.summary = format!("{host} answers {reply}."),
            (None, _) => {}
        },
    }
    if found.attempt.host() != host && !matches!(fault.kind, FaultKind::Proxy { .. }) {
        let role = if fault.step == Step::Auth { "for its tokens" } else { "for the image's content" };
        verdict.say(format!("{} sends clients there {role}.", found.attempt.host()));
    }
    verdict
}

pub fn dns(host: &str, no_such_host: bool, verdict: &mut Verdict) {
    if no_such_host {
        verdict.summary = format!("{host} doesn't resolve: DNS knows no such host.");
        verdict.retry = Retry::WontHelp;
    } else {
        verdict.summary = format!("{host} doesn't resolve: the DNS server gives no answer.");
        verdict.fixes =
            vec![advice("Repair the DNS server that the node's /etc/resolv.conf names, or the path to it.")];
    }
}

fn certificate_summary(case: &Case, host: &str, problem: CertificateProblem, certificate: &Certificate) -> String {
    let Certificate { issuer, names, not_before, not_after, self_signed } = certificate;
    match problem {
        CertificateProblem::Dates if case.now < *not_before => {
            format!("The certificate of {host} is not valid before {not_before}.")
        }
        CertificateProblem::Dates => format!("The certificate of {host}, issued by {issuer}, expired at {not_after}."),
        CertificateProblem::Name if names.is_empty() => {
            format!("The certificate of {host} has no subject alternative name, and runtimes ignore the common name.")
        }
        CertificateProblem::Name => {
            format!("The certificate at {host} is for {}, not for that name.", text::list(names, 4))
        }
        CertificateProblem::Issuer if *self_signed => {
            format!("The certificate of {host} is self-signed ({issuer}), and isn't trusted.")
        }
        CertificateProblem::Issuer => format!("The certificate of {host} is issued by {issuer}, which isn't trusted."),
    }
}

fn rate_limit_summary(case: &Case, found: &Reproduction, reply: &Reply) -> String {
    let whose = match case.login(&found.attempt.login).filter(|_| found.attempt.login_sent) {
        Some(login) => format!("the account in {}", wording::source(&login.source)),
        None if found.attempt.login_sent => "the node's account".to_owned(),
        None => "anonymous pulls from this address".to_owned(),
    };
    let quota = reply
        .quota
        .map(|(pulls, seconds)| format!(" The quota is {pulls} pulls in {}.", wording::duration(seconds.into())));
    format!("{} is rate-limiting {whose}: {reply}.{}", found.fault.host, quota.unwrap_or_default())
}
