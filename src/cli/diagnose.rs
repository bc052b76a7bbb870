//! `pulldoctor diagnose`: why pods fail to pull now, by the controller's diagnosis or by one made here.

mod incidents;
mod namesakes;
mod start_failures;
mod stored;
mod target;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::anyhow;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use kube::Resource;
use kube::api::ListParams;
use serde::Serialize;

use self::incidents::RejectedLogin;
use self::stored::{ControllerStatus, Stored};
use self::target::Target;
use super::connection::{self, Connection, reason};
use super::{describe, long_pulls, output, progress, registries};
use crate::api::{PullDiagnosisStatus, Workload};
use crate::cluster::group::{self, Group, Member};
use crate::cluster::{Cluster, Failure, ObjectKey, Pod, PodEvent, compose, visit};
use crate::investigate::Investigator;

const CONCURRENT_READS: usize = 16;

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Examples:
  pulldoctor diagnose                         every failing pull in the namespace
  pulldoctor diagnose web-0 -n shop           one pod's
  pulldoctor diagnose deployment/web -o json
  pulldoctor diagnose -A

It changes nothing in the cluster. The exit code is 0 whatever it finds, and 2 if it can't look.")]
pub struct Options {
    /// A pod, or a workload such as deployment/web [default: all pods]
    #[arg(value_name = "POD|KIND/NAME")]
    target: Option<Target>,
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "target")]
    all_namespaces: bool,
    /// Diagnose from this machine even where the controller has a diagnosis
    #[arg(long)]
    local: bool,
    #[command(flatten)]
    output: output::Options,
    #[command(flatten)]
    registries: registries::Options,
    #[command(flatten)]
    connection: connection::Options,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Diagnosis {
    image: String,
    namespace: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    workload: Option<Workload>,
    /// The name of the controller's PullDiagnosis. Absent for a diagnosis that was made here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pull_diagnosis: Option<String>,
    #[serde(flatten)]
    status: PullDiagnosisStatus,
    #[serde(skip)]
    rejected_login: Option<RejectedLogin>,
    /// When the first of its pods was made, for a diagnosis that nobody has kept.
    #[serde(skip)]
    waiting_since: Option<Timestamp>,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let Connection { cluster, namespace } = options.connection.connect().await?;
    let namespace = if options.all_namespaces { None } else { Some(&*namespace) };
    let target = options.target.as_ref();
    let scope = connection::scope(namespace);
    let pods = target::pods(&cluster, namespace, target).await?;
    let investigator = Investigator::for_command(options.registries.network()?, Some(cluster.clone()));
    let mut failures = failures(&cluster, namespace, &pods).await;
    // A pull that is under way is later than any error, so it comes last and takes that one's place.
    let is_wanted = |uid: &str| target.is_none() || pods.iter().any(|pod| pod.event_uid() == uid);
    failures.extend(long_pulls::find(&cluster, &investigator, namespace, is_wanted).await);
    let groups =
        group(&cluster, start_failures::without_sound_images(&cluster, &investigator, failures).await?).await?;
    let mut stored = if options.local { BTreeMap::new() } else { stored::read(&cluster.client, namespace).await };

    let job = |(key, group): (ObjectKey, Group)| {
        let stored = stored.remove(&key);
        diagnose(&cluster, &investigator, key.namespace, group, stored)
    };
    let jobs = groups.into_iter().map(job).collect();
    let mut diagnoses: Vec<Diagnosis> =
        progress::run("Diagnosing", jobs).await.into_iter().collect::<Result<_, _>>()?;
    // A PullDiagnosis outlives its pods, and the controller may see what this machine can't.
    let is_worth_showing = |stored: &Stored| {
        let is_current = stored.is_open() && stored.controller != ControllerStatus::Stopped;
        match target {
            Some(target) => (pods.is_empty() || is_current) && target.is_subject_of(&stored.object),
            None => is_current,
        }
    };
    diagnoses.extend(stored.into_values().filter(is_worth_showing).map(Stored::into_diagnosis));
    if let Some(target) = target
        && pods.is_empty()
        && diagnoses.is_empty()
    {
        return Err(anyhow!(target.not_found(&scope)));
    }

    namesakes::add(&cluster, &investigator, &mut diagnoses).await;
    note_waiting_times(&pods, &mut diagnoses);

    options.output.print(&diagnoses, |page| {
        if diagnoses.is_empty() {
            let subject = target.map(|target| format!("for {target} ")).unwrap_or_default();
            page.paragraph(0, &format!("No image pull is failing {subject}in {scope}."));
        }
        if options.all_namespaces {
            return incidents::describe(page, &diagnoses);
        }
        for diagnosis in &diagnoses {
            describe::diagnosis(page, &diagnosis.facts(), &diagnosis.status);
        }
    })
}

