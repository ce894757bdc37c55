//! The launcher's environment, as the gateway and the audit log read it.

use sandpen_egress::Variables;
use sandpen_policy::Machine;

pub fn variables(machine: &Machine) -> Variables {
    machine.env.iter().filter_map(|(name, value)| Some((name.to_str()?.into(), value.to_str()?.into()))).collect()
}
