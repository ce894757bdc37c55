//! dsh's sandbox policy: a row in its YAML list of plugins, or that row's `config` alone.

use anyhow::{Context, bail, ensure};
use sandpen_policy::Mode;
use yaml_rust2::parser::Parser;
use yaml_rust2::{Event, Yaml, YamlLoader};

use super::Translation;

const DEPTH: usize = 64;
const MODES: [&str; 3] = ["read-only", "workspace-write", "danger-full-access"];

/// `None` if the text has no setting of dsh's.
pub fn translate(text: &str) -> anyhow::Result<Option<Translation>> {
    check_size(text)?;
    let documents = YamlLoader::load_from_str(text).context("not YAML")?;
    let mut configs = Vec::new();
    documents.iter().for_each(|document| collect(document, true, &mut configs));
    if configs.is_empty() {
        return Ok(None);
    }
    let mut to = Translation::default();
    let values =
        |key: &'static str| configs.iter().map(move |config| &config[key]).filter(|value| !value.is_badvalue());
    let mut extra = Vec::new();
    for list in values("extraWritableRoots") {
        let paths = list.as_vec().and_then(|list| list.iter().map(Yaml::as_str).collect::<Option<Vec<_>>>());
        extra.extend(paths.context("extraWritableRoots: expected a list of paths")?);
    }
    let word =
        match values("mode").next_back().map(|mode| mode.as_str().context("mode: expected a word")).transpose()? {
            Some(code) if is_code(code) => {
                let named = MODES.into_iter().find(|mode| code.contains(mode)).unwrap_or(MODES[0]);
                to.note("mode", format!("computed in JavaScript, which is not run; taken as {named}"));
                named
            }
            Some(word) => word,
            // Extra roots mean something only in that mode.
            None if !extra.is_empty() => MODES[1],
            None => MODES[0],
        };
    let mode = to.set_mode("mode", word)?;
    let root = values("workspaceRoot").next_back().map(|root| root.as_str().context("workspaceRoot: expected a path"));
    let root = root.transpose()?.filter(|root| !["process.cwd()", "."].contains(root));
    if let Some(root) = root.filter(|root| !is_code(root)) {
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

/// `is_policy` says that a `mode` here is the sandbox's: other plugins have one too.
fn collect<'a>(node: &'a Yaml, is_policy: bool, configs: &mut Vec<&'a Yaml>) {
    match node {
        Yaml::Array(rows) => rows.iter().for_each(|row| collect(row, false, configs)),
        Yaml::Hash(_) if node["disabled"].as_bool() == Some(true) => {}
        Yaml::Hash(fields) => {
            let has_mode = is_policy && node["mode"].as_str().is_some();
            let has = |key: &str| !node[key].is_badvalue();
            if has_mode || has("extraWritableRoots") || is_policy && has("workspaceRoot") {
                configs.push(node);
            }
            let names_policy =
                |name: &Yaml| name.as_str().is_some_and(|name| name.ends_with("sandbox-policy") || name == "sandbox");
            let is_row = names_policy(&node["id"]) || names_policy(&node["name"]);
            fields.iter().for_each(|(key, value)| collect(value, is_row || names_policy(key), configs));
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
