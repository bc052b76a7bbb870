//! The credentials that kubelet has apart from a pod's Secrets.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::node_files::{ReadError, file_name};
use super::survey::{Survey, shown};
use super::syntax::{self, Invalid};
use super::systemd;
use crate::model::credentials::{self, Login, Source};
use crate::model::node_report::{Concern, Effect};
use crate::model::reference::Reference;
use crate::text;

/// Where EKS, GKE, AKS and RKE2 or k3s configure credential providers.
const PROVIDER_CONFIGS: [&str; 4] = [
    "/etc/eks/image-credential-provider/config.json",
    "/etc/srv/kubernetes/cri_auth_config.yaml",
    "/var/lib/kubelet/credential-provider-config.yaml",
    "/var/lib/rancher/credentialprovider/config.yaml",
];
const MAX_PROVIDERS: usize = 8;

/// The image's logins in the first of kubelet's files that decodes.
pub fn logins(survey: &mut Survey, root: &Path) -> Vec<Login> {
    // What can't be read of kubelet's unit says nothing about the runtime, so those findings are dropped.
    let environment = systemd::environment(&mut Survey::new(survey.files, survey.image), &["kubelet"]);
    let home = Path::new(environment.get("HOME").map_or("/", |home| &home.value));
    let top = Path::new("/");
    let modern = [root, top, &home.join(".docker"), "/.docker".as_ref()].map(|it| (it.join("config.json"), false));
    let legacy = [root, top, home].map(|directory| (directory.join(".dockercfg"), true));
    let mut is_reported = false;
    for (index, (file, is_legacy)) in modern.into_iter().chain(legacy).enumerate() {
        match survey.files.read(&file) {
            Ok(bytes) => {
                let source = Source::File(shown(&file));
                match credentials::logins_in_file(&source, &bytes, is_legacy, survey.image) {
                    Ok(logins) => return logins,
                    Err(_) if survey.is_mentioned_in(&bytes) => {
                        let problem = "can't be decoded, so kubelet ignores it";
                        let fix = "Write it again with docker login. Kubelet reads it within five minutes.";
                        survey.advise(Effect::Ignored, Concern::Login, &file, problem, fix);
                    }
                    Err(_) => {}
                }
            }
            Err(ReadError::NotMounted) if index > 0 => {}
            Err(error) if error.is_shared_by_runtime() || is_reported => {}
            Err(error) => {
                survey.unread(Concern::Login, &file, error);
                is_reported = true;
            }
        }
    }
    Vec::new()
}

/// The names of the credential providers that kubelet would run for the image.
pub fn providers(survey: &mut Survey, configured: &[PathBuf]) -> Vec<String> {
    let mut names = Vec::new();
    let usual = PROVIDER_CONFIGS.map(PathBuf::from);
    for path in configured.iter().chain(&usual) {
        let mut files = vec![path.clone()];
        if survey.is_directory(path) {
            files = survey.drop_ins(Concern::Login, path, "");
            files.retain(|file| [".json", ".yaml", ".yml"].iter().any(|suffix| file_name(file).ends_with(suffix)));
        }
        for file in files {
            let bytes = if configured.contains(path) {
                survey.read(Concern::Login, &file)
            } else if survey.files.exists(&file) {
                survey.read_if_mounted(Concern::Login, &file)
            } else {
                None
            };
            match bytes.map(|bytes| matching_providers(&bytes, survey.image)) {
                Some(Ok(found)) => names.extend(found),
                Some(Err(invalid)) => survey.report(Effect::UnreadLogins, Concern::Login, &file, &invalid.0),
                None => {}
            }
        }
    }
    names.sort();
    names.dedup();
    names.truncate(MAX_PROVIDERS);
    names
}

pub fn matching_providers(bytes: &[u8], image: &Reference) -> Result<Vec<String>, Invalid> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Config {
        providers: Vec<Provider>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Provider {
        name: String,
        match_images: Vec<String>,
    }
    let config: Config = syntax::json(bytes).or_else(|_| syntax::yaml(bytes))?;
    let matches = |provider: &&Provider| provider.match_images.iter().any(|key| credentials::key_matches(key, image));
    Ok(config.providers.iter().filter(matches).map(|provider| text::clean(&provider.name, 100)).collect())
}
