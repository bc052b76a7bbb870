//! Fixes that change a workload or a Secret, with the command that makes the change.
//!
//! No command holds a password: it reads one from the Secret or from the user's environment.

use serde_json::{Value, json};

use super::case::Case;
use super::wording;
use crate::model::credentials::{Contents, Flaw, Login};
use crate::model::evidence::{Owner, Use};
use crate::model::reference::Reference;
use crate::model::report::Fix;
use crate::text::{self, shell_quote};

const LOGIN_FLAGS: &str = r#"--docker-username="${REGISTRY_USER:?}" --docker-password="${REGISTRY_PASSWORD:?}""#;
const FROM_ENVIRONMENT: &str = "The command takes the login from REGISTRY_USER and REGISTRY_PASSWORD";

/// How a change to the pod's spec comes about.
enum Target<'a> {
    /// The owner replaces its stuck pods once its template changes.
    Rolling(&'a Owner),
    /// The owner's template can change, but the stuck pod stays as it is.
    Template(&'a Owner),
    /// The owner replaces a deleted pod, from a template that we can't change.
    Owned,
    Bare,
    /// A static pod's manifest is a file on its node.
    Static,
}

fn target<'a>(case: &Case<'a>) -> Target<'a> {
    match &case.evidence.subject.owner {
        None => Target::Bare,
        Some(owner) => match owner.kind.as_str() {
            "Deployment" | "DaemonSet" => Target::Rolling(owner),
            "StatefulSet" | "ReplicaSet" | "CronJob" => Target::Template(owner),
            "Node" => Target::Static,
            _ => Target::Owned,
        },
    }
}

/// `kubectl -n NAMESPACE`, if the subject is in a cluster.
fn kubectl(case: &Case) -> Option<String> {
    Some(format!("kubectl -n {}", shell_quote(case.evidence.subject.namespace.as_ref()?)))
}

fn pod(case: &Case) -> Option<String> {
    Some(shell_quote(&format!("pod/{}", case.evidence.subject.pod.as_ref()?)).into_owned())
}

fn resource(owner: &Owner) -> String {
    shell_quote(&format!("{}/{}", owner.kind.to_lowercase(), owner.name)).into_owned()
}

/// A change to the pod's spec, which names the place where it will last.
fn spec_fix(case: &Case, mut description: String, command: Option<String>, verified: bool) -> Fix {
    if let Some(Owner { kind, name, manager, .. }) = &case.evidence.subject.owner {
        description += &match (manager, target(case)) {
            (Some(manager), _) => {
                format!(" Make the change in {manager}, which manages {kind} {name} and would undo it.")
            }
            (None, Target::Static) => format!(" This is a static pod: edit its manifest on node {name}."),
            (None, Target::Owned) if kind == "Job" => format!(" Correct the manifest of Job {name} too."),
            (None, Target::Owned) => format!(" Make the change in {kind} {name}, or its next pod will fail again."),
            _ => String::new(),
        };
    }
    Fix { description: description + command.as_deref().map_or("", deletion), command, verified }
}

/// A sentence on what the command deletes, if anything.
fn deletion(command: &str) -> &'static str {
    if command.contains(" patch job/") {
        " A Job's template can't be edited, so the command deletes the Job and starts it afresh."
    } else if command.contains(" delete pod/") || command.contains(" --force ") {
        " The command deletes the pod, which is then created anew."
    } else if command.contains(" delete job ") {
        " The command deletes the stuck Job; the next one starts on schedule."
    } else if command.contains(" rollout restart ") {
        " The command deletes and replaces each of the workload's pods."
    } else {
        ""
    }
}

/// `kubectl` for a command that replaces pods. A debug container is no reason to replace one that runs.
fn kubectl_to_replace(case: &Case) -> Option<String> {
    kubectl(case).filter(|_| !case.evidence.subject.uses.iter().all(|used| matches!(used, Use::Ephemeral(_))))
}

/// A Job keeps its own template, and may count a deleted pod as its last try. So a CronJob's goes whole.
fn delete_stuck(kubectl: &str, owner: &Owner, pod: &str) -> String {
    if owner.kind != "CronJob" {
        return format!("{kubectl} delete {pod}");
    }
    format!("{kubectl} delete job \"$({kubectl} get {pod} -o jsonpath='{{.metadata.ownerReferences[0].name}}')\"")
}

