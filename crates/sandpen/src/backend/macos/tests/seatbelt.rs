//! A model of Seatbelt: it reads a profile's text, and knows nothing of how that was made.
//!
//! A rule is an action, operations and filters, and matches if any filter does, or if it has none. An operation that
//! ends in `*` stands for all that start that way, and `default` for all. A regular expression is not anchored.

use std::cell::RefCell;
use std::collections::HashMap;

use regex_lite::{Regex, RegexBuilder};

/// What `deny default` doesn't reach.
const OPEN_UNLESS_NAMED: [&str; 5] = ["file-link", "file-clone", "file-map-executable", "process-info", "nvram"];

/// The points on which accounts of Seatbelt differ. A profile must hold either way.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    /// A rule that names an operation more narrowly beats a later one. Otherwise the last match wins.
    pub narrow_wins: bool,
    pub folds_case: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Event<'a> {
    pub operation: &'a str,
    pub path: Option<&'a [u8]>,
    /// Any other filter's name, such as `global-name` or `remote`, with the value that the event has for it.
    pub facts: &'a [(&'a str, &'a str)],
}

enum Form {
    Word(String),
    /// One character for each byte.
    Text(String),
    List(Vec<Form>),
}

enum Filter {
    Literal(Vec<String>),
    Subpath(String),
    /// With the last path and its answer, since each path is tried with several operations.
    Regex(Regex, RefCell<Option<(String, bool)>>),
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Fact(String, Vec<String>),
}

struct Rule {
    allows: bool,
    operations: Vec<String>,
    filters: Vec<Filter>,
}

pub struct Seatbelt {
    rules: Vec<Rule>,
    kernel: Kernel,
}

