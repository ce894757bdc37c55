//! The two Landlock domains: a coarse one for the broker, and inside it a strict one for the commands.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{CWD, FileType, OFlags};
use rustix::io::{Errno, Result};
use sandpen_policy::{Access, Effect, Found, Rule};

use crate::compile::mediation::{is_direct, sealed};
use crate::notes::Notes;
use crate::paths::open_real;
use crate::protocol::Setup;
use crate::sys::landlock::{
    CHANGE, FILE_RIGHTS, MAKE_BLOCK, MAKE_CHAR, MAKE_SYM, READ_DIR, READ_FILE, REMOVE_DIR, REMOVE_FILE, RESOLVE_UNIX,
    Ruleset, SCOPES, TCP, TRUNCATE, WRITE_FILE,
};
use crate::{Doing, Step};

const WRITE: u64 = (CHANGE | TRUNCATE) & !(MAKE_CHAR | MAKE_BLOCK);
const READ: u64 = READ_FILE | READ_DIR;

/// Enters the coarse domain, and returns the strict one. Without Landlock, mounts alone hold the rules.
pub fn confine(setup: &Setup, streams: &[OwnedFd], notes: &Notes) -> Step<Option<Ruleset>> {
    let (rules, mediation) = (&setup.plan.rules, &setup.mediation);
    let abi = mediation.kernel.landlock;
    if abi == 0 {
        return Ok(None);
    }
    let since = |version, rights| if abi >= version { rights } else { 0 };
    let in_writable = |rule: &&Rule| rules.around(&rule.path).any(|around| around.effect.writable());
    let masked_for_good = |rule: &&Rule| rule.effect == Effect::Closed && !mediation.shared_host;
    let shut = sealed(rules).filter(|rule| !mediation.reads && !in_writable(rule) && !masked_for_good(rule));
    let shut: HashSet<&Path> = shut.map(|rule| &*rule.path).collect();
    let reads = match mediation.shared_host {
        true => READ,
        false if shut.is_empty() => 0,
        false => READ_FILE,
    };
    let changes = CHANGE | since(3, TRUNCATE) | since(9, RESOLVE_UNIX);
    // The broker makes the connections that are allowed, so the commands need no right to any port.
    let coarse_reads = if mediation.shared_host { reads } else { 0 };
    let network = if mediation.guarded_network { since(4, TCP) } else { 0 };
    // The broker passes on no truncation without a write. Handling that right too would make the kernel walk up to
    // the root at each open in the workspace, even for reading.
    let strict_changes = if mediation.files { changes & !TRUNCATE } else { changes };
    let domains = Domains {
        coarse: Ruleset::new(changes | coarse_reads, 0, since(6, SCOPES)).doing("make a Landlock ruleset")?,
        strict: Ruleset::new(strict_changes | reads, network, since(6, SCOPES)).doing("make a Landlock ruleset")?,
        split: shut.iter().flat_map(|path| path.ancestors().skip(1)).collect(),
        shut,
        reads: reads != 0,
    };
    for rule in rules.literal().filter(|rule| rule.effect.shows_host() || rule.effect.is_private()) {
        if rules.allows(Access::Read, &rule.path) {
            domains.grant(setup, rule).doing(format_args!("add a Landlock rule for {}", rule.path.display()))?;
        }
    }
    domains.grant_own(setup, streams).doing("add a Landlock rule for sandpen's own files")?;
    let mut notes = notes.folder.iter();
    notes.try_for_each(|folder| domains.coarse.allow(folder, READ | WRITE)).doing("add a Landlock rule for notes")?;
    domains.coarse.enforce().doing("enter a Landlock domain")?;
    Ok(Some(domains.strict))
}

struct Domains<'a> {
    coarse: Ruleset,
    strict: Ruleset,
    /// Hidden paths inside read-only folders, and the folders around them, whose other entries are granted one by one.
    shut: HashSet<&'a Path>,
    split: HashSet<&'a Path>,
    reads: bool,
}