pub fn set_image(case: &Case, image: &str, verified: bool) -> Fix {
    let uses = &case.evidence.subject.uses;
    let containers: Vec<&str> = uses
        .iter()
        .filter_map(|used| if let Use::Container(name) = used { Some(name.as_str()) } else { None })
        .collect();
    let description = match uses.first() {
        Some(Use::Container(_)) => format!("Set the image of container {} to {image}.", text::list(&containers, 3)),
        Some(Use::Ephemeral(name)) => {
            format!("Start a new debug container with the image {image}; {name} can't be edited.")
        }
        Some(Use::Volume(name)) => format!("Set image.reference of volume {name} to {image}."),
        Some(Use::Sandbox) => {
            return Fix {
                description: format!("Set the runtime's sandbox image to {image}, and restart it."),
                command: None,
                verified,
            };
        }
        None => format!("Set the image to {image}."),
    };
    let command = || {
        let targets = match (target(case), pod(case)) {
            (Target::Static, _) => return None,
            (Target::Rolling(owner), _) | (Target::Template(owner), None) => resource(owner),
            (Target::Template(owner), Some(pod)) => format!("{} {pod}", resource(owner)),
            (Target::Owned | Target::Bare, pod) => pod?,
        };
        let images: Vec<String> =
            containers.iter().map(|name| shell_quote(&format!("{name}={image}")).into_owned()).collect();
        (!images.is_empty()).then(|| Some(format!("{} set image {targets} {}", kubectl(case)?, images.join(" "))))?
    };
    match (uses.first(), &containers[..]) {
        (Some(Use::Volume(name)), []) => spec_fix(
            case,
            description,
            patch_spec(case, json!({"volumes": [{"name": name, "image": {"reference": image}}]})),
            verified,
        ),
        _ => spec_fix(case, description, command(), verified),
    }
}

/// Applies a strategic merge patch to fields that can't change on a live pod.
fn patch_spec(case: &Case, mut spec: Value) -> Option<String> {
    if matches!(target(case), Target::Bare) {
        // The API server would refuse to create the copy, once the original is gone.
        spec["ephemeralContainers"] = Value::Null;
    }
    let (kubectl, pod_patch) = (kubectl_to_replace(case)?, json!({"spec": spec}));
    let quoted = |patch: &Value| shell_quote(&patch.to_string()).into_owned();
    let patch_owner = |owner: &Owner| {
        let patch = json!({"spec": {"template": pod_patch}});
        let patch = if owner.kind == "CronJob" { json!({"spec": {"jobTemplate": patch}}) } else { patch };
        format!("{kubectl} patch {} -p {}", resource(owner), quoted(&patch))
    };
    let replace = |object: &str, patch: &Value| {
        format!(
            "{kubectl} patch {object} --dry-run=client -o json -p {} | {kubectl} replace --force -f -",
            quoted(patch)
        )
    };
    match (target(case), pod(case)) {
        (Target::Rolling(owner), _) | (Target::Template(owner), None) => Some(patch_owner(owner)),
        (Target::Template(owner), Some(pod)) => {
            Some(format!("{} && {}", patch_owner(owner), delete_stuck(&kubectl, owner, &pod)))
        }
        (Target::Bare, Some(pod)) => Some(replace(&pod, &pod_patch)),
        // The copy keeps the selector that was generated for the original, which the API server allows only if told to.
        (Target::Owned, _) => {
            let job = case.evidence.subject.owner.as_ref().filter(|owner| owner.kind == "Job")?;
            Some(replace(&resource(job), &json!({"spec": {"manualSelector": true, "template": pod_patch}})))
        }
        _ => None,
    }
}

pub fn list_secret(case: &Case, name: &str, verified: bool) -> Fix {
    spec_fix(case, format!("Add {name} to the pod's imagePullSecrets."), list_command(case, name), verified)
}

/// The pod's present Secrets are listed too: they may be its ServiceAccount's, which any list of its own would hide.
fn list_command(case: &Case, name: &str) -> Option<String> {
    let names = case.secrets().iter().map(|secret| secret.name.as_str()).chain([name]);
    patch_spec(case, json!({"imagePullSecrets": names.map(|name| json!({"name": name})).collect::<Vec<_>>()}))
}

/// Takes away the Secrets that match an image which needs none.
pub fn drop_secrets(case: &Case) -> Fix {
    let mut stale: Vec<&str> = case.logins.iter().filter_map(Login::secret_name).collect();
    stale.dedup();
    let description =
        format!("Remove {} from imagePullSecrets, if the pod's other images don't need it.", text::list(&stale, 3));
    let account = case.unlisted_secrets().map(|unlisted| &unlisted.account_secrets[..]).unwrap_or_default();
    if let Some(name) = &case.evidence.subject.service_account
        && account.iter().any(|secret| stale.contains(&secret.as_str()))
    {
        let description = format!(
            "{description} ServiceAccount {name} gives it to new pods, so remove it there, then recreate the pod."
        );
        return Fix { description, command: None, verified: true };
    }
    let deletions: Vec<Value> = stale.iter().map(|name| json!({"$patch": "delete", "name": name})).collect();
    spec_fix(case, description, patch_spec(case, json!({"imagePullSecrets": deletions})), true)
}

