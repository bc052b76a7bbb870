//! The few bytes that tell a counted pod from its example: enough to make it the next example.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::cluster::{Failure, PodFacts};

pub struct CountedPods {
    /// The controller's name, with which its pods' names start.
    prefix: String,
    /// By the rest of the name.
    pods: BTreeMap<Box<str>, Counted>,
}

struct Counted {
    uid: [u8; 16],
    /// Shared by all the pods on the node.
    node: Option<Arc<String>>,
    is_listed: bool,
}

impl CountedPods {
    pub fn like(example: &PodFacts) -> Self {
        let controller = example.controller.as_ref().map_or("", |controller| &controller.name);
        let prefix = if example.name.starts_with(controller) { controller } else { "" };
        CountedPods { prefix: prefix.to_owned(), pods: BTreeMap::new() }
    }

    pub fn len(&self) -> usize {
        self.pods.len()
    }

    /// Returns false for a pod whose name or UID doesn't have the usual form.
    pub fn insert(&mut self, pod: &PodFacts, is_listed: bool, nodes: &mut BTreeSet<Arc<String>>) -> bool {
        let Some((rest, uid)) = pod.name.strip_prefix(&self.prefix).zip(pack(&pod.event_uid)) else { return false };
        let node = pod.node.as_ref().map(|name| {
            let shared = nodes.get(name).cloned().unwrap_or_else(|| Arc::new(name.clone()));
            nodes.insert(shared.clone());
            shared
        });
        self.pods.insert(rest.into(), Counted { uid, node, is_listed });
        true
    }

    /// Returns whether the list under way had given the pod.
    pub fn remove(&mut self, name: &str) -> bool {
        name.strip_prefix(&self.prefix).and_then(|rest| self.pods.remove(rest)).is_some_and(|pod| pod.is_listed)
    }

    /// Pods tend to go in the order of their names, so this one is likely to last.
    pub fn last(&self) -> Option<String> {
        self.pods.last_key_value().map(|(rest, _)| format!("{}{rest}", self.prefix))
    }

    pub fn failures_of(&self, name: &str, example: &[Arc<Failure>]) -> Vec<Arc<Failure>> {
        let counted = name.strip_prefix(&self.prefix).and_then(|rest| self.pods.get(rest));
        let Some((counted, first)) = counted.zip(example.first()) else { return Vec::new() };
        let pod = Arc::new(PodFacts {
            name: name.to_owned(),
            event_uid: unpack(counted.uid),
            node: counted.node.as_deref().cloned(),
            ..PodFacts::clone(&first.pod)
        });
        let own = |failure: &Arc<Failure>| Failure { pod: pod.clone(), counted_pods: 0, ..Failure::clone(failure) };
        example.iter().map(own).map(Arc::new).collect()
    }

    pub fn unlist_all(&mut self) {
        self.pods.values_mut().for_each(|pod| pod.is_listed = false);
    }

    pub fn mark_listed(&mut self, name: &str) {
        if let Some(pod) = name.strip_prefix(&self.prefix).and_then(|rest| self.pods.get_mut(rest)) {
            pod.is_listed = true;
        }
    }

    pub fn unlisted(&self) -> impl Iterator<Item = String> {
        self.pods.iter().filter(|(_, pod)| !pod.is_listed).map(|(rest, _)| format!("{}{rest}", self.prefix))
    }
}

fn pack(uid: &str) -> Option<[u8; 16]> {
    let packed = u128::from_str_radix(&uid.replace('-', ""), 16).ok()?.to_be_bytes();
    if unpack(packed) == uid { Some(packed) } else { None }
}

fn unpack(uid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uid));
    format!("{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}
