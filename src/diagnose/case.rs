//! The evidence as the rules read it. Asking for an answer that isn't there yet records the question.

use std::cell::RefCell;

use jiff::Timestamp;

use crate::model::cause::Cause;
use crate::model::credentials::{Contents, Login, PullSecret};
use crate::model::evidence::{
    Answer, Evidence, NodePortService, Question, Replay, ReplayRequest, Trigger, Unlisted, Use,
};
use crate::model::reference::Reference;
use crate::model::replay::{Depth, Offered, Plan};

pub struct Case<'a> {
    pub evidence: &'a Evidence,
    pub now: Timestamp,
    /// `None` if the image is invalid, or not known.
    pub image: Option<Reference>,
    /// Whether the runtime took a short name to another registry than Docker Hub. `image` then names that one.
    pub is_resolved_by_node: bool,
    /// What kubelet would try, in order.
    pub logins: Vec<Login>,
    open: RefCell<Vec<Question>>,
}

impl<'a> Case<'a> {
    pub fn new(evidence: &'a Evidence, now: Timestamp) -> Self {
        let image = evidence.subject.image.as_deref().and_then(|image| Reference::parse(image).ok());
        let logins =
            evidence.credentials.as_ref().zip(image.as_ref()).map(|(credentials, image)| credentials.logins(image));
        let logins = logins.into_iter().flatten().chain(evidence.own_login.clone()).collect();
        let resolved = image.as_ref().filter(|image| image.is_short_name()).and_then(|image| {
            let Reference { host, path, .. } = evidence.symptom()?.repository.clone()?;
            let is_other = host != image.host && path.rsplit('/').next() == image.path.rsplit('/').next();
            is_other.then(|| Reference { host, path, ..image.clone() })
        });
        Case {
            evidence,
            now,
            is_resolved_by_node: resolved.is_some(),
            image: resolved.or(image),
            logins,
            open: RefCell::default(),
        }
    }

    pub fn into_questions(self) -> Vec<Question> {
        self.open.into_inner()
    }

    pub fn has_open_questions(&self) -> bool {
        !self.open.borrow().is_empty()
    }

    /// What the node's error says by itself. `None` if nothing has failed yet.
    pub fn error_cause(&self) -> Option<Cause> {
        self.evidence.symptom().map(|symptom| symptom.cause)
    }

    pub fn is_prediction(&self) -> bool {
        match self.evidence.trigger {
            Trigger::NotTried => true,
            Trigger::Failed(_) => false,
        }
    }

    pub fn secrets(&self) -> &'a [PullSecret] {
        self.evidence.credentials.as_ref().map_or(&[], |credentials| &credentials.secrets)
    }

    pub fn has_unread_secret(&self) -> bool {
        self.secrets().iter().any(|secret| matches!(secret.contents, Contents::Unreadable(_)))
    }

    /// Whether an image is being checked by itself, with no pod and so no Secrets.
    pub fn is_bare_image(&self) -> bool {
        self.is_prediction() && self.evidence.subject.service_account.is_none()
    }

    pub fn is_sandbox(&self) -> bool {
        self.evidence.subject.uses.contains(&Use::Sandbox)
    }

    /// The pod's login that an attempt used.
    pub fn login(&self, offered: &Offered) -> Option<&Login> {
        self.logins.iter().find(|login| matches!(offered, Offered::Given(id) if *id == login.id()))
    }

    pub fn plan(&self, image: &Reference, logins: &[Login], depth: Depth) -> Plan {
        Plan {
            image: image.clone(),
            logins: if depth > Depth::Connect { logins.to_vec() } else { Vec::new() },
            platforms: if depth > Depth::Manifest { self.evidence.subject.platforms.clone() } else { Vec::new() },
            depth,
        }
    }

    pub fn answer(&self, question: Question) -> Option<&'a Answer> {
        let answer = self.evidence.answers.iter().find(|(asked, _)| *asked == question).map(|(_, answer)| answer);
        let mut open = self.open.borrow_mut();
        if answer.is_none() && self.evidence.here.is_some() && !open.contains(&question) {
            open.push(question);
        }
        answer
    }

    pub fn replay(&self, request: ReplayRequest) -> Option<&'a Replay> {
        match self.answer(Question::Replay(request))? {
            Answer::Replay(replay) => Some(replay),
            _ => None,
        }
    }

    pub fn unlisted_secrets(&self) -> Option<&'a Unlisted> {
        self.evidence.subject.service_account.as_ref()?;
        match self.answer(Question::UnlistedSecrets)? {
            Answer::UnlistedSecrets(unlisted) => Some(unlisted),
            _ => None,
        }
    }

    /// The outer `None` means that it isn't known whether a Service has the port.
    pub fn node_port(&self, port: u16) -> Option<Option<&'a NodePortService>> {
        match self.answer(Question::NodePort(port))? {
            Answer::NodePort(service) => Some(service.as_ref()),
            _ => None,
        }
    }
}
