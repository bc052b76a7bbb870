//! What makes a pod, and what manages that. A fix lasts only if it goes through them.

use std::fmt;

/// The object whose template the pod was made from. A static pod's is its Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub manager: Option<Manager>,
    /// The pull Secrets that the template itself lists, if it could be read.
    pub template_secrets: Option<Vec<String>>,
    /// Each container's name and image in the very template that this pod was made from, if that is known.
    pub template_images: Option<Vec<(String, String)>>,
    /// Whether it had another template before.
    pub has_history: bool,
}

/// What would undo a direct change to an object, or trip over it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Manager {
    Helm { release: String, namespace: Option<String> },
    ArgoCd { application: String },
    Flux { kind: &'static str, name: String },
    Operator { kind: String, name: String },
}

/// An earlier template of a workload, in which a container had another image.
#[derive(Clone, Debug, PartialEq)]
pub struct Revision {
    pub number: u64,
    pub image: String,
    /// Whether some of its pods are still ready. Only a Deployment's revisions show that.
    pub still_runs: bool,
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Manager::Helm { release, .. } => write!(f, "Helm release {release}"),
            Manager::ArgoCd { application } => write!(f, "Argo CD application {application}"),
            Manager::Flux { kind, name } => write!(f, "Flux {kind} {name}"),
            Manager::Operator { kind, name } => write!(f, "{kind} {name}"),
        }
    }
}
