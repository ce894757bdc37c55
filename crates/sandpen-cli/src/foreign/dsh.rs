//! dsh's sandbox policy: a row in its YAML list of plugins, or that row's `config` alone.

use anyhow::{Context, bail, ensure};
use sandpen_policy::Mode;
use yaml_rust2::parser::Parser;
use yaml_rust2::{Event, Yaml, YamlLoader};

use super::Translation;

const DEPTH: usize = 64;
const KEYS: [&str; 3] = ["mode", "workspaceRoot", "extraWritableRoots"];
const MODES: [&str; 3] = ["read-only", "workspace-write", "danger-full-access"];

/// `None` if the text has no setting of dsh's.
pub fn translate(text: &str) -> anyhow::Result<Option<Translation>> {
    check_size(text)?;
    let documents = YamlLoader::load_from_str(text).context("not YAML")?;
    let (mut to, mut configs) = (Translation::default(), Vec::new());
    documents.iter().for_each(|document| collect(document, Owner::Nobody, &mut configs, &mut to));
    if configs.is_empty() {
        return Ok(None);
    }
    let values =
        |key: &'static str| configs.iter().map(move |config| &config[key]).filter(|value| !value.is_badvalue());
    // A later row replaces an earlier one's list.
    let extra = values("extraWritableRoots").next_back().map(|list| {
        let paths = list.as_vec().and_then(|list| list.iter().map(Yaml::as_str).collect::<Option<Vec<_>>>());
        paths.context("extraWritableRoots: expected a list of paths")
    });
    let extra = extra.transpose()?.unwrap_or_default();
    let mut words = Vec::new();
    for value in values("mode") {
        let mut word = value.as_str().context("mode: expected a word")?;
        if is_code(word) {
            word = MODES.into_iter().find(|mode| word.contains(mode)).unwrap_or(MODES[0]);
            to.note("mode", format!("computed in JavaScript, which is not run; taken as {word}"));
        }
        words.push(word);
    }
    // Which row is in force can depend on code. An unknown word comes first, and is refused.
    let word = words.iter().copied().min_by_key(|word| MODES.iter().position(|mode| mode == word)).unwrap_or(MODES[0]);
    if words.iter().any(|other| *other != word) {
        to.note("mode", format!("set more than once; taken as {word}, the narrowest"));
    } else if words.is_empty() {
        to.note("mode", "not set, so nothing is writable");
    }
    for key in configs.iter().filter_map(|config| config.as_hash()).flat_map(|fields| fields.keys()) {
        let key = key.as_str().unwrap_or("?");
        if !KEYS.contains(&key) {
            to.leak(key, "an unknown key, which may forbid something");
        }
    }
    let mode = to.set_mode("mode", word)?;
    let root = values("workspaceRoot").next_back().map(|root| root.as_str().context("workspaceRoot: expected a path"));
    let root = root.transpose()?.filter(|root| !["process.cwd()", "."].contains(root));
    if let Some(root) = root {
        to.note("workspaceRoot", format!("a policy names no workspace; start in {root}, or give --workspace"));
        // Otherwise whichever folder sandpen starts in would be writable too.
        to.settings.mode = Some(if mode == Mode::Workspace { Mode::ReadOnly } else { mode });
    }
    for path in root.into_iter().chain(extra).filter(|_| mode == Mode::Workspace) {
        if is_code(path) {
            to.note(path, "computed in JavaScript, which is not run; add the folder to `files.write`");
        } else {
            to.settings.files.write.push(path.into());
        }
    }
    to.settings.env.pass.push("*".into());
    if mode != Mode::Assistant {
        to.note("the network", "dsh leaves it open, and this policy closes it; add hosts to `network.allow`");
    }
    Ok(Some(to))
}

/// The loader drops the `!!js` tag.
fn is_code(value: &str) -> bool {
    value.contains("process.") || value.ends_with(')') && !value.starts_with(['/', '~'])
}

/// Whose settings a part of the file holds. Other plugins have a `mode` too.
#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Nobody,
    Policy,
    Other,
}

fn collect<'a>(node: &'a Yaml, owner: Owner, configs: &mut Vec<&'a Yaml>, to: &mut Translation) {
    let is_policy = |name: &str| name.ends_with("sandbox-policy") || name == "sandbox";
    match node {
        Yaml::Array(rows) => rows.iter().for_each(|row| collect(row, Owner::Other, configs, to)),
        Yaml::Hash(_) if node["disabled"].as_bool() == Some(true) => {}
        Yaml::Hash(fields) => {
            let names: Vec<_> = ["id", "name"].iter().filter_map(|key| node[*key].as_str()).collect();
            let is_row = names.iter().any(|name| is_policy(name));
            let has_keys = KEYS.iter().any(|key| !node[*key].is_badvalue());
            if has_keys && owner != Owner::Other || owner == Owner::Policy && node["config"].is_badvalue() {
                configs.push(node);
            } else if !node["extraWritableRoots"].is_badvalue() {
                to.note("extraWritableRoots", "not granted where it is outside the sandbox-policy row");
            }
            if let Some(name) =
                names.iter().find(|name| name.contains("sandbox") && !is_row && node["config"].is_hash())
            {
                to.leak(name, "this plugin's settings are not read");
            }
            for (key, value) in fields {
                let key = key.as_str().unwrap_or_default();
                let inner = match key {
                    "config" if is_row => Owner::Policy,
                    "config" if names.is_empty() => owner,
                    _ if is_policy(key) => Owner::Policy,
                    _ => Owner::Other,
                };
                collect(value, inner, configs, to);
            }
        }
        _ => {}
    }
}

/// The loader copies what an alias names and recurses into what is nested, with no limit on either.
fn check_size(text: &str) -> anyhow::Result<()> {
    let (mut parser, mut depth) = (Parser::new_from_str(text), 0);
    loop {
        match parser.next_token().context("not YAML")? {
            (Event::StreamEnd, _) => return Ok(()),
            (Event::Alias(_), at) => bail!("line {}: YAML aliases are not read; write the value out", at.line()),
            (Event::MappingStart(..) | Event::SequenceStart(..), _) => depth += 1,
            (Event::MappingEnd | Event::SequenceEnd, _) => depth -= 1,
            _ => {}
        }
        ensure!(depth <= DEPTH, "nested deeper than the limit of {DEPTH}");
    }
}
