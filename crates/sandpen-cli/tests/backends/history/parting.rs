//! Where one step ends and the next begins, in a sandbox that runs a whole agent.

use crate::common::{Finish, Pen, eventually};

/// As agents do it: each command in a shell and a session of its own, and edits of its own in between.
const AGENT: &str = r#"#!/usr/bin/python3 -IS
import subprocess, sys
run = lambda line: subprocess.run(['bash', '-c', f"eval '{line}' < /dev/null && pwd -P"], start_new_session=True, stdout=subprocess.DEVNULL)
run('rm a')
open('edited', 'w').close()
print('paused', flush=True)
sys.stdin.readline()
run('rm b; rm c')
"#;

fn with_agent(name: &str) -> Pen {
    let pen = Pen::new();
    pen.put("program", AGENT);
    pen.host(&format!("touch a b c; install program {name}"));
    pen
}

#[test]
fn each_command_of_a_known_agent_is_a_step() {
    let pen = with_agent("claude");
    pen.confined(&["./claude"], &[]).finish().ok();
    // Outside a VM, nothing shows which of its processes asks.
    let wanted = if pen.backend() == "microvm" { &["./claude"][..] } else { &["rm b; rm c", "./claude", "rm a"] };
    assert_eq!(pen.commands(), wanted);
}

#[test]
fn a_pause_ends_a_step_of_an_unknown_program_and_it_can_be_undone_while_that_runs() {
    let pen = with_agent("unknown");
    let mut agent = pen.confined(&["./unknown"], &[]).start();
    agent.line();
    assert!(eventually(|| pen.steps()[0]["running"] == false));
    pen.undo(&[]).ok();
    agent.finish().ok();
    assert_eq!((pen.host("echo ?"), pen.steps().len()), ("a".into(), 3));
}
