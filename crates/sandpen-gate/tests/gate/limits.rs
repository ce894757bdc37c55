//! Long, deep and garbled lines. A parser that backtracked or recursed freely would hang or crash here.

use sandpen_gate::{Approval, Decision, Request, Source, Verdict};

use crate::gate;

const NESTINGS: [(&str, &str); 11] = [
    ("( ", " )"),
    ("{ ", "; }"),
    ("echo $(", ")"),
    ("echo \"$(", ")\""),
    ("cat <(", ")"),
    ("if a; then ", "; fi"),
    ("while a; do ", "; done"),
    ("case a in a) ", "\nesac"),
    ("sudo ", ""),
    ("eval ", ""),
    ("( a; ", " )"),
];

fn check(line: &str) -> Verdict {
    gate(Approval::Bypass).check(&Request::line(line))
}

#[test]
fn a_line_past_one_mebibyte_is_refused() {
    let line = format!("echo {}", "a".repeat((1 << 20) - 5));
    assert_eq!(check(&line).decision, Decision::Allow);
    for verdict in [check(&format!("{line}a")), gate(Approval::Bypass).check(&Request::argv([&line, "a"]))] {
        assert_eq!((verdict.decision, verdict.source), (Decision::Deny, Source::Limit));
        assert!(verdict.reason.contains("1 MiB"));
    }
}

#[test]
fn a_hundred_levels_are_read_and_more_are_refused() {
    for (open, close) in NESTINGS {
        let nest = |levels| format!("{}git push --force{}", open.repeat(levels), close.repeat(levels));
        assert_eq!(check(&nest(100)).source, Source::Rule, "{open}");
        let verdict = check(&nest(101));
        assert_eq!((verdict.decision, verdict.source), (Decision::Deny, Source::Limit), "{open}");
        assert!(verdict.reason.contains("100 levels"), "{open}");
    }
}

#[test]
fn unclosed_nesting_is_flagged_or_refused() {
    for open in ["(", "( ", "$(", "$((", "${a:-", "${a[", "\"$(", "a=(", "@(", "{ ", "<(", "case a in a) ", "f() { "] {
        assert!(!check(&open.repeat(40)).flags.is_empty(), "{open}");
        assert_eq!(check(&open.repeat(50_000)).source, Source::Limit, "{open}");
    }
}

#[test]
fn brackets_in_quotes_and_documents_are_not_levels() {
    let brackets = "({$(".repeat(500);
    for line in [format!("echo '{brackets}'"), format!("cat <<'E'\n{brackets}\nE"), format!("ls # {brackets}")] {
        assert_eq!(gate(Approval::Never).check(&Request::line(line)).decision, Decision::Allow);
    }
}

#[test]
fn a_long_flat_line_is_read_to_its_end() {
    for piece in ["a; ", "a && ", "a | ", "(a); ", "echo $(a) b; ", "! ", "if a; then b; fi\n", "[[ ! ( a ) ]]; "] {
        assert_eq!(check(&format!("{}git push --force", piece.repeat(3000))).source, Source::Rule, "{piece}");
    }
}

#[test]
fn a_short_line_that_expands_without_bound_is_refused() {
    let calls: String = (1..40).map(|n| format!("f{n}() {{ f{0}; f{0}; }}; ", n - 1)).collect();
    for line in [format!("a=xx; {}", "a=$a$a; ".repeat(60)), format!("echo {}", "{a,b}".repeat(60)), calls] {
        assert_eq!(check(&line).source, Source::Limit, "{line}");
    }
}

#[test]
fn garbled_text_never_hides_the_line_before_it() {
    let pieces: Vec<_> = r#"( ) (( )) { } $( ${ $(( ` ' " \ $' < > << <<- <<< <( | & ; ;; # = a= [[ ]] [ , ~ $ $a é 1 - -- -c -é * @ %
        if then fi for in do done case esac function time sh env xargs -I find -exec printf echo rm cp cd curl eval read alias"#
        .split_whitespace()
        .chain([" ", " ", " ", "\n", "\r", "\0", "\u{10FF01}", "\u{10FE00}"])
        .collect();
    let (gate, mut state) = (gate(Approval::Bypass), 1_u64);
    let mut next = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % bound
    };
    for _ in 0..10_000 {
        let tail: String = (0..next(14)).flat_map(|_| [pieces[next(pieces.len())], ["", " "][next(2)]]).collect();
        let line = format!("git push --force\n{tail}");
        assert_eq!(gate.check(&Request::line(&line)).decision, Decision::Deny, "{line:?}");
    }
}
