//! At a terminal, a confined command is a job like any other.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::fs::OFlags;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};

use crate::common::{Pen, eventually};
use crate::named::DEV;
use crate::support::{python, quoted};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";
const PROMPT: &str = "outer> ";

/// An interactive bash on a terminal that doesn't echo, so that all that appears is output.
struct Terminal {
    pen: Pen,
    keys: File,
    screen: String,
    shell: Child,
    flags: &'static [&'static str],
}

impl Terminal {
    fn new() -> Self {
        let (pen, flags) = (Pen::new(), OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC);
        let keys = File::from(openpt(flags).unwrap());
        unlockpt(&keys).unwrap();
        let end = || ioctl_tiocgptpeer(&keys, flags).unwrap();
        let mut modes = tcgetattr(&keys).unwrap();
        modes.local_modes.remove(LocalModes::ECHO);
        tcsetattr(&keys, OptionalActions::Now, &modes).unwrap();
        rustix::fs::fcntl_setfl(&keys, OFlags::NONBLOCK).unwrap();
        // The suite may itself run in the background, where Ctrl-C is ignored.
        let mut shell = pen.program("env");
        shell.args(["--default-signal", "setsid"]);
        shell.args(["--ctty", "bash", "--norc", "--noediting", "-i"]).env("PS1", PROMPT).env("SHELL", "/bin/sh");
        let shell = shell.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let mut terminal = Self { pen, keys, screen: String::new(), shell, flags: &[] };
        terminal.expect(PROMPT);
        terminal
    }

    /// One for a run of its own, and one for a run that joins a named sandbox.
    fn both() -> [Self; 2] {
        let mut joining = Self::new();
        joining.flags = DEV;
        [Self::new(), joining]
    }

