//! The builder's ways to learn what a policy comes to on this host.

use std::ffi::OsStr;

use sandpen_policy::{Machine, Plan, Policy};

use crate::backend::{self, Context};
use crate::terms::Terms;
use crate::{Builder, Error, Outcome};

impl Builder {
    /// The plan that [`build`](Self::build) would enforce, which can describe itself and say why an access is denied.
    /// A guarantee that the back end lacks is listed in it, and is no error. A sandbox is started and ended for this,
    /// since only that shows which back end works here.
    pub fn plan(self) -> Result<Plan, Error> {
        Ok(self.start(true)?.plan().clone())
    }

    /// Runs a program of your own that tests the confinement, as `sandpen doctor` does, and collects its output.
    ///
    /// Never give it an agent's command: it runs even if the back end lacks a guarantee, which the plan then lists, and
    /// with no gate and no audit log.
    pub fn probe(
        self,
        program: impl AsRef<OsStr>,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<(Plan, Outcome), Error> {
        let sandbox = self.start(true)?;
        let outcome = sandbox.command(program).args(arguments).output()?;
        Ok((sandbox.plan().clone(), outcome))
    }

    /// The gate that the policy describes, whether or not the policy turns it on.
    #[cfg(feature = "gate")]
    pub fn gate(self) -> Result<crate::gate::Gate, Error> {
        let (machine, policy) = self.load()?;
        let plan = Plan::of(&policy, &machine, &self.request, policy.broker())?;
        crate::gate::Gate::new(policy, &machine, plan)
    }

    /// The Seatbelt profile, or the access-control entries for Windows, on any system.
    pub fn native_policy(self) -> Result<String, Error> {
        self.check_values()?;
        let (machine, request) = (Machine::current()?, self.request);
        let policy = Policy::load(&machine, &request)?;
        let terms = Terms {
            machine,
            request,
            policy,
            hooks: Default::default(),
            shares_streams: false,
            only_looking: true,
            run_apart: crate::apart::run,
        };
        backend::native(&Context::of(&terms))
    }
}
