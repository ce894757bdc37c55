//! A certificate authority for one sandbox. Its key never leaves memory.

use std::io;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use sandpen_policy::hosts::Host;
use time::{Duration, OffsetDateTime};

use crate::Error;
use crate::inside::random_hex;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Result<Self, Error> {
        // Nested sandboxes have both authorities in one bundle, where clients look them up by name.
        let mut params = params(Vec::new(), &format!("sandpen sandbox {}", random_hex(8)?))?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?))
    }

    /// As PEM, for programs inside to trust.
    pub fn certificate(&self) -> String {
        self.0.pem()
    }

    /// Signs a fresh certificate each time: that costs less than the handshake, and leaves no cache to fill.
    pub(crate) fn server_config(&self, host: &Host) -> io::Result<ServerConfig> {
        let names = match host.is_localhost() {
            true => ["localhost", "127.0.0.1", "::1"].map(String::from).to_vec(),
            // Through a proxy, npm checks an address's certificate for this name.
            false if matches!(host, Host::Address(_)) => vec![host.bare(), "localhost".into()],
            false => vec![host.bare()],
        };
        let mut params = params(names, "sandpen gateway").map_err(io::Error::other)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 and later insist on it.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().map_err(io::Error::other)?;
        let certificate = params.signed_by(&key, &self.0).map_err(io::Error::other)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let mut config = ServerConfig::builder_with_provider(crate::trust::provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(vec![certificate.der().clone()], key))
            .map_err(io::Error::other)?;
        // No later connection has this configuration, so none could resume.
        config.send_tls13_tickets = 0;
        Ok(config)
    }
}

fn params(names: Vec<String>, common_name: &str) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    let now = OffsetDateTime::from(std::time::SystemTime::now());
    (params.not_before, params.not_after) = (now - Duration::days(1), now + Duration::days(365));
    Ok(params)
}
