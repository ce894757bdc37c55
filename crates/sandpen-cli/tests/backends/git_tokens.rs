//! A token in the workspace's own git config is neither shown nor lost.

use crate::common::{Pen, SECRET};
use crate::support::python;

fn with_tokens() -> Pen {
    let pen = Pen::with_repo();
    pen.host(&format!(
        "git config http.https://a.test/.extraHeader 'Authorization: Bearer {SECRET}'
         git remote add origin https://me:{SECRET}@a.test/x.git; echo '# mine' >> .git/config; chmod 640 .git/config"
    ));
    pen
}

#[test]
fn no_way_of_reading_the_config_shows_it() {
    let pen = with_tokens();
    let again = python("import os; print(open(f\"/proc/self/fd/{os.open('.git/config', os.O_PATH)}\").read())");
    let ways = ["cat .git/config", "git config -l", "cat <> .git/config", "ln .git/config a && cat a", &again];
    let lines = ways.map(|way| format!("({way}) | grep {}", &SECRET[..9]));
    assert_eq!(pen.ok("git remote get-url origin", &[]), "https://a.test/x.git");
    assert!(pen.ok("cat .git/config", &["--read", ".git/config"]).contains(SECRET));
    assert!(!pen.ok("cat .git/config", &["--mode", "read-only"]).contains(SECRET));
    assert!(!pen.ok("cat .git/config", &["--no-broker"]).contains(SECRET));
    pen.all_denied(&lines, &[]);
}

#[test]
fn a_submodules_and_an_included_one_are_hidden_too() {
    let pen = Pen::with_repo();
    pen.make_repo("../other");
    pen.host(&format!(
        "git -c protocol.file.allow=always submodule -q add ../other lib; git config include.path more
         git -C lib config http.extraHeader 'Authorization: Bearer {SECRET}'; cp .git/modules/lib/config .git/more"
    ));
    let lines = ["grep -r Bearer .git", "mv .git/modules/lib/config a && cat a", "mv .git/more b && cat b"];
    pen.all_denied(&lines, &[]);
}

#[test]
fn git_rewrites_the_config_and_all_else_in_it_stays() {
    let pen = with_tokens();
    let before = pen.read(".git/config");
    pen.ok("git config user.name Other && git config user.name Third && git config core.filemode true", &[]);
    assert_eq!(pen.read(".git/config"), before + "[user]\n\tname = \"Third\"\n");
    pen.ok("git remote rename origin hub && git config --unset user.name", &[]);
    pen.attempt("git remote set-url hub https://b.test/x.git", &[]).exits(128).says("would be lost");
    let kept = pen.host("git remote get-url hub; git config http.https://a.test/.extraHeader; stat -c %a .git/config");
    assert_eq!(kept, format!("https://me:{SECRET}@a.test/x.git\nAuthorization: Bearer {SECRET}\n640"));
}

#[test]
fn it_stays_hidden_when_the_host_rewrites_the_config() {
    let pen = with_tokens();
    let mut running = pen.start("echo; read _; cat .git/config .git/config.lock; mv .git/config.lock a; cat a", &[]);
    pen.host("git config user.name Changed; cp .git/config .git/config.lock");
    let done = running.finish();
    assert!(done.shows("Changed") && !done.shows(SECRET), "{done}");
}

#[test]
fn that_of_a_checkout_in_the_workspace_is_hidden_too() {
    let pen = Pen::with_repo();
    pen.make_repo("../other");
    pen.host(&format!(
        "git clone -q ../other a; git clone -q ../other lib/b; git submodule -q add ../other lib/b
         for top in a lib/b; do git -C $top config http.extraHeader 'Authorization: Bearer {SECRET}'; done"
    ));
    pen.attempt("mv a b", &[]).exits(1).says("has a token");
    pen.all_denied(&["grep Bearer a/.git/config", "grep Bearer lib/b/.git/config"], &[]);
    pen.ok("rm -rf a", &[]);
}

#[test]
fn the_checkout_can_be_copied_without_it() {
    let pen = with_tokens();
    let shown = pen.ok("cp -a . $TMPDIR/$$ && cp .git/config $TMPDIR/$$/again && cat $TMPDIR/$$/.git/config", &[]);
    assert!(shown.contains("a.test/x.git") && !shown.contains(SECRET), "{shown}");
}
