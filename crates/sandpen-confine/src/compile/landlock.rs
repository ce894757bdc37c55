//! The two Landlock domains: a coarse one for the broker, and inside it a strict one for the commands.
//!
//! Where the broker makes the changes, the strict one has no right to any, so whatever is overlooked fails.

use std::collections::HashSet;
use std::path::Path;

use sandpen_policy::{Access, Backend, Effect, Found, Plan, Rule};

use super::mediation::{Mediation, granted_terminals, is_direct, sealed};
use crate::sys::landlock::{
    CHANGE, FILE_RIGHTS, MAKE_BLOCK, MAKE_CHAR, MAKE_SYM, READ_DIR, READ_FILE, REMOVE_DIR, REMOVE_FILE, RESOLVE_UNIX,
    SCOPES, TCP, TRUNCATE, WRITE_FILE,
};

pub const WRITE: u64 = (CHANGE | TRUNCATE) & !(MAKE_CHAR | MAKE_BLOCK);
pub const READ: u64 = READ_FILE | READ_DIR;

/// In sandpen's own folder: the host's granted pseudo-terminals. `bwrap` can't mount them among the sandbox's own.
pub const HOST_TERMINALS: &str = "/dev/.sandpen/pts";

#[derive(Clone, Copy, Debug)]
pub struct Rights {
    pub coarse: u64,
    pub strict: u64,
}

pub struct Grant<'a> {
    pub path: &'a Path,
    pub rights: Rights,
    /// There may be nothing at the path, or a link to what another grant covers.
    pub is_optional: bool,
    /// The commands may read its entries, but for those that are shut.
    pub is_split: bool,
}

pub struct Domains<'a> {
    /// The rights to files that each domain takes away, but for its grants.
    pub handled: Rights,
    /// For the strict one. The broker makes the connections that are allowed, so the commands need no port.
    pub network: u64,
    pub scopes: u64,
    pub grants: Vec<Grant<'a>>,
    /// Hidden paths inside read-only folders, and the folders around them, whose other entries are granted one by one.
    pub shut: HashSet<&'a Path>,
    pub split: HashSet<&'a Path>,
}

impl<'a> Domains<'a> {
    /// `own` is sandpen's own folder. Without Landlock there are none, and mounts alone hold the rules.
    pub fn of(plan: &'a Plan, mediation: &Mediation, own: &'a Path) -> Option<Self> {
        let (rules, abi) = (&plan.rules, Some(mediation.kernel.landlock).filter(|&abi| abi > 0)?);
        let since = |version, rights| if abi >= version { rights } else { 0 };
        let in_writable = |rule: &&Rule| rules.around(&rule.path).any(|around| around.effect.writable());
        let masked_for_good = |rule: &&Rule| rule.effect == Effect::Closed && !mediation.shared_host;
        let shut = sealed(rules).filter(|rule| !mediation.reads && !in_writable(rule) && !masked_for_good(rule));
        let shut: HashSet<&Path> = shut.map(|rule| &*rule.path).collect();
        let reads = match mediation.shared_host {
            true => Rights { coarse: READ, strict: READ },
            false => Rights { coarse: 0, strict: if shut.is_empty() { 0 } else { READ_FILE } },
        };
        let changes = CHANGE | since(3, TRUNCATE) | since(9, RESOLVE_UNIX);
        // The broker passes on no truncation without a write. Handling that right too would make the kernel walk up to
        // the root at each open in the workspace, even for reading.
        let strict_changes = if mediation.files { changes & !TRUNCATE } else { changes };
        let mut domains = Self {
            handled: Rights { coarse: changes | reads.coarse, strict: strict_changes | reads.strict },
            network: if mediation.guarded_network { since(4, TCP) } else { 0 },
            scopes: since(6, SCOPES),
            grants: Vec::new(),
            split: shut.iter().flat_map(|path| path.ancestors().skip(1)).collect(),
            shut,
        };
        for rule in rules.literal().filter(|rule| rule.effect.shows_host() || rule.effect.is_private()) {
            if rules.allows(Access::Read, &rule.path) {
                let is_optional = rule.effect == Effect::Device || rule.found == Found::Nothing;
                let is_split = rule.effect != Effect::Device && domains.split.contains(&*rule.path);
                let rights = domains.rights_under(rule, plan, mediation);
                domains.add(Grant { path: &rule.path, rights, is_optional, is_split });
            }
        }
        domains.grant_own(plan, mediation, own);
        Some(domains)
    }

    fn add(&mut self, mut grant: Grant<'a>) {
        grant.rights.coarse &= self.handled.coarse;
        grant.rights.strict &= self.handled.strict;
        if grant.rights.coarse | grant.rights.strict != 0 || grant.is_split {
            self.grants.push(grant);
        }
    }

    fn rights_under(&self, rule: &Rule, plan: &Plan, mediation: &Mediation) -> Rights {
        let writable = rule.effect.writable() && (mediation.files || plan.rules.allows(Access::Write, &rule.path));
        let changes = match rule.effect {
            Effect::Socket => RESOLVE_UNIX,
            Effect::Device if writable => WRITE_FILE | TRUNCATE,
            _ if writable => WRITE,
            _ => 0,
        };
        let is_direct = is_direct(&plan.rules, rule, mediation.shared_host);
        let (coarse_reads, strict_reads) = match rule.effect {
            // The user's other terminals are in there. The broker opens the sandbox's own.
            Effect::Device if !is_direct => (READ_FILE, 0),
            // The commands are in both domains, so the coarse one must allow its entries too.
            _ if self.split.contains(&*rule.path) => (READ, READ_DIR),
            // Without mounts, this is the file itself, tokens and all.
            _ if self.shut.contains(&*rule.path) && mediation.shared_host => (0, 0),
            _ => (READ, READ),
        };
        let own_changes = if is_direct || !mediation.files || rule.effect == Effect::Socket { changes } else { 0 };
        let fitting = if rule.found == Found::File { FILE_RIGHTS } else { !0 };
        Rights { coarse: (changes | coarse_reads) & fitting, strict: (own_changes | strict_reads) & fitting }
    }

    fn grant_own(&mut self, plan: &'a Plan, mediation: &Mediation, own: &'a Path) {
        let (both, coarse) = (|all| Rights { coarse: all, strict: all }, |coarse| Rights { coarse, strict: 0 });
        let mut grant = |path, rights, is_optional| self.add(Grant { path, rights, is_optional, is_split: false });
        grant(own, both(READ | RESOLVE_UNIX), false);
        if plan.backend == Backend::Bubblewrap && granted_terminals(&plan.rules).next().is_some() {
            grant(HOST_TERMINALS.as_ref(), coarse(WRITE_FILE), true);
        }
        if !mediation.shared_host {
            return plan.shown_files.iter().for_each(|file| grant(&file.path, both(READ_FILE), true));
        }
        plan.binary.iter().for_each(|binary| grant(binary.as_ref(), both(READ_FILE), false));
        grant(own, coarse(READ | WRITE), false);
        // For taking that folder away at the end, and for the links that lead from the temp folders into it.
        grant(own.parent().unwrap_or(own), coarse(REMOVE_DIR), false);
        for temp in sandpen_policy::catalog::TEMP {
            grant(temp.as_ref(), coarse(MAKE_SYM | REMOVE_FILE), true);
        }
    }
}
