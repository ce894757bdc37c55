//! The lists that choose tests by name. The test runner ignores a name that fits nothing, or too much.

fn read(path: &str) -> String {
    std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// Back end, test and limit.
fn left_out() -> impl Iterator<Item = [&'static str; 3]> {
    entries(include_str!("limits.txt")).map(|line| line.splitn(3, ' ').collect::<Vec<_>>().try_into().unwrap())
}

#[track_caller]
fn names_one_test(test: &str) {
    let (topic, name) = test.rsplit_once("::").unwrap();
    let topic = topic.replace("::", "/");
    let is_folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/backends").join(&topic).is_dir();
    let source = read(&format!("tests/backends/{topic}{}.rs", if is_folder { "/mod" } else { "" }));
    let words = source.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    // A word and not a `fn`, since a macro makes some tests.
    let found: std::collections::BTreeSet<_> = words.filter(|word| word.starts_with(name)).collect();
    assert!(found.iter().eq([&name]), "{test} must name one test, and fits {found:?}");
}

#[test]
fn each_test_that_is_left_out_is_traced_to_a_limit_in_the_manual() {
    for [backend, test, limit] in left_out() {
        names_one_test(test);
        let page = read(&format!("../../docs/{backend}.md"));
        let limits = page.split("\n## ").find(|section| section.starts_with("Limits")).unwrap();
        assert!(limits.contains(&format!("\n| {limit} | ")), "{backend} has no limit {limit}");
    }
}

#[test]
fn each_test_that_is_chosen_for_the_vm_really_runs() {
    for chosen in entries(include_str!("microvm-in-ci.txt")) {
        names_one_test(chosen);
        assert!(!left_out().any(|[backend, test, _]| backend == "microvm" && test == chosen), "{chosen} is left out");
    }
}
