//! What a user should know of the back ends for macOS and Windows.

use sandpen::Backend;
use sandpen_policy::Machine;

use super::Row;

const NEVER_RUN: &str = "The seatbelt (macOS) and windows back ends are type-checked and model-tested, but have never \
                         been linked or run on their own systems. Each probes itself before its first command.";

pub fn notes(rows: &[Row], machine: &Machine) -> Vec<String> {
    let mut notes = vec![NEVER_RUN.to_owned()];
    if let Some(row) = rows.iter().find(|row| row.name == Backend::Windows && !row.remedies.is_empty()) {
        let lacking: Vec<_> = row.remedies.keys().map(|guarantee| guarantee.name()).collect();
        notes.extend([
            "For every guarantee, run sandpen in WSL2 (`wsl --install`).".into(),
            format!(
                "To go on here without those above, put this line first in {}:",
                machine.config_dir().join("policy.toml").display()
            ),
            format!("accept_unenforced = {lacking:?}"),
        ]);
    }
    notes
}
