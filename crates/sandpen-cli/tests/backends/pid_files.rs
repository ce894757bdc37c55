//! A pid or lock file that names a running process outside the sandbox is not taken over.

use crate::common::{Finish, Pen};
use crate::support::python;

#[test]
fn one_that_names_a_process_of_the_hosts_stays_until_that_has_ended() {
    let pen = Pen::new();
    let write = r#"mkdir pg; printf '%s\n/data\n' $$ > pg/postmaster.pid; echo "{\"pid\": $$}" > pg/dev.lock
                   ln -s host-$$ pg/SingletonLock; echo; read _"#;
    let mut server = pen.shell(write).start();
    server.line();
    let before = pen.snapshot("pg");
    let take = "cd pg; rm postmaster.pid; echo 1 > postmaster.pid; mv dev.lock old; touch x; mv x dev.lock; rm -f x SingletonLock
                ln postmaster.pid y; echo 7 > y; rm y";
    pen.attempt(take, &[]).says("running outside this sandbox");
    assert_eq!(pen.snapshot("pg"), before);
    server.finish();
    assert_eq!(pen.run(take, &[]).exits(0).stderr, "");
}

#[test]
fn one_that_names_a_process_of_another_sandbox_stays_too() {
    let pen = Pen::new();
    let mut server = pen.start("echo $$ > server.pid; echo; read _", &[]);
    pen.attempt("rm server.pid", &[]).exits(1).says("running outside this sandbox");
    server.finish();
    pen.ok("rm server.pid", &[]);
}

#[test]
fn the_sandboxs_own_and_those_that_an_earlier_one_left_can_be_replaced() {
    let pen = Pen::new();
    // Its shell has the same number as the others', where each has its own numbers.
    let _beside = pen.start("echo; read _", &[]);
    for _ in 0..2 {
        let done = pen.run(
            "set -e; echo $$ > server.pid; rm server.pid; echo $$ > x; mv x server.pid; echo $$ > server.pid
             mkdir t; echo $$ > t/pid; mv t lock; rm -r lock",
            &[],
        );
        assert_eq!(done.exits(0).stderr, "");
    }
}

#[test]
fn one_that_the_kernel_locks_can_be_opened_to_ask_for_it() {
    let pen = Pen::new();
    let lock = "import fcntl, os, sys; f = open('db.lock', 'a'); fcntl.flock(f, fcntl.LOCK_EX | fcntl.LOCK_NB)
print(os.getpid(), file=f, flush=True); print(flush=True); sys.stdin.read()";
    let mut server = pen.shell(&python(lock)).start();
    server.line();
    pen.attempt(&python(lock), &[]).says("BlockingIOError");
}
