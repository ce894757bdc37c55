//! Says what a program prints and saves: the text where the line tells it, or else where the text came from.

use super::{Traced, Tracer};
use crate::call::Call;
use crate::detect::written_files;
use crate::escapes;
use crate::unknown::Origin;

impl Tracer<'_> {
    pub(super) fn output(&mut self, call: &Call, input: &str) -> Traced<String> {
        let output = match call.program {
            "echo" => {
                let is_option = |word: &&String| matches!(word.as_str(), "-n" | "-e" | "-E" | "-ne" | "-en");
                escapes::decode(&call.args[call.args.iter().take_while(is_option).count()..].join(" ")) + "\n"
            }
            "printf" => self.printf(call.split_options().1)?,
            "pwd" => self.detector.folder.clone(),
            "printenv" if call.args == ["HOME"] => self.variables.get("HOME").cloned().unwrap_or_default(),
            "which" | "command" => call.operands().last().map(|name| format!("/usr/bin/{name}")).unwrap_or_default(),
            "find" | "fd" => self.detector.found_by(call).join("\n"),
            "true" | "false" | ":" | "set" if !call.args.is_empty() || call.program != "set" => String::new(),
            "cat" if call.operands().next().is_some() => call
                .operands()
                .map(|path| if path == "-" { Ok(input.into()) } else { self.read(path) })
                .collect::<Traced<_>>()?,
            "cat" | "tee" => input.into(),
            _ => self.origin(call, input)?.text(),
        };
        for path in written_files(call) {
            self.write(&path, &output)?;
        }
        Ok(output)
    }

    fn origin(&mut self, call: &Call, input: &str) -> Traced<Origin> {
        let catalog = &self.detector.knowledge.catalog;
        let mut origin = Origin::of(input);
        let is_network = catalog.is("network", call);
        for word in if is_network { self.detector.payload(call) } else { Vec::from_iter(call.args) } {
            // `@file` and `name=@file` are how curl names a file to send.
            let path = word.rsplit(['@', '=']).next().unwrap_or(word);
            origin = origin | Origin::of(&self.read(path)?);
        }
        if is_network {
            self.detector.sending(call, origin);
        }
        Ok(if catalog.is("download", call) {
            Origin::DOWNLOAD
        } else if catalog.is("decoder", call) {
            origin | Origin::DECODED | Origin::COMPUTED
        } else if catalog.is("prints-secrets", call) {
            origin | Origin::SECRET
        } else if catalog.is("prints-setup", call) {
            origin
        } else if catalog.is("summary", call) {
            origin.without(Origin::DOWNLOAD | Origin::SAVED_DOWNLOAD) | Origin::COMPUTED
        } else {
            origin | Origin::COMPUTED
        })
    }

    fn printf(&mut self, words: &[String]) -> Traced<String> {
        let Some((format, args)) = words.split_first() else { return Ok(String::new()) };
        let (format, mut args) = (escapes::decode(format), args.iter());
        let mut output = String::new();
        loop {
            self.spend(format.len())?;
            let (mut rest, unused) = (format.as_str(), args.len());
            while let Some((before, after)) = rest.split_once('%') {
                output += before;
                let mut conversion =
                    after.trim_start_matches(|c: char| c.is_ascii_digit() || "-+ #.".contains(c)).chars();
                match conversion.next() {
                    Some('%') | None => output.push('%'),
                    Some('b') => output += &escapes::decode(args.next().map_or("", String::as_str)),
                    Some(_) => output += args.next().map_or("", String::as_str),
                }
                rest = conversion.as_str();
            }
            output += rest;
            if args.len() == 0 || args.len() == unused {
                return Ok(output);
            }
        }
    }
}