pub fn recreate_pods(case: &Case, verified: bool) -> Fix {
    let command = kubectl_to_replace(case).and_then(|kubectl| match target(case) {
        Target::Rolling(owner) => Some(format!("{kubectl} rollout restart {}", resource(owner))),
        Target::Template(owner) => Some(delete_stuck(&kubectl, owner, &pod(case)?)),
        _ => patch_spec(case, json!({})),
    });
    let deletion = command.as_deref().map_or("", deletion);
    Fix {
        description: format!("Recreate the pod, so that it gets its ServiceAccount's Secrets.{deletion}"),
        command,
        verified,
    }
}

fn create_command(case: &Case, image: &Reference, name: &str) -> Option<String> {
    let (name, server) = (shell_quote(name), shell_quote(image.login_key()));
    Some(format!("{} create secret docker-registry {name} --docker-server={server} {LOGIN_FLAGS}", kubectl(case)?))
}

fn secret_fix(description: String, command: Option<String>, about_command: &str) -> Fix {
    let description = if command.is_some() { format!("{description} {about_command}.") } else { description };
    Fix { description, command, verified: false }
}

pub fn create_secret(case: &Case, image: &Reference, name: &str) -> Fix {
    secret_fix(
        format!("Create Secret {name} with a login for {}.", image.host),
        create_command(case, image, name),
        FROM_ENVIRONMENT,
    )
}

fn log_in(image: &Reference) -> Fix {
    let command = Some(format!("docker login {}", shell_quote(&image.host)));
    Fix { description: format!("Log in to {} on this machine.", image.host), command, verified: false }
}

pub fn create_and_list_secret(case: &Case, image: &Reference) -> Fix {
    if case.is_bare_image() {
        return log_in(image);
    }
    // Named after the workload, so that the commands for two workloads don't clash.
    let subject = &case.evidence.subject;
    let user = subject.owner.as_ref().map(|owner| &owner.name).or(subject.pod.as_ref());
    let user = user.map_or("registry", |name| name[..name.floor_char_boundary(200)].trim_end_matches(['-', '.']));
    let name = (1..).map(|n| if n == 1 { format!("{user}-pull") } else { format!("{user}-pull-{n}") });
    let name = name
        .take(case.secrets().len() + 1)
        .find(|name| case.secrets().iter().all(|secret| secret.name != *name))
        .unwrap_or_default();
    let command = create_command(case, image, &name)
        .zip(list_command(case, &name))
        .map(|(create, list)| format!("{create} && {list}"));
    let fix = secret_fix(
        format!("Create a pull Secret for {}, and add it to imagePullSecrets.", image.host),
        command,
        FROM_ENVIRONMENT,
    );
    spec_fix(case, fix.description, fix.command, false)
}

pub fn recreate_secret(case: &Case, image: &Reference, name: &str) -> Fix {
    let command = create_command(case, image, name).zip(kubectl(case));
    let command =
        command.map(|(create, kubectl)| format!("{create} --dry-run=client -o json | {kubectl} replace --force -f -"));
    let description =
        format!("Recreate Secret {name} as a kubernetes.io/dockerconfigjson with a login for {}.", image.host);
    secret_fix(description, command, &format!("{FROM_ENVIRONMENT}, and deletes all that the Secret holds now"))
}

pub fn retype_secret(case: &Case, name: &str) -> Fix {
    let command = kubectl(case).map(|kubectl| {
        let patch = r#"'{"type":"kubernetes.io/dockerconfigjson"}'"#;
        format!(
            "{kubectl} patch secret {} --dry-run=client -o json -p {patch} | {kubectl} replace --force -f -",
            shell_quote(name)
        )
    });
    let description = format!("Set the type of Secret {name} to kubernetes.io/dockerconfigjson.");
    secret_fix(
        description,
        command,
        "A type can't be edited, so the command deletes the Secret and creates it with the same data",
    )
}

/// Rewrites a Secret's Docker config with jq, whichever of the two files it has.
fn edit_config(case: &Case, name: &str, arguments: &str, edit: &str) -> Option<String> {
    let program = format!(".data[.type | sub(\".*/\"; \".\")] |= (@base64d | fromjson | {edit} | tojson | @base64)");
    let (kubectl, name, program) = (kubectl(case)?, shell_quote(name), shell_quote(&program));
    Some(format!("{kubectl} get secret {name} -o json | jq{arguments} {program} | {kubectl} replace -f -"))
}

