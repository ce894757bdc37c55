//! The copies of package managers' configuration.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sandpen_egress::registry::{self, Reader, Sources};
use sandpen_egress::{Inside, Trust};

fn load(tool: &str, files: &[(&str, &str)]) -> Result<(Sources, String), String> {
    load_with(("TOKEN", "made-up-variable"), tool, files)
}

/// Saves the files as Notepad would. Returns all that the sandbox gets to see, too.
fn load_with(variable: (&str, &str), tool: &str, files: &[(&str, &str)]) -> Result<(Sources, String), String> {
    let home = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = home.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    }
    let launcher = [(variable.0.to_owned(), variable.1.to_owned())].into();
    let mut inside = Inside::default();
    let found = registry::load(Reader {
        tool: tool.parse()?,
        home: home.path(),
        launcher: &launcher,
        ask: &|_| Vec::new(),
        trust: &mut Trust::default(),
        inside: &mut inside,
        found: Sources::default(),
    });
    let files = inside.files.values().map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    let shown: String = files.chain(inside.variables.iter().map(|(name, value)| format!("{name}={value}\n"))).collect();
    assert!(!shown.contains("made-up"), "{shown}");
    Ok((found.map_err(|error| error.to_string())?, shown))
}

fn hosts(registry: &Sources) -> Vec<String> {
    registry.hosts.iter().map(ToString::to_string).collect()
}

#[test]
fn npm_keeps_its_settings_and_loses_every_credential() {
    let npmrc = format!(
        "registry = \"https://a.test/npm/\"\n@team:registry=https://b.test:8443/\nsave-exact=true\n\
         //a.test/npm/:_authToken=${{TOKEN}}\n//b.test:8443/:_auth={}\n//other.test/:_authToken=made-up-other\n\
         ; //a.test/:_authToken=made-up-old\nhttps-proxy=http://me:made-up@proxy.test\nkey=made-up-key\n",
        BASE64_STANDARD.encode("me:made-up-password")
    );
    let (registry, shown) = load("npm", &[(".npmrc", &npmrc)]).unwrap();
    assert_eq!(hosts(&registry), ["b.test:8443", "a.test:443"]);
    let [token, password] = &registry.secrets[..] else { panic!("{registry:?}") };
    assert!(shown.contains(&format!("//a.test/npm/:_authToken={}\n", token.stand_in())));
    assert!(shown.contains(&BASE64_STANDARD.encode(format!("me:{}", password.stand_in()))));
    assert!(shown.contains("save-exact=true\n"));
}

#[test]
fn an_npm_token_alone_names_its_registry() {
    let (registry, _) = load("npm", &[(".npmrc", "//a.test/:_authToken=made-up-token\n")]).unwrap();
    assert_eq!(hosts(&registry), ["a.test:443"]);
}

#[test]
fn pip_gets_stand_ins_for_passwords_in_urls_and_in_netrc() {
    let conf = "[global]\nIndex_URL: https://me%40corp:made-up%2Fpassword@a.test/simple\n\
                extra-index-url =\n  https://made-up-token@b.test/simple\n  https://c.test/simple\ntimeout = 9\n";
    let netrc = "machine c.test login you password made-up-netrc\ndefault login x password made-up-default\n";
    let path = if cfg!(windows) { "pip/pip.ini" } else { ".config/pip/pip.conf" };
    let (registry, shown) = load("pip", &[(path, conf), (".netrc", netrc)]).unwrap();
    assert_eq!(hosts(&registry), ["b.test:443", "c.test:443", "a.test:443"]);
    assert!(registry.secrets.iter().all(|secret| shown.contains(&format!("{}@", secret.stand_in()))));
    assert!(["https://me%40corp:", "https://you:", "timeout = 9\n"].iter().all(|part| shown.contains(part)), "{shown}");
}

#[test]
fn cargo_gets_a_stand_in_for_each_registry_but_not_the_token_for_publishing() {
    let config = "[registries.my-corp]\nindex = \"sparse+https://a.test/index/\"\n";
    let credentials = "[registry]\ntoken = \"made-up-public\"\n[registries.my-corp]\ntoken = \"made-up-token\"\n";
    let (registry, shown) =
        load("cargo", &[(".cargo/config.toml", config), (".cargo/credentials.toml", credentials)]).unwrap();
    assert_eq!((hosts(&registry), registry.secrets.len()), (vec!["a.test:443".to_owned()], 1));
    assert!(shown.contains(&format!("CARGO_REGISTRIES_MY_CORP_TOKEN={}\n", registry.secrets[0].stand_in())));
}

#[test]
fn a_file_that_cannot_be_used_is_refused_without_quoting_it() {
    for (tool, file, text, cause) in [
        ("npm", ".npmrc", "fund=false\n", ".npmrc"),
        ("npm", ".npmrc", "//a.test/:_authToken=${MISSING}\n", "MISSING"),
        ("npm", ".npmrc", "registry=https://me:made-up/x@a.test/\n", "percent-encode"),
        ("cargo", ".cargo/credentials.toml", "[registry]\ntoken = made-up\n", "credentials.toml:2"),
        ("gem", ".gemrc", "", "npm, pip, cargo, go"),
    ] {
        let error = load(tool, &[(file, text)]).unwrap_err();
        assert!(error.contains(cause) && !error.contains("made-up"), "{error}");
    }
}

#[test]
fn a_blank_token_is_no_token() {
    for blank in ["", "\"\"", "${MISSING?}"] {
        let npmrc = format!("registry=https://a.test/\n//a.test/:_authToken={blank}\n");
        let (registry, shown) = load("npm", &[(".npmrc", &npmrc)]).unwrap();
        assert!(registry.secrets.is_empty() && !shown.contains("_authToken"), "{shown}");
    }
}

#[test]
fn a_variable_names_the_registry_in_place_of_the_file() {
    let npmrc = "registry=https://b.test/\n//a.test/:_authToken=made-up-token\n";
    for (variable, tool) in [
        (("NPM_CONFIG_REGISTRY", "https://a.test/"), "npm"),
        (("PIP_INDEX_URL", "https://me:made-up-password@a.test/simple"), "pip"),
    ] {
        let (registry, shown) = load_with(variable, tool, &[(".npmrc", npmrc)]).unwrap();
        assert_eq!(hosts(&registry), ["a.test:443"]);
        assert!(shown.contains(registry.secrets[0].stand_in()));
    }
}
