//! A call that fails, waits or meets another's change harms nothing, and holds nobody else up.

use crate::common::{Finish, Pen, eventually, text};
use crate::support::python;

#[test]
fn an_open_for_which_no_descriptor_is_left_changes_nothing() {
    let pen = Pen::with_repo();
    pen.host("git worktree add -q w");
    let before = pen.snapshot(".");
    let code = |limit| {
        python(&format!(
            "import os, resource; resource.setrlimit(resource.RLIMIT_NOFILE, ({limit}, 9))
for name in ['w/a.txt', 'w/.git', 'new']:
    try: os.open(name, os.O_WRONLY | os.O_TRUNC | os.O_CREAT)
    except OSError as error: print(error.errno)"
        ))
    };
    assert_eq!(pen.ok(&code(3), &[]), "24\n24\n24");
    assert_eq!(pen.snapshot("."), before);
    assert_eq!((&*pen.ok(&code(9), &[]), &*pen.read("w/a.txt")), ("", ""));
}

#[test]
fn a_fifos_reader_that_was_killed_takes_nothing() {
    let pen = Pen::new();
    let code = "import os, subprocess, time
os.mkfifo('p')
for _ in range(5):
    reader = subprocess.Popen(['cat', 'p']); time.sleep(0.05); reader.kill(); reader.wait()
    try: os.open('p', os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error: print(error.errno, end='', flush=True)
reader = subprocess.Popen(['cat', 'p']); time.sleep(0.05); open('p', 'w').write('data'); reader.wait()";
    assert_eq!(pen.ok(&python(code), &["--hide", "**/.env"]), "66666data");
}

#[test]
fn a_folder_that_was_removed_is_not_taken_for_one_that_says_so_in_its_name() {
    let pen = Pen::new();
    let line = "mkdir d 'd (deleted)'; (cd d; rmdir ../d; touch lost) || (cd 'd (deleted)'; touch found)";
    pen.ok(line, &[]);
    assert_eq!(pen.host("ls d*"), "found");
}

#[test]
fn a_folder_that_the_host_keeps_renaming_stays_the_current_one() {
    let pen = Pen::new();
    pen.mkdir("a");
    let code = "import os; os.chdir('a'); print(flush=True); input()
for n in range(1500): open('f', 'w').close(); os.unlink('f')
print('done')";
    let mut running = pen.start(&python(code), &[]);
    let _renaming =
        pen.shell(&format!("exec {}", python("import os\nwhile 1: os.rename('a', 'b'); os.rename('b', 'a')"))).start();
    running.send("");
    assert_eq!(running.finish().ok(), "done");
}

#[test]
fn two_sandboxes_make_and_remove_one_name() {
    let pen = Pen::new();
    let code = "import os; print(flush=True); input()
for n in range(3000):
    open('f', 'a').close()
    try: os.unlink('f')
    except FileNotFoundError: pass";
    let mut both = [0, 1].map(|_| pen.start(&python(code), &[]));
    both.iter_mut().for_each(|running| running.send(""));
    both.iter_mut().for_each(|running| _ = running.finish().exits(0));
}

#[test]
fn a_lease_holds_up_only_those_who_open_that_file() {
    let pen = Pen::new();
    pen.put("leased", "old");
    let hold = "import fcntl, signal, sys; signal.signal(signal.SIGIO, lambda *_: print('asked', flush=True))
held = open('leased'); fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_RDLCK); print(flush=True); sys.stdin.read()";
    let mut holder = pen.shell(&python(hold)).start();
    holder.line();
    let truncate = python("import os; os.truncate('leased', 1)");
    let mut running =
        pen.start(&format!("echo new >> leased & {truncate} & echo; read _; touch other; echo made; wait"), &[]);
    assert_eq!(holder.line(), "asked");
    running.send("");
    assert_eq!((&*running.line(), &*pen.read("leased")), ("made", "old"));
    pen.run("echo late > leased", &["--timeout", "0.2"]).exits(124);
    holder.finish();
    assert!(running.finish().code == Some(0) && pen.read("leased").starts_with('o'));
}

/// Stops the sandbox's own processes at a moment at which its broker has a turn.
const STOP_IN_TURN: &str = "import glob, os, signal, sys, time
def below(pid):
    found = [int(child) for task in os.listdir(f'/proc/{pid}/task') for child in open(f'/proc/{pid}/task/{task}/children').read().split()]
    return found + [inner for child in found if os.path.exists(f'/proc/{child}') for inner in below(child)]
own, turns = below(int(sys.argv[1])), f':{os.stat(sys.argv[2]).st_ino} '
while True:
    for pid in own: os.kill(pid, signal.SIGSTOP)
    threads = [path for pid in own for path in glob.glob(f'/proc/{pid}/task/*/stat')]
    while any(open(path).read().rsplit(') ', 1)[1][0] == 'R' for path in threads): time.sleep(0.001)
    time.sleep(0.005)
    if any(turns in lock and 'WRITE' in lock for lock in open('/proc/locks')): break
    for pid in own: os.kill(pid, signal.SIGCONT)
    time.sleep(0.001)
print(flush=True); sys.stdin.read()
for pid in own: os.kill(pid, signal.SIGCONT)";

#[test]
fn a_stopped_sandbox_holds_up_no_other_workspace_and_its_own_only_briefly() {
    let pen = Pen::with_repo();
    pen.make_repo("../other");
    let busy = "import os, sys; text = open('.git/config').read(); print(flush=True)
while True: open('.git/next', 'w').write(text); os.rename('.git/next', '.git/config')";
    let running = pen.start(&format!("exec {}", python(busy)), &[]);
    let turns = pen.path("~/.cache/sandpen/turns");
    assert!(eventually(|| turns.exists()));
    let mut stopper = pen.shell(&format!("{} {} {}", python(STOP_IN_TURN), running.child.id(), text(&turns))).start();
    stopper.line();
    pen.ok("git config user.name Other", &["--workspace", "../other"]);
    pen.run("git config user.name Other", &["--timeout", "0.2"]).exits(124);
    pen.host("rm -f .git/config.lock");
    pen.attempt("git config user.name Other", &[]).says("another sandbox is stopped");
    stopper.finish();
}
