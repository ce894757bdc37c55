//! Lends the logins in an agent's folder on the host to the agent in the sandbox.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use super::builder::Builder;
use crate::files::read_small;
use crate::layers::Layer;
use crate::profiles::lent::{Fields, Loan, loan};
use crate::profiles::{State, Token};
use crate::settings::keys::covers;
use crate::{Effect, Reason};

/// A login is a secret, and allows its hosts.
const WIDENED: [&str; 5] = ["secrets", "network.allow", "network.download", "network.requests", "network.push"];

impl Builder<'_> {
    /// Returns what each file of logins is to hold inside.
    pub fn lend(&mut self, layer: &Layer, state: &State, host: &Path) -> BTreeMap<String, Fields> {
        let mut files = BTreeMap::new();
        for (name, tokens) in &state.tokens {
            let path = host.join(name);
            let loan = self.loan_of(layer, &path, tokens).unwrap_or_else(|cause| {
                self.plan.notices.push(format!("the agent starts without your login in {}: {cause}", path.display()));
                Loan::default()
            });
            if !loan.left_out.is_empty() {
                self.plan.notices.push(format!(
                    "the agent starts without the login {} of {}; allow its hosts and log in inside, or name them in \
                     a profile's `tokens`",
                    crate::text::printable(&loan.left_out.join(", ")),
                    path.display()
                ));
            }
            for Token { hosts, renewal, .. } in loan.lent.iter().map(|lent| &lent.token) {
                let hosts = hosts.iter().chain(renewal.iter().map(|renewal| &renewal.host));
                hosts.for_each(|host| self.plan.egress.hosts.add_allow(host.clone(), &layer.name));
            }
            self.plan.egress.logins.extend(loan.lent);
            files.insert(name.clone(), loan.shown);
        }
        files
    }

    fn loan_of(&mut self, layer: &Layer, path: &Path, tokens: &BTreeMap<String, Token>) -> io::Result<Loan> {
        let found = self.resolve(path);
        if !found.exists() {
            return Ok(Loan::default());
        }
        let earlier = self.policy.layers.iter().take_while(|earlier| !std::ptr::eq(*earlier, layer));
        let mut locks = earlier.flat_map(|earlier| &earlier.settings.locked);
        if let Some(lock) = locks.find(|lock| WIDENED.iter().any(|key| covers(lock, key))) {
            return Err(io::Error::other(format!("`{lock}` is locked")));
        }
        // The gateway reads and writes this file, so no command may choose which it is.
        if found.links.iter().any(|link| self.in_project(&link.path) && !self.is_hidden(&link.path)) {
            return Err(io::Error::other("a command could have made the link to it"));
        }
        self.guard(path, Effect::Hide, Reason::Credentials);
        let users = crate::profiles::copy::parse("login.json".as_ref(), &read_small(&found.path)?);
        let loan =
            loan(&found.path, &users.map_err(|_| io::Error::other("it is not JSON"))?.unwrap_or_default(), tokens);
        if self.plan.open_network && !loan.lent.is_empty() {
            return Err(io::Error::other("that needs the gateway; use --allow-host '*' in place of --open-network"));
        }
        Ok(loan)
    }
}
