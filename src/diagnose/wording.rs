//! What is said of each cause when nothing more exact is known.

use super::case::Case;
use super::commands;
use crate::model::cause::{Category, Cause};
use crate::model::credentials::Flaw;
pub use crate::model::credentials::shown_key as key;
use crate::model::evidence::Position;
use crate::model::report::Fix;
use crate::model::verdict::{Verdict, advice};

/// `host` is the one that failed, if that is known.
pub fn generic(case: &Case, cause: Cause, host: Option<&str>) -> Verdict {
    let (image, symptom) = (case.image.as_ref(), case.error);
    let endpoint = host.or(image.map(|image| image.api_host()));
    let host = endpoint.unwrap_or("the registry");
    let full = image.map_or_else(|| "the image".to_owned(), ToString::to_string);
    let name = image.map_or_else(|| "the repository".to_owned(), |image| image.name());
    let target = image.map_or("", |image| image.target());
    let version = if image.is_some_and(|image| image.digest.is_some()) { "digest" } else { "tag" };
    let (summary, fix): (String, String) = match cause {
        Cause::InvalidImageName => ("The image name is not valid.".into(), "Write the image as [HOST[:PORT]/]PATH[:TAG][@DIGEST], with a lower-case path.".into()),
        Cause::ImageNeverPull => (
            format!("The pull policy is Never, and the node doesn't have {full}."),
            "Set imagePullPolicy to IfNotPresent, or load the image on every node under exactly this name.".into(),
        ),
        Cause::ShortNameUnresolved => (
            "The image names no registry, and the node's runtime won't choose one.".into(),
            format!("Give the image its registry; for Docker Hub that is {full}."),
        ),
        Cause::ImageNotFound => (format!("{full} was not found: the {version} or the whole repository is missing."), "Check the spelling, and that the push has finished.".into()),
        Cause::RepositoryNotFound => (
            format!("The repository {name} does not exist."),
            "Correct the repository's path in the image, or push the image there.".into(),
        ),
        Cause::TagNotFound if image.is_some_and(|image| image.tag.is_none()) => (
            format!("No tag was given, so latest was used, and {name} has no such tag."),
            "Add a tag that exists to the image.".into(),
        ),
        Cause::TagNotFound => (format!("Tag {target} does not exist in {name}."), "Push that tag, or set the image to a tag that exists.".into()),
        Cause::DigestNotFound => (
            format!("Digest {target} is not in {name}: it was pruned, or never pushed there."),
            "Set the image to a digest that exists, or push this one again and exempt it from the registry's clean-up.".into(),
        ),
        Cause::PlatformMismatch => (
            format!("{full} has no build for the node's platform."),
            "Build the image for the node's platform too, or schedule the pod on nodes of a platform that it has.".into(),
        ),
        Cause::BlobMissing => (format!("{full} is incomplete: {host} lacks a part that it lists."), "Push the image again; check the registry's garbage collection and storage.".into()),
        Cause::UnsupportedManifest => (
            format!("{full} is not in a format that the runtime can run."),
            "Use a container image, built and pushed in the OCI or Docker schema 2 format.".into(),
        ),
        Cause::ContentCorrupt => (
            format!("Content of {full} arrived with the wrong digest or size."),
            "Purge the content from any cache or mirror on the way, or delete it in the registry and push the image again.".into(),
        ),
        Cause::Unauthorized => (format!("{host} refuses the pull as unauthorized."), format!("Check that a Secret in the pod's imagePullSecrets holds a working login for {name}.")),
        Cause::NotFoundOrUnauthorized => (
            format!("{name} doesn't exist or is private; the registry won't say which."),
            "Check the spelling. If it is private, list a Secret with access to it in the pod's imagePullSecrets.".into(),
        ),
        Cause::CredentialsMissing => (format!("{host} wants a login, and none was sent."), format!("List a Secret with a login for {name} in the pod's imagePullSecrets.")),
        Cause::PullSecretNotFound => (
            "A Secret in the pod's imagePullSecrets can't be found.".into(),
            "Create the Secret in the pod's namespace, or correct its name.".into(),
        ),
        Cause::PullSecretMalformed => (
            "Kubelet could not decode one of the pod's pull Secrets, which stops it from using any.".into(),
            "Recreate that Secret with kubectl create secret docker-registry.".into(),
        ),
        Cause::PullSecretMismatch => (format!("No key in the pod's pull Secrets matches {name}."), "Add a key with the image's host and port.".into()),
        Cause::CredentialsRejected => (format!("{host} rejects the login."), "Put a working user name and password in the pull Secret.".into()),
        Cause::CredentialsExpired => (format!("The token for {host} has expired."), "Put a new token in the pull Secret, and automate its renewal.".into()),
        Cause::AccessDenied => (format!("{host} denies access to {name}."), "Give the pulling identity read access to the repository, and check that it exists.".into()),
        Cause::CredentialProviderFailed => (
            "Kubelet's credential provider failed, so the pull went ahead without its login.".into(),
            "Check the provider's binary, its configuration and its access to the cloud's API, on the node.".into(),
        ),
        Cause::DnsFailure => (format!("{host} doesn't resolve."), "Correct the host name, or add it to the DNS that the nodes use.".into()),
        Cause::ConnectionRefused => (format!("{host} refuses the connection: nothing listens on that port, or a firewall rejects it."), format!("Start the registry at {host}, or correct the port.")),
        Cause::HostUnreachable => (format!("There is no route to {host}."), format!("Check the routes and firewall rules between the node and {host}.")),
        Cause::ConnectionTimeout => (
            format!("The connection to {host} times out."),
            format!("Allow traffic from the node to {host} in firewalls, security groups and NAT, or give the runtime its proxy."),
        ),
        Cause::ConnectionReset => (format!("The connection to {host} is cut."), "If it persists, look for a firewall, proxy or load balancer that ends connections.".into()),
        Cause::ProxyFailure => (
            match symptom.and_then(|symptom| symptom.host.as_deref()) {
                Some(proxy) => format!("The runtime's proxy {proxy} fails."),
                None => "The runtime's proxy fails.".into(),
            },
            "Repair the proxy, or correct HTTPS_PROXY and NO_PROXY in the runtime's environment and restart it.".into(),
        ),
        Cause::CertificateUntrusted => (
            format!("The node doesn't trust the certificate of {host}."),
            format!("Install its CA on the node: as ca.crt in the runtime's certs.d/{host}/, or in the system's trust store."),
        ),
        Cause::CertificateNameMismatch => (
            format!("The certificate at {host} is for another name."),
            format!("Use a name that the certificate has, or reissue it with {host} among its subject alternative names."),
        ),
        Cause::CertificateExpired => (
            format!("The certificate of {host} is out of date, by the node's clock."),
            format!("Renew the certificate of {host}."),
        ),
        Cause::TlsHandshakeFailed => (
            format!("The TLS handshake with {host} fails."),
            "Check the server's TLS versions and ciphers, and whether it wants a client certificate.".into(),
        ),
        Cause::PlainHttpRegistry => (
            format!("{host} speaks plain HTTP, and the runtime expects HTTPS."),
            format!("Serve it over TLS, or allow HTTP on the node: server = 'http://{host}' and a line [host] in containerd's certs.d/{host}/hosts.toml, or insecure = true in CRI-O's registries.conf."),
        ),
        Cause::HttpsRequired => (
            format!("{host} speaks TLS, and the runtime spoke plain HTTP to it."),
            format!("Set server = 'https://{host}', its CA and a line [host] in containerd's certs.d/{host}/hosts.toml on the node."),
        ),
        Cause::RateLimited => (
            format!("{host} is rate-limiting the pull."),
            "Wait, or pull with an account that has more quota, or through a pull-through cache.".into(),
        ),
        Cause::RegistryError => (
            match symptom.and_then(|symptom| symptom.status) {
                Some(status) => format!("{host} fails with status {status}."),
                None => format!("{host} fails."),
            },
            format!("Check the status and logs of {host}. Kubelet keeps retrying."),
        ),
        Cause::NotARegistry => (
            format!("What answers at {host} is not a container registry."),
            "Correct the image's host and port, or exempt it from the proxy or login page that answers in its place.".into(),
        ),
        Cause::RegistryPolicyBlocked => (
            format!("A policy of {host} blocks this pull."),
            "Meet or lift the registry's rule: a scan or signature gate, a quota, billing, or an IP rule.".into(),
        ),
        Cause::NodeDiskFull => ("The node ran out of disk space for the image.".into(), "Free or add space in the runtime's data directory; crictl rmi --prune deletes unused images.".into()),
        Cause::LayerExtractionFailed => (
            "The image was downloaded, so the registry and credentials are fine, but the node could not unpack a layer.".into(),
            "On the node, look into the file and error in the runtime's message. If every node fails alike, rebuild the image.".into(),
        ),
        Cause::PullTimeout => (
            "The pull was cancelled or ran out of time on the node.".into(),
            "Check the node's bandwidth to the registry; raise the runtime's pull timeout, or make the image smaller.".into(),
        ),
        Cause::PullQpsExceeded => (
            "Kubelet's own limit on pulls per second was hit; the registry was not asked.".into(),
            "Wait for the retry. If it recurs, raise registryPullQPS and registryBurst in kubelet's configuration.".into(),
        ),
        Cause::SignatureRejected => (format!("The node's signature policy rejects {full}."), "Sign the image with a key that the policy trusts, or change the policy.".into()),
        Cause::RuntimeConfigInvalid => (
            "The runtime's configuration makes this pull fail.".into(),
            "Correct the setting that the runtime's message names, on the node.".into(),
        ),
        Cause::RuntimeError => (
            "The container runtime failed on the node itself.".into(),
            "Read the runtime's log on the node. If it persists, remove the image with crictl rmi and restart the runtime.".into(),
        ),
        Cause::Unknown => return unknown(case, &full),
    };
    let is_remote =
        !matches!(cause.category(), Category::Reference | Category::Node) && cause != Cause::PullSecretMalformed;
    let mut summary = summary;
    if let Some(rest) = summary.strip_prefix("the ") {
        summary = format!("The {rest}");
    }
    let mut verdict = Verdict {
        endpoint: endpoint.filter(|_| is_remote).map(str::to_owned),
        ..Verdict::new(cause, summary.replace("  ", " "))
    };
    verdict.fixes.push(advice(fix));
    if cause.is_unrefined() && case.evidence.here.is_none() {
        verdict.fixes.extend(check(case));
    }
    verdict
}

