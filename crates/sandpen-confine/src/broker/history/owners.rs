//! Whose work a change is. A command could mislead this, and would only get its changes filed under another name.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use sandpen_history::{Parting, is_agent, line_of, shell_line};

use crate::channel::Channel;
use crate::processes::{self, Member};
use crate::protocol::{Event, Owner};

/// A thread's id could be another's after this.
const FRESH_FOR: Duration = Duration::from_millis(200);
const MOST_THREADS: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub struct Author {
    /// `None` for what a command has left in the background.
    pub command: Option<u64>,
    pub parting: Parting,
    /// The first process of a command that an agent or a person has started inside.
    pub job: Option<i32>,
}

pub struct Owners<'a> {
    events: &'a Channel,
    spawner: i32,
    /// By the spawner's child from which a process descends.
    by_top: HashMap<i32, Option<Owner>>,
    alone: Option<Owner>,
    by_thread: HashMap<i32, (Author, Instant)>,
}

impl<'a> Owners<'a> {
    pub fn new(events: &'a Channel, spawner: i32) -> Self {
        Self { events, spawner, by_top: HashMap::new(), alone: None, by_thread: HashMap::new() }
    }

    /// To be called when a command has ended.
    pub fn forget(&mut self) {
        self.by_top.clear();
        self.by_thread.clear();
    }

    /// From the spawner's child down to this thread. Empty if it is gone.
    fn lineage(&self, thread: i32) -> Vec<Member> {
        let parent = |member: &Member| processes::look_up(member.parent).filter(|it| it.pid != self.spawner);
        let mut members: Vec<_> = std::iter::successors(processes::look_up(thread), parent).collect();
        members.reverse();
        members
    }

    fn owner(&mut self, top: Option<&Member>) -> Option<Owner> {
        if self.by_top.len().max(self.by_thread.len()) > MOST_THREADS {
            self.forget();
        }
        let ids = top.map_or([0; 3], |top| [top.pid, top.session, top.group]);
        let ask = || self.events.send(&Event::Changing(ids), &[]).and_then(|()| self.events.receive()).ok()?.0;
        let owner = self.alone.clone().or_else(|| self.by_top.entry(ids[0]).or_insert_with(ask).clone());
        self.alone = owner.clone().filter(|owner| owner.is_alone);
        owner
    }

    pub fn of(&mut self, thread: i32) -> Author {
        if let Some(owner) = self.alone.as_ref().filter(|owner| owner.parting != Parting::ByCommand) {
            return Author { command: Some(owner.number), parting: owner.parting, job: None };
        }
        let known = self.by_thread.get(&thread).copied();
        let lineage =
            if known.is_some_and(|(_, at)| at.elapsed() < FRESH_FOR) { Vec::new() } else { self.lineage(thread) };
        if let Some((author, _)) = known.filter(|_| lineage.is_empty()) {
            return author;
        }
        let author = match self.owner(lineage.first()) {
            Some(Owner { number, parting, .. }) => Author {
                command: Some(number),
                parting,
                job: (parting == Parting::ByCommand).then(|| job(&lineage)).flatten(),
            },
            None => Author { command: None, parting: Parting::AtPauses, job: None },
        };
        self.by_thread.insert(thread, (author, Instant::now()));
        author
    }

    /// The name of a new step.
    pub fn line(&mut self, thread: i32, author: Author) -> String {
        let lineage =
            if self.alone.is_some() && author.parting == Parting::Never { Vec::new() } else { self.lineage(thread) };
        let line = |pid| Some(line_of(&processes::arguments(pid))).filter(|line| line != "''");
        let of_job = author.job.and_then(|job| line(job).or_else(|| line(thread)));
        let in_background =
            || format!("{} (in the background)", lineage.first().and_then(|top| line(top.pid)).unwrap_or_default());
        of_job.or_else(|| Some(self.owner(lineage.first())?.line)).unwrap_or_else(in_background)
    }
}

/// Agents start each command as a shell line or in a process group of its own, and so do interactive shells.
fn job(lineage: &[Member]) -> Option<i32> {
    let arguments: Vec<_> = lineage.iter().map(|member| processes::arguments(member.pid)).collect();
    // A terminal's leader has its command's arguments.
    let is_led = lineage.len() > 1 && arguments[0] == arguments[1] && !processes::is_unchanged_fork(lineage[1].pid);
    let agent = arguments.iter().rposition(|argv| is_agent(argv)).unwrap_or(is_led.into());
    lineage.iter().zip(&arguments).skip(agent + 1).find_map(|(member, argv)| match member.group {
        group if group != lineage[agent].group => Some(group),
        _ => shell_line(argv).map(|_| member.pid),
    })
}
