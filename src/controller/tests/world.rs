//! The truth: one private registry, four nodes, and a namespace of Deployments and Jobs.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::kubelet::{PodModel, Progress};
use crate::cluster::{Pod, PodEvent};

pub const NAMESPACE: &str = "shop";
pub const NODES: [&str; 4] = ["node-a", "node-b", "node-c", "node-d"];

pub type Name = &'static str;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Problem {
    Refused,
    WrongPassword,
    NoSuchTag,
}

/// All that decides how a pull ends.
#[derive(Clone)]
pub struct Conditions {
    pub registry_is_up: bool,
    pub password_is_right: bool,
    pub tags: BTreeSet<Name>,
    /// The nodes that a firewall keeps from the registry.
    pub blocked: BTreeSet<Name>,
}

#[derive(Clone, Debug)]
pub struct Template {
    pub tag: Name,
    pub always_pulls: bool,
    /// One pod runs on each.
    pub nodes: Vec<Name>,
}

#[derive(Clone, Debug)]
pub enum Change {
    Registry {
        is_up: bool,
    },
    Password {
        is_right: bool,
    },
    Tag {
        tag: Name,
        exists: bool,
    },
    Firewall {
        node: Name,
        blocks: bool,
    },
    /// Creates a Deployment, rolls it forward or rolls it back.
    Apply(Name, Template),
    DeleteDeployment(Name),
    RunJob {
        tag: Name,
        node: Name,
    },
    DeletePod(String),
    Crash(String),
    EditImage(String, Name),
}

/// What the API server tells those who watch.
pub enum Update {
    Pod(Pod),
    PodDeleted(Pod),
    Event(PodEvent),
}

pub struct World {
    pub conditions: Conditions,
    pub deployments: BTreeMap<Name, Template>,
    pub pods: BTreeMap<String, PodModel>,
    /// When each tag was last fetched from the registry, by any node.
    pub pulled_at: BTreeMap<Name, Timestamp>,
    pub updates: Vec<Update>,
    /// The tags that each node has.
    cached: BTreeSet<(Name, Name)>,
    pods_made: usize,
}

pub fn image(tag: &str) -> String {
    format!("r.test/team/app:{tag}")
}

pub fn template(tag: Name, nodes: &[Name]) -> Template {
    Template { tag, always_pulls: false, nodes: nodes.to_vec() }
}

impl Conditions {
    /// With the pods' login. Without a node, from the controller.
    pub fn pull(&self, node: Option<&str>, tag: &str) -> Result<(), Problem> {
        if !self.registry_is_up || node.is_some_and(|node| self.blocked.contains(node)) {
            Err(Problem::Refused)
        } else if !self.password_is_right {
            Err(Problem::WrongPassword)
        } else if !self.tags.contains(tag) {
            Err(Problem::NoSuchTag)
        } else {
            Ok(())
        }
    }
}

impl World {
    /// Only the tag `good` exists.
    pub fn new() -> Self {
        let conditions =
            Conditions { registry_is_up: true, password_is_right: true, tags: ["good"].into(), blocked: [].into() };
        World {
            conditions,
            deployments: BTreeMap::new(),
            pods: BTreeMap::new(),
            pulled_at: BTreeMap::new(),
            updates: Vec::new(),
            cached: BTreeSet::new(),
            pods_made: 0,
        }
    }

    pub fn change(&mut self, change: Change, now: Timestamp) {
        match change {
            Change::Registry { is_up } => self.conditions.registry_is_up = is_up,
            Change::Password { is_right } => self.conditions.password_is_right = is_right,
            Change::Tag { tag, exists } => set(&mut self.conditions.tags, tag, exists),
            Change::Firewall { node, blocks } => set(&mut self.conditions.blocked, node, blocks),
            Change::Apply(name, template) => drop(self.deployments.insert(name, template)),
            Change::DeleteDeployment(name) => drop(self.deployments.remove(name)),
            Change::RunJob { tag, node } => self.create_pod(None, &template(tag, &[]), node, now),
            Change::DeletePod(name) => self.delete_pod(&name),
            Change::Crash(name) => self.update_pod(&name, |pod| pod.crash(now)),
            Change::EditImage(name, tag) => self.update_pod(&name, |pod| pod.edit_image(tag, now)),
        }
        self.roll_out(now);
    }

    pub fn next_sync(&self) -> Option<Timestamp> {
        self.pods.values().filter_map(PodModel::next_sync).min()
    }

    /// Lets each kubelet do what is due.
    pub fn sync(&mut self, now: Timestamp) {
        for pod in self.pods.values_mut().filter(|pod| pod.next_sync().is_some_and(|at| at <= now)) {
            let is_cached = self.cached.contains(&(pod.node, pod.tag));
            match pod.sync(&self.conditions, is_cached, now) {
                Progress::Pulled => {
                    self.cached.insert((pod.node, pod.tag));
                    self.pulled_at.insert(pod.tag, now);
                }
                Progress::Failed => self.updates.extend(pod.last_event().map(Update::Event)),
                Progress::Other => {}
            }
            self.updates.push(Update::Pod(pod.object()));
        }
        self.roll_out(now);
    }

    /// Those whose last try at this tag failed. `deployment` is `None` for Jobs.
    pub fn failing_pods(&self, deployment: Option<&str>, tag: &str) -> Vec<&PodModel> {
        let pods = self.pods.values().filter(|pod| pod.deployment == deployment && pod.tag == tag);
        pods.filter(|pod| pod.failure.is_some()).collect()
    }

    /// As the Deployment controller does, this keeps an old pod that runs until its replacement runs too.
    fn roll_out(&mut self, now: Timestamp) {
        for (name, template) in self.deployments.clone() {
            for node in &template.nodes {
                if self.current_pod(name, node).is_none() {
                    self.create_pod(Some(name), &template, node, now);
                }
            }
        }
        let is_surplus = |pod: &&PodModel| {
            let Some(deployment) = pod.deployment else { return false };
            match self.current_pod(deployment, pod.node) {
                Some(current) => current.name != pod.name && (current.is_running() || !pod.is_running()),
                None => true,
            }
        };
        let surplus: Vec<String> = self.pods.values().filter(is_surplus).map(|pod| pod.name.clone()).collect();
        for name in surplus {
            self.delete_pod(&name);
        }
    }

    fn current_pod(&self, deployment: Name, node: Name) -> Option<&PodModel> {
        let template = self.deployments.get(deployment).filter(|template| template.nodes.contains(&node))?;
        let mut on_node = self.pods.values().filter(|pod| pod.deployment == Some(deployment) && pod.node == node);
        on_node.find(|pod| pod.template_tag == template.tag)
    }

    fn create_pod(&mut self, deployment: Option<Name>, template: &Template, node: Name, now: Timestamp) {
        self.pods_made += 1;
        let name = format!("{}-{}", deployment.unwrap_or("job"), self.pods_made);
        let pod = PodModel::new(name.clone(), deployment, template, node, now);
        self.updates.push(Update::Pod(pod.object()));
        self.pods.insert(name, pod);
    }

    fn update_pod(&mut self, name: &str, update: impl FnOnce(&mut PodModel)) {
        let pod = self.pods.get_mut(name).unwrap();
        update(pod);
        self.updates.push(Update::Pod(pod.object()));
    }

    fn delete_pod(&mut self, name: &str) {
        self.updates.push(Update::PodDeleted(self.pods.remove(name).unwrap().object()));
    }
}

pub fn set<T: Ord>(members: &mut BTreeSet<T>, member: T, is_in: bool) {
    if is_in {
        members.insert(member);
    } else {
        members.remove(&member);
    }
}
