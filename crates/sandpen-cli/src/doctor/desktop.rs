//! What a user should know of a system on which sandpen's own tests have never run.

use sandpen::Backend;
use sandpen::self_test::System;
use sandpen_policy::Machine;

use super::trial::Row;

pub fn notes(rows: &[Row], machine: &Machine) -> Vec<String> {
    let untested = System::current().untested().map(|system| {
        format!(
            "sandpen's own tests have never run on {system}, so its first run there checks each guarantee. \
             `sandpen doctor --self-test` also tries everyday jobs."
        )
    });
    let windows = rows.iter().find(|row| row.name == Backend::Windows && !row.remedies.is_empty());
    untested.into_iter().chain(windows.into_iter().flat_map(|row| ways_on_windows(row, machine))).collect()
}

fn ways_on_windows(row: &Row, machine: &Machine) -> [String; 7] {
    let lacking: Vec<_> = row.remedies.keys().map(|guarantee| guarantee.name()).collect();
    let policy = machine.config_dir().join("policy.toml");
    [
        "On Windows a command can read all your files and reach any host. For every guarantee, use WSL2:".into(),
        "  1. Run `wsl --install` as an administrator, or `wsl --update` if you have it.".into(),
        "  2. Keep its default networking: in %USERPROFILE%\\.wslconfig, set no `networkingMode`.".into(),
        "  3. In WSL, install sandpen for Linux, and keep the project in the home there, not in /mnt/c.".into(),
        "  4. Run `sandpen doctor --self-test` there.".into(),
        format!("To go on here with only writes confined, put this line first in {}:", policy.display()),
        format!("accept_unenforced = {lacking:?}"),
    ]
}

#[cfg(test)]
mod tests {
    use sandpen::Guarantee;

    use super::*;

    #[test]
    fn on_windows_it_leads_to_wsl_before_it_offers_to_go_without() {
        let remedies = [(Guarantee::Network, String::new())].into();
        let row = Row { name: Backend::Windows, works: true, problem: None, guarantees: [].into(), remedies };
        let notes = notes(&[row], &Machine::current().unwrap());
        let at = |words| notes.iter().position(|note| note.contains(words)).unwrap();
        assert!(at("wsl --install") < at(r#"accept_unenforced = ["network"]"#));
    }
}
