//! What every sandbox that can be reached does for a caller: it says what it is, takes grants, and stops.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use sandpen_confine::channel::Channel;
use sandpen_policy::hosts::Destination;

use super::messages::{self, Allow, Hello, Reply};
use crate::approval::Warden;
use crate::{Error, ErrorKind, Grant};

pub struct Reachable {
    pub warden: Arc<Warden>,
    pub name: String,
    pub started: SystemTime,
}

impl Reachable {
    /// `None` for another user's process.
    pub fn greet(&self, stream: UnixStream, commands: u64, running: u64) -> Option<Channel> {
        rustix::net::sockopt::socket_peercred(&stream).ok().filter(|peer| peer.uid == rustix::process::geteuid())?;
        let (name, workspace) = (self.name.clone(), self.warden.first.journal.plan.workspace.clone().into());
        let hello = Hello { build: messages::build(), name, workspace, started: self.started, commands, running };
        let channel = Channel::from(OwnedFd::from(stream));
        // One who only wants to stop it may not be reading.
        let _ = channel.send(&serde_json::to_string(&hello).ok()?, &[]);
        Some(channel)
    }

    pub fn allow(&self, access: Allow, always: bool) -> Reply {
        self.try_to_allow(access, always)
            .map_or_else(|error| Reply::Failed(error.kind(), error.to_string()), Reply::Allowed)
    }

    fn try_to_allow(&self, access: Allow, always: bool) -> Result<String, Error> {
        let refused = |why: String| Err(Error::new(ErrorKind::Refused, why));
        let grant = match access {
            Allow::Publish(_) if always => {
                return refused("a port can't be always allowed; put it in the policy".into());
            }
            Allow::Publish(port) => {
                return self.warden.publish_port(port).map(|()| format!("the host can reach its port {port}"));
            }
            Allow::Read(path) => Grant::Read(PathBuf::from(path)),
            Allow::Write(path) => Grant::Write(PathBuf::from(path)),
            Allow::WriteNew(path) => Grant::WriteNew(PathBuf::from(path)),
            Allow::Host(host) => Grant::Connect(host),
            Allow::Requests { flag, value } => match Grant::from_flag(&flag, &value) {
                Some(grant) => grant,
                None => return refused(format!("{flag} is no flag for requests")),
            },
            Allow::Address(pin) => match self.refused_address(&pin) {
                Some(address) => Grant::Connect(address),
                None => return refused(format!("no denial names --resolve {pin}, so only a new sandbox can take it")),
            },
        };
        let holds_back = self.warden.first.egress.holds_authority_back();
        Ok(match self.warden.allow(&grant, always)? {
            None => format!("{grant} was allowed already"),
            Some(grant) if matches!(grant, Grant::Connect(_)) || !(grant.is_path() || holds_back) => {
                format!("{grant} is allowed")
            }
            Some(grant) => format!("{grant} is allowed from the next command on"),
        })
    }

    fn refused_address(&self, pin: &str) -> Option<String> {
        let denials = self.warden.first.journal.whole().denials;
        let denial =
            denials.iter().find(|denial| denial.fix.as_deref().is_some_and(|fix| fix == ["--resolve", pin]))?;
        let port = denial.target.parse::<Destination>().ok()?.port;
        Some(std::net::SocketAddr::new(pin.split_once('=')?.1.parse().ok()?, port).to_string())
    }
}
