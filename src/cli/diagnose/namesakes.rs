//! What the user's own access to Secrets adds: which rejected logins are the same, and whether a Secret that is
//! missing or rejected has a namesake that works. The controller looks into no other namespace.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use k8s_openapi::api::core::v1::Secret;
use kube::api::ListParams;
use kube::{Resource, ResourceExt};

use super::diagnosis::{Diagnosis, RejectedLogin};
use crate::api::Fix;
use crate::cluster::{Cluster, visit};
use crate::investigate::Investigator;
use crate::model::cause::{Category, Cause};
use crate::model::credentials::{Credentials, Login, LoginId, PullSecret, Source};
use crate::model::evidence::{Answer, Evidence, Position, Purpose, Question, ReplayRequest};
use crate::model::observation::Freshness;
use crate::model::reference::Reference;
use crate::model::replay::{Depth, Plan};
use crate::model::report::CredentialOutcome;
use crate::text::{self, shell_quote};

/// Each try may count against an account.
const MAX_TRIES: usize = 3;
const DOCKER_CONFIG_JSON: &str = "kubernetes.io/dockerconfigjson";

/// A Secret of the name, with its namespace.
struct Namesake {
    namespace: String,
    is_docker_config_json: bool,
    secret: PullSecret,
}

/// The Secret that a diagnosis blames.
struct Blamed {
    name: String,
    is_missing: bool,
    image: Reference,
}

pub async fn add(cluster: &Cluster, investigator: &Investigator, diagnoses: &mut [Diagnosis]) {
    let mut by_name: HashMap<String, Vec<Namesake>> = HashMap::new();
    let mut blamed: Vec<(&mut Diagnosis, Blamed)> =
        diagnoses.iter_mut().filter_map(|diagnosis| blamed_secret(diagnosis).map(|it| (diagnosis, it))).collect();
    let mut rejected: Vec<LoginId> = Vec::new();
    for (diagnosis, Blamed { name, is_missing, image }) in &mut blamed {
        let namesakes = match by_name.entry(name.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(read(cluster, name).await),
        };
        if !*is_missing {
            let own = namesakes.iter().find(|namesake| namesake.namespace == diagnosis.namespace);
            let login = own.and_then(|own| own.login_for(image));
            rejected.extend(login.as_ref().map(Login::id));
            diagnosis.rejected_login = Some(match login {
                Some(login) => RejectedLogin::Known { id: login.id(), user: text::clean(login.username(), 60) },
                None => RejectedLogin::InSecret(name.clone()),
            });
        }
    }
    for (diagnosis, blamed) in blamed {
        let mut tried = Vec::new();
        for namesake in by_name[&blamed.name].iter().filter(|namesake| namesake.namespace != diagnosis.namespace) {
            let Some(login) = namesake.login_for(&blamed.image) else { continue };
            if rejected.contains(&login.id()) || tried.contains(&login.id()) || tried.len() == MAX_TRIES {
                continue;
            }
            tried.push(login.id());
            if works(investigator, &blamed.image, login).await {
                offer(diagnosis, &blamed, namesake);
                break;
            }
        }
    }
}

fn blamed_secret(diagnosis: &Diagnosis) -> Option<Blamed> {
    use CredentialOutcome::{Expired, NotFound, Rejected};
    let status = &diagnosis.status;
    let is_open = status.needs_action() || status.is_at_risk();
    if !is_open || status.cause.parse::<Cause>().ok()?.category() != Category::Auth {
        return None;
    }
    let image = Reference::parse(&diagnosis.image).ok()?;
    let with_outcome = |outcomes: &[CredentialOutcome]| {
        let mut credentials = status.credentials.iter();
        let found = credentials.find(|it| it.outcome.parse().is_ok_and(|outcome| outcomes.contains(&outcome)))?;
        Source::from(found.source.clone()).secret_name().map(str::to_owned)
    };
    match with_outcome(&[Rejected, Expired]) {
        Some(name) => Some(Blamed { name, is_missing: false, image }),
        None => with_outcome(&[NotFound]).map(|name| Blamed { name, is_missing: true, image }),
    }
}

/// None for a user who may not list Secrets across the cluster.
async fn read(cluster: &Cluster, name: &str) -> Vec<Namesake> {
    let mut namesakes = Vec::new();
    if !text::is_object_name(name) {
        return namesakes;
    }
    let keep = |secret: Secret| {
        let kind = secret.type_.as_deref().unwrap_or_default();
        namesakes.push(Namesake {
            namespace: secret.namespace().unwrap_or_default(),
            is_docker_config_json: kind == DOCKER_CONFIG_JSON,
            secret: PullSecret::decode(name, kind, |key| Some(&secret.data.as_ref()?.get(key)?.0[..])),
        });
    };
    let of_name = ListParams::default().fields(&format!("metadata.name={name}"));
    match visit(&cluster.client, Secret::url_path(&(), None), of_name, keep).await {
        Ok(()) => namesakes,
        Err(_) => Vec::new(),
    }
}

impl Namesake {
    /// Only one that kubelet would send for this image.
    fn login_for(&self, image: &Reference) -> Option<Login> {
        Credentials { secrets: vec![self.secret.clone()] }.logins(image).into_iter().find(Login::is_usable)
    }
}

async fn works(investigator: &Investigator, image: &Reference, login: Login) -> bool {
    let plan = Plan {
        image: image.clone(),
        logins: vec![login],
        platforms: Vec::new(),
        depth: Depth::Manifest,
        allows_artifacts: false,
    };
    let request = ReplayRequest { from: Position::Local, purpose: Purpose::TryFix, plain_http: false, plan };
    let seen = investigator.answer(&Evidence::default(), &Question::Replay(request), Freshness::ANY).await;
    matches!(&*seen.answer, Answer::Replay(replay) if replay.passes() && replay.attempts.iter().any(|it| it.login_sent))
}

fn offer(diagnosis: &mut Diagnosis, blamed: &Blamed, namesake: &Namesake) {
    let Blamed { name, .. } = blamed;
    let [from, to] = [&namesake.namespace, &diagnosis.namespace].map(|namespace| shell_quote(namespace));
    let write = if blamed.is_missing {
        String::new()
    } else {
        format!(" --dry-run=client -o yaml | kubectl -n {to} replace -f -")
    };
    let command = namesake.is_docker_config_json.then(|| {
        format!(
            "kubectl -n {from} get secret {name} -o jsonpath='{{.data.\\.dockerconfigjson}}' | base64 -d | kubectl -n {to} \
             create secret generic {name} --type={DOCKER_CONFIG_JSON} --from-file=.dockerconfigjson=/dev/stdin{write}"
        )
    });
    let description = format!("Copy Secret {name} from namespace {from}, if its owners agree to share that login.");
    let status = &mut diagnosis.status;
    status.summary = format!("{} Secret {name} in namespace {from} works for this image.", status.summary);
    // A fix within the namespace needs nobody's consent.
    let place = status.fixes.iter().take_while(|fix| fix.verified).count();
    status.fixes.insert(place, Fix { description, command, verified: true });
}
