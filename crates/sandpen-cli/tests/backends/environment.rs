//! The environment is an allow-list.

use crate::common::{Finish, Pen, SECRET, text};
use crate::support::words;

#[test]
fn ordinary_variables_pass_and_no_others() {
    let mut pen = Pen::new();
    pen.set("LC_TIME", "C").set("RUSTFLAGS", "-C opt-level=1").set("UNHEARD_OF", "x").set("DISPLAY", ":7");
    let line = "echo \"$HOME|$TERM|$LC_TIME|$RUSTFLAGS|$UNHEARD_OF$DISPLAY\"";
    assert_eq!(pen.ok(line, &[]), format!("{}|xterm|C|-C opt-level=1|", text(&pen.home)));
}

#[test]
fn secrets_are_nowhere_inside_not_even_in_proc() {
    let mut pen = Pen::new();
    for name in ["MODEL_API_KEY", "CARGO_REGISTRY_TOKEN", "UV_PUBLISH_PASSWORD", "MY_APP_SECRET", "INNOCENT"] {
        pen.set(name, SECRET);
    }
    pen.set("PIP_INDEX_URL", format!("https://me:{SECRET}@index.test/")).set("MY_APP_MODE", "passed");
    // The command, and the three of sandpen's own that lead to it.
    let line =
        "env; pid=$$; for _ in 1 2 3 4; do cat /proc/$pid/environ; pid=$(cut -d' ' -f4 /proc/$pid/stat); done; true";
    let done = pen.run(line, &["--env", "MY_APP_*"]);
    assert!(done.ok().contains("MY_APP_MODE=passed") && !done.shows(SECRET), "{done}");
    assert!(pen.host("cat /proc/self/environ").contains(SECRET));
}

#[test]
fn a_secret_passes_by_its_exact_name() {
    let mut pen = Pen::new();
    pen.set("MODEL_API_KEY", SECRET);
    assert_eq!(pen.ok("echo $MODEL_API_KEY", &["--env", "MODEL_API_KEY"]), SECRET);
}

#[test]
fn a_value_that_is_set_arrives_as_it_is() {
    let value = "a=b $(c) 'd'\n\u{e9}";
    assert_eq!(Pen::new().ok("printf %s \"$V\"", &["--env", &format!("V={value}")]), value);
}

#[test]
fn a_loader_variable_for_the_command_does_not_apply_before_confinement() {
    let pen = Pen::new();
    let trace = |place: &str| format!("LD_DEBUG_OUTPUT={}", text(&pen.path(place)));
    pen.ok("true", &["--env", "LD_DEBUG=files", "--env", &trace("inside")]);
    assert_eq!(pen.host("ls | wc -l"), "1");
    pen.ok("true", &["--env", "LD_DEBUG=files", "--env", &trace("../other/outside")]);
    assert_eq!(pen.host("ls ../other"), "");
}

#[test]
fn describe_inside_tells_of_that_sandbox() {
    let pen = Pen::new();
    let flags = ["--write", "../other", "--protect", "*.lock"];
    let inside = pen.run("sandpen describe --json", &flags).json();
    assert_eq!(inside, pen.subcommand("describe", &flags).arg("--json").finish().json());
    assert_eq!(inside["writable"], serde_json::json!([pen.workspace, pen.path("~/src/other")]));
    assert_eq!(pen.ok("sandpen describe", &flags), pen.subcommand("describe", &flags).finish().ok());
}

#[test]
fn what_cannot_be_a_secret_passes_under_a_harmless_name() {
    let mut pen = Pen::new();
    pen.set("MY_PORT", "4000").set("MY_STAGE", "Test").set("MY_FLAG", "true").set("DJANGO_SETTINGS_MODULE", "app.ci");
    pen.set("CARD_PIN", "1234").set("DB_PASSWORD", "test").set("ACCOUNT", "12345678").set("SSH_AGENT_PID", "77");
    let names = "MY_|DJANGO|CARD|DB_|ACCOUNT|SSH_";
    let passed = pen.ok(&format!("env | grep -E '^({names})' | cut -d= -f1 | sort | xargs"), &[]);
    assert_eq!(passed, "DJANGO_SETTINGS_MODULE MY_FLAG MY_PORT MY_STAGE");
    let described = pen.subcommand("describe", &["--json"]).finish().json();
    let mut withheld = words(&described["withheld_variables"]);
    withheld.retain(|name| names.split('|').any(|start| name.starts_with(start)));
    assert_eq!(withheld, ["ACCOUNT", "CARD_PIN", "DB_PASSWORD", "SSH_AGENT_PID"]);
}

#[test]
fn a_tools_variable_that_carries_a_secret_stays_out() {
    let mut pen = Pen::new();
    pen.set("ERL_FLAGS", "-setcookie hunter").set("PYTEST_ADDOPTS", "--password hunter").set("PGPASS", "4711");
    pen.set("JEST_LOGIN", "bob:hunter").set("SPEC_OPTS", "--format hunter");
    assert_eq!(pen.ok("env | grep -E 'hunter|=4711$'", &[]), "SPEC_OPTS=--format hunter");
}

#[test]
fn only_a_variable_that_was_set_for_this_command_gets_a_notice() {
    let mut pen = Pen::new();
    pen.set("INHERITED", "some value").set("DISPLAY", ":7").set("SHELL", "/bin/bash");
    pen.put("~/.bashrc", "export FROM_STARTUP=some-value\n");
    let run = |before: &str, flags| format!("{before} {} true; true", pen.run_words(flags));
    let said = |line: String| pen.shell(&line).finish().stderr;
    assert_eq!(said(run("", &[])), "");
    assert_eq!(said(run("MY_MODE=unusual", &["--env", "MY_MODE"])), "");
    let told = said(run(". ~/.bashrc; MY_MODE=unusual", &[]));
    assert!(told.ends_with("--env MY_MODE\n") && !told.contains("unusual") && !told.contains("FROM_"), "{told}");
    let typed = format!("export EARLIER=some-value\n{}\n", run("MY_MODE=unusual", &[]));
    let told = pen.shell("printf %s \"$0\" | bash").arg(typed).finish().stderr;
    assert!(told.contains("--env MY_MODE") && !told.contains("EARLIER"), "{told}");
}
