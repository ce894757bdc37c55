//! Commits are signed outside the sandbox, with keys that it never sees. This needs `ssh-keygen` and `gpg`.

use crate::common::{Finish, Pen};

const COMMIT: &str = "git commit -q --allow-empty -m signed";
const SIGN: [&str; 2] = ["--profile", "sign"];

fn with_ssh_key() -> Pen {
    let pen = Pen::with_repo();
    pen.host(
        "set -e; for key in signing login; do ssh-keygen -qt ed25519 -N '' -f ~/.ssh/$key; done
         echo test@example.test $(cat ~/.ssh/signing.pub) > ~/.ssh/allowed_signers; c='git config --global'
         $c gpg.format ssh; $c commit.gpgSign true; $c user.signingKey '~/.ssh/signing.pub'
         $c gpg.ssh.allowedSignersFile '~/.ssh/allowed_signers'",
    );
    pen
}

#[test]
fn an_ssh_key_signs_commits_and_tags_unseen() {
    let pen = with_ssh_key();
    pen.denied(COMMIT, &[]).says("--profile sign");
    pen.ok(&format!("{COMMIT} && git tag -sm one v1 && git verify-commit HEAD"), &SIGN);
    pen.host("git verify-commit HEAD && git verify-tag v1");
    pen.denied("cat ~/.ssh/signing", &SIGN);
}

#[test]
fn the_signer_takes_no_other_key_and_no_other_text() {
    let pen = with_ssh_key();
    let other = "git -c user.signingKey=$HOME/.ssh/login commit -q --allow-empty -m signed";
    pen.denied(other, &SIGN).says("--socket signer=");
    pen.ok(other, &["--socket", "signer=~/.ssh/login"]);
    let sign = |text: &str| format!("echo {text} > f; sandpen -Y sign -n git -f ~/.ssh/signing.pub f");
    pen.attempt(&sign("anything"), &SIGN).exits(1).says("only commits and tags");
    pen.ok(&sign("tree 0"), &SIGN);
}

#[test]
fn a_key_that_the_sandbox_has_needs_no_signer() {
    let pen = with_ssh_key();
    let line = "ssh-keygen -qt ed25519 -N '' -f key && git -c user.signingKey=key commit -q --allow-empty -m signed";
    assert_eq!(pen.run(line, &[]).exits(0).stderr, "");
}

#[test]
fn a_gpg_key_signs_commits_unseen() {
    struct Agent<'a>(&'a Pen);
    impl Drop for Agent<'_> {
        fn drop(&mut self) {
            self.0.shell("gpgconf --kill all").finish();
        }
    }
    let pen = Pen::with_repo();
    let _agent = Agent(&pen);
    pen.host("gpg -q --batch --passphrase '' --quick-gen-key 'Test <test@example.test>' ed25519");
    pen.host("git config --global commit.gpgSign true");
    pen.denied(COMMIT, &[]).says("--profile sign");
    pen.ok(COMMIT, &SIGN);
    pen.host("git verify-commit HEAD");
    pen.denied("cat ~/.gnupg/private-keys-v1.d/* > /dev/null", &SIGN);
}