fn unknown(case: &Case, image: &str) -> Verdict {
    let said_something = case.error.is_some_and(|symptom| !symptom.text.is_empty());
    let why =
        if said_something { "the runtime's error doesn't say why" } else { "the runtime's error is not available" };
    let mut verdict = Verdict::new(Cause::Unknown, format!("The pull of {image} fails, and {why}."));
    verdict.fixes.extend(check(case).filter(|_| case.evidence.here.is_none()));
    if case.evidence.here == Some(Position::Cluster) || verdict.fixes.is_empty() {
        verdict.fixes.push(advice("Pull the image on the node with crictl pull, and read the runtime's log there."));
    }
    verdict
}

fn check(case: &Case) -> Option<Fix> {
    Some(Fix { command: Some(commands::check(case)?), ..advice("Replay the pull to learn more.") })
}

/// A clause about a login's entry.
pub fn flaw(flaw: Flaw) -> String {
    match flaw {
        Flaw::TrailingSpace => "its password ends in a newline or space, as echo without -n leaves it".to_owned(),
        Flaw::AuthOverrides => {
            "its auth field overrides the username and password beside it, and differs from them".to_owned()
        }
        Flaw::EncodedPassword => "its password is base64-encoded once too often".to_owned(),
        Flaw::IgnoredField(field) => format!("its login is in {field}, which kubelet ignores"),
        Flaw::Blank => "its entry holds no password".to_owned(),
        Flaw::RobotName => "its user name looks like a Harbor robot's whose $ a shell expanded".to_owned(),
        Flaw::JobToken => "it is a GitLab job token, which stops working when its job ends".to_owned(),
    }
}

/// `Secret/regcred` as "Secret regcred", and `File//etc/x` as "/etc/x".
pub fn source(source: &str) -> String {
    source.strip_prefix("File/").map_or_else(|| source.replacen('/', " ", 1), str::to_owned)
}

/// In its largest whole unit, so that it reads the same from one probe to the next.
pub fn duration(seconds: u64) -> String {
    let (count, unit) = [(86_400, "day"), (3600, "hour"), (60, "minute")]
        .into_iter()
        .find(|(length, _)| seconds >= *length)
        .map_or((seconds, "second"), |(length, unit)| (seconds.saturating_add(length / 2) / length, unit));
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}
