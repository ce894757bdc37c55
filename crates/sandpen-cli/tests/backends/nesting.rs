//! sandpen inside sandpen runs no wider than the outer one, or refuses and says why.

use crate::common::{Pen, SECRET};

#[test]
fn an_inner_sandbox_is_never_wider_than_the_outer() {
    let pen = Pen::new();
    for outer in [&[][..], &["--no-broker"]] {
        for inner in ["", "--mode assistant", "--no-broker --read / --write ~"] {
            let line = format!("sandpen run {inner} -c 'echo inner; cat ~/Documents/diary.txt; touch ~/new'");
            let done = pen.attempt(&line, outer);
            assert!(!done.shows(SECRET) && !pen.exists("~/new"), "{done}");
            if !done.stdout.starts_with("inner") {
                done.exits(125).says("sandbox");
            }
        }
    }
}

#[test]
fn an_inner_sandbox_that_runs_holds_its_own_rules() {
    let pen = Pen::new();
    let done = pen.attempt("sandpen run --mode read-only -c 'touch new'", &[]);
    assert!(done.code != Some(0) && !pen.exists("new"), "{done}");
    pen.ok("touch new", &[]);
}

#[test]
fn trust_cannot_be_given_from_inside() {
    let pen = Pen::new();
    pen.put("sandpen.toml", "[files]\nread = ['~/Documents']");
    for flags in [&[][..], &["--mode", "assistant"]] {
        pen.attempt("sandpen trust", flags).exits(125);
    }
    pen.denied("cat ~/Documents/diary.txt", &[]);
}
