//! Sockets and signals work as they do unconfined, also where the broker stands in for what the kernel lacks.

use crate::common::Pen;

const CASES: &str = include_str!("mediated.py");

#[track_caller]
fn works_outside_and_inside(cases: &str) {
    let pen = Pen::new();
    pen.put("cases.py", CASES);
    pen.host(&format!("TMPDIR=~ python3 cases.py {cases}"));
    pen.ok(&format!("python3 cases.py {cases}"), &[]);
}

#[test]
fn stream_sockets_work_as_they_do_unconfined() {
    works_outside_and_inside("Streams");
}

#[test]
fn signals_work_as_they_do_unconfined() {
    works_outside_and_inside("Signals");
}

#[test]
fn datagrams_work_unless_the_host_denies_pidfd_getfd() {
    let pen = Pen::new();
    let probe = "import ctypes, os; print(ctypes.CDLL(None).syscall(438, os.pidfd_open(os.getpid()), 1, 0) > 0)";
    if pen.host(&format!("python3 -c '{probe}'")) == "True" {
        works_outside_and_inside("Datagrams.test_one_is_answered Datagrams.test_one_is_answered_after_a_disconnect");
    } else {
        pen.put("cases.py", CASES);
        pen.ok("python3 cases.py Datagrams.test_the_sockets_are_refused_at_once", &[]);
        pen.ok("python3 cases.py Datagrams.test_udp_arrives", &["--open-network"]);
    }
}
