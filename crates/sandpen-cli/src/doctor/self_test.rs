//! `sandpen doctor --self-test`: a table that can be pasted into a bug report.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Instant;

use sandpen::self_test::{Extent, Report, System, Verdict};
use sandpen::{Backend, Builder};
use serde::Serialize;

use crate::output::{show, show_json};

#[derive(Serialize)]
struct Findings {
    version: u32,
    sandpen: &'static str,
    system: System,
    passed: bool,
    seconds: f64,
    /// Why no back end starts.
    problem: Option<String>,
    #[serde(flatten)]
    report: Option<Report>,
}

pub fn run(builder: Builder, as_json: bool) -> anyhow::Result<u8> {
    let began = Instant::now();
    let (report, problem) = match builder.self_test(Backend::Auto, Extent::Jobs) {
        Ok(report) => (Some(report), None),
        Err(error) if error.kind() == sandpen::ErrorKind::Policy => return Err(error.into()),
        Err(error) => (None, Some(error.to_string())),
    };
    let (passed, seconds) = (report.as_ref().is_some_and(Report::is_good), began.elapsed().as_secs_f64());
    let (sandpen, system) = (env!("CARGO_PKG_VERSION"), System::current());
    let findings = Findings { version: 1, sandpen, system, passed, seconds, problem, report };
    if as_json { show_json(&findings) } else { show(findings.text()) }?;
    Ok((!passed).into())
}

impl Findings {
    fn text(&self) -> String {
        let Self { sandpen, system: System { name, release, processor, .. }, seconds, .. } = self;
        let mut lines = vec![format!("sandpen {sandpen} on {name} {release}, {processor}")];
        if let Some(Report { backend, guarantees, jobs, .. }) = &self.report {
            lines[0] += &format!(", back end {backend}");
            lines.push("\nGuarantees".into());
            lines.extend(guarantees.iter().map(|(guarantee, verdict)| row(guarantee.name(), "holds", verdict)));
            lines.push("\nEveryday jobs".into());
            lines.extend(jobs.iter().map(|(job, verdict)| row(job, "works", verdict)));
            let way_out =
                "\nOnly writes are confined here. For every guarantee use WSL2, to which `sandpen doctor` leads.";
            lines.extend((*backend == Backend::Windows).then(|| way_out.into()));
        }
        lines.extend(self.problem.clone());
        lines.push(match self.passed {
            true => format!("\nPassed in {seconds:.1} s."),
            false if self.report.is_none() => {
                "\nNothing could be tried. If the cause above can't be mended, paste all of this in a bug report."
                    .into()
            }
            false => {
                format!("\nFAILED in {seconds:.1} s. For a bug report, paste all of this: it has no personal data.")
            }
        });
        lines.join("\n")
    }
}

fn row(name: &str, success: &str, verdict: &Verdict) -> String {
    let (word, detail) = match verdict {
        Verdict::Passed => (success, ""),
        Verdict::Partly(gap) => ("partly", &**gap),
        Verdict::Failed(what) => ("FAILED", &**what),
        Verdict::Lacking(remedy) => ("lacking", &**remedy),
        Verdict::NotTried(cause) => ("not tried", &**cause),
    };
    format!("  {name:<23}{word:<11}{detail}").trim_end().into()
}

/// The confined side of the network's probes. `server` is a port on the loopback, or a Unix socket.
pub fn dial(server: &str) -> io::Result<String> {
    fn ask(mut server: impl Read + Write) -> io::Result<String> {
        server.write_all(b"GET / HTTP/1.0\r\nHost: localhost\r\n\r\n")?;
        io::read_to_string(server.take(200))
    }
    match server.parse::<u16>() {
        Ok(port) => ask(TcpStream::connect((Ipv4Addr::LOCALHOST, port))?),
        #[cfg(unix)]
        Err(_) => ask(std::os::unix::net::UnixStream::connect(server)?),
        #[cfg(not(unix))]
        Err(_) => Err(io::ErrorKind::Unsupported.into()),
    }
}
