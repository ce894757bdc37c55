//! The environment is an allow-list.

use crate::common::{Finish, Pen, SECRET, text};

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
