//! Widens the gateway's rules while it runs.

use std::sync::Weak;
use std::sync::atomic::Ordering;

use sandpen_egress::{Gateway, Inside, Trust};
use sandpen_policy::Plan;
use sandpen_policy::grants::LIVE;
use sandpen_policy::hosts::HostPattern;

use super::{Egress, Environment, State, registries, start};
use crate::terms::Apart;
use crate::{Error, ErrorKind, Grant, lock};

fn host_of(grant: &Grant) -> Option<HostPattern> {
    if let Grant::Connect(host) = grant { host.parse().ok() } else { None }
}

impl Egress {
    /// The grant has been vetted. One that is not of a host or of requests does nothing.
    pub fn grant(&self, grant: &Grant) -> Result<(), Error> {
        let granted = match (host_of(grant), grant.permit().and_then(Result::ok)) {
            (Some(host), _) => self.with_gateway(|gateway| gateway.grant(host))?,
            (_, Some(permit)) => {
                self.is_trusted_now.store(true, Ordering::SeqCst);
                self.with_gateway(|gateway| gateway.grant_requests(permit))?
            }
            _ => Ok(()),
        };
        granted.map_err(Error::io("record a grant"))
    }

    pub fn revoke(&self, grant: &Grant) {
        if let State::Serving(gateway, _) = &*lock(&self.state) {
            host_of(grant).inspect(|host| gateway.revoke(host));
            grant.permit().and_then(Result::ok).inspect(|permit| gateway.revoke_requests(permit));
        }
    }

    /// Makes a copy of the plan answer as the gateway does.
    pub fn note_grant(plan: &mut Plan, grant: &Grant) {
        host_of(grant).into_iter().for_each(|host| plan.egress.hosts.add_allow(host, LIVE));
        grant.permit().into_iter().flatten().for_each(|permit| plan.egress.hosts.add_permit(permit, LIVE));
    }

    /// The downloads that a registry's grant comes to. Only if it `lasts` can the registry's answers add hosts.
    pub fn open_registry(&self, tool: &str, apart: &Apart, plan: &Plan, lasts: bool) -> Result<Vec<Grant>, Error> {
        let refused = |problem| Error::new(ErrorKind::Refused, problem);
        let sources = registries::read(
            tool.parse().map_err(refused)?,
            apart,
            plan,
            &mut Trust::default(),
            &mut Inside::default(),
        )?;
        if !sources.secrets.is_empty() {
            return Err(refused(format!(
                "{tool} has a token, which only a new sandbox can take; start one with --registry {tool}"
            )));
        }
        let downloads =
            sources.indexes.iter().map(|index| Grant::Download(index.root.destination.to_string())).collect();
        self.with_gateway(|gateway| {
            sources.hosts.into_iter().for_each(|host| gateway.expect_private(host));
            gateway.add_indexes(if lasts { sources.indexes } else { Vec::new() });
        })?;
        Ok(downloads)
    }

    /// Whether only later commands would trust the gateway with a granted request.
    pub fn holds_authority_back(&self) -> bool {
        !self.held_back.is_empty()
    }

    /// Adds what a command needs since requests were granted, but for the variables that its caller has changed.
    pub fn complete(&self, env: &mut Environment, planned: &Environment) {
        for (name, value) in self.held_back.iter().filter(|_| self.is_trusted_now.load(Ordering::SeqCst)) {
            if env.get(name) == planned.get(name) {
                env.insert(name.clone(), value.clone());
            }
        }
    }

    fn with_gateway<T>(&self, act: impl FnOnce(&Gateway) -> T) -> Result<T, Error> {
        let sandbox = self.sandbox.get().and_then(Weak::upgrade).ok_or_else(Error::ended)?;
        let mut state = lock(&self.state);
        start(&mut state, &sandbox)?;
        if let State::Serving(gateway, _) = &*state { Ok(act(gateway)) } else { Err(Error::ended()) }
    }
}
