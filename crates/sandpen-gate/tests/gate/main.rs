//! The gate as its callers see it. No command here is ever run.

mod judge;
mod limits;
mod mock;
mod modes;
mod rates;
mod rules;

use sandpen_gate::{Approval, Decision, Gate, Request, Settings};

const MODES: [Approval; 4] = [Approval::Ask, Approval::Auto, Approval::Never, Approval::Bypass];

fn gate_with(change: impl FnOnce(&mut Settings)) -> Gate {
    let mut settings = Settings::new("/home/me", "/home/me/src/app");
    change(&mut settings);
    Gate::new(settings).expect("the settings are valid")
}

/// Approval `approval`, with a deny rule and an ask rule.
fn gate(approval: Approval) -> Gate {
    gate_with(|settings| {
        settings.approval = approval;
        settings.deny = vec!["git push --force".into()];
        settings.ask = vec!["npm publish".into()];
    })
}

#[track_caller]
fn assert_all(gate: &Gate, expected: Decision, lines: &[&str]) {
    let verdicts = lines.iter().map(|line| (line, gate.check(&Request::line(line))));
    let wrong: Vec<_> = verdicts.filter(|(_, verdict)| verdict.decision != expected).collect();
    assert!(wrong.is_empty(), "expected {expected:?}: {wrong:#?}");
}