impl Domains<'_> {
    fn grant(&self, setup: &Setup, rule: &Rule) -> Result<()> {
        let rules = &setup.plan.rules;
        let writable = rule.effect.writable() && (rules.allows(Access::Write, &rule.path) || setup.mediation.files);
        let rights = match rule.effect {
            Effect::Socket => RESOLVE_UNIX,
            Effect::Device if writable => WRITE_FILE | TRUNCATE,
            _ if writable => WRITE,
            _ if self.reads => 0,
            _ => return Ok(()),
        };
        let place = match open_real(CWD, &rule.path, OFlags::PATH) {
            // /dev/ptmx is a link to what another rule covers, and not every host has every device.
            Err(Errno::LOOP | Errno::NOENT) if rule.effect == Effect::Device || rule.found == Found::Nothing => {
                return Ok(());
            }
            opened => opened?,
        };
        let fitting = if rule.found == Found::File { FILE_RIGHTS } else { !0 };
        let direct = is_direct(rules, rule, setup.mediation.shared_host);
        if direct || !setup.mediation.files || rule.effect == Effect::Socket {
            self.strict.allow(&place, rights & fitting)?;
        }
        let reads = match rule.effect {
            // The user's other terminals are in there. The broker opens the sandbox's own.
            Effect::Device if !direct => return self.coarse.allow(&place, rights | READ_FILE),
            _ if self.split.contains(&*rule.path) => {
                // The commands are in both domains, so the coarse one must allow those entries too.
                self.coarse.allow(&place, READ_FILE)?;
                self.grant_entries(&rule.path, &place).map(|()| READ_DIR)?
            }
            // Without mounts, this is the file itself, tokens and all.
            _ if self.shut.contains(&*rule.path) && setup.mediation.shared_host => 0,
            _ => READ,
        };
        self.strict.allow(&place, reads & fitting)?;
        self.coarse.allow(&place, (rights | reads) & fitting)
    }

    fn grant_entries(&self, path: &Path, folder: &OwnedFd) -> Result<()> {
        for entry in path.read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_symlink()) || self.shut.contains(&*path) {
                continue;
            }
            let Ok(place) = open_real(folder, entry.file_name().as_ref(), OFlags::PATH) else { continue };
            match self.split.contains(&*path) {
                true => self.grant_entries(&path, &place)?,
                false => self.strict.allow(&place, READ_FILE)?,
            }
        }
        Ok(())
    }

    fn grant_own(&self, setup: &Setup, streams: &[OwnedFd]) -> Result<()> {
        let both =
            |place: &OwnedFd, rights| self.coarse.allow(place, rights).and_then(|()| self.strict.allow(place, rights));
        let open = |path: &Path| open_real(CWD, path, OFlags::PATH);
        both(&open(&setup.own_folder())?, READ | RESOLVE_UNIX)?;
        if setup.mediation.shared_host {
            setup.plan.binary.iter().try_for_each(|binary| both(&open(binary.as_ref())?, READ_FILE))?;
            if let Some(run) = &setup.run_folder {
                let run = Path::new(run);
                self.coarse.allow(open(run)?, READ | WRITE)?;
                // For taking that folder away at the end, and for the links that lead from the temp folders into it.
                self.coarse.allow(open(run.parent().unwrap_or(run))?, REMOVE_DIR)?;
                let mut temps = sandpen_policy::catalog::TEMP.iter().filter_map(|temp| open(temp.as_ref()).ok());
                temps.try_for_each(|temp| self.coarse.allow(temp, MAKE_SYM | REMOVE_FILE))?;
            }
        } else if self.reads {
            setup
                .plan
                .stand_ins
                .iter()
                .filter_map(|file| open(&file.path).ok())
                .try_for_each(|file| both(&file, READ_FILE))?;
        }
        for stream in streams {
            let rights = match rustix::fs::fcntl_getfl(stream)? & OFlags::ACCMODE {
                OFlags::RDONLY => READ_FILE,
                OFlags::WRONLY => WRITE_FILE | TRUNCATE,
                _ => READ_FILE | WRITE_FILE | TRUNCATE,
            };
            let kind = FileType::from_raw_mode(rustix::fs::fstat(stream)?.st_mode);
            // Pipes and sockets have no path, need no rule, and can't have one.
            match both(stream, if kind == FileType::Directory { 0 } else { rights }) {
                Ok(()) | Err(Errno::BADFD) => {}
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    }
}
