//! `sandpen gate`.

use std::ffi::OsString;

use crate::options::Options;

#[derive(clap::Args)]
pub struct Gate {
    /// The shell line to check
    #[arg(short = 'c', value_name = "LINE", allow_hyphen_values = true)]
    line: OsString,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
}

impl Gate {
    #[cfg(not(feature = "gate"))]
    pub fn run(self) -> anyhow::Result<u8> {
        anyhow::bail!("this sandpen was built without the cargo feature `gate`")
    }

    #[cfg(feature = "gate")]
    pub fn run(self) -> anyhow::Result<u8> {
        use sandpen::gate::{Decision, Verdict};

        use crate::output::{say, show, show_json};

        #[derive(serde::Serialize)]
        struct Versioned<'a> {
            version: u32,
            #[serde(flatten)]
            verdict: &'a Verdict,
        }

        let gate = sandpen::Builder::from(self.options.question()).gate()?;
        gate.notices().iter().for_each(say);
        let verdict = gate.check(self.line);
        let (word, status) = match verdict.decision {
            Decision::Allow => ("allow", 0),
            Decision::Deny => ("deny", 1),
            Decision::Ask => ("ask", 2),
        };
        if self.json {
            show_json(&Versioned { version: 1, verdict: &verdict })?;
        } else {
            show(format_args!("{word}: {}", verdict.reason))?;
        }
        Ok(status)
    }
}
