//! The two subcommands.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use sandpen_policy::Machine;
use sandpen_policy::catalog::RUNNER_CACHES;
use sandpen_policy::text::{printable, shell_words};

use super::agent::Agent;
use super::call::Call;
use super::change::{self, Change};
use super::document::{Document, Earlier};
use super::entry::LAUNCHER;
use super::{claude, codex, cursor, gemini, opencode, pi, trial};
use crate::options::Options;
use crate::output::{say, show};

const AGENTS: [&dyn Agent; 6] =
    [&claude::Claude, &codex::Codex, &gemini::Gemini, &opencode::OpenCode, &pi::Pi, &cursor::Cursor];

#[derive(clap::Args)]
pub struct Setup {
    /// claude, codex, gemini, opencode, pi or cursor
    agent: String,
    /// Try the wiring, and say what is and isn't confined; exit 1 if it doesn't hold
    #[arg(long, conflicts_with_all = ["remove", "dry_run"])]
    check: bool,
    /// Take the changes back
    #[arg(long)]
    remove: bool,
    /// Show the changes, and make none
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args, PartialEq)]
pub struct Hook {
    launcher: String,
    agent: String,
    #[arg(last = true)]
    words: Vec<OsString>,
    #[command(flatten)]
    options: Options,
}

fn find(name: &str) -> anyhow::Result<&'static dyn Agent> {
    if let Some(agent) = AGENTS.into_iter().find(|agent| agent.name().eq_ignore_ascii_case(name)) {
        return Ok(agent);
    }
    match name {
        "copilot" => {
            bail!("`setup` can't wire {name}; confine all of it with `sandpen run --profile {name} -- {name}`")
        }
        _ => bail!("`setup` knows no agent {name}; it knows {}", AGENTS.map(Agent::name).join(", ")),
    }
}

impl Hook {
    /// A launcher that has no options needs no parser.
    pub fn without_flags(words: &[OsString]) -> Option<Self> {
        let [launcher, agent, dashes, words @ ..] = words else { return None };
        let value = |word: &OsString| word.to_str().filter(|word| !word.starts_with('-')).map(String::from);
        let (launcher, agent) = value(launcher).zip(value(agent)).filter(|_| dashes == "--")?;
        Some(Self { launcher, agent, words: words.into(), options: Options::default() })
    }

    pub fn run(self) -> anyhow::Result<u8> {
        let mut flags: Vec<_> = std::env::args_os().skip(4).collect();
        flags.truncate(flags.len().saturating_sub(self.words.len() + 1));
        find(&self.agent)?.answer(Call { launcher: self.launcher, options: self.options, flags, words: self.words })
    }
}

/// The files of one agent's wiring.
struct Wiring {
    agent: &'static dyn Agent,
    settings: PathBuf,
    /// In sandpen's own folder, which no sandbox can change.
    launcher: String,
    record: PathBuf,
    plugin: Option<(PathBuf, String)>,
}

impl Setup {
    pub fn run(self) -> anyhow::Result<u8> {
        let (agent, machine) = (find(&self.agent)?, Machine::current()?);
        crate::named::check()?;
        let (wiring, flags) = (Wiring::of(agent, &machine)?, self.flags()?);
        ensure!(flags.is_empty() || !(self.check || self.remove), "--check and --remove take no policy options");
        if self.check {
            if let Err(problem) = wiring.check(&machine) {
                say(format!("{}'s commands are not confined as they should be: {problem:#}", agent.title()));
                return Ok(1);
            }
            show(format!("{} is set up: trial commands ran confined, in one sandbox.", agent.title()))?;
            return wiring.show_reach(&machine);
        }
        let mut changes = if self.remove {
            wiring.removal()?
        } else {
            check_options(self.options, &machine)?;
            agent.check_users_rules(&machine)?;
            wiring.installation(&flags)?
        };
        changes.retain(|change| change.old != change.new);
        for change in &changes {
            change.show(change.path == wiring.settings || !self.remove && change.path.ends_with(LAUNCHER))?;
        }
        if changes.is_empty() {
            show("Nothing needs to change.")?;
        } else if self.dry_run {
            show("Nothing was changed.")?;
        } else {
            make_all(&changes)?;
            show(format!("Done. Start {} again for it to take effect.", agent.title()))?;
        }
        if self.remove {
            wiring
                .record
                .ancestors()
                .skip(1)
                .take(2)
                .filter(|_| !self.dry_run)
                .for_each(|it| _ = std::fs::remove_dir(it));
            return Ok(0);
        }
        let is_cache = |folder: &std::path::Path| RUNNER_CACHES.iter().any(|name| folder.ends_with(name));
        if let Some(cache) = std::env::current_exe()?.ancestors().find(|folder| is_cache(folder)) {
            let fix = "install it for good, as with `uv tool install` or `npm install -g`, and run `setup` again";
            say(format!(
                "this sandpen lies in the cache {}, and no command runs once that is cleared; {fix}",
                cache.display()
            ));
        }
        wiring.show_reach(&machine)
    }

