//! Joins a sandbox to its gateway and its audit log. A back end calls `Egress::prepare` while it still may change the
//! plan, and `Egress::route` for each connection that it traps.

mod builder;
mod defaults;
mod dotenv;
mod grants;
mod launcher;
mod listeners;
mod lists;
mod prepare;
mod recorder;
mod registries;
mod resolver_files;
mod secrets;
mod served;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use sandpen_egress::{Config, Event, Gateway, Secrets, limits};

pub use self::listeners::Network;
#[cfg(target_os = "linux")]
pub use self::listeners::OWN_PROXY;
use self::listeners::{Addresses, DNS_PORT, Listeners};
pub use self::lists::HostLists;
pub use self::prepare::Files;
pub use self::recorder::Recorder;
pub use self::served::Served;
use crate::terms::{Apart, Terms};
use crate::{Error, ErrorKind, lock};

type Environment = BTreeMap<OsString, OsString>;

/// Where a trapped connection goes.
pub enum Way {
    /// It is no business of the gateway's.
    Inside,
    Refused,
    Via(SocketAddr),
}

pub struct Egress {
    secrets: Secrets,
    /// The policy allows a host or publishes a port. Otherwise the gateway starts only to report a name lookup.
    is_needed: bool,
    /// Commands know where the gateway is, so a host can be granted.
    takes_hosts: bool,
    /// What leads programs to the authority, where only a grant can make them need it.
    held_back: Environment,
    is_trusted_now: AtomicBool,
    sandbox: OnceLock<Weak<dyn Served>>,
    state: Mutex<State>,
}

enum State {
    Waiting(Box<Config>, Listeners, Arc<Apart>),
    Serving(Gateway, Addresses),
    /// The network is open, or the sandbox has ended.
    Absent,
}

impl Egress {
    /// Whether a connection to the loopback may be the gateway's.
    pub fn is_needed(&self) -> bool {
        self.is_needed
    }

    /// For a back end that must open the proxy's port before the gateway starts.
    #[cfg(target_os = "macos")]
    pub fn shared_proxy_port(&self) -> Option<u16> {
        if let State::Waiting(_, listeners, _) = &*lock(&self.state) { listeners.shared_proxy_port() } else { None }
    }

    /// Starts the gateway, if the policy needs one, before any command runs.
    pub fn attach(&self, sandbox: Arc<dyn Served>, terms: &Terms) -> Result<(), Error> {
        let _ = self.sandbox.set(Arc::downgrade(&sandbox));
        if !self.is_needed || terms.only_looking {
            return Ok(());
        }
        // Only the binary may change a limit of its process. The sandbox has started by now, and keeps the old one.
        if terms.request.binary.is_some() {
            raise_descriptor_limit();
        }
        start(&mut lock(&self.state), &sandbox)
    }

    pub fn route(&self, destination: SocketAddr, source_port: u16, datagram: bool) -> Way {
        let Some(sandbox) = self.sandbox.get().and_then(Weak::upgrade) else { return Way::Refused };
        let (mut state, is_lookup) = (lock(&self.state), destination.port() == DNS_PORT);
        if is_lookup && start(&mut state, &sandbox).is_err() {
            return Way::Refused;
        }
        let is_local = destination.ip().is_loopback();
        match &*state {
            State::Serving(_, at) if datagram => {
                if is_lookup {
                    Way::Via(at.dns_udp)
                } else {
                    Way::Inside
                }
            }
            State::Serving(_, at) if Some(destination) == at.proxy => Way::Via(destination),
            State::Serving(gateway, at) if is_lookup && !gateway.allows(destination) => Way::Via(at.dns_tcp),
            State::Serving(gateway, at) => match (gateway.expect(source_port, destination), at.direct) {
                (true, Some(direct)) => Way::Via(direct),
                _ if is_local && !gateway.stands_for_a_name(destination.ip()) => Way::Inside,
                _ => Way::Refused,
            },
            _ if datagram || is_local => Way::Inside,
            _ => {
                let answer = sandbox.journal().plan.why_connect(&destination.into());
                sandbox.journal().connection_denied(destination.to_string(), answer.rule, answer.fix);
                Way::Refused
            }
        }
    }

    pub fn takes_hosts(&self) -> bool {
        self.takes_hosts
    }

    /// Where the sandbox is on the host's network, there is nothing to do.
    pub fn publish(&self, port: u16) -> Result<(), Error> {
        let sandbox = self.sandbox.get().and_then(Weak::upgrade).ok_or_else(Error::ended)?;
        let mut state = lock(&self.state);
        start(&mut state, &sandbox)?;
        match &*state {
            State::Serving(gateway, _) if sandbox.journal().plan.backend != crate::Backend::Landlock => {
                Ok(listeners::publish(port, &sandbox)?.into_iter().try_for_each(|listener| gateway.serve(listener))?)
            }
            _ => Ok(()),
        }
    }

    /// Puts stand-ins in place of the secrets' values.
    pub fn redact(&self, text: &std::ffi::OsStr) -> std::ffi::OsString {
        prepare::redact(&self.secrets, text)
    }

    /// Comes after the sandbox's processes have ended.
    pub fn close(&self) {
        let state = std::mem::replace(&mut *lock(&self.state), State::Absent);
        if let State::Serving(gateway, _) = state {
            gateway.finish();
        }
    }
}

fn start(state: &mut State, sandbox: &Arc<dyn Served>) -> Result<(), Error> {
    *state = match std::mem::replace(state, State::Absent) {
        State::Waiting(mut config, listeners, apart) => {
            config.registry_finder = registries::finder(apart, sandbox.journal().clone());
            let journal = sandbox.journal().clone();
            config.observer = Arc::new(move |event| match event {
                Event::Denial { target, rule, fix } => {
                    journal.connection_denied(target, rule, fix);
                    Ok(())
                }
                Event::RequestDenial { target, rule, fix } => {
                    journal.request_denied(target, rule, fix);
                    Ok(())
                }
                event => journal.recorder().record_event(event).map_err(io::Error::other),
            });
            config.own_servers = listeners.own_servers(sandbox);
            config.max_connections = connection_limit();
            let gateway = Gateway::start(*config)?;
            let addresses = listeners.open(&gateway, sandbox)?;
            State::Serving(gateway, addresses)
        }
        other => other,
    };
    Ok(())
}

/// A connection takes two descriptors, and the launcher must keep some for itself.
fn connection_limit() -> usize {
    #[cfg(unix)]
    if let Some(descriptors) = rustix::process::getrlimit(rustix::process::Resource::Nofile).current {
        return limits::CONNECTIONS.min((descriptors / 3).try_into().unwrap_or(usize::MAX));
    }
    limits::CONNECTIONS
}

fn raise_descriptor_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let wanted = maximum.unwrap_or(u64::MAX).min(3 * limits::CONNECTIONS as u64);
        if current.is_some_and(|current| current < wanted) {
            let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
        }
    }
}

#[doc(hidden)]
impl From<sandpen_egress::Error> for Error {
    fn from(error: sandpen_egress::Error) -> Self {
        use sandpen_egress::Error::{Read, Registry, Secret};
        let is_policy = matches!(error, Secret { .. } | Registry { .. } | Read { .. });
        Self::new(if is_policy { ErrorKind::Policy } else { ErrorKind::Io }, error.to_string())
    }
}
