//! `sandpen run --name`, `ps`, `stop` and `allow`.

mod allow;
#[cfg_attr(not(target_os = "linux"), path = "elsewhere.rs")]
mod join;
mod ps;
mod stop;

pub use self::allow::{Allow, offer};
pub use self::join::{Listing, grantable, join, keep, list, wait};
pub use self::ps::Ps;
pub use self::stop::Stop;

const NEEDS_LINUX: &str = "named sandboxes need Linux; `sandpen mcp` and `serve` keep one on any system";

/// An error where these commands can't work.
pub fn check() -> anyhow::Result<()> {
    anyhow::ensure!(cfg!(target_os = "linux"), NEEDS_LINUX);
    let problem = "no sandbox can reach another, or widen itself; ask the user to run this outside";
    anyhow::ensure!(sandpen::inside::Status::read().is_none(), problem);
    Ok(())
}
