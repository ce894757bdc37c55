//! One sandbox's gateway: its thread, its listeners, and the calls that blocking code makes.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use sandpen_policy::grants::LIVE;
use sandpen_policy::hosts::requests::Permit;
use sandpen_policy::hosts::{Host, HostPattern, HostRules, Intranet};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Semaphore, oneshot};

use crate::context::Context;
use crate::inbound::direct::Announced;
use crate::outbound::upstream::Upstream;
use crate::registry::Index;
use crate::{
    Authority, Error, Event, Listener, Observer, OwnServers, RegistryFinder, Secrets, Trust, Variables, block_sigpipe,
    inbound, limits, lock,
};

/// Name lookups block a thread each.
const RESOLVER_THREADS: usize = 32;

pub struct Config {
    pub rules: HostRules,
    pub secrets: Secrets,
    /// Needed for secrets, and for rules about requests.
    pub authority: Option<Authority>,
    /// The registries whose answers may name more hosts to download from.
    pub indexes: Vec<Index>,
    pub registry_finder: RegistryFinder,
    /// Their `secrets` must be among the others.
    pub logins: crate::Logins,
    /// Verifies the servers whose TLS ends here.
    pub trust: Arc<Trust>,
    /// Where the upstream proxy is read from.
    pub launcher: Variables,
    /// Names besides `localhost` that mean the sandbox itself, such as its host name.
    pub own_names: Vec<String>,
    pub own_servers: Option<OwnServers>,
    /// Programs read the host's `resolv.conf`, so one lookup may come again with each of its search domains.
    pub has_search_list: bool,
    /// Each takes two descriptors.
    pub max_connections: usize,
    pub observer: Observer,
}

impl Config {
    pub fn new(rules: HostRules, observer: Observer) -> Self {
        Self {
            rules,
            secrets: Secrets::default(),
            authority: None,
            indexes: Vec::new(),
            registry_finder: Arc::new(|_| None),
            logins: Default::default(),
            trust: Arc::default(),
            launcher: Variables::new(),
            own_names: Vec::new(),
            own_servers: None,
            has_search_list: false,
            max_connections: limits::CONNECTIONS,
            observer,
        }
    }
}

/// Serves on a thread of its own. Dropping it closes every listener and connection.
pub struct Gateway {
    context: Arc<Context>,
    announced: Arc<Announced>,
    runtime: Handle,
    /// Takes the time to allow for draining.
    stop: Option<oneshot::Sender<Duration>>,
    thread: Option<JoinHandle<()>>,
}

impl Gateway {
    pub fn start(config: Config) -> Result<Self, Error> {
        let context = Arc::new(Context {
            rules: Mutex::new(config.rules),
            stubs: Mutex::default(),
            own_names: config.own_names,
            own_servers: config.own_servers,
            has_search_list: config.has_search_list,
            secrets: config.secrets,
            authority: config.authority,
            trusted_at: Mutex::default(),
            file_hosts: Arc::default(),
            registry_turn: Default::default(),
            registry_finder: config.registry_finder,
            git_reads: Semaphore::new(limits::GIT_READS),
            logins: config.logins,
            issued: Default::default(),
            trust: config.trust,
            upstream: Upstream::new(&config.launcher),
            observer: config.observer,
            inbound_slots: Arc::new(Semaphore::new(config.max_connections)),
            outbound_slots: Arc::new(Semaphore::new(config.max_connections)),
            pipes: Default::default(),
            undelivered: Arc::default(),
            sending: Mutex::default(),
        });
        context.file_hosts.add_indexes(config.indexes);
        let runtime = Builder::new_current_thread().enable_all().max_blocking_threads(RESOLVER_THREADS).build()?;
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        let draining = context.clone();
        let thread = std::thread::Builder::new().name("sandpen-gateway".to_owned()).spawn(move || {
            block_sigpipe();
            runtime.block_on(async {
                if let Ok(patience) = stopped.await {
                    drain(&draining, patience).await;
                }
                // A renewal that is cut off would log the user out.
                drop(draining.logins.renewing.lock().await);
            });
            // A lookup that hangs must not hold up the end of the run.
            runtime.shutdown_background();
        })?;
        Ok(Self { context, announced: Arc::default(), runtime: handle, stop: Some(stop), thread: Some(thread) })
    }

