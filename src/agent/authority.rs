//! The CA that agents trust the controller by.

use std::sync::Arc;

use anyhow::Context;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, PublicKeyData, date_time_ymd};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::protocol::SERVER_NAME;
use crate::support::net;

const CA_YEARS: i32 = 10;
/// The CA is replaced when it has less than this left. Agents fetch the new one as soon as the old one fails them.
const RENEWAL_SECONDS: i64 = 2 * 365 * 86_400;

pub struct Authority {
    pub certificate_pem: String,
    pub key_pem: String,
}

impl Authority {
    pub fn generate(now: Timestamp) -> Result<Self, rcgen::Error> {
        let key = KeyPair::generate()?;
        Ok(Authority { certificate_pem: ca_params(now).self_signed(&key)?.pem(), key_pem: key.serialize_pem() })
    }

    /// `None` if what is stored is damaged, or due for renewal.
    pub fn load(certificate_pem: &[u8], key_pem: &[u8], now: Timestamp) -> Option<Self> {
        let der = CertificateDer::from_pem_slice(certificate_pem).ok()?;
        let (_, certificate) = X509Certificate::from_der(&der).ok()?;
        let certificate_pem = str::from_utf8(certificate_pem).ok()?;
        let key_pem = str::from_utf8(key_pem).ok()?;
        let belongs_together =
            certificate.public_key().raw == KeyPair::from_pem(key_pem).ok()?.subject_public_key_info();
        let lasts = certificate.validity().not_after.timestamp() - now.as_second() > RENEWAL_SECONDS;
        let is_ours = certificate.subject().to_string() == "CN=pulldoctor";
        (belongs_together && lasts && is_ours)
            .then(|| Authority { certificate_pem: certificate_pem.to_owned(), key_pem: key_pem.to_owned() })
    }

    /// With a new serving certificate, whose key is never stored.
    pub fn server_config(&self, now: Timestamp) -> anyhow::Result<Arc<ServerConfig>> {
        let issuer = Issuer::new(ca_params(now), KeyPair::from_pem(&self.key_pem)?);
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::new([SERVER_NAME.to_owned()])?;
        set_validity(&mut params, now, 2);
        let chain = vec![params.signed_by(&key, &issuer)?.der().clone()];
        let key = PrivateKeyDer::try_from(key.serialize_der()).ok().context("the serving key is unusable")?;
        let mut config = ServerConfig::builder_with_provider(net::crypto())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        config.send_tls13_tickets = 0;
        Ok(config.into())
    }
}

fn ca_params(now: Timestamp) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "pulldoctor");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    set_validity(&mut params, now, CA_YEARS);
    params
}

/// From the start of last year, because a node with a wrong clock is one that we want to hear from.
fn set_validity(params: &mut CertificateParams, now: Timestamp, years: i32) {
    let year = i32::from(now.to_zoned(TimeZone::UTC).year());
    params.not_before = date_time_ymd(year - 1, 1, 1);
    params.not_after = date_time_ymd(year + years, 1, 1);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_authority_is_kept_until_it_is_damaged_or_near_its_end() {
        let at = |year: u32| format!("{year}-06-01T00:00:00Z").parse().unwrap();
        let ours = Authority::generate(at(2030)).unwrap();
        let other = Authority::generate(at(2030)).unwrap();
        let loads =
            |key: &str, year| Authority::load(ours.certificate_pem.as_bytes(), key.as_bytes(), at(year)).is_some();
        assert!(loads(&ours.key_pem, 2037));
        assert!(!loads(&ours.key_pem, 2038));
        assert!(!loads(&other.key_pem, 2031));
        assert!(!loads("", 2031));
    }
}
