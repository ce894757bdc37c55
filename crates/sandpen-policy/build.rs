//! Turns `catalog/*.toml` into constants, so that no run pays for parsing them.

#![allow(clippy::disallowed_methods, reason = "no plan is made here")]

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use toml::{Table, Value};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=catalog");
    let mut code = String::new();
    for name in [
        "browsers",
        "certificates",
        "dotenv",
        "environment",
        "git",
        "hints",
        "history",
        "macos",
        "places",
        "registries",
        "secrets",
        "settings",
        "toolchains",
        "windows",
    ] {
        let table: Table = fs::read_to_string(format!("catalog/{name}.toml"))?.parse()?;
        for (key, value) in &table {
            if let Value::Table(lists) = value {
                let pairs: String =
                    lists.iter().map(|(name, list)| format!("({name:?}, {}), ", literal(list))).collect();
                writeln!(code, "pub const {}: &[(&str, &[&str])] = &[{pairs}];", key.to_uppercase())?;
                continue;
            }
            let item = if key.ends_with("toolchains") { "Toolchain" } else { "&str" };
            writeln!(code, "pub const {}: &[{item}] = {};", key.to_uppercase(), literal(value))?;
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("catalog.rs"), code)?)
}

fn literal(value: &Value) -> String {
    match value {
        Value::String(text) => format!("{text:?}"),
        Value::Array(items) => format!("&[{}]", items.iter().map(literal).collect::<Vec<_>>().join(", ")),
        Value::Table(fields) => {
            let fields: String = fields.iter().map(|(key, value)| format!("{key}: {}, ", literal(value))).collect();
            format!("Toolchain {{ {fields}..Toolchain::EMPTY }}")
        }
        other => other.to_string(),
    }
}
