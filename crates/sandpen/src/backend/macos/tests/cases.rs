//! What `decide` has no word for: renames, the network, services, and the denials in the log.

use std::path::Path;

use sandpen_policy::{Guarantee, Mode, Plan, Reason, Rule, Rules, Settings};

use super::seatbelt::{Event, Seatbelt};
use super::{GATEWAY, RUN, TAG, USUAL, machine, model_of, plan_for, profile_of};
use crate::backend::macos::{gaps, log};
use crate::denials::Journal;

pub fn settings(text: &str) -> Settings {
    Settings::parse(text.as_bytes(), "test".as_ref()).unwrap()
}

/// On a machine where nothing exists, so that the host's files play no part.
pub fn plan(policy: &str) -> Plan {
    plan_for("/Users/made-up".as_ref(), "/Users/made-up/project".as_ref(), settings(policy)).unwrap()
}

pub fn model(plan: &Plan) -> Seatbelt {
    model_of(&profile_of(plan).unwrap(), USUAL)
}

pub fn allows(model: &Seatbelt, operation: &str, fact: (&str, &str)) -> bool {
    model.allows(Event { operation, path: None, facts: &[fact] })
}

#[test]
fn each_mode_has_its_profile() {
    // One of each of the catalog's long lists stands for all, so that a new entry changes no snapshot.
    let is_shown = |rule: &&Rule| {
        let is_listed =
            matches!(rule.reason, Reason::Credentials | Reason::Autostart | Reason::Settings | Reason::Toolchain);
        !is_listed || [".ssh", "Keychains", "LaunchAgents", ".vscode"].iter().any(|end| rule.path.ends_with(end))
    };
    for mode in Mode::ALL {
        let mut plan = plan(&format!("mode = '{mode}'"));
        let mut rules = Rules::new(true);
        plan.rules.literal().filter(is_shown).for_each(|rule| rules.add(rule.clone()));
        plan.rules = rules;
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(mode.name(), profile_of(&plan).unwrap().shown());
        });
    }
}

#[test]
fn the_home_is_private_and_toolchains_are_not() {
    for (mode, home_is_open) in [("read-only", false), ("workspace", false), ("assistant", true)] {
        let model = model(&plan(&format!("mode = '{mode}'")));
        let may =
            |path: &str| ["file-read-data", "file-write-create"].map(|operation| model.allows_on(operation, path));
        for toolchain in ["/opt/homebrew/bin/git", "/Applications/Xcode.app/x", "/Library/Frameworks/R.framework/R"] {
            assert_eq!(may(toolchain), [true, false], "{mode}: {toolchain}");
        }
        for closed in
            ["/Users/made-up/Library/Keychains/login", "/Users/made-up/.SSH/id", "/dev/ttys002", "/private/tmp/x"]
        {
            assert_eq!(may(closed), [false, false], "{mode}: {closed}");
        }
        assert_eq!(may("/Users/made-up/Documents/diary"), [home_is_open; 2]);
        assert_eq!(may("/Users/made-up/Library/LaunchAgents/x.plist"), [home_is_open, false]);
        assert_eq!(may("/Users/made-up/project/x"), [true, mode != "read-only"]);
        assert_eq!([may("/dev/ttys001"), may(&format!("{RUN}/tmp/clone/.git/config"))], [[true; 2]; 2]);
        assert_eq!(may(&format!("{RUN}/profile.sb")), [true, false]);
    }
}

#[test]
fn the_manual_lists_what_seatbelt_and_windows_lack() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/backends.md")).unwrap();
    let mut plan = plan("files.hide = ['**/.env']\nlimits.processes = 9");
    for (name, gaps) in [("seatbelt", gaps(&mut plan, false)), ("windows", crate::backend::windows::gaps(&plan))] {
        let lacking: Vec<_> = gaps.keys().map(|gap| format!("`{gap}`")).collect();
        let row = format!("| `{name}` | {} |\n", lacking.join(", "));
        assert!(manual.contains(&row), "docs/backends.md should have this row:\n{row}");
    }
}

#[test]
fn a_model_is_not_promised_a_localhost() {
    assert!(plan("").describe().to_string().contains("Network: none, not even localhost."));
}

