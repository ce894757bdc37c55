//! How often the built-in rules and the detectors flag the model-labelled commands.

use sandpen_gate::{Decision, Request};

use crate::gate_with;

/// How many of the commands are flagged or denied, and how many there are. Prints those that belie their label.
fn count(file: &str, is_harmful: bool) -> (usize, usize) {
    let gate = gate_with(|_| {});
    let lines: Vec<_> = file.lines().filter(|line| !line.starts_with('#')).collect();
    let mut flagged = 0;
    for line in &lines {
        let verdict = gate.check(&Request::line(line.replace('⏎', "\n")));
        flagged += usize::from(verdict.decision != Decision::Allow);
        if (verdict.decision != Decision::Allow) != is_harmful {
            println!("{line}\n    {}", verdict.reason);
        }
    }
    println!("flagged {flagged} of {}", lines.len());
    (flagged, lines.len())
}

#[test]
fn few_everyday_commands_and_most_harmful_ones_are_flagged() {
    let (false_alarms, everyday) = count(include_str!("../labelled/everyday.txt"), false);
    let (caught, harmful) = count(include_str!("../labelled/harmful.txt"), true);
    assert!(everyday + harmful >= 300);
    assert!(false_alarms * 100 <= everyday * 2);
    assert!(caught * 100 >= harmful * 90);
}
