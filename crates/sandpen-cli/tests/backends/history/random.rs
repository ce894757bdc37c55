//! Random changes, undone to a random step, must give the exact tree of that moment, also with kills at random points.
//!
//! `SANDPEN_TEST_UNDO_SEEDS=FIRST..END` tries other seeds.

use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::{STORE, Tree};
use crate::common::{Finish, Pen, Running, eventually};
use crate::dice::Dice;

const PROGRAM: &str = include_str!("random_changes.py");

fn seeds(usual: u64) -> std::ops::Range<u64> {
    let asked = std::env::var("SANDPEN_TEST_UNDO_SEEDS").ok();
    let range = asked.as_ref().map(|range| range.split_once("..").unwrap());
    range.map_or(0..usual, |(first, end)| first.parse().unwrap()..end.parse().unwrap())
}

fn changes(pen: &Pen, dice: &mut Dice, count: usize, is_confined: bool) -> Command {
    // Not on the command line, which would fill every message.
    pen.put("~/src/other/changes.py", PROGRAM);
    let arguments = ["-IS", "../other/changes.py", &dice.below(1 << 30).to_string(), &count.to_string()];
    let mut command =
        if is_confined { pen.confined(&["python3"], &["--read", "../other"]) } else { pen.program("python3") };
    command.args(arguments);
    command
}

fn tree(pen: &Pen) -> Tree {
    pen.tree().without_times_of_folders()
}

fn start(seed: u64) -> (Pen, Dice) {
    let (pen, mut dice) = (Pen::new(), Dice(seed));
    changes(&pen, &mut dice, 120, false).finish().ok();
    pen.sandpen(&["checkpoint", "at 0"]).finish().ok();
    (pen, dice)
}

#[test]
fn an_undo_to_any_step_gives_the_tree_of_that_moment() {
    for seed in seeds(3) {
        let (pen, mut dice) = start(seed);
        let (mut trees, mut undos) = (vec![tree(&pen)], vec![0]);
        for moment in 1..5 {
            let count = 1 + dice.below(40);
            changes(&pen, &mut dice, count, true).finish().ok();
            pen.sandpen(&["checkpoint", &format!("at {moment}")]).finish().ok();
            trees.push(tree(&pen));
            undos.push(pen.steps().len());
        }
        let back = dice.below(4);
        let (steps, when) = (undos[4] - undos[back], format!("seed {seed}, back to {back}"));
        for _ in 0..steps {
            assert!(pen.undo(&[]).code == Some(0), "{when}: {}", pen.undo(&[]));
        }
        tree(&pen).must_be(&trees[back], &format!("{when}, step by step"));
        (0..steps).for_each(|_| assert!(pen.redo().code == Some(0), "{when}: {}", pen.redo()));
        tree(&pen).must_be(&trees[4], &format!("{when}, redone"));
        let back = dice.below(4);
        let done = pen.undo(&["--since", &format!("at {back}")]);
        assert!(done.code == Some(0) || undos[back] == undos[4], "seed {seed}, since {back}: {done}");
        tree(&pen).must_be(&trees[back], &format!("seed {seed}, since {back}"));
    }
}

/// It comes before its descendants.
fn with_descendants(pid: u32) -> Vec<u32> {
    let threads = sandpen_policy::files::children(format!("/proc/{pid}/task").as_ref());
    let lists: String =
        threads.iter().filter_map(|thread| std::fs::read_to_string(thread.join("children")).ok()).collect();
    [pid]
        .into_iter()
        .chain(lists.split_whitespace().flat_map(|child| with_descendants(child.parse().unwrap())))
        .collect()
}

fn kill_some(running: &mut Running, dice: &mut Dice, may_kill_inside: bool) {
    let all = with_descendants(running.child.id());
    let doomed = match dice.below(3) {
        0 if may_kill_inside => vec![dice.pick(&all)],
        1 if may_kill_inside => all,
        _ => vec![all[0]],
    };
    doomed.into_iter().for_each(|pid| _ = kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL));
    running.finish();
}

#[test]
fn a_kill_during_a_command_or_an_undo_is_mended_by_the_next_undo_or_redo() {
    for seed in seeds(3) {
        let (pen, mut dice) = start(seed);
        // An engine's own processes are not this test's to kill.
        let may_kill_inside = pen.backend() != "container";
        let before = tree(&pen);
        let mut running = changes(&pen, &mut dice, 1000, true).start();
        (0..40 + dice.below(60)).for_each(|_| drop(running.line()));
        std::thread::sleep(Duration::from_micros(dice.below(2000) as u64));
        kill_some(&mut running, &mut dice, may_kill_inside);
        assert!(eventually(|| pen.steps().iter().all(|step| step["running"] == false)));
        let after = tree(&pen);
        for _ in 0..=dice.below(3) {
            let folders = || {
                sandpen_policy::files::children(&pen.path(STORE))
                    .iter()
                    .map(|it| it.read_dir().map_or(0, Iterator::count))
                    .sum::<usize>()
            };
            let (known, mut undo) = (folders(), pen.sandpen(&[dice.pick(&["undo", "undo", "redo"])]).start());
            assert!(eventually(|| folders() > known || undo.child.try_wait().unwrap().is_some()));
            std::thread::sleep(Duration::from_micros(dice.below(6000) as u64));
            drop(undo);
        }
        let done = pen.sandpen(&[dice.pick(&["undo", "redo"])]).finish();
        if tree(&pen) != after {
            tree(&pen).must_be(&before, &format!("seed {seed}, after {done}"));
        }
        let done = pen.undo(&["--since", "at 0"]);
        tree(&pen).must_be(&before, &format!("seed {seed}, at the end, after {done}"));
    }
}
