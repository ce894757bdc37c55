//! Git's settings as people have them: files that they name, includes, variables and helpers.

use crate::common::{Pen, SECRET, text};

#[test]
fn files_that_the_users_config_names_are_readable_but_no_key() {
    let pen = Pen::with_repo();
    pen.put("~/revs", "");
    pen.put("~/order", "*.txt\n");
    pen.put("~/.ssh/allowed_signers", "test@example.test ssh-ed25519 AAAA\n");
    pen.put("~/.ssh/id_other", format!("-----BEGIN OPENSSH PRIVATE KEY-----\n{SECRET}\n"));
    pen.host(
        "set -f; c='git config --global'; $c blame.ignoreRevsFile ~/revs; $c diff.orderFile '~/order'
         $c gpg.ssh.allowedSignersFile ~/.ssh/allowed_signers; $c gpg.ssh.revocationFile ~/.ssh/id_other",
    );
    pen.ok("git blame a.txt && git show && cat ~/.ssh/allowed_signers", &[]);
    pen.all_denied(&["cat ~/.ssh/id_other", "cat ~/.ssh/id_test", "echo >> ~/.ssh/allowed_signers"], &[]);
}

#[test]
fn a_granted_global_config_can_be_changed() {
    let pen = Pen::new();
    let line = "git config --global user.name Other && git config --global --unset init.defaultBranch";
    assert_ne!(pen.attempt(line, &[]).code, Some(0));
    assert_eq!(pen.run(line, &["--write", "~/.gitconfig"]).exits(0).stderr, "");
    pen.host("mkdir ~/dotfiles; mv ~/.gitconfig ~/dotfiles/git; ln -s dotfiles/git ~/.gitconfig");
    pen.ok("git config --global user.email other@example.test", &["--write", "~/.gitconfig", "--read", "/"]);
    assert_eq!(
        pen.host("git config --global -l; ls ~/dotfiles"),
        "user.name=Other\nuser.email=other@example.test\ngit"
    );
}

#[test]
fn settings_in_variables_pass_together_and_without_tokens() {
    let mut pen = Pen::new();
    pen.set("GIT_CONFIG_COUNT", "2").set("GIT_CONFIG_KEY_0", "http.extraHeader").set("GIT_CONFIG_VALUE_0", SECRET);
    pen.set("GIT_CONFIG_KEY_1", "user.name").set("GIT_CONFIG_VALUE_1", "Other");
    assert_eq!(pen.ok("git config user.name", &[]), "Test");
    let done = pen.run("git config user.name && env >&2", &["--env", "GIT_*"]);
    assert!(done.says("--env GIT_CONFIG_VALUE_0").ok() == "Other" && !done.shows(SECRET), "{done}");
    assert_eq!(pen.ok("git config http.extraHeader", &["--env", "GIT_*", "--env", "GIT_CONFIG_VALUE_0"]), SECRET);
}

#[test]
fn an_include_from_out_of_view_gives_only_preferences() {
    let pen = Pen::with_repo();
    pen.put("~/work.inc", format!("[user]\nname = Work\n[notes]\nprivate = {SECRET}\n"));
    pen.put("~/.ssh/git.inc", format!("[user]\nemail = {SECRET}\n"));
    pen.host("git config include.path ~/work.inc; git config --global include.path ~/.ssh/git.inc");
    let done = pen.run("git config -l >&2 && git config user.name", &[]);
    assert!(done.ok() == "Work" && !done.shows(SECRET), "{done}");
    pen.denied("git config notes.private", &[]).says(&format!("--read {}", text(&pen.path("~/work.inc"))));
    assert_eq!(pen.ok("git config notes.private", &["--read", "~/work.inc"]), SECRET);
}

#[test]
fn a_login_helper_that_is_left_out_says_so_when_git_needs_it() {
    let pen = Pen::with_repo();
    pen.host(&format!(
        "git config --global credential.helper '!f() {{ echo username=me; echo password={SECRET}; }}; f'"
    ));
    let line = "echo url=https://a.test | GIT_TERMINAL_PROMPT=0 git credential fill";
    pen.denied(line, &[]).says(&format!("--read {}", text(&pen.path("~/.gitconfig"))));
    assert!(pen.ok(line, &["--read", "~/.gitconfig"]).contains(SECRET));
    assert_eq!(pen.run("git status -s", &[]).stderr, "");
}

#[test]
fn a_clone_that_borrows_objects_names_their_folder_when_git_fails() {
    let pen = Pen::new();
    pen.make_repo("../other");
    pen.host("git clone -q --shared ../other .");
    let objects = pen.path("~/src/other/.git/objects");
    pen.denied("git log", &[]).says(&format!("--read {}", text(&objects)));
    pen.ok("git log", &["--read", text(&objects)]);
    assert_eq!(pen.run("false", &[]).stderr, "");
}

#[test]
fn keys_beside_the_certificates_that_a_config_names_stay_hidden() {
    let (pen, key) = (Pen::new(), format!("-----BEGIN PRIVATE KEY-----\n{SECRET}\n"));
    pen.put("~/certs/ca.pem", "public");
    pen.link("~/certs/1a2b3c4d.0", "ca.pem");
    pen.put("~/certs/client.key", &key);
    pen.put("~/both.pem", &key);
    pen.host("git config --global http.sslCAPath ~/certs; git config --global http.sslCAInfo ~/both.pem");
    assert_eq!(pen.ok("cat ~/certs/1a2b3c4d.0", &[]), "public");
    pen.all_denied(&["cat ~/certs/client.key", "cat ~/both.pem"], &[]);
}