/// A pod that has never started has failed since about the time that it was made.
fn note_waiting_times(pods: &[Pod], diagnoses: &mut [Diagnosis]) {
    let pending = pods.iter().filter(|pod| pod.status.phase == "Pending");
    let created: HashMap<ObjectKey, Timestamp> =
        pending.filter_map(|pod| Some((ObjectKey::of(pod), pod.metadata.creation_timestamp.as_ref()?.0))).collect();
    for diagnosis in diagnoses {
        let names = diagnosis.status.affected.iter().flat_map(|affected| &affected.pods);
        let keys = names.map(|name| ObjectKey { namespace: diagnosis.namespace.clone(), name: name.clone() });
        diagnosis.waiting_since = keys.filter_map(|key| created.get(&key).copied()).min();
    }
}

/// By the pods' statuses, and by their events: only those tell of a pause image, or of the error behind a back-off.
async fn failures(cluster: &Cluster, namespace: Option<&str>, pods: &[Pod]) -> Vec<Failure> {
    let waiting: HashMap<&str, &Pod> =
        pods.iter().filter(|pod| target::may_wait(pod)).map(|pod| (pod.event_uid(), pod)).collect();
    let mut reported: HashMap<String, Vec<Arc<Failure>>> = HashMap::new();
    if !waiting.is_empty() {
        let warnings = ListParams::default().fields("involvedObject.kind=Pod,type=Warning");
        let note = |event: PodEvent| {
            let failure = waiting.get(&*event.involved_object.uid).and_then(|pod| pod.failure_in(&event));
            if let Some(failure) = failure {
                reported.entry(event.involved_object.uid).or_default().push(failure.into());
            }
        };
        if let Err(error) = visit(&cluster.client, PodEvent::url_path(&(), namespace), warnings, note).await {
            output::warn(&format!("can't read events, so some errors may be missed: {}", reason(&error)));
        }
    }
    let of_pod = |pod: &Pod| {
        let mut reported = reported.remove(pod.event_uid()).unwrap_or_default();
        reported.sort_by_key(|failure| std::cmp::Reverse(failure.failed_at));
        if pod.has_failed() { pod.start_failures().collect() } else { pod.failures(&reported, None) }
    };
    pods.iter().flat_map(of_pod).collect()
}

async fn group(cluster: &Cluster, failures: Vec<Failure>) -> anyhow::Result<BTreeMap<ObjectKey, Group>> {
    let with_workload = |failure: Failure| async {
        let workload = cluster.workload(&failure.pod).await.map_err(unread)?;
        anyhow::Ok(Member { workload, failure: failure.into() })
    };
    let mut members = stream::iter(failures).map(with_workload).buffered(CONCURRENT_READS);
    let mut groups: BTreeMap<ObjectKey, Group> = BTreeMap::new();
    while let Some(member) = members.try_next().await? {
        groups.entry(member.diagnosis()).or_default().insert(member);
    }
    Ok(groups)
}

async fn diagnose(
    cluster: &Cluster,
    investigator: &Investigator,
    namespace: String,
    group: Group,
    stored: Option<Stored>,
) -> anyhow::Result<Diagnosis> {
    let is_stopped = stored.as_ref().is_some_and(|stored| stored.controller == ControllerStatus::Stopped);
    if let Some(stored) = stored.filter(|stored| !is_stopped && stored.covers(&group)) {
        return Ok(stored.into_diagnosis());
    }
    let classes = group.error_classes();
    let verdicts = try_join_all(classes.iter().map(|class| async {
        let mut evidence = cluster.evidence(class.first()).await.map_err(unread)?;
        evidence.last_failed_at = evidence.last_failed_at.max(class.last_failed_at());
        anyhow::Ok(investigator.investigate(&mut evidence).await)
    }))
    .await?;
    let mut status = compose::status(verdicts.iter().zip(&classes), None, Timestamp::now()).unwrap_or_default();
    status.affected = Some(group::affected(group.failures()));
    if is_stopped {
        status.notes.push("The controller is not running, so its PullDiagnosis was not used.".to_owned());
    }
    Ok(Diagnosis {
        image: group.spec.image,
        namespace,
        workload: group.spec.workload,
        pull_diagnosis: None,
        status,
        rejected_login: None,
        waiting_since: None,
    })
}

fn unread(error: Arc<kube::Error>) -> anyhow::Error {
    anyhow!("can't read from the cluster: {}", reason(&error))
}

impl Diagnosis {
    /// With its namespace. Pods without a workload go by the first of them.
    fn qualified_name(&self) -> String {
        let first_pod = self.status.affected.as_ref().and_then(|affected| affected.pods.first());
        let name = self.workload.as_ref().map(|workload| &workload.name).or(first_pod);
        format!("{}/{}", self.namespace, name.unwrap_or(&self.image))
    }

    fn facts(&self) -> [(&str, String); 4] {
        let workload = self.workload.as_ref().map(|workload| format!("{} {}", workload.kind, workload.name));
        let source = match &self.pull_diagnosis {
            Some(name) => format!("the controller's PullDiagnosis {name}"),
            None if self.status.probes.is_empty() => "made on this machine".to_owned(),
            None => "probed from this machine, whose network and trust may differ from the node's".to_owned(),
        };
        [
            ("Image", self.image.clone()),
            ("Source", source),
            ("Namespace", self.namespace.clone()),
            ("Workload", workload.unwrap_or_default()),
        ]
    }
}
