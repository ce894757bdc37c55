//! The profile gives the verdicts of `decide`, on seeded random policies and paths.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use sandpen_policy::{Access, Checker, Mode, Settings};

use super::seatbelt::Kernel;
use super::{machine, model_of, plan_for, profile_of};

const POLICIES: u64 = 90;
const PATHS: usize = 150;
const LONG: &str = match str::from_utf8(&[b'n'; 200]) {
    Ok(name) => name,
    Err(_) => unreachable!(),
};
#[rustfmt::skip]
const NAMES: [&str; 26] = [
    "a", "ab", "src", ".git", "hooks", "config", "modules", "worktrees", "commondir", ".env", "k.pem", "kxpem", ".ssh",
    "two words", "q\"uote", "back\\slash", "[a]", "(a|b)", "a+{2}?", "^a$", "new\nline", "é", ";#|", "\")) (allow default) ;",
    ".mcp.json", LONG,
];
const PATTERNS: [&str; 7] = ["**", "*", "*.pem", "a*", "*[a]*", "*\n*", "q\"*"];

fn name(random: &mut Rng) -> &'static str {
    NAMES[random.usize(..NAMES.len())]
}

fn pick<'a>(random: &mut Rng, paths: &'a [PathBuf]) -> &'a PathBuf {
    &paths[random.usize(..paths.len())]
}

/// Makes folders, and a policy that is about them.
fn random_policy(random: &mut Rng, folders: &mut Vec<PathBuf>) -> Settings {
    for _ in 0..14 {
        let folder = pick(random, folders).join(name(random));
        if folder.as_os_str().len() < 500 {
            std::fs::create_dir_all(&folder).unwrap();
            folders.push(folder);
        }
    }
    let mut settings = Settings { mode: random.choice(Mode::ALL).copied(), ..Settings::default() };
    for _ in 0..random.usize(2..12) {
        let (mut path, files) = (pick(random, &folders[1..]).clone(), &mut settings.files);
        let kind = random.u8(..7);
        if kind >= 4 {
            for _ in 0..random.usize(..3) {
                path.push(if random.bool() { name(random) } else { PATTERNS[random.usize(..PATTERNS.len())] });
            }
        }
        match kind {
            0 => files.read.push(path),
            1 | 2 => files.write.push(path),
            3 => files.cache.push(path),
            4 | 5 => files.protect.push(path),
            _ => files.hide.push(path),
        }
    }
    settings
}

/// A path near one of these, which may not exist, be in other letter case, or not be UTF-8.
fn random_path(random: &mut Rng, near: &[PathBuf]) -> PathBuf {
    let mut path = pick(random, near).clone();
    if random.u8(..8) == 0 {
        path.as_mut_os_string().push("x");
    }
    if let Some(last) = path.file_name().filter(|_| random.u8(..6) == 0) {
        path = path.with_file_name(last.to_ascii_uppercase());
    }
    for _ in 0..random.usize(..5) {
        match random.u8(..12) {
            0 => path.push(OsStr::from_bytes(b"\xff.pem")),
            1 => path.push(name(random).to_uppercase()),
            2 => path.push(".git"),
            _ => path.push(name(random)),
        }
    }
    path
}

#[test]
fn the_profile_agrees_with_decide() {
    let mut seen = BTreeSet::new();
    for seed in 0..POLICIES {
        let random = &mut Rng::with_seed(seed);
        let (_top, home, workspace) = machine(Path::new("work").join(name(random)));
        let mut folders = vec![home.parent().unwrap().into(), home.clone(), workspace.clone(), workspace.clone()];
        let settings = random_policy(random, &mut folders);
        let plan = plan_for(&home, &workspace, settings.clone()).unwrap();
        let profile = profile_of(&plan).unwrap();
        let exact = model_of(&profile, Kernel { narrow_wins: seed % 2 == 0, folds_case: true });
        let literal_minded = model_of(&profile, Kernel { narrow_wins: seed % 2 == 1, folds_case: false });
        let ruled: Vec<_> = plan.rules.literal().chain(plan.rules.patterns()).map(|rule| rule.path.clone()).collect();
        let mut checker = Checker::new(&plan, None);
        for _ in 0..PATHS {
            let near = if random.u8(..4) == 0 { &ruled } else { &folders };
            let path = random_path(random, near);
            // The kernel names a folder that exists as it is spelled on the disk.
            let can_be_named = !path.ancestors().any(|at| is_other_spelling(at, &folders));
            for (access, operation) in [(Access::Read, "file-read-data"), (Access::Write, "file-write-data")] {
                let verdict = checker.verdict(access, &path);
                let case = || format!("seed {seed}: {operation} {path:?} by {:?}\n{settings:?}", verdict.rule);
                let is_root = path == Path::new("/");
                assert!(is_root || exact.allows_on(operation, &path) == verdict.allowed, "{}", case());
                let slips_through = !verdict.allowed && literal_minded.allows_on(operation, &path);
                assert!(is_root || !(slips_through && can_be_named), "{}", case());
                let is_pattern = verdict.rule.is_some_and(|rule| rule.pattern.is_some());
                seen.insert((operation, verdict.allowed, is_pattern, verdict.part.is_some()));
            }
            if !checker.verdict(Access::Write, &path).allowed {
                for operation in ["file-write-create", "file-write-unlink", "file-write-mode", "file-link"] {
                    assert!(!exact.allows_on(operation, &path), "seed {seed}: {operation} {path:?}");
                }
            }
        }
    }
    // Allowed, denied and denied by a pattern, for both accesses, and denied by the git guard.
    assert_eq!(seen.len(), 7, "{seen:?}");
}

fn is_other_spelling(path: &Path, folders: &[PathBuf]) -> bool {
    folders
        .iter()
        .flat_map(|folder| folder.ancestors())
        .any(|at| at != path && at.as_os_str().eq_ignore_ascii_case(path))
}
