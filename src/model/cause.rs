//! Every cause that a diagnosis can name, with its category and defaults.

use std::fmt;

/// Declares an enum whose variant names are the strings of the public contract.
macro_rules! vocabulary {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name { $($(#[$variant_meta])* $variant),+ }

        impl $name {
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => stringify!($variant)),+ }
            }
        }
    };
}
pub(crate) use vocabulary;

vocabulary! {
    /// The family of a cause.
    Category { Reference, Content, Auth, Network, Tls, Registry, Node, Unknown }
}

vocabulary! {
    /// Where the fix belongs: whom to page.
    FixIn { Workload, Registry, Network, Node, Unknown }
}

/// Whether kubelet's own retries can be expected to end the failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    MayHelp,
    WontHelp,
}

macro_rules! causes {
    ($($cause:ident: $category:ident, $fix_in:ident, $retry:ident;)+) => {
        vocabulary! {
            /// Why a pull fails. The names are a public contract.
            Cause { $($cause),+ }
        }

        impl Cause {
            pub const ALL: &[Cause] = &[$(Cause::$cause),+];

            fn defaults(self) -> (Category, FixIn, Retry) {
                match self { $(Cause::$cause => (Category::$category, FixIn::$fix_in, Retry::$retry)),+ }
            }
        }
    };
}

causes! {
    InvalidImageName:         Reference, Workload, WontHelp;
    ImageNeverPull:           Reference, Workload, WontHelp;
    ShortNameUnresolved:      Reference, Workload, WontHelp;
    ImageNotFound:            Content,   Workload, WontHelp;
    RepositoryNotFound:       Content,   Workload, WontHelp;
    TagNotFound:              Content,   Workload, WontHelp;
    DigestNotFound:           Content,   Workload, WontHelp;
    PlatformMismatch:         Content,   Workload, WontHelp;
    BlobMissing:              Content,   Registry, WontHelp;
    UnsupportedManifest:      Content,   Workload, WontHelp;
    ContentCorrupt:           Content,   Registry, WontHelp;
    Unauthorized:             Auth,      Workload, WontHelp;
    NotFoundOrUnauthorized:   Auth,      Workload, WontHelp;
    CredentialsMissing:       Auth,      Workload, WontHelp;
    PullSecretNotFound:       Auth,      Workload, WontHelp;
    PullSecretMalformed:      Auth,      Workload, WontHelp;
    PullSecretMismatch:       Auth,      Workload, WontHelp;
    CredentialsRejected:      Auth,      Workload, WontHelp;
    CredentialsExpired:       Auth,      Workload, WontHelp;
    AccessDenied:             Auth,      Registry, WontHelp;
    CredentialProviderFailed: Auth,      Node,     WontHelp;
    DnsFailure:               Network,   Network,  MayHelp;
    ConnectionRefused:        Network,   Registry, MayHelp;
    HostUnreachable:          Network,   Network,  MayHelp;
    ConnectionTimeout:        Network,   Network,  MayHelp;
    ConnectionReset:          Network,   Network,  MayHelp;
    ProxyFailure:             Network,   Network,  MayHelp;
    CertificateUntrusted:     Tls,       Node,     WontHelp;
    CertificateNameMismatch:  Tls,       Registry, WontHelp;
    CertificateExpired:       Tls,       Registry, WontHelp;
    TlsHandshakeFailed:       Tls,       Registry, WontHelp;
    PlainHttpRegistry:        Tls,       Node,     WontHelp;
    HttpsRequired:            Tls,       Node,     WontHelp;
    RateLimited:              Registry,  Registry, MayHelp;
    RegistryError:            Registry,  Registry, MayHelp;
    NotARegistry:             Registry,  Workload, WontHelp;
    RegistryPolicyBlocked:    Registry,  Registry, WontHelp;
    NodeDiskFull:             Node,      Node,     WontHelp;
    LayerExtractionFailed:    Node,      Node,     WontHelp;
    PullTimeout:              Node,      Node,     MayHelp;
    PullQpsExceeded:          Node,      Node,     MayHelp;
    SignatureRejected:        Node,      Workload, WontHelp;
    RuntimeConfigInvalid:     Node,      Node,     WontHelp;
    RuntimeError:             Node,      Node,     MayHelp;
    Unknown:                  Unknown,   Unknown,  MayHelp;
}

impl Cause {
    /// The cause of this name; `None` for one that a newer release wrote.
    pub fn from_name(name: &str) -> Option<Cause> {
        Self::ALL.iter().copied().find(|cause| cause.name() == name)
    }

    pub fn category(self) -> Category {
        self.defaults().0
    }

    pub fn fix_in(self) -> FixIn {
        self.defaults().1
    }

    pub fn retry(self) -> Retry {
        self.defaults().2
    }

    /// Whether more evidence would narrow this cause.
    pub fn is_unrefined(self) -> bool {
        matches!(self, Cause::ImageNotFound | Cause::Unauthorized | Cause::NotFoundOrUnauthorized | Cause::Unknown)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}