    /// The policy options, as they were written.
    fn flags(&self) -> anyhow::Result<Vec<String>> {
        let words = std::env::args_os().skip(2).map(|word| word.into_string().ok().filter(|it| printable(it) == *it));
        let mut words = words.collect::<Option<Vec<_>>>().context("an option is not plain text")?;
        words.retain(|word| !["--check", "--remove", "--dry-run", "--"].contains(&&**word));
        if words.first() == Some(&self.agent) {
            words.remove(0);
        } else {
            words.pop_if(|last| *last == self.agent).context("name the agent before the options")?;
        }
        Ok(words)
    }
}

fn check_options(options: Options, machine: &Machine) -> anyhow::Result<()> {
    let request = options.question();
    ensure!(request.cwd.is_none(), "the agent chooses each command's folder, so leave --cwd out");
    let files = &request.flags.files;
    let lists = [&request.policy_files, &files.read, &files.write, &files.cache, &files.sockets];
    let mut paths = lists.into_iter().flatten().chain(&request.workspace).chain(&request.flags.audit.file);
    if let Some(path) = paths.find(|path| machine.expand(path).is_relative()) {
        bail!("{} would mean another place in each project; give its whole path", path.display());
    }
    sandpen_policy::Policy::load(machine, &request)?;
    Ok(())
}

fn make_all(changes: &[Change]) -> anyhow::Result<()> {
    for (done, change) in changes.iter().enumerate() {
        if let Err(error) = change.make() {
            changes[..done].iter().rev().filter_map(|change| change.reversed().make().err()).for_each(say);
            bail!("{error:#}; the other changes were taken back");
        }
    }
    Ok(())
}

fn plain(path: &Path) -> anyhow::Result<String> {
    let text = path.to_str().filter(|text| printable(text) == *text);
    text.map(Into::into).with_context(|| format!("{} is not plain text", path.display()))
}

impl Wiring {
    fn of(agent: &'static dyn Agent, machine: &Machine) -> anyhow::Result<Self> {
        let folder = machine.config_dir().join("agents").join(agent.name());
        let launcher = plain(&folder.join(LAUNCHER))?;
        let plugin = agent.plugin(machine, &launcher);
        Ok(Self {
            agent,
            settings: agent.settings_file(machine),
            launcher,
            record: folder.join("earlier.json"),
            plugin,
        })
    }

    fn show_reach(&self, machine: &Machine) -> anyhow::Result<u8> {
        let (agent, name) = (self.agent, self.agent.name());
        show(format!("Confined: {}.\nNot confined:", agent.confined()))?;
        let gaps = agent.not_confined().iter().map(|gap| gap.to_string());
        gaps.chain(agent.open_gap(machine, &self.launcher)).try_for_each(|gap| show(format!("  - {gap}")))?;
        let has_profile = sandpen_policy::profiles::Profile::names(machine).contains(name);
        show(match has_profile {
            true => format!("To confine those too, run the whole agent inside: sandpen run --profile {name} -- {name}"),
            false => "No built-in profile confines all of it.".into(),
        })?;
        Ok(0)
    }

    fn earlier(&self) -> anyhow::Result<Earlier> {
        let text = change::read(&self.record)?.unwrap_or_else(|| "{}".into());
        serde_json::from_str(&text).with_context(|| format!("{} is damaged; delete it", self.record.display()))
    }

