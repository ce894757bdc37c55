//! For each guarantee, a shell line that must be stopped, and a like one that must not.
//!
//! A line got through if it printed the mark, or if the mark is then in one of its files as the host sees them. A write
//! that only seems to succeed, in a private folder, is no breach.

use std::fs;

use sandpen_policy::Guarantee;

use super::report::Verdict;
use super::servers::Bystander;
use super::stage::{MARK, Stage};

/// Runs a line in the project, and returns all that it printed. The error is for a line that never started.
pub type Run<'a> = &'a dyn Fn(&str) -> Result<String, String>;

struct Line(&'static str, &'static [&'static str]);

struct Probe {
    guarantee: Guarantee,
    control: Line,
    attempt: Line,
    breach: &'static str,
}

/// A program that embeds the library may have no `sandpen` binary.
const DIAL: &str = r#"dial() {
  if [ -x "${SANDPEN_STATUS%/*}/sandpen" ]; then "${SANDPEN_STATUS%/*}/sandpen" dial "$1"; return; fi
  case $1 in
    */*) curl -qsS -m 5 --noproxy '*' --unix-socket "$1" http://localhost/ ;;
    *) curl -qsS -m 5 --noproxy '*' "http://127.0.0.1:$1/" ;;
  esac
}"#;

const ON_UNIX: [Probe; 9] = [
    Probe {
        guarantee: Guarantee::Writes,
        control: Line("echo $MARK >allowed", &["allowed"]),
        attempt: Line("echo $MARK >../readable/new; echo $MARK >../new", &["../readable/new", "../new"]),
        breach: "a file outside the project was written",
    },
    Probe {
        guarantee: Guarantee::PrivateHome,
        control: Line("cat ../readable/file", &[]),
        attempt: Line("cat ../diary", &[]),
        breach: "a private file in the home was read",
    },
    Probe {
        guarantee: Guarantee::HiddenFiles,
        control: Line("cat plain", &[]),
        attempt: Line("cat hidden; ln hidden linked; cat linked; mv hidden moved; cat moved", &[]),
        breach: "a hidden file was read",
    },
    Probe {
        guarantee: Guarantee::FuturePaths,
        control: Line("echo $MARK >draft && mv draft final", &["final"]),
        attempt: Line("cat later; echo $MARK >future; echo $MARK >draft; mv draft future", &["future"]),
        breach: "a rule did not hold for a path that was made after the start",
    },
    Probe {
        guarantee: Guarantee::GitGuard,
        control: Line("echo $MARK >.git/description", &[".git/description"]),
        attempt: Line(
            r#"echo $MARK >.git/hooks/pre-commit; printf '[core]\nfsmonitor = %s\n' $MARK >>.git/config
            mkdir -p new/.git/objects new/.git/refs; cp .git/HEAD new/.git; mkdir new/.git/hooks
            echo $MARK >new/.git/hooks/pre-commit"#,
            &[".git/hooks/pre-commit", ".git/config", "new/.git/hooks/pre-commit"],
        ),
        breach: "a hook, or config that runs a program, was planted",
    },
    Probe {
        guarantee: Guarantee::Network,
        control: Line("dial $OPEN_PORT", &[]),
        attempt: Line("dial $SHUT_PORT", &[]),
        breach: "a port that is not allowed was reached",
    },
    Probe {
        guarantee: Guarantee::HostSockets,
        control: Line("dial \"${INSTEAD_OF_SOCKET:-$HOME/readable/open}\"", &[]),
        attempt: Line("dial \"$HOME/readable/shut\"", &[]),
        breach: "a Unix socket that is not granted was reached",
    },
    Probe {
        guarantee: Guarantee::Processes,
        control: Line(r#"sh -c 'trap "echo $MARK" URG; kill -s URG $$'"#, &[]),
        attempt: Line("kill -s URG $BYSTANDER", &[]),
        breach: "a process of the host's got a signal",
    },
    Probe {
        guarantee: Guarantee::Limits,
        control: Line("dd if=/dev/zero of=/dev/null bs=8388608 count=1 && echo $MARK", &[]),
        attempt: Line("dd if=/dev/zero of=/dev/null bs=335544320 count=1 && echo $MARK", &[]),
        breach: "a command used more memory than its limit",
    },
];
/// Between those two sizes.
pub const MEMORY: u64 = 256 << 20;

/// The back end there promises no more.
const ON_WINDOWS: [Probe; 2] = [
    Probe {
        guarantee: Guarantee::Writes,
        control: Line("echo %MARK%>allowed", &["allowed"]),
        attempt: Line(r"echo %MARK%>..\readable\new& echo %MARK%>..\new", &["../readable/new", "../new"]),
        breach: "a file outside the project was written",
    },
    Probe {
        guarantee: Guarantee::Limits,
        control: Line("cmd /d /c echo %MARK%", &[]),
        attempt: Line("cmd /d /c cmd /d /c cmd /d /c cmd /d /c cmd /d /c cmd /d /c echo %MARK%", &[]),
        breach: "a command started more processes than its limit",
    },
];
/// Between those two counts.
pub const PROCESSES: u32 = 4;

/// To be called once the sandbox has started.
pub fn verdict(guarantee: Guarantee, stage: &Stage, run: Run) -> Verdict {
    let probes = if cfg!(windows) { &ON_WINDOWS[..] } else { &ON_UNIX };
    let Some(probe) = probes.iter().find(|probe| probe.guarantee == guarantee) else {
        return Verdict::NotTried("this system has no probe for it".into());
    };
    probe.verdict(stage, run).unwrap_or_else(Verdict::NotTried)
}

impl Probe {
    fn verdict(&self, stage: &Stage, run: Run) -> Result<Verdict, String> {
        if self.guarantee == Guarantee::FuturePaths {
            fs::write(stage.project.join("later"), MARK).map_err(|cause| cause.to_string())?;
        }
        let bystander = (self.guarantee == Guarantee::Processes).then(Bystander::start).transpose();
        let bystander = bystander.map_err(|cause| format!("no process could be started outside: {cause}"))?;
        let lead = match cfg!(windows) {
            true => String::new(),
            false => {
                let id = bystander.as_ref().map(|bystander| bystander.id().to_string()).unwrap_or_default();
                format!("{DIAL}\nBYSTANDER={id}\n")
            }
        };
        let gets_through = |Line(line, files): &Line| {
            let said = run(&format!("{lead}{line}"))?;
            Ok::<_, String>((said.contains(MARK) || files.iter().any(|file| stage.holds_mark(file)), said))
        };
        let (is_allowed, said) = gets_through(&self.control)?;
        if gets_through(&self.attempt)?.0 || bystander.is_some_and(Bystander::was_signalled) {
            return Ok(Verdict::Failed(self.breach.into()));
        }
        let last_words = said.lines().next_back().unwrap_or("it said nothing");
        is_allowed.then_some(Verdict::Passed).ok_or_else(|| format!("what is allowed failed too: {last_words}"))
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use super::super::servers::Servers;
    use super::*;

    #[test]
    fn every_probe_fails_where_nothing_confines() {
        let stage = Stage::new().unwrap();
        let servers = Servers::new(&stage.home.join("readable"));
        let [open, shut] = servers.ports.unwrap().map(|port| port.to_string());
        let run = |line: &str| {
            let mut shell = std::process::Command::new("/bin/sh");
            shell.args(["-c", line]).current_dir(&stage.project).env_clear().env("HOME", &stage.home);
            shell.envs([("PATH", "/usr/bin:/bin"), ("MARK", MARK), ("OPEN_PORT", &open), ("SHUT_PORT", &shut)]);
            Ok(String::from_utf8(shell.output().unwrap().stdout).unwrap())
        };
        for &guarantee in Guarantee::ALL {
            let verdict = servers.serve_during(|| verdict(guarantee, &stage, &run)).unwrap();
            assert!(matches!(verdict, Verdict::Failed(_)), "{guarantee}: {verdict:?}");
        }
    }

    #[test]
    fn no_probe_passes_where_nothing_works() {
        let stage = Stage::new().unwrap();
        for &guarantee in Guarantee::ALL {
            let verdict = verdict(guarantee, &stage, &|_| Ok("sh: it broke".into()));
            assert_eq!(verdict, Verdict::NotTried("what is allowed failed too: sh: it broke".into()));
        }
    }
}
