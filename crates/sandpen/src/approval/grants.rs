//! The access that a running sandbox has been granted, and how it takes effect.
//!
//! A host is a rule of the gateway. File rules are fixed when a confinement starts, so each set of granted paths gets a
//! generation of its own, and earlier ones live on for their processes.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use sandpen_egress::audit::Record;
use sandpen_policy::grants::{LIVE, covers};
use sandpen_policy::{Plan, Request};

use super::{Answer, Ask, Question, Subject, Warden};
use crate::backend::{Context, Running};
use crate::egress::Egress;
use crate::{Error, ErrorKind, Grant, lock};

const MOST_GENERATIONS: usize = 64;

#[derive(Default)]
pub struct Granted {
    lasting: Vec<Grant>,
    /// For the next command.
    once: Vec<Grant>,
    ports: Vec<u16>,
    generations: Vec<Generation>,
}

struct Generation {
    paths: Vec<Grant>,
    plan: Plan,
    running: Arc<Running>,
}

/// Holds the hosts that were granted for one command. Dropping it takes them back.
#[derive(Default)]
pub struct Lease(Option<(Arc<Running>, Vec<Grant>)>);

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((first, grants)) = &self.0 {
            grants.iter().for_each(|grant| first.egress.revoke(grant));
        }
    }
}

fn missing(grant: &Grant) -> Option<&Path> {
    if let Grant::Write(path) = grant { Some(&**path).filter(|path| !path.exists()) } else { None }
}

/// Only what exists can be granted.
fn make(vetted: &Grant, asked: &Grant) -> Result<(), Error> {
    match missing(vetted) {
        Some(folder) if asked.makes_folder() => fs::create_dir(folder).map_err(Error::io("make the granted folder")),
        Some(file) => fs::File::create_new(file).map(drop).map_err(Error::io("make the granted file")),
        None => Ok(()),
    }
}

impl Warden {
    pub fn request(&self, asked: &Grant, justification: &str, ask: Option<Ask>) -> Result<Answer, Error> {
        let refused = |cause| Error::new(ErrorKind::Refused, format!("{asked} can't be requested: {cause}"));
        let plan = &self.first.journal.plan;
        let Some(grant) = plan.vet(asked).map_err(refused)? else { return Ok(Answer::Sandbox) };
        if lock(&self.granted).lasting.iter().any(|held| covers(held, &grant)) {
            return Ok(Answer::Sandbox);
        }
        if grant.is_path() {
            crate::backend::check_takes_paths(plan)?;
        }
        let makes = missing(&grant).map(|_| if asked.makes_folder() { "folder" } else { "file" });
        let question = Question::new(Subject::Access(grant.clone()), justification);
        let question = Question { makes, ..question };
        let answer = self.terms.hooks.takes_grants.then(|| self.ask(&question, ask)).flatten().unwrap_or(Answer::No);
        if answer == Answer::No {
            return Ok(answer);
        }
        if plan.vet(asked).map_err(refused)?.as_ref() != Some(&grant) {
            return Err(refused("it changed while the person was asked".into()));
        }
        makes.map_or(Ok(()), |_| make(&grant, asked))?;
        self.apply(grant, answer).map(|()| answer)
    }

    /// What the person grants unasked. `None` if the sandbox has it already.
    pub fn allow(&self, asked: &Grant, always: bool) -> Result<Option<Grant>, Error> {
        let refused = |cause: &str| Error::new(ErrorKind::Refused, format!("{asked} can't be allowed: {cause}"));
        let plan = &self.first.journal.plan;
        let Some(grant) = plan.vet(asked).map_err(|cause| refused(&cause))? else { return Ok(None) };
        let restart = "start it again with that flag, or use a sandbox that has a --name";
        match &grant {
            Grant::Connect(_) if self.first.egress.takes_hosts() => {}
            // Its commands know of no proxy, so only the broker can lead them to the gateway.
            Grant::Connect(_)
                if plan.backend != crate::Backend::Microvm && self.first.session.use_gateway().is_ok() => {}
            Grant::Connect(_) => return Err(refused(&format!("this run began with no host allowed; {restart}"))),
            _ if !grant.is_path() && plan.egress.has_authority && self.first.egress.takes_hosts() => {}
            _ if !grant.is_path() => {
                let problem = "this run's programs don't trust the gateway, so it can't read their requests";
                return Err(refused(&format!("{problem}; allow the host whole with --allow-host, or {restart}")));
            }
            _ if !self.terms.hooks.takes_grants => {
                return Err(refused(&format!("a running command's view of the files is fixed; {restart}")));
            }
            _ => crate::backend::check_takes_paths(plan)?,
        }
        make(&grant, asked)?;
        self.apply(grant.clone(), if always { Answer::Always } else { Answer::Sandbox }).map(|()| Some(grant))
    }