    /// In a container or a VM, a command that joins leads its terminal's session, and the kernel stops no leader.
    fn can_stop(&self) -> bool {
        self.flags != DEV || !["container", "microvm"].contains(&&*crate::common::backend())
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.keys.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Types a line, in which RUN stands for `sandpen run --`.
    fn enter(&mut self, line: &str) -> &mut Self {
        self.press(&(line.replace("RUN", &self.pen.run_words(self.flags)) + "\n"))
    }

    /// Waits for this, and returns what came before it.
    #[track_caller]
    fn until(&mut self, text: &str) -> String {
        let arrived = eventually(|| {
            let mut bytes = Vec::new();
            let _ = self.keys.read_to_end(&mut bytes);
            self.screen += &String::from_utf8_lossy(&bytes);
            self.screen.contains(text)
        });
        assert!(arrived, "no {text:?} in {:?}", self.screen);
        let screen = std::mem::take(&mut self.screen);
        let (before, after) = screen.split_once(text).unwrap();
        self.screen = after.into();
        before.into()
    }

    #[track_caller]
    fn expect(&mut self, text: &str) -> &mut Self {
        self.until(text);
        self
    }

    #[track_caller]
    fn ends_with(&mut self, status: u8) {
        assert_eq!(self.expect(PROMPT).enter("echo $?").until(PROMPT).trim(), status.to_string());
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
        (self.flags == DEV).then(|| self.pen.sandpen(&["stop", "dev"]).output());
    }
}

/// Answers each line that it reads, in capitals. Python's own handler would miss a Ctrl-C that comes just before a read.
const ECHOER: &str = r#"python3 -ISc 'import signal as s
if s.getsignal(s.SIGINT) != s.SIG_IGN: s.signal(s.SIGINT, s.SIG_DFL)
print("ready", flush=True)
while True: print(input().upper(), flush=True)'"#;

fn echoer(terminal: &Terminal) {
    terminal.pen.put_script("echoer", &format!("exec {ECHOER}"));
}

#[test]
fn ctrl_c_ends_the_command_and_the_loop_around_it() {
    for mut terminal in Terminal::both() {
        echoer(&terminal);
        terminal.enter("RUN ./echoer").expect("ready").press(CTRL_C).ends_with(130);
        terminal.pen.put("loop", format!("for n in 1 2; do {} ./echoer; done", terminal.pen.run_words(terminal.flags)));
        terminal.enter("bash loop").expect("ready").press(CTRL_C).ends_with(130);
    }
}

#[test]
fn a_python_console_takes_ctrl_c_and_goes_on() {
    for mut terminal in Terminal::both() {
        terminal
            .enter("RUN python3 -ISq")
            .expect(">>> ")
            .enter("print('busy'); all(iter(lambda: 1, 0))")
            .expect("busy\r");
        terminal.press(CTRL_C).expect("KeyboardInterrupt").expect(">>> ").enter("6 * 7").expect("42");
        terminal.expect(">>> ").enter("raise SystemExit(3)").ends_with(3);
    }
}

#[test]
fn ctrl_z_stops_the_command_and_fg_brings_it_back() {
    for mut terminal in Terminal::both().into_iter().filter(Terminal::can_stop) {
        echoer(&terminal);
        terminal.enter("RUN ./echoer").expect("ready");
        for word in ["one", "two"] {
            terminal.press(CTRL_Z).expect("Stopped").ends_with(148);
            terminal.enter("fg").expect("echoer").enter(word).expect(&word.to_uppercase());
        }
    }
}

#[test]
fn a_background_job_that_reads_is_stopped_until_fg() {
    let mut terminal = Terminal::new();
    echoer(&terminal);
    terminal.enter("set -b; RUN ./echoer &").expect("Stopped").enter("echo $((6 * 7))").expect("42");
    terminal.enter("fg").expect("echoer").enter("word").expect("WORD");
}

#[test]
fn a_stopped_job_can_be_killed_from_the_shell() {
    for mut terminal in Terminal::both().into_iter().filter(Terminal::can_stop) {
        terminal
            .enter("set -b; RUN sh -c 'echo ready; exec sleep 999'")
            .expect("ready")
            .press(CTRL_Z)
            .expect("Stopped");
        terminal.expect(PROMPT).enter("kill %1").expect("Exit 143");
    }
}

#[test]
fn a_resize_reaches_the_command() {
    for mut terminal in Terminal::both() {
        let watch = "import os, signal as s; s.pthread_sigmask(s.SIG_BLOCK, [s.SIGWINCH]); print('ready'); \
                 s.sigwait([s.SIGWINCH]); print(*os.get_terminal_size())";
        terminal.enter(&format!("RUN {}", python(watch))).expect("ready");
        tcsetwinsize(&terminal.keys, Winsize { ws_row: 31, ws_col: 97, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        terminal.expect("97 31").ends_with(0);
    }
}

#[test]
fn an_inner_shell_has_job_control_and_hands_the_terminal_back() {
    for mut terminal in Terminal::both() {
        echoer(&terminal);
        let greeting = terminal.enter("RUN env PS1='inner> ' bash --norc --noediting").until("inner> ");
        assert_eq!(greeting, "");
        terminal.enter("./echoer").expect("ready").press(CTRL_Z).expect("Stopped").expect("inner> ");
        terminal.enter("fg").expect("echoer").enter("word").expect("WORD").press(CTRL_C).expect("inner> ");
        terminal.enter("exit 4").ends_with(4);
    }
}

#[test]
fn with_no_program_the_users_shell_starts() {
    let mut terminal = Terminal::new();
    terminal.enter("RUN").enter("echo in-${SANDPEN:+sandbox}").expect("in-sandbox").enter("exit 5").ends_with(5);
}

#[test]
fn in_a_pipeline_either_end_can_use_the_terminal() {
    let mut terminal = Terminal::new();
    echoer(&terminal);
    terminal.enter("RUN ./echoer | cat").expect("ready").enter("word").expect("WORD").press(CTRL_Z).expect("Stopped");
    terminal.expect(PROMPT).enter("fg").expect("echoer").enter("more").expect("MORE").press(CTRL_C).ends_with(130);
    // As a pager does.
    terminal.enter("RUN yes | (head -1; ./echoer < /dev/tty)").expect("ready").enter("page").expect("PAGE");
}

#[test]
fn a_prompt_finds_the_terminal_only_if_one_of_the_commands_streams_is_on_it() {
    let mut terminal = Terminal::new();
    let prompt = quoted("echo ready > /dev/tty && read word < /dev/tty && echo $word > answer");
    terminal.enter(&format!("RUN sh -c {prompt} < /dev/null > ~/log 2>&1")).ends_with(2);
    terminal.enter(&format!("RUN sh -c {prompt} < /dev/null > ~/log")).expect("ready").enter("word").ends_with(0);
    assert_eq!(terminal.pen.read("answer"), "word\n");
}

#[test]
fn a_process_without_a_terminal_does_not_get_the_launchers_by_odd_flags() {
    let mut terminal = Terminal::new();
    let code = "import os
os.open('/dev/tty', os.O_RDONLY | os.O_TRUNC)
if os.fork(): os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
os.setsid()
for flags in [os.O_RDWR, os.O_RDONLY | os.O_TRUNC, os.O_ACCMODE]:
    try: os.open('/dev/tty', flags)
    except OSError: continue
    os._exit(3)";
    terminal.pen.put_script("detach", &python(code));
    terminal.enter("RUN ./detach").ends_with(0);
}

#[test]
fn the_terminal_has_a_name_and_modes() {
    for mut terminal in Terminal::both() {
        terminal.enter("RUN sh -c 'stty raw && stty -raw && echo named > $(tty)'").expect("named").ends_with(0);
    }
}

#[test]
fn the_command_can_make_terminals_of_its_own() {
    let spawn = "import pty; pty.spawn(['sh', '-c', 'test -t 0 && echo own > /dev/tty && echo named > $(tty)'])";
    assert_eq!(Pen::new().ok(&python(spawn), &[]), "own\r\nnamed");
}

#[test]
fn the_command_cannot_type_into_the_terminal() {
    let mut terminal = Terminal::new();
    let inject = "import fcntl, termios\nfor key in b'touch ~/typed\\n': fcntl.ioctl(0, termios.TIOCSTI, bytes([key]))";
    terminal.pen.put_script("inject", &python(inject));
    terminal.enter("RUN ./inject").expect("PermissionError").ends_with(1);
    assert!(!terminal.pen.exists("~/typed"));
    // Since Linux 6.2 the kernel may refuse it too, but with another error.
    let control = terminal.enter("./inject").until(PROMPT);
    assert!(control.contains("Input/output error") || eventually(|| terminal.pen.exists("~/typed")), "{control}");
}

#[test]
fn the_command_cannot_open_the_terminal_to_other_users() {
    let mut terminal = Terminal::new();
    terminal.pen.put_script("share", &python("import os; os.fchmod(0, 0o666)"));
    let mode = "stat -Lc 'mode %a.' /dev/stdin";
    terminal.enter(&format!("chmod 600 /dev/stdin; RUN ./share; {mode}")).expect("mode 600.");
    terminal.enter(&format!("./share; {mode}")).expect("mode 666.");
}

#[test]
fn the_users_other_terminals_are_out_of_reach() {
    let mut other = Terminal::new();
    let name = other.enter("tty").until("\r");
    Pen::new().all_denied(&[format!("echo x > {name}"), format!("stty -F {name} size")], &[]);
}

#[test]
fn closing_the_terminal_ends_the_command() {
    for mut terminal in Terminal::both() {
        terminal.enter("RUN flock held sh -c 'echo ready; sleep 999'").expect("ready");
        let held = File::open(terminal.pen.path("held")).unwrap();
        assert!(held.try_lock().is_err());
        terminal.keys = File::open("/dev/null").unwrap();
        assert!(eventually(|| held.try_lock().is_ok()));
    }
}

#[test]
fn what_stays_in_a_named_sandbox_reads_nothing_that_is_typed_later() {
    let [_, mut terminal] = Terminal::both();
    echoer(&terminal);
    terminal.pen.put_script("spy", "exec 3<&0; cat <&3 >> heard & echo spying");
    for line in ["RUN ./spy", "RUN ./spy | cat"] {
        terminal.enter(line).expect("spying").ends_with(0);
        terminal.enter("./echoer").expect("ready").enter("word").expect("WORD").press(CTRL_C).expect(PROMPT);
    }
    assert_eq!(terminal.pen.read("heard"), "");
    terminal.enter("RUN ./echoer | cat").expect("ready").enter("word").expect("WORD").press(CTRL_C).ends_with(130);
}

#[test]
fn a_password_is_not_echoed_in_a_pipeline() {
    for mut terminal in Terminal::both() {
        let echoes = |terminal: &Terminal| tcgetattr(&terminal.keys).unwrap().local_modes.contains(LocalModes::ECHO);
        terminal.pen.put_script("ask", "bash -c 'read -s -p word: word; echo got-$word'");
        terminal.enter("stty echo; RUN ./ask | cat").expect("word:");
        assert!(eventually(|| !echoes(&terminal)));
        terminal.enter("secret").expect("got-secret").expect(PROMPT);
        assert!(echoes(&terminal));
    }
}

#[test]
fn the_last_output_of_a_command_that_joins_is_shown() {
    let [_, mut terminal] = Terminal::both();
    let shown = terminal.enter("for n in $(seq 20); do RUN echo last; done").until(PROMPT);
    assert_eq!(shown.matches("last").count(), 20, "{shown}");
}