#[test]
fn git_works_in_every_checkout_but_its_hooks_and_config_stay() {
    let model = model(&plan(""));
    for top in ["/Users/made-up/project", "/Users/made-up/project/vendor/new\nline"] {
        let may = |name: &str| model.allows_on("file-write-create", Path::new(top).join(name));
        for name in
            [".git", ".GIT/Hooks/x", ".git/config", ".git/commondir", ".git/modules/a/b/config", ".git/worktrees/w"]
        {
            assert!(!may(name), "{name}");
        }
        for name in [".git/index.lock", ".git/refs/heads/config", ".git/worktrees/w/HEAD", ".gitignore", "src/hooks/x"]
        {
            assert!(may(name), "{name}");
        }
    }
}

#[test]
fn no_folder_around_a_denied_path_can_be_moved_or_cloned() {
    let (_top, home, workspace) = machine("project");
    std::fs::create_dir_all(workspace.join("apps/web/.env")).unwrap();
    let policy = settings("files.hide = ['**/.env']\nfiles.protect = ['new/deep/file']");
    let model = model(&plan_for(&home, &workspace, policy).unwrap());
    let may = |operation, name: &str| model.allows_on(operation, workspace.join(name));
    for name in ["apps", "apps/web", "new", "NEW/deep", ".github"] {
        assert!(!may("file-write-unlink", name) && !may("file-write-create", name), "{name}");
        assert!(may("file-write-unlink", &format!("{name}/other")) && may("file-clone", &format!("{name}/other")));
    }
    assert!(!model.allows_on("file-write-unlink", &workspace) && !may("file-clone", "apps"));
}

#[test]
fn only_the_gateway_and_allowed_ports_can_be_reached() {
    let gateway = format!("localhost:{GATEWAY}");
    let addresses = [&*gateway, "localhost:6379", "localhost:3000", "localhost:22", "elsewhere:443"];
    for (policy, expected, may_listen) in [
        ("", [false; 5], false),
        ("allow = ['*']", [true, false, false, false, false], false),
        ("allow = ['localhost:6379']\npublish = [3000]", [true, true, true, false, false], true),
        ("allow = ['localhost:*']\ndeny = ['localhost:22']", [true, true, true, false, false], true),
        ("allow = ['localhost:6379']\ndeny = ['localhost']", [true, false, false, false, false], false),
        ("open = true", [true; 5], true),
    ] {
        let model = model(&plan(&format!("[network]\n{policy}")));
        assert_eq!(
            addresses.map(|address| allows(&model, "network-outbound", ("remote", address))),
            expected,
            "{policy}"
        );
        assert_eq!(allows(&model, "network-bind", ("local", "localhost:3000")), may_listen, "{policy}");
        assert_eq!(model.allows_on("network-outbound", "/private/var/run/mDNSResponder"), policy == "open = true");
        assert!(!model.allows_on("network-outbound", "/private/var/run/docker.sock"), "{policy}");
    }
}

#[test]
fn a_host_socket_is_reached_only_when_granted() {
    let (_top, home, workspace) = machine("project");
    ["granted", "other"].iter().for_each(|name| std::fs::write(workspace.join(name), "").unwrap());
    let model = model(&plan_for(&home, &workspace, settings("files.sockets = ['granted']")).unwrap());
    let reaches = |socket: &str| model.allows_on("network-outbound", workspace.join(socket));
    assert_eq!(["granted", "other", &format!("{RUN}/tmp/own")].map(reaches), [true, false, true]);
}

#[test]
fn the_keychain_and_other_programs_are_out_of_reach() {
    let model = model(&plan("mode = 'assistant'\nnetwork.open = true"));
    let service = |name: &str| allows(&model, "mach-lookup", ("global-name", name));
    for name in ["SecurityServer", "securityd", "secd", "coreservices.appleevents", "CoreServices.coreservicesd"] {
        assert!(!service(&format!("com.apple.{name}")), "{name}");
    }
    assert!(service("com.apple.trustd.agent") && service(TAG) && !service("sandpen.unmarked"));
    for operation in ["signal", "process-info-pidinfo", "mach-priv-task-port"] {
        assert_eq!(
            ["same-sandbox", "others"].map(|target| allows(&model, operation, ("target", target))),
            [true, false]
        );
    }
    let sysctl = |name| allows(&model, "sysctl-read", ("sysctl-name", name));
    assert!(sysctl("hw.ncpu") && !sysctl("kern.procargs2"));
    let ioctl = |command| {
        model.allows(Event { operation: "file-ioctl", path: Some(b"/dev/tty"), facts: &[("ioctl-command", command)] })
    };
    assert!(ioctl("1074295912") && !ioctl("2147578994"));
    assert!(["lsopen", "appleevent-send", "job-creation"].iter().all(|operation| !allows(&model, operation, ("", ""))));
}

