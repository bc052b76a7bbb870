//! What some hosted registries do differently.

use crate::model::credentials::host_matches;
use crate::model::reference::{Reference, split_host_port};

/// A cloud whose nodes log in to its registries by their own identity.
#[derive(Clone, Copy)]
pub enum Cloud {
    Aws,
    Google,
    Azure,
}

/// The hosts are written as a Secret's keys.
const CLOUD_REGISTRIES: [(Cloud, &[&str]); 3] = [
    (Cloud::Aws, &["*.dkr.ecr*.*.amazonaws.com", "*.dkr.ecr*.*.amazonaws.com.cn", "*.dkr-ecr*.*.on.aws"]),
    (Cloud::Google, &["*.pkg.dev", "gcr.io", "*.gcr.io"]),
    (Cloud::Azure, &["*.azurecr.io", "*.azurecr.cn", "*.azurecr.us"]),
];

impl Cloud {
    pub fn of(image: &Reference) -> Option<Cloud> {
        let host = split_host_port(&image.host).0;
        let covers = |keys: &[&str]| keys.iter().any(|key| host_matches(key, host));
        CLOUD_REGISTRIES.iter().find(|(_, keys)| covers(keys)).map(|(cloud, _)| *cloud)
    }
}

/// Whether the registry answers alike for a private repository and for a missing one, also after a login.
pub fn hides_repositories(host: &str) -> bool {
    ["docker.io", "ghcr.io", "quay.io", "registry.gitlab.com", "public.ecr.aws"].contains(&host)
}
