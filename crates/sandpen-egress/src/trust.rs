//! The certificate authorities that the launcher trusts: for the gateway's own TLS, and as copies for programs inside.

use std::collections::btree_map::{BTreeMap, Entry};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use sandpen_policy::catalog::{BUNDLE_OPTIONS, BUNDLE_SETTINGS, BUNDLE_SWITCHES, BUNDLE_VARIABLES, SYSTEM_BUNDLES};
use sandpen_policy::formats::npm;
use sandpen_policy::hosts::Host;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::inside::{AddedOption, first_set, read_text};
use crate::verifier::Verifier;
use crate::{Inside, Variables, java, limits};

const MAIN: &str = "SSL_CERT_FILE";
const MAIN_FILE: &str = "ssl_cert_file.pem";
const JAVA_FILE: &str = "roots.jks";
const FOLDERS: &str = "SSL_CERT_DIR";
/// Adds to Node's own roots, where all the others replace a tool's roots.
const NODE: &str = "NODE_EXTRA_CA_CERTS";
pub(crate) const NPM: &str = "npm_config_cafile";
pub(crate) const NPM_SETTINGS: &str = "npm_config_userconfig";
const NPM_SYSTEM_SETTINGS: [&str; 3] = ["/usr/local/etc/npmrc", "/usr/etc/npmrc", "/etc/npmrc"];
pub(crate) const PIP: &str = "PIP_CERT";
pub(crate) const CARGO: &str = "CARGO_HTTP_CAINFO";
/// Folders that every sandbox can read, so a bundle there needs no copy.
const SYSTEM_FOLDERS: &[&str] = &["/etc/ssl", "/etc/pki", "/usr"];
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

/// Read before the command starts, so that it can't add an authority of its own later.
#[derive(Default)]
pub struct Trust {
    /// The bundle that each variable names. Often ten of them name the same one.
    bundles: BTreeMap<&'static str, PathBuf>,
    /// Each bundle's certificates, as PEM.
    contents: BTreeMap<PathBuf, String>,
    system_folders: Vec<PathBuf>,
    /// The certificates in the other folders of `SSL_CERT_DIR`, by their hashed names.
    folder_files: BTreeMap<PathBuf, String>,
    notices: Vec<String>,
    /// The user's `.npmrc`.
    npm_settings: Option<PathBuf>,
    client: OnceLock<Result<ClientConfig, rustls::Error>>,
}

impl Trust {
    pub fn new(launcher: &Variables) -> Self {
        let npm_settings = first_set(launcher, &["HOME"]).map(|home| Path::new(home).join(".npmrc"));
        let mut trust = Self { npm_settings, ..Self::default() };
        for variable in BUNDLE_VARIABLES {
            if let Some(path) = first_set(launcher, &[variable, &variable.to_ascii_uppercase()]) {
                trust.add_bundle(variable, Path::new(path));
            }
        }
        for folder in first_set(launcher, &[FOLDERS]).into_iter().flat_map(std::env::split_paths) {
            match SYSTEM_FOLDERS.iter().any(|system| folder.starts_with(system)) {
                true => trust.system_folders.push(folder),
                false => trust.folder_files.extend(read_folder(&folder)),
            }
        }
        trust
    }

    /// Takes a tool's own setting for a bundle, unless its variable has already named one.
    pub(crate) fn add_bundle(&mut self, variable: &'static str, path: &Path) {
        if self.bundles.contains_key(variable) {
            return;
        }
        if let Entry::Vacant(unread) = self.contents.entry(path.into()) {
            let certificates = match path.is_dir() {
                true => Ok(read_folder(path).into_values().collect()),
                false => read_text(path).map(|text| certificates_in(&text)),
            };
            match certificates {
                Ok(pem) if !pem.is_empty() => _ = unread.insert(pem),
                Ok(_) => return self.notices.push(format!("{variable}: no PEM certificate in {path:?}")),
                Err(error) => return self.notices.push(format!("{variable}: {error}")),
            }
        }
        self.bundles.insert(variable, path.into());
    }

