//! The builder's ways to learn what a policy comes to on this host.

use sandpen_policy::{Machine, Plan, Policy};

use crate::backend::{self, Context};
use crate::self_test::{self, Extent, Report};
use crate::terms::Terms;
use crate::{Backend, Builder, Error};

impl Builder {
    /// The plan that [`build`](Self::build) would enforce, which can describe itself and say why an access is denied.
    /// A guarantee that the back end lacks is listed in it, and is no error. A sandbox is started and ended for this,
    /// since only that shows which back end works here.
    pub fn plan(self) -> Result<Plan, Error> {
        Ok(self.start(true)?.plan().clone())
    }

    /// Tries a back end for real, away from the user's files: see [`self_test`]. [`Backend::Auto`] stands for the one
    /// that [`build`](Self::build) would use. Of the policy, only what chooses the mechanism counts.
    pub fn self_test(mut self, backend: Backend, extent: Extent) -> Result<Report, Error> {
        self.request.runs_nothing = true;
        let (machine, policy) = self.load()?;
        let backend = if backend == Backend::Auto { policy.backend() } else { backend };
        let is_named = backend::ONLY_BY_NAME.contains(&backend);
        let plan = is_named.then(|| Plan::of(&policy, &machine, &self.request, policy.broker())).transpose()?;
        self_test::run(backend, extent, &Terms::new(machine, self.request, policy, crate::apart::run), plan.as_ref())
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
        let terms = Terms { only_looking: true, ..Terms::new(machine, request, policy, crate::apart::run) };
        backend::native(&Context::of(&terms))
    }
}
