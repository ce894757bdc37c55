//! Writes certificates as a Java key store, since Java reads no PEM for its roots.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha1::{Digest, Sha1};

/// The JKS format, which every Java opens with no password, or with the customary one.
pub(crate) fn key_store(pem: &[u8]) -> Vec<u8> {
    // rustls's own decoder takes constant time, for keys, and so is slow.
    let decode = |block: &str| BASE64_STANDARD.decode(block.split('-').next()?.lines().collect::<String>()).ok();
    let pem = String::from_utf8_lossy(pem);
    let certificates: Vec<_> = pem.split("-----BEGIN CERTIFICATE-----").skip(1).filter_map(decode).collect();
    let number = |value: usize| (value as u32).to_be_bytes();
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let (magic, version, trusted_entry, date) = (0xFEED_FEED, 2, 2, [0; 8]);
    let mut store = [magic, version, certificates.len()].map(number).concat();
    for (alias, certificate) in certificates.iter().enumerate() {
        let (alias, kind) = (text(&alias.to_string()), text("X.509"));
        for part in [&number(trusted_entry)[..], &alias, &date, &kind, &number(certificate.len()), certificate] {
            store.extend_from_slice(part);
        }
    }
    let password: Vec<_> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let seal = Sha1::new().chain_update(password).chain_update("Mighty Aphrodite").chain_update(&store).finalize();
    store.extend(seal);
    store
}