/// Rewrites one entry, leaving the Secret's others as they are. In `edit`, `$key` is its key.
fn edit_entry(case: &Case, source: &str, key: &str, arguments: &str, edit: &str) -> Option<String> {
    let secret = case.secrets().iter().find(|secret| secret.source() == source)?;
    // A key with a login or a token in it must not be shown, and one with control characters can't be.
    let key = Some(key).filter(|key| wording::key(key) == *key)?;
    let edit = match secret.contents {
        Contents::Entries { legacy: true, .. } => edit.to_owned(),
        Contents::Entries { .. } => format!(".auths |= ({edit})"),
        _ => format!("(.auths // .) |= ({edit})"),
    };
    edit_config(case, &secret.name, &format!(" --arg key {}{arguments}", shell_quote(key)), &edit)
}

pub fn rewrap_secret(case: &Case, name: &str, lacks_wrapper: bool) -> Fix {
    let (change, edit) = if lacks_wrapper { ("under", "{auths: .}") } else { ("out of", ".auths") };
    let description = format!("In Secret {name}, move the entries {change} the key auths.");
    Fix { description, command: edit_config(case, name, "", edit), verified: false }
}

pub fn remove_entry(case: &Case, source: &str, key: &str) -> Fix {
    let description = format!("Repair or remove entry {} of {}.", wording::key(key), wording::source(source));
    let command = edit_entry(case, source, key, "", "del(.[$key])");
    secret_fix(description, command, "The command deletes that entry, which is for another registry")
}

pub fn replace_login(case: &Case, image: &Reference, login: &Login) -> Fix {
    replace_entry(case, image, &login.source, &login.key)
}

pub fn replace_entry(case: &Case, image: &Reference, source: &str, key: &str) -> Fix {
    if case.is_bare_image() {
        return log_in(image);
    }
    let arguments = r#" --arg login "${REGISTRY_USER:?}:${REGISTRY_PASSWORD:?}""#;
    let command = edit_entry(case, source, key, arguments, ".[$key] = {auth: ($login | @base64)}");
    secret_fix(
        format!("Put a working login for {} in {}.", image.host, wording::source(source)),
        command,
        FROM_ENVIRONMENT,
    )
}

pub fn repair_login(case: &Case, login: &Login, flaw: Flaw, verified: bool) -> Fix {
    let change_password = |change: &str| {
        let split = r#"if (.auth // "") == "" then . else (.auth | gsub("\\s"; "") | @base64d | split(":") | {username: .[0], password: (.[1:] | join(":"))}) end"#;
        format!(r#".[$key] |= ({split} | .password |= ({change}sub("\\s+$"; "")))"#)
    };
    let (change, edit) = match flaw {
        Flaw::AuthOverrides => ("Remove the auth field", ".[$key] |= del(.auth)".to_owned()),
        Flaw::EncodedPassword => ("Decode the password", change_password("@base64d | ")),
        _ => ("Remove the white space after the password", change_password("")),
    };
    let description = format!("{change} in entry {} of {}.", wording::key(&login.key), wording::source(&login.source));
    Fix { description, command: edit_entry(case, &login.source, &login.key, "", &edit), verified }
}

pub fn add_key(case: &Case, image: &Reference, login: &Login) -> Fix {
    let (old, new) = (wording::key(&login.key), image.login_key());
    let description = format!(
        "In {}, add the key {new} with the login of '{old}', if that login is meant for it.",
        wording::source(&login.source)
    );
    Fix {
        description,
        command: edit_entry(
            case,
            &login.source,
            &login.key,
            &format!(" --arg new {}", shell_quote(new)),
            ".[$new] = .[$key]",
        ),
        verified: false,
    }
}

pub fn retry_now(case: &Case) -> Fix {
    // A Job may count a deleted pod as its last try.
    let is_replaced = match target(case) {
        Target::Static | Target::Bare => false,
        _ => case.evidence.subject.owner.as_ref().is_some_and(|owner| !matches!(&*owner.kind, "Job" | "CronJob")),
    };
    let command = kubectl_to_replace(case).zip(pod(case)).map(|(kubectl, pod)| format!("{kubectl} delete {pod}"));
    if is_replaced && command.is_some() {
        let description = "Retry now, or wait up to five minutes for kubelet's next try. The command deletes the pod, which is then created anew.";
        return Fix { description: description.to_owned(), command, verified: false };
    }
    let description =
        "Wait for kubelet's next try, which comes within five minutes. A deleted pod may not be replaced.";
    Fix { description: description.to_owned(), command: None, verified: false }
}

pub fn check(case: &Case) -> Option<String> {
    Some(format!("pulldoctor check {}", shell_quote(&String::from(case.image.clone()?))))
}