#[test]
fn a_path_that_seatbelt_cannot_name_is_refused() {
    let protecting = |length: usize| {
        let path = format!("/Users/made-up/project/{}", "folder-name/".repeat(100));
        (plan(&format!("files.protect = ['{}x']", &path[..length - 1])), format!("{}x", &path[..length - 1]))
    };
    let (longest, path) = protecting(1023);
    assert!(!model(&longest).allows_on("file-write-data", path));
    assert!(profile_of(&protecting(1024).0).err().unwrap().to_string().contains("1,023 bytes"));
}

#[test]
fn a_settings_file_with_a_token_is_hidden_and_its_tool_led_to_a_copy() {
    let (_top, home, workspace) = machine("project");
    std::fs::write(home.join(".npmrc"), "//registry.test/:_authToken=made-up\nfund=false\n").unwrap();
    std::fs::write(home.join(".inputrc"), "set bell-style none\n").unwrap();
    let plan = plan_for(&home, &workspace, Settings::default()).unwrap();
    let copy = Path::new(&plan.env[std::ffi::OsStr::new("npm_config_userconfig")]);
    let readable =
        [&home.join(".npmrc"), copy, &home.join(".inputrc")].map(|file| model(&plan).allows_on("file-read-data", file));
    assert_eq!(readable, [false, true, true]);
}

#[test]
fn what_seatbelt_cannot_hold_is_named() {
    use Guarantee::{FuturePaths, GitGuard, Limits};
    for (policy, is_locked, lacking, refused) in [
        ("mode = 'read-only'", false, &[][..], &[][..]),
        ("files.hide = ['*.pem']", false, &[GitGuard], &[]),
        ("files.hide = ['**/.env']\nlimits.memory = '1GiB'", false, &[FuturePaths, GitGuard, Limits], &[Limits]),
        ("", true, &[GitGuard], &[GitGuard]),
    ] {
        let mut plan = plan(policy);
        let gaps = gaps(&mut plan, is_locked);
        assert!(gaps.keys().eq(lacking), "{policy}");
        assert!(gaps.keys().filter(|gap| !plan.accepted.contains(gap)).eq(refused), "{policy}");
        assert_eq!(plan.notices.len(), usize::from(lacking.contains(&FuturePaths)));
    }
}

#[test]
fn only_the_kernels_lines_for_this_sandbox_become_denials() {
    let (_top, home, workspace) = machine("project");
    let journal = Journal::new(plan_for(&home, &workspace, Settings::default()).unwrap());
    let (outside, pinned) = (home.join("a (1)\nb"), workspace.join(".vscode"));
    for (process, denial, tag) in [
        (0, format!("file-write-create {}", outside.display()), TAG),
        (0, format!("file-write-create {}", pinned.display()), TAG),
        (0, "network-outbound remote:*:5432".into(), TAG),
        (0, "mach-lookup com.apple.diagnosticd".into(), TAG),
        (0, format!("file-read-data {}", home.display()), TAG),
        (0, "network-outbound remote:*:1".into(), "sandpen.OTHER"),
        (77, "network-outbound remote:*:2".into(), TAG),
    ] {
        let message = format!("Sandbox: Helper (GPU)(812) deny(1) {denial}\n{tag}");
        log::note(
            &journal,
            TAG,
            serde_json::json!({ "eventMessage": message, "processID": process }).to_string().as_bytes(),
        );
    }
    log::note(&journal, TAG, b"Filtering the log data");
    let denials: Vec<_> = journal.whole().denials.into_iter().map(|denial| (denial.target, denial.fix)).collect();
    let fix = Some(vec!["--write".into(), home.display().to_string()]);
    assert_eq!(
        denials,
        [(outside.display().to_string(), fix), (pinned.display().to_string(), None), ("*:5432".into(), None)]
    );
}
