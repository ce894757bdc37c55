//! Times the gate on the labelled commands and on the longest lines that it takes. Build it with `--release`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use sandpen_gate::{Error, Gate, Request, Settings};

fn median_time<T>(runs: usize, mut job: impl FnMut() -> T) -> Duration {
    let mut time = |_| {
        let start = Instant::now();
        black_box(job());
        start.elapsed()
    };
    let mut times: Vec<_> = (0..runs).map(&mut time).collect();
    times.sort();
    times[runs / 2]
}

fn main() -> Result<(), Error> {
    let mut settings = Settings::new("/home/me", "/home/me/src/app");
    settings.deny.push("git push --force".into());
    let cold =
        median_time(1, || Gate::new(settings.clone()).map(|gate| gate.check(&Request::line("cargo test | tail"))));
    println!("a new gate and its first check: {cold:.0?}");

    let gate = Gate::new(settings)?;
    let time = |runs, line: &str| median_time(runs, || gate.check(&Request::line(line)));
    let labelled = [include_str!("../tests/labelled/everyday.txt"), include_str!("../tests/labelled/harmful.txt")];
    let lines = labelled.iter().flat_map(|file| file.lines()).filter(|line| !line.starts_with('#'));
    let mut times: Vec<_> = lines.map(|line| time(21, &line.replace('⏎', "\n"))).collect();
    times.sort();
    println!(
        "{} labelled commands: median {:.0?}, slowest {:.0?}",
        times.len(),
        times[times.len() / 2],
        times[times.len() - 1]
    );
    println!("refusing 2 MiB: {:.0?}", time(21, &"a".repeat(2 << 20)));
    println!("refusing 100,000 levels: {:.0?}", time(21, &"$(".repeat(100_000)));

    println!("ten times the text should take ten times as long:");
    let shapes = [
        ("", "cargo test -p a | tail; "),
        ("cat > a <<E\n", "some text $a\n"),
        ("echo ", "a "),
        ("rm ", "a/b "),
        ("curl ", "a "),
        ("", "a | "),
        ("", "a=b; "),
        ("echo ", "{"),
        ("echo ", "{a,b} "),
        ("", "1"),
        ("", "(((a) ) ); "),
        ("echo ", "a*()"),
        ("sudo -", "u"),
        ("python -c ", "socket"),
        ("", "sh -c a; "),
        ("", "echo a >> f; "),
        ("fi ", "token="),
        ("fi ", "a/"),
    ];
    for (start, piece) in shapes {
        let [short, long] = [100_000, 1_000_000].map(|size| format!("{start}{}", piece.repeat(size / piece.len())));
        let source = gate.check(&Request::line(&long)).source;
        println!("  {:>6.0?} {:>6.0?}  {start:?} {piece:?}… ({source:?})", time(1, &short), time(1, &long));
    }
    Ok(())
}