    /// Bundles that were named and could not be used.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Gives each tool inside the roots that it had outside, and the sandbox's own authority if there is one.
    pub fn show(&self, authority: Option<&str>, inside: &mut Inside) {
        let own = authority.unwrap_or_default();
        for (number, (path, pem)) in self.contents.iter().enumerate() {
            let is_main = self.bundles.get(MAIN) == Some(path);
            let name = PathBuf::from(if is_main { MAIN_FILE.into() } else { format!("bundle-{number}.pem") });
            let variables = self.bundles.iter().filter(|(_, named)| *named == path);
            inside.path_variables.extend(variables.map(|(variable, _)| ((*variable).to_owned(), name.clone())));
            inside.files.insert(name, [pem, own].concat().into());
        }
        if !self.folder_files.is_empty() {
            let copies =
                self.folder_files.iter().map(|(name, pem)| (Path::new("certs").join(name), pem.clone().into()));
            inside.files.extend(copies);
            inside.path_variables.insert(FOLDERS.to_owned(), "certs".into());
        } else if let (Ok(folders), [_, ..]) = (std::env::join_paths(&self.system_folders), &self.system_folders[..]) {
            inside.variables.insert(FOLDERS.to_owned(), folders.to_string_lossy().into_owned());
        }
    }

    /// Leads the tools that had no bundle of their own to one with the authority. `folder` is where the files will be.
    pub fn lead_to_authority(&self, own: &str, folder: &Path, inside: &mut Inside) {
        inside.add_file("SANDPEN_CA_FILE", "authority.pem", own.into());
        inside.path_variables.entry(NODE.to_owned()).or_insert_with(|| "authority.pem".into());
        if !self.bundles.contains_key(MAIN) {
            let mut bundle = system_bundle();
            bundle.extend_from_slice(["\n", own].concat().as_bytes());
            inside.add_file(MAIN, MAIN_FILE, bundle);
        }
        // A `cafile` in any of npm's files would shut out Node's roots, and with them the sandbox's authority.
        if inside.path_variables.contains_key(NPM_SETTINGS) && !self.bundles.contains_key(NPM) {
            let of = |variable: &str| inside.files.get(inside.path_variables.get(variable)?).cloned();
            let both = [of(MAIN), of(NODE)].into_iter().flatten().flatten().collect();
            inside.add_file(NPM, "npm_config_cafile.pem", both);
        } else if let Some(named) = self.npm_bundle().filter(|_| !self.bundles.contains_key(NPM)) {
            match SYSTEM_BUNDLES.iter().any(|system| named == **system) && !self.bundles.contains_key(MAIN) {
                true => _ = inside.path_variables.insert(NPM.into(), MAIN_FILE.into()),
                false => {
                    let roots = certificates_in(&read_text(&named).unwrap_or_default());
                    inside.add_file(NPM, "npm_config_cafile.pem", (roots + own).into());
                }
            }
        }
        for variable in BUNDLE_VARIABLES.iter().chain(BUNDLE_SWITCHES).filter(|variable| **variable != NPM) {
            inside.path_variables.entry((*variable).to_owned()).or_insert_with(|| MAIN_FILE.into());
        }
        let roots = java::key_store(inside.files.get(Path::new(MAIN_FILE)).map_or(&[], Vec::as_slice));
        inside.files.insert(JAVA_FILE.into(), roots);
        let places =
            [("bundle}", folder.join(MAIN_FILE)), ("keys}", folder.join(JAVA_FILE)), ("folder}", folder.into())];
        let filled = |text: &str| {
            let fill = |piece: &str| {
                let place = places.iter().find_map(|(name, path)| Some((path, piece.strip_prefix(name)?)));
                place.map_or_else(|| piece.into(), |(path, rest)| format!("{}{rest}", path.display()))
            };
            text.split('{').map(fill).collect::<String>()
        };
        for (file, entry) in BUNDLE_SETTINGS {
            inside.files.insert(file.into(), (filled(entry[0]) + "\n").into());
            inside.path_variables.extend(entry.get(1).map(|variable| ((*variable).into(), file.into())));
        }
        let options = BUNDLE_OPTIONS.iter().map(|(variable, entry)| (*variable, filled(entry[0]), entry[1]));
        inside.options.extend(options.map(|(variable, text, gap)| AddedOption { variable, text, gap }));
    }