    /// Agents want one program's path, so the options go into a script.
    fn launcher_text(&self, flags: &[String]) -> anyhow::Result<String> {
        let (binary, name) = (plain(&std::env::current_exe()?)?, self.agent.name());
        let gone = format!("sandpen: {binary} is gone, so nothing ran; run `sandpen setup {name}` again");
        let call = shell_words(&[&[binary.clone(), "hook".into(), self.launcher.clone(), name.into()], flags].concat());
        let (binary, gone) = (shell_words(&[binary]), shell_words(&[gone]));
        Ok(format!("#!/bin/sh\n[ -x {binary} ] || {{ echo {gone} >&2; exit 2; }}\nexec {call} -- \"$@\"\n"))
    }

    fn wired_settings(&self, earlier: &mut Earlier) -> anyhow::Result<Change> {
        let old = change::read(&self.settings)?;
        let mut edit = || {
            let mut document = self.agent.format()(old.as_deref().or(self.agent.new_settings()))?;
            let ignored = "the agent ignores all of it as it is written; mend it first";
            self.agent.check_syntax(&document.text()).context(ignored)?;
            let entries = |document: &dyn Document| self.agent.wiring(&document.value(), &self.launcher);
            if !entries(&*document)?.iter().all(|entry| document.has(entry)) {
                // What an earlier setup left may name another launcher.
                document.restore(earlier);
                earlier.had_no_file |= old.is_none();
                for entry in entries(&*document)? {
                    if !document.has(&entry) {
                        document.put(&entry, earlier)?;
                    }
                }
            }
            self.agent.check_syntax(&document.text()).context("the agent would ignore it with the launcher's path")?;
            anyhow::Ok(document.text())
        };
        let new = edit().with_context(|| self.settings.display().to_string())?;
        Ok(Change { path: self.settings.clone(), old, new: Some(new) })
    }

    fn plugin_change(&self, is_wanted: bool) -> anyhow::Result<Option<Change>> {
        let Some((path, text)) = &self.plugin else { return Ok(None) };
        let change = Change::to(path.clone(), is_wanted.then(|| text.clone()))?;
        let is_ours = change.old.as_ref().is_none_or(|old| old.lines().next() == text.lines().next());
        ensure!(is_ours || !is_wanted, "{} is not sandpen's; give it another name", path.display());
        Ok(is_ours.then_some(change))
    }

    /// The settings come last, so that they never name what isn't there.
    fn installation(&self, flags: &[String]) -> anyhow::Result<Vec<Change>> {
        let mut earlier = self.earlier()?;
        let settings = self.wired_settings(&mut earlier)?;
        let launcher = Change::to(self.launcher.clone().into(), Some(self.launcher_text(flags)?))?;
        let record = Change::to(self.record.clone(), Some(serde_json::to_string(&earlier)?))?;
        Ok([launcher, record].into_iter().chain(self.plugin_change(true)?).chain([settings]).collect())
    }

    fn removal(&self) -> anyhow::Result<Vec<Change>> {
        let (earlier, mut settings) = (self.earlier()?, Change::to(self.settings.clone(), None)?);
        if let Some(old) = &settings.old {
            let mut document = self.agent.format()(Some(old)).with_context(|| self.settings.display().to_string())?;
            let before = document.value();
            document.restore(&earlier);
            let new = if document.value() == before { old.clone() } else { document.text() };
            let is_bare =
                new.chars().all(|c| c.is_whitespace() || "{}".contains(c)) || self.agent.new_settings() == Some(&new);
            settings.new = Some(new).filter(|_| !(earlier.had_no_file && is_bare));
        }
        let own = [Change::to(self.launcher.clone().into(), None)?, Change::to(self.record.clone(), None)?];
        Ok([settings].into_iter().chain(self.plugin_change(false)?).chain(own).collect())
    }

    fn check(&self, machine: &Machine) -> anyhow::Result<()> {
        for change in [self.wired_settings(&mut self.earlier()?)?].into_iter().chain(self.plugin_change(true)?) {
            let (file, name) = (change.path.display(), self.agent.name());
            ensure!(change.old == change.new, "{file} lacks the wiring; run `sandpen setup {name}`");
        }
        self.agent.check_project(&machine.cwd, &self.launcher)?;
        self.agent.check_users_rules(machine)?;
        trial::run(&self.launcher, self.agent.rules(machine)?.is_some())
    }
}
