//! The plan that the back end makes, on a made-up machine.

use std::ffi::OsStr;

use sandpen_policy::layers::{Layer, Source};
use sandpen_policy::{Access, Backend, Machine, Plan, Policy, Request, Settings};

fn plan() -> Plan {
    let (home, workspace) = (std::env::temp_dir().join("made-up"), std::env::temp_dir().join("made-up/project"));
    let machine = Machine { home, cwd: workspace.clone(), env: [].into(), system_policy: "".into(), user: None };
    let settings = Settings { backend: Some(Backend::Windows), ..Settings::default() };
    let layers = vec![Layer { name: "test".into(), source: Source::Flags, base: workspace.clone(), settings }];
    let policy = Policy { workspace, layers, files: Vec::new(), notices: Vec::new() };
    let mut plan = Plan::of(&policy, &machine, &Request::default(), false).unwrap();
    plan.unenforced.extend(super::gaps(&plan).into_keys());
    plan
}

#[test]
fn neither_a_person_nor_a_model_is_told_that_reads_or_the_network_are_confined() {
    let plan = plan();
    let (notice, description) = (super::warning(&plan), plan.describe().to_string());
    assert!(["read all your files", "reach any host", "WSL2"].iter().all(|words| notice.contains(words)), "{notice}");
    assert!(description.contains("Readable: all that the user can read, credentials too"), "{description}");
    assert!(description.contains("Network: not confined") && !description.contains("home is private"), "{description}");
    let answer = plan.why(Access::Read, &plan.home.join(".ssh/id"));
    assert!(answer.allowed && answer.rule.contains("does not confine"), "{answer:?}");
    assert!(!plan.why(Access::Write, &plan.home.join("diary")).allowed);
}

#[test]
fn tools_are_led_past_schannel_and_the_stores_programs() {
    let mut plan = plan();
    let path = r"C:\Program Files\WindowsApps\Microsoft.PowerShell_7;C:\Windows;C:\Users\me\AppData\Local\Microsoft\windowsapps\";
    plan.env.extend([("PATH", path), ("GIT_CONFIG_PARAMETERS", "'a.b=c'")].map(|(name, it)| (name.into(), it.into())));
    super::tools::lead(&mut plan);
    let value = |name| plan.env[OsStr::new(name)].to_str().unwrap();
    assert_eq!([value("PATH"), value("GIT_CONFIG_PARAMETERS")], [r"C:\Windows", "'http.sslBackend=openssl' 'a.b=c'"]);
}

#[test]
fn a_program_that_the_token_may_have_broken_gets_the_cause_and_the_way_out() {
    let told = |line: &str| crate::explain::broken_on_windows(&crate::shell::argv(line.as_ref())).map(|hint| hint.text);
    for (line, cause) in
        [("python -m pytest", "temp folder"), ("CURL.EXE https://a.test", "TLS"), ("npm test", "pipes")]
    {
        assert!(told(line).is_some_and(|text| text.contains(cause) && text.contains("WSL2")), "{line}");
    }
    assert_eq!(told("cargo test"), None);
}