    pub fn serve(&self, listener: Listener) -> Result<(), Error> {
        let _entered = self.runtime.enter();
        Ok(inbound::spawn(listener, self.context.clone(), self.announced.clone())?)
    }

    /// Announces a `connect` that the broker trapped. If true, the next connection to the direct listener from
    /// `source_port` is relayed there. If false a denial is recorded, unless it is the sandbox's own loopback.
    pub fn expect(&self, source_port: u16, destination: SocketAddr) -> bool {
        self.announced.expect(&self.context, source_port, destination)
    }

    /// Whether `expect` would say yes. It records nothing.
    pub fn allows(&self, destination: SocketAddr) -> bool {
        let destination = self.context.named(destination.into());
        let rules = lock(&self.context.rules);
        match destination.host {
            Host::Address(ip) if ip.is_loopback() => rules.takes_loopback(&destination),
            _ => rules.decide(&destination).allowed,
        }
    }

    /// Whether the DNS stub gave this address out, so that it is not the sandbox's own loopback.
    pub fn stands_for_a_name(&self, address: IpAddr) -> bool {
        matches!(address.to_canonical(), IpAddr::V4(address) if lock(&self.context.stubs).name_of(address).is_some())
    }

    /// Allows more hosts from now on. Denies still beat it.
    pub fn grant(&self, pattern: HostPattern) -> io::Result<()> {
        (self.context.observer)(Event::Grant { target: pattern.to_string() })?;
        lock(&self.context.rules).add_allow(pattern, LIVE);
        Ok(())
    }

    /// Takes one grant back. Connections that are open stay so.
    pub fn revoke(&self, pattern: &HostPattern) {
        lock(&self.context.rules).remove_allow(pattern, LIVE);
    }

    /// Allows more requests from now on. The gateway must have an authority.
    pub fn grant_requests(&self, permit: Permit) -> io::Result<()> {
        (self.context.observer)(Event::RequestGrant { target: permit.to_string() })?;
        lock(&self.context.rules).add_permit(permit, LIVE);
        Ok(())
    }

    pub fn revoke_requests(&self, permit: &Permit) {
        lock(&self.context.rules).remove_permit(permit, LIVE);
    }

    /// Lets a name resolve to a private address. It allows nothing.
    pub fn expect_private(&self, name: HostPattern) {
        lock(&self.context.rules).expect_private(name);
    }

    pub fn add_indexes(&self, indexes: Vec<Index>) {
        self.context.file_hosts.add_indexes(indexes);
    }

    /// Puts new lists in place of the last layer's.
    pub fn replace_flags(&self, allow: Vec<HostPattern>, deny: Vec<HostPattern>, intranet: Intranet) -> io::Result<()> {
        allow.iter().try_for_each(|pattern| (self.context.observer)(Event::Grant { target: pattern.to_string() }))?;
        lock(&self.context.rules).replace_flags(allow, deny, intranet);
        Ok(())
    }

    /// Ends the gateway after the sandbox, first delivering what a program sent just before it exited.
    pub fn finish(mut self) {
        if let Some(stop) = self.stop.take() {
            let _ = stop.send(limits::DRAIN_TIME);
        }
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.stop.take();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

async fn drain(context: &Context, patience: Duration) {
    let deadline = Instant::now() + patience;
    // One turn to learn of connections that wait in a backlog, one to accept them.
    tokio::task::yield_now().await;
    tokio::task::yield_now().await;
    while Arc::strong_count(&context.undelivered) > 1 && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    // Their clients have gone, so these wait for a slow server, with bytes that a program takes as sent.
    let behind = || lock(&context.sending).iter().filter_map(std::sync::Weak::upgrade).collect::<Vec<_>>();
    while !behind().is_empty() && Instant::now() < deadline + limits::SLOW_DRAIN_TIME {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    for destination in behind() {
        let rule =
            "the sandbox ended before the server had taken all that was sent; have the command wait for it to close";
        context.deny(destination, rule.to_owned(), None);
    }
}