    pub fn publish_port(&self, port: u16) -> Result<(), Error> {
        let journal = &self.first.journal;
        let mut granted = lock(&self.granted);
        if journal.plan.egress.published.contains(&port) || granted.ports.contains(&port) {
            return Ok(());
        } else if journal.plan.is_locked(&["network.publish"]) {
            return Err(Error::new(ErrorKind::Refused, "the policy locks `network.publish`"));
        } else if journal.plan.backend == crate::Backend::Microvm {
            return Err(Error::new(ErrorKind::Refused, "a microVM publishes ports only from its start; use --publish"));
        }
        self.first.egress.publish(port)?;
        granted.ports.push(port);
        let all = [&granted.lasting[..], &granted.once].concat();
        self.publish(&mut granted, &all)
    }

    /// The leader of a terminal for the next command.
    pub fn new_terminal(&self) -> Result<crate::stdio::Handle, Error> {
        let mut granted = lock(&self.granted);
        let all = [&granted.lasting[..], &granted.once].concat();
        let running = self.generation(&mut granted, &all)?.map_or(&self.first, |later| &later.running);
        running.session.terminal().map_err(Error::io("make a terminal"))
    }

    fn apply(&self, grant: Grant, answer: Answer) -> Result<(), Error> {
        let mut granted = lock(&self.granted);
        let (egress, mut parts) = (&self.first.egress, vec![grant.clone()]);
        if let Grant::Registry(tool) = &grant {
            let apart = Context::of(&self.terms).apart();
            parts.extend(egress.open_registry(tool, &apart, &self.first.journal.plan, answer != Answer::Once)?);
        }
        let next = [&granted.lasting[..], &granted.once, &parts].concat();
        self.generation(&mut granted, &next)?;
        if answer == Answer::Always {
            self.store().add_grant(grant.clone(), self.first.journal.plan.mode)?;
        }
        match &grant {
            Grant::Read(path) | Grant::Write(path) => self.first.journal.recorder().record(|| Record::Grant {
                kind: if matches!(grant, Grant::Read(_)) { "read" } else { "write" }.into(),
                target: path.display().to_string(),
            })?,
            _ => parts.iter().try_for_each(|part| egress.grant(part))?,
        }
        if answer == Answer::Once { &mut granted.once } else { &mut granted.lasting }.extend(parts);
        self.publish(&mut granted, &next)
    }

    /// Where the next command is to run. That uses up what was granted once.
    pub fn next_place(&self) -> Result<(Arc<Running>, Lease), Error> {
        let mut granted = lock(&self.granted);
        let once = std::mem::take(&mut granted.once);
        let (lasting, is_leased) = (granted.lasting.clone(), !once.is_empty());
        let all = [&lasting[..], &once].concat();
        let lease = Lease(is_leased.then(|| (self.first.clone(), once)));
        let running = self.generation(&mut granted, &all)?.map_or(&self.first, |later| &later.running).clone();
        if is_leased {
            self.publish(&mut granted, &lasting)?;
        }
        Ok((running, lease))
    }

    /// Makes `describe` and `why` answer for a command that starts now.
    fn publish(&self, granted: &mut Granted, grants: &[Grant]) -> Result<(), Error> {
        let journal = &self.first.journal;
        let mut plan = self.generation(granted, grants)?.map_or(&journal.plan, |later| &later.plan).clone();
        grants.iter().for_each(|grant| Egress::note_grant(&mut plan, grant));
        plan.egress.published.extend(&granted.ports);
        journal.set_widened(plan);
        Ok(())
    }

    /// The generation that has just the paths among these grants, started if need be. `None` stands for the first.
    fn generation<'a>(&self, granted: &'a mut Granted, grants: &[Grant]) -> Result<Option<&'a Generation>, Error> {
        let mut paths: Vec<_> = grants.iter().filter(|grant| grant.is_path()).cloned().collect();
        paths.sort();
        paths.dedup();
        let generations = &mut granted.generations;
        if !paths.is_empty() && generations.iter().all(|known| known.paths != paths) {
            if generations.len() == MOST_GENERATIONS {
                let message = format!("a sandbox takes {MOST_GENERATIONS} grants of paths; start a new one");
                return Err(Error::new(ErrorKind::Refused, message));
            }
            let Running { session, journal, egress } = &*self.first;
            let (mut policy, request) =
                (self.terms.policy.clone(), Request { cwd: None, ..self.terms.request.clone() });
            policy.grant(LIVE, &paths)?;
            let mut plan = Plan::of(&policy, &self.terms.machine, &request, journal.plan.broker)?;
            plan.continue_from(&journal.plan, &paths)?;
            let session = session.widen(&mut plan)?;
            let running = Arc::new(Running { session, journal: journal.clone(), egress: egress.clone() });
            generations.push(Generation { paths: paths.clone(), plan, running });
        }
        Ok(generations.iter().find(|known| known.paths == paths))
    }

    /// Ends every generation, the first one last: it holds what they share.
    pub fn close(&self) {
        let granted = lock(&self.granted);
        granted.generations.iter().for_each(|later| later.running.session.stop());
        granted.generations.iter().for_each(|later| later.running.session.close());
        self.first.close();
    }
}