fn characters(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

/// Reads forms up to a closing bracket, or to the end.
fn read(text: &mut &str, nested: bool) -> Vec<Form> {
    let mut forms = Vec::new();
    loop {
        *text = text.trim_start();
        if let Some(rest) = text.strip_prefix(';') {
            *text = rest.split_once('\n').map_or("", |(_, rest)| rest);
        } else if text.is_empty() || text.starts_with(')') {
            assert_eq!(text.is_empty(), !nested, "the brackets don't match");
            *text = &text[usize::from(nested)..];
            return forms;
        } else if let Some(rest) = text.strip_prefix('(') {
            *text = rest;
            forms.push(Form::List(read(text, true)));
        } else if let Some(rest) = text.strip_prefix('"').or(text.strip_prefix("#\"")) {
            let (string, rest) = rest.split_once('"').unwrap();
            assert!(string.len() <= 1024, "a literal is too long for the reader");
            assert!(text.starts_with('#') || !string.contains('\\'), "escapes are not modelled");
            forms.push(Form::Text(characters(string.as_bytes())));
            *text = rest;
        } else {
            let (word, rest) = text.split_at(text.find([' ', '\n', '(', ')', '"', ';']).unwrap());
            forms.push(Form::Word(word.into()));
            *text = rest;
        }
    }
}

impl Seatbelt {
    pub fn new(mut text: &str, parameters: &HashMap<String, Vec<u8>>, kernel: Kernel) -> Self {
        let mut seatbelt = Self { rules: Vec::new(), kernel };
        for form in read(&mut text, false).into_iter().skip(1) {
            let Form::List(forms) = form else { panic!("a rule is a list") };
            let [Form::Word(action), rest @ ..] = &forms[..] else { panic!("a rule starts with its action") };
            assert!(action == "allow" || action == "deny", "{action}");
            let mut rule = Rule { allows: action == "allow", operations: Vec::new(), filters: Vec::new() };
            for form in rest {
                match form {
                    Form::Word(operation) => rule.operations.push(operation.clone()),
                    filter => rule.filters.extend(seatbelt.filter(filter, parameters)),
                }
            }
            seatbelt.rules.push(rule);
        }
        seatbelt
    }

    /// `None` for a modifier.
    fn filter(&self, form: &Form, parameters: &HashMap<String, Vec<u8>>) -> Option<Filter> {
        let Form::List(forms) = form else { panic!("a filter is a list") };
        let [Form::Word(name), arguments @ ..] = &forms[..] else { panic!("a filter starts with its name") };
        assert!(!arguments.is_empty(), "{name} has no argument");
        let value = |form: &Form| match form {
            Form::Word(text) | Form::Text(text) => text.clone(),
            Form::List(call) => match &call[..] {
                [Form::Word(param), Form::Text(name)] if param == "param" => characters(&parameters[name]),
                _ => panic!("only `param` is modelled"),
            },
        };
        let inner = || arguments.iter().map(|form| self.filter(form, parameters).unwrap()).collect();
        Some(match &**name {
            "with" => return None,
            "require-all" => Filter::All(inner()),
            "require-any" => Filter::Any(inner()),
            "literal" => Filter::Literal(arguments.iter().map(|form| self.folded(value(form))).collect()),
            "subpath" => {
                let folder = value(&arguments[0]);
                assert!(folder == "/" || folder.starts_with('/') && !folder.ends_with('/'), "subpath refuses {folder}");
                Filter::Subpath(self.folded(folder.trim_end_matches('/').into()))
            }
            "regex" => {
                let mut regex = RegexBuilder::new(&value(&arguments[0]));
                Filter::Regex(regex.case_insensitive(self.kernel.folds_case).build().unwrap(), None.into())
            }
            _ => Filter::Fact(name.clone(), arguments.iter().map(value).collect()),
        })
    }

    fn folded(&self, text: String) -> String {
        if self.kernel.folds_case { text.to_ascii_lowercase() } else { text }
    }

    pub fn allows(&self, event: Event) -> bool {
        let path = event.path.map(|path| self.folded(characters(path)));
        let narrowness = |name: &String| match name.strip_suffix('*') {
            _ if name == "default" => {
                OPEN_UNLESS_NAMED.iter().all(|open| !event.operation.starts_with(open)).then_some(0)
            }
            Some(start) => event.operation.starts_with(start).then_some(start.len()),
            None => (name == event.operation).then_some(usize::MAX),
        };
        let matches = |rule: &Rule| {
            rule.filters.is_empty() || rule.filters.iter().any(|filter| filter.matches(path.as_deref(), event.facts))
        };
        let named =
            self.rules.iter().filter_map(|rule| Some((rule.operations.iter().filter_map(narrowness).max()?, rule)));
        // Of equals, this gives the last.
        let winner =
            named.filter(|(_, rule)| matches(rule)).max_by_key(|(rank, _)| self.kernel.narrow_wins.then_some(*rank));
        winner.is_none_or(|(_, rule)| rule.allows)
    }

    pub fn allows_on(&self, operation: &str, path: impl AsRef<std::path::Path>) -> bool {
        self.allows(Event { operation, path: Some(path.as_ref().as_os_str().as_encoded_bytes()), facts: &[] })
    }
}

impl Filter {
    fn matches(&self, path: Option<&str>, facts: &[(&str, &str)]) -> bool {
        match self {
            Self::Literal(names) => path.is_some_and(|path| names.iter().any(|name| name == path)),
            Self::Subpath(folder) => path
                .and_then(|path| path.strip_prefix(folder))
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/')),
            Self::Regex(regex, last) => path.is_some_and(|path| {
                let mut last = last.borrow_mut();
                last.take_if(|(known, _)| known != path);
                last.get_or_insert_with(|| (path.into(), regex.is_match(path))).1
            }),
            Self::All(filters) => filters.iter().all(|filter| filter.matches(path, facts)),
            Self::Any(filters) => filters.iter().any(|filter| filter.matches(path, facts)),
            Self::Fact(name, values) => facts.iter().any(|&(fact, had)| match name.strip_suffix("-prefix") {
                Some(name) => name == fact && values.iter().any(|start| had.starts_with(start)),
                None if name == "remote" || name == "local" => name == fact && covers_address(&values[1], had),
                None => name == fact && values.iter().any(|value| value == had),
            }),
        }
    }
}

fn covers_address(filter: &str, address: &str) -> bool {
    assert!(filter.starts_with("localhost:") || filter.starts_with("*:"), "Seatbelt knows no other host: {filter}");
    filter.split(':').zip(address.split(':')).all(|(wanted, had)| wanted == "*" || wanted == had)
}

#[test]
fn the_model_follows_seatbelts_rules() {
    let text = r#"(version 1) (deny default) ; a comment (
        (allow file-write* (subpath "/a") (literal (param "X")))
        (deny file-write-unlink (literal "/a/keep"))
        (deny file-write* (regex #"\.pem$") (subpath "/a/b") (with message "m"))
        (allow file-write* (require-all (subpath "/a") (require-any (literal "/a/keep") (subpath "/a/b/c"))))"#;
    for narrow_wins in [false, true] {
        let model =
            Seatbelt::new(text, &[("X".into(), b"/x\"y".into())].into(), Kernel { narrow_wins, folds_case: false });
        for (path, expected) in [("/a", true), ("/ab", false), ("/A", false), ("/a/b/x", false), ("/a/b/c/x", true)] {
            assert_eq!(model.allows_on("file-write-data", path), expected, "{path}");
        }
        assert!(model.allows_on("file-write-data", "/x\"y") && !model.allows_on("file-write-data", "/a/x/k.pem"));
        assert!(!model.allows_on("file-read-data", "/a") && model.allows_on("file-link", "/z"));
        assert_eq!(model.allows_on("file-write-unlink", "/a/keep"), !narrow_wins);
    }
}
