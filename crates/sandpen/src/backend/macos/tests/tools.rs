//! What single tools need on a Mac.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use sandpen_policy::{Backend, Plan, Settings};

use super::cases::{allows, model, plan, settings};
use super::{RUN, TAG, machine, machine_at, plan_for, profile_of};
use crate::backend::macos::{log, tools};
use crate::backend::unmounted;
use crate::denials::Journal;

fn value<'a>(plan: &'a Plan, name: &str) -> &'a str {
    plan.env[OsStr::new(name)].to_str().unwrap()
}

#[test]
fn each_tool_is_led_to_a_place_that_it_can_write() {
    let mut plan = plan("env.set.TMPPREFIX = 'mine'");
    let temp = format!("{RUN}/tmp");
    tools::lead(&mut plan, temp.as_ref());
    assert_eq!([value(&plan, "CLAUDE_CODE_TMPDIR"), value(&plan, "TMPPREFIX")], [&temp, "mine"]);
    assert_eq!(value(&plan, "CARGO_NET_GIT_FETCH_WITH_CLI"), "true");
    for lasting in ["xcrun_db", "SWIFTPM_MODULECACHE_OVERRIDE"].map(|name| Path::new(value(&plan, name))) {
        assert!(lasting.starts_with(&plan.cache_root) && model(&plan).allows_on("file-write-create", lasting));
    }
}

#[test]
fn java_and_dotnet_dial_the_loopback_by_ipv4() {
    let mut plan = plan("env.set.JAVA_TOOL_OPTIONS = '-Xmx1g'");
    tools::keep_to_ipv4(&mut plan);
    assert_eq!(value(&plan, "JAVA_TOOL_OPTIONS"), "-Djava.net.preferIPv4Stack=true -Xmx1g");
    assert_eq!(value(&plan, "DOTNET_SYSTEM_NET_DISABLEIPV6"), "1");
}

#[test]
fn the_temp_folder_is_not_put_in_the_long_tmpdir() {
    let mut machine = machine_at("/Users/made-up".as_ref(), "/".as_ref());
    machine.env.insert("TMPDIR".into(), "/var/folders/zz/zyxvpxvq6csfxvn_n0000000000000/T".into());
    assert_eq!(unmounted::places(Backend::Seatbelt, &machine)[0], Path::new("/tmp"));
    assert!(unmounted::places(Backend::Landlock, &machine)[0].starts_with("/var/folders"));
}

#[test]
fn the_folders_above_the_project_are_listed_only_for_an_installed_bun() {
    let (_top, home, workspace) = machine("src/project");
    let mut plan = plan_for(&home, &workspace, Settings::default()).unwrap();
    for (programs, expected) in [(workspace.join("bin"), false), (home.join(".bun/bin"), true)] {
        fs::create_dir_all(&programs).and_then(|()| fs::write(programs.join("bun"), "")).unwrap();
        plan.env.insert("PATH".into(), programs.into());
        let reads = |name| {
            model(&plan).allows_on("file-read-data", home.iter().chain(Path::new(name)).collect::<std::path::PathBuf>())
        };
        assert_eq!(["", "src", "src/other", "diary"].map(reads), [expected, expected, false, false]);
    }
}

#[test]
fn a_bun_of_the_projects_own_is_told_why_it_fails() {
    for (program, expected) in [("bun.exe", 1), ("ls", 0)] {
        let journal = Journal::new(plan(""));
        let message = format!("Sandbox: {program}(812) deny(1) file-read-data {}\n{TAG}", journal.plan.home.display());
        log::note(&journal, TAG, serde_json::json!({ "eventMessage": message, "processID": 0 }).to_string().as_bytes());
        assert_eq!(journal.whole().suspects.iter().filter(|hint| hint.text.contains("PATH")).count(), expected);
    }
}

#[test]
fn a_config_that_git_includes_and_may_not_read_seems_to_be_missing() {
    let (_top, home, workspace) = machine("project");
    fs::write(home.join(".gitconfig"), "[include]\npath = ~/.ssh/more\npath = ~/.plain\n").unwrap();
    fs::create_dir(home.join(".ssh")).unwrap();
    [".ssh/more", ".plain"].iter().for_each(|name| fs::write(home.join(name), "[user]\nname = A\n").unwrap());
    let plan = plan_for(&home, &workspace, Settings::default()).unwrap();
    let text = profile_of(&plan).unwrap().text;
    let rule = text.split("\n(").find(|rule| rule.contains("(with errno ENOENT)")).unwrap();
    assert!(rule.contains(".ssh/more\")") && !rule.contains(".plain"), "{rule}");
    assert_eq!(
        [".ssh/more", ".plain"].map(|it| model(&plan).allows_on("file-read-data", home.join(it))),
        [false, true]
    );
}

#[test]
fn homebrews_databases_are_closed_until_they_are_granted() {
    let reads = |path| model(&plan("")).allows_on("file-read-data", Path::new("/opt/homebrew").join(path));
    assert_eq!(
        ["var/postgresql@17/base/1", "var/homebrew/linked/git", "etc/gitconfig"].map(reads),
        [false, true, true]
    );
}

#[test]
fn a_denied_service_is_explained_and_its_fix_grants_it() {
    let journal = Journal::new(plan(""));
    for denial in [
        "mach-lookup com.apple.FSEvents",
        "mach-lookup com.apple.logd",
        "mach-lookup com.apple.SecurityServer",
        "mach-lookup a\"))(allow(default",
        "sysctl-read kern.proc.all",
        "file-write-data /private/var/tmp",
        "file-write-create /usr/sh-thd-1234",
    ] {
        let message = format!("Sandbox: node(812) deny(1) {denial}\n{TAG}");
        log::note(&journal, TAG, serde_json::json!({ "eventMessage": message, "processID": 0 }).to_string().as_bytes());
    }
    let page = journal.whole();
    let hints: Vec<_> =
        page.suspects.iter().map(|hint| (&*hint.target, hint.fix.as_ref().map(|fix| fix.join(" ")))).collect();
    let fix = Some("--socket mach:com.apple.FSEvents".into());
    assert_eq!(
        hints,
        [("com.apple.FSEvents", fix), ("com.apple.SecurityServer", None), ("kern.proc.all", None), ("bash", None)]
    );
    assert_eq!(page.denials, []);

    let reaches = |policy, name| allows(&model(&plan(policy)), "mach-lookup", ("global-name", name));
    assert!(reaches("files.sockets = ['mach:com.apple.FSEvents']", "com.apple.FSEvents"));
    assert!(!reaches("", "com.apple.FSEvents") && reaches("", "com.apple.SystemConfiguration.configd"));
    assert!(plan_for("/h".as_ref(), "/h/p".as_ref(), settings("files.sockets = ['mach:a\"))']")).is_err());
}

/// Seatbelt compiles the paths of a rule into one object, of at most 65,535 bytes. That is smaller than their text.
#[test]
fn no_rule_of_the_largest_profile_comes_near_seatbelts_limit() {
    let text = profile_of(&plan("mode = 'assistant'")).unwrap().text;
    let longest = text.split("\n(").map(str::len).max().unwrap();
    assert!(longest < 40_000, "a rule has {longest} bytes of {}", text.len());
}
