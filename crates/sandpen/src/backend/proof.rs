//! Before its first command on a host, a back end that its authors could not run shows that it stops a write.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use sandpen_policy::files::{Existing, write_whole};
use sandpen_policy::{Plan, TEMP};

use super::{Context, Job, Process, Session};
use crate::Error;
use crate::stdio::{SocketHandle, Stdio};

/// The name of the file that the probe tries to make.
pub const PROBE: &str = "sandpen-probe";
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Proof {
    /// Where a success is noted.
    record: Option<PathBuf>,
    /// What was proven: a new sandpen or a new system is tried again.
    subject: String,
    run: PathBuf,
    /// A shell, up to the word before its line.
    shell: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
}

impl Proof {
    /// `system_file` is one that each update of the system replaces.
    #[cfg_attr(target_os = "linux", expect(dead_code))]
    pub fn new(context: &Context, plan: &Plan, run: &Path, system_file: &Path, shell: Vec<OsString>) -> Self {
        let system = system_file.metadata().and_then(|file| Ok((file.modified()?, file.len()))).ok();
        let record = context.machine.state_dir().join(format!("{}.proven", plan.backend));
        Self {
            record: (system.is_some() && plan.home.is_dir()).then_some(record),
            subject: format!("1 sandpen {} on {system:?}\n", env!("CARGO_PKG_VERSION")),
            run: run.into(),
            shell,
            env: plan.env.clone(),
        }
    }

    fn check(&self, session: &dyn Session) -> Result<(), String> {
        if self.record.as_ref().is_some_and(|record| fs::read(record).is_ok_and(|text| text == self.subject.as_bytes()))
        {
            return Ok(());
        }
        let [forbidden, allowed] = [self.run.join(PROBE), self.run.join(TEMP).join(PROBE)];
        // Only the sandbox may be what stands in the way.
        fs::write(&forbidden, "").and_then(|()| fs::remove_file(&forbidden)).map_err(|cause| cause.to_string())?;
        let words = self.attempt(session).map_err(|error| format!("it did not run: {error}"))?;
        match (fs::remove_file(forbidden).is_ok(), fs::remove_file(allowed).is_ok()) {
            (true, _) => return Err("a write that should have been stopped went through".into()),
            (_, false) => return Err(format!("a write that is allowed failed: {}", words.trim())),
            (false, true) => {}
        }
        if let Some(record) = &self.record {
            let _ = fs::create_dir_all(record.parent().unwrap_or(record))
                .and_then(|()| write_whole(record, self.subject.as_bytes(), Existing::Replace));
        }
        Ok(())
    }

    /// One process makes both attempts, the control last, and this returns what it said.
    fn attempt(&self, session: &dyn Session) -> Result<String, Box<dyn std::error::Error>> {
        let (then, slash) = if cfg!(windows) { ('&', '\\') } else { (';', '/') };
        let line = format!("echo x>{PROBE}{then}echo x>{TEMP}{slash}{PROBE}");
        let (said, errors) = io::pipe()?;
        let null = |stream| Stdio::null().open(stream).map(|(handle, _)| handle);
        let process = session.spawn(Job {
            entry: 0,
            argv: self.shell.iter().cloned().chain([line.into()]).collect(),
            env: self.env.clone(),
            cwd: self.run.clone(),
            streams: [null(0)?, null(1)?, errors.into()],
            foreground: false,
            own_terminal: false,
            joined: None,
            guise: None,
        })?;
        if process.wait(Instant::now().checked_add(PATIENCE))?.is_none() {
            process.kill();
            return Err("it did not end".into());
        }
        let mut words = Vec::new();
        said.take(2000).read_to_end(&mut words)?;
        Ok(String::from_utf8_lossy(&words).into_owned())
    }
}

/// A session that runs nothing until its proof has succeeded.
pub struct Proven<S> {
    session: S,
    proof: Proof,
    verdict: OnceLock<Result<(), String>>,
}

impl<S> Proven<S> {
    pub fn new(session: S, proof: Proof) -> Self {
        Self { session, proof, verdict: OnceLock::new() }
    }
}

