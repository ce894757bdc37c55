//! The sandbox has a `localhost` of its own: its clients miss the host's servers, and the host's clients miss its own.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use sandpen_policy::hosts::{Destination, Listening};
use sandpen_policy::{Backend, Plan, ServerSocket};

use crate::{Denial, DenialKind, Hint, HintKind};

/// A client may be waiting for a server inside that is about to take the same port.
const TIME_TO_START: Duration = Duration::from_secs(2);
/// How long the list of the host's servers is used, so that a scan of ports reads it once.
const FRESH_FOR: Duration = Duration::from_millis(100);
/// A younger server may not have been told from a probe yet.
const YOUNG: Duration = Duration::from_secs(1);
const MOST_SOCKETS_A_PORT: usize = 16;

#[derive(Default)]
pub struct Loopback {
    servers: BTreeMap<u16, Server>,
    /// The denials of the host's ports by port and target, each with its time until someone has been told of it.
    missed: BTreeMap<(u16, String), Option<(Denial, Instant)>>,
    hosts: Option<(Vec<Listening>, Instant)>,
}

struct Server {
    sockets: Vec<ServerSocket>,
    command: Option<u64>,
    since: Instant,
    is_waiting: bool,
    /// It has had a client, or a command has had its hint.
    is_settled: bool,
}

impl Loopback {
    /// Returns the targets of denials that took this port for the host's.
    pub fn listening(&mut self, port: u16, socket: ServerSocket, command: Option<u64>) -> Vec<String> {
        let mut sockets = self.servers.remove(&port).map(|server| server.sockets).unwrap_or_default();
        sockets.truncate(MOST_SOCKETS_A_PORT - 1);
        sockets.insert(0, socket);
        let server = Server { sockets, command, since: Instant::now(), is_waiting: false, is_settled: false };
        self.servers.insert(port, server);
        let mistaken = self.missed.keys().filter(|key| key.0 == port).map(|key| key.1.clone()).collect();
        self.missed.retain(|key, _| key.0 != port);
        mistaken
    }

    /// The sockets of the servers inside that have, or had, this port.
    pub fn visit(&mut self, port: u16) -> Option<&[ServerSocket]> {
        let server = self.servers.get_mut(&port)?;
        server.is_settled = true;
        Some(&server.sockets)
    }

    /// The denial, if the connection was meant for a server of the host's, and whether it is time to tell of it.
    pub fn dialled(&mut self, plan: &Plan, mut to: SocketAddr) -> Option<(Denial, bool)> {
        if self.visit(to.port()).is_some() || plan.egress.published.contains(&to.port()) {
            return None;
        }
        if to.ip().is_unspecified() {
            to.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        self.hosts.take_if(|(_, read)| read.elapsed() > FRESH_FOR);
        let (hosts, _) = self.hosts.get_or_insert_with(|| (Listening::all(), Instant::now()));
        let destination = Destination::from(to);
        let answer = hosts.iter().any(|server| server.may_take(to)).then(|| plan.why_connect(&destination));
        let answer = answer.filter(|answer| !answer.allowed)?;
        let denial = Denial {
            kind: DenialKind::Connect,
            target: if destination.host.is_localhost() { destination.as_entry() } else { destination.to_string() },
            count: 1,
            rule: format!("{}; the server there is your machine's, and the sandbox has its own localhost", answer.rule),
            fix: answer.fix,
            harmless: false,
        };
        let untold = self
            .missed
            .entry((to.port(), denial.target.clone()))
            .or_insert_with(|| Some((denial.clone(), Instant::now())));
        let is_due = untold.take_if(|(_, since)| since.elapsed() > TIME_TO_START).is_some();
        Some((denial, is_due))
    }

    pub fn take_untold(&mut self) -> Vec<Denial> {
        self.missed.values_mut().filter_map(|untold| Some(untold.take()?.0)).collect()
    }

    pub fn waiting(&mut self, plan: &Plan, port: u16) -> Option<Hint> {
        let server = self.servers.get_mut(&port).filter(|server| !server.is_settled)?;
        server.is_waiting = true;
        unpublished(plan, port)
    }

    /// The servers that waited in vain, but for those of commands that still run.
    pub fn unvisited(&mut self, plan: &Plan, was_stopped: bool, still_runs: impl Fn(u64) -> bool) -> Vec<Hint> {
        let is_due = |server: &Server| {
            let waited = server.is_waiting || was_stopped && server.since.elapsed() < YOUNG;
            waited && !server.is_settled && !server.command.is_some_and(&still_runs)
        };
        let due = self.servers.range_mut(1..Listening::FIRST_PICKED_PORT).filter(|(_, server)| is_due(server));
        due.filter_map(|(&port, server)| unpublished(plan, port).inspect(|_| server.is_settled = true)).collect()
    }
}

fn unpublished(plan: &Plan, port: u16) -> Option<Hint> {
    let is_reachable = plan.open_network || plan.backend == Backend::Landlock || plan.egress.published.contains(&port);
    let text = format!("your browser and other programs outside can't reach the server on the sandbox's port {port}");
    let fix = (!plan.is_locked(&["network.publish"])).then(|| vec!["--publish".into(), port.to_string()]);
    (!is_reachable).then(|| Hint { fix, ..Hint::new(HintKind::Publish, port.to_string(), text) })
}