    /// The `cafile` in the user's or the system's settings.
    fn npm_bundle(&self) -> Option<PathBuf> {
        let files = self.npm_settings.iter().map(PathBuf::as_path).chain(NPM_SYSTEM_SETTINGS.map(Path::new));
        let mut settings = files.flat_map(read_text).flat_map(|text| npm::parse(&text).into_iter().rev());
        let (_, named) = settings.find(|(key, _)| key == "cafile")?;
        let in_home = named.strip_prefix("~/").zip(self.npm_settings.as_ref());
        Some(in_home.map_or_else(|| PathBuf::from(&named), |(rest, settings)| settings.with_file_name(rest)))
    }

    /// For programs that no variable leads to the authority.
    pub fn add_to_system_bundle(own: &str, inside: &mut Inside) {
        let name = Path::new("system.pem");
        inside.files.insert(name.into(), [&system_bundle(), &b"\n"[..], own.as_bytes()].concat());
        inside.copies.extend(SYSTEM_BUNDLES.iter().map(|bundle| (bundle.into(), name.into())));
    }

    /// Starts TLS on a connection, and verifies that the server is `host`.
    pub(crate) async fn connect(&self, stream: TcpStream, host: &Host, h2: bool) -> io::Result<TlsStream<TcpStream>> {
        let mut config = self.client.get_or_init(|| self.client_config()).clone().map_err(io::Error::other)?;
        config.alpn_protocols = h2.then(|| b"h2".to_vec()).into_iter().chain([b"http/1.1".to_vec()]).collect();
        let name = ServerName::try_from(host.bare()).map_err(io::Error::other)?;
        timeout(limits::HEAD_TIME, TlsConnector::from(Arc::new(config)).connect(name, stream)).await?
    }

    fn client_config(&self) -> Result<ClientConfig, rustls::Error> {
        let system = if self.bundles.contains_key(MAIN) { Vec::new() } else { system_bundle() };
        let in_folders: Vec<_> = self.system_folders.iter().flat_map(|path| read_folder(path).into_values()).collect();
        let mut trusted = Vec::new();
        let named = self.contents.values().chain(self.folder_files.values()).chain(&in_folders);
        for pem in named.map(String::as_bytes).chain([&*system]) {
            trusted.extend(CertificateDer::pem_slice_iter(pem).flatten());
        }
        let builder = ClientConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions()?.dangerous();
        Ok(builder
            .with_custom_certificate_verifier(Arc::new(Verifier::new(trusted, provider())?))
            .with_no_client_auth())
    }
}

/// Named on each use, since the process's default belongs to the program that embeds this.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
pub(crate) fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The certificates alone: a bundle may hold a private key too.
fn certificates_in(text: &str) -> String {
    let bodies = text.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once("-----")?.0));
    bodies.map(|body| format!("{BEGIN}\n{}\n{END}\n", body.trim().replace('\r', ""))).collect()
}

fn read_folder(folder: &Path) -> BTreeMap<PathBuf, String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let read =
        |entry: std::fs::DirEntry| Some((entry.file_name().into(), certificates_in(&read_text(&entry.path()).ok()?)));
    entries.filter_map(read).filter(|(_, pem)| !pem.is_empty()).collect()
}

/// On Linux one file has them all, and needs no parsing.
fn system_bundle() -> Vec<u8> {
    let file = SYSTEM_BUNDLES.iter().filter(|_| cfg!(target_os = "linux")).find_map(|at| std::fs::read(at).ok());
    file.unwrap_or_else(|| rustls_native_certs::load_native_certs().certs.iter().map(as_pem).collect::<String>().into())
}

fn as_pem(certificate: &CertificateDer) -> String {
    let lines: String = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("{BEGIN}\n{lines}{END}\n")
}