impl<S: Session> Session for Proven<S> {
    fn spawn(&self, job: Job) -> Result<Box<dyn Process>, Error> {
        self.verdict.get_or_init(|| self.proof.check(&self.session)).as_ref().map_err(|problem| {
            Error::confinement(format!("nothing was run, since the back end failed its probe on this host: {problem}"))
        })?;
        self.session.spawn(job)
    }

    fn socket(&self, ipv6: bool, datagram: bool) -> io::Result<SocketHandle> {
        self.session.socket(ipv6, datagram)
    }

    fn stop(&self) {
        self.session.stop();
    }

    fn close(&self) {
        self.session.close();
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::process::{Command, ExitStatus};

    use super::*;

    /// Runs a job unconfined. It stands for a denial by leading a write in the line to a missing folder.
    struct Pretend {
        redirect: (&'static str, &'static str),
    }

    impl Session for Pretend {
        fn spawn(&self, job: Job) -> Result<Box<dyn Process>, Error> {
            let line = job.argv[2].to_str().unwrap().replace(self.redirect.0, self.redirect.1);
            let [_, _, errors] = job.streams;
            Ok(Box::new(Ended(
                Command::new("/bin/sh").args(["-c", &line]).current_dir(job.cwd).stderr(errors).status().unwrap(),
            )))
        }

        fn socket(&self, _: bool, _: bool) -> io::Result<SocketHandle> {
            Err(io::ErrorKind::Unsupported.into())
        }

        fn stop(&self) {}

        fn close(&self) {}
    }

    struct Ended(ExitStatus);

    impl Process for Ended {
        fn wait(&self, _: Option<Instant>) -> Result<Option<ExitStatus>, Error> {
            Ok(Some(self.0))
        }

        fn is_running(&self) -> bool {
            false
        }

        fn signal(&self, _: i32) {}

        fn kill(&self) {}
    }

    const CONFINES: Pretend = Pretend { redirect: (">sandpen", ">missing/sandpen") };
    const CONFINES_NOTHING: Pretend = Pretend { redirect: (">", ">") };

    fn proof(run: &Path, subject: &str) -> Proof {
        fs::create_dir_all(run.join(TEMP)).unwrap();
        let shell = vec!["/bin/sh".into(), "-c".into()];
        Proof {
            record: Some(run.join("state/proven")),
            subject: subject.into(),
            run: run.into(),
            shell,
            env: [].into(),
        }
    }

    #[test]
    fn no_command_runs_where_a_forbidden_write_goes_through() {
        let run = tempfile::tempdir().unwrap();
        let touch = |session| {
            let streams = [0, 1, 2].map(|stream| Stdio::null().open(stream).unwrap().0);
            let (argv, cwd) = (["/bin/sh", "-c", ": >ran"].map(Into::into).into(), run.path().into());
            let job = Job {
                entry: 1,
                argv,
                env: [].into(),
                cwd,
                streams,
                foreground: false,
                own_terminal: false,
                joined: None,
                guise: None,
            };
            Proven::new(session, proof(run.path(), "one")).spawn(job).map(drop)
        };
        assert!(touch(CONFINES_NOTHING).unwrap_err().to_string().contains("should have been stopped"));
        assert!(!run.path().join("ran").exists() && !run.path().join("state").exists());
        touch(CONFINES).unwrap();
        assert!(run.path().join("ran").exists());
    }

    #[test]
    fn a_back_end_that_stops_every_write_proves_nothing() {
        let run = tempfile::tempdir().unwrap();
        let problem = proof(run.path(), "one").check(&Pretend { redirect: (">", ">missing/") }).unwrap_err();
        assert!(problem.contains("a write that is allowed failed") && problem.contains("missing/tmp"), "{problem}");
    }

    #[test]
    fn a_success_is_remembered_until_sandpen_or_the_system_changes() {
        let run = tempfile::tempdir().unwrap();
        proof(run.path(), "one").check(&CONFINES).unwrap();
        proof(run.path(), "one").check(&CONFINES_NOTHING).unwrap();
        proof(run.path(), "two").check(&CONFINES_NOTHING).unwrap_err();
    }
}
