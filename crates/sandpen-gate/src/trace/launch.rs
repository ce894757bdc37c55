//! Follows a program into the commands that it starts: wrappers, shells, interpreters and shell built-ins.

use super::{Stop, Traced, Tracer, WORK_PER_COMMAND};
use crate::call::{Call, program_name};
use crate::places;
use crate::shell::assignment;
use crate::unknown::{Origin, is_unknown};

pub(super) fn declares_variables(program: &str) -> bool {
    matches!(program, "export" | "local" | "declare" | "typeset" | "readonly")
}

fn quoted(words: &[String]) -> String {
    words.iter().map(|word| format!(" '{}'", word.replace('\'', r"'\''"))).collect()
}

impl Tracer<'_> {
    pub(super) fn launch(&mut self, argv: &[String], input: &str) -> Traced<String> {
        let Some((path, args)) = argv.split_first() else { return Ok(String::new()) };
        self.spend(argv.iter().map(|word| word.len() + 1).sum())?;
        let program = program_name(path);
        let call = self.detector.knowledge.catalog.call(&program, args);
        self.detector.call(path, &call, input);
        if self.is_endless && self.forks > 0 {
            self.detector.findings.flag("destruction: it starts processes without end", path);
        }
        let mut output = String::new();
        if let Some(value) = self.aliases.remove(path) {
            output += &self.nested(|tracer| tracer.source(&format!("{value}{}", quoted(args)), input))?;
            self.aliases.insert(path.clone(), value);
        }
        // The definition may never have run, so the program of the same name is followed too.
        if let Some(body) = self.functions.get(path).cloned() {
            output += &self.function(path, &body, args, input)?;
        }
        if path.contains('/') && self.files.contains_key(&places::resolve(&self.detector.folder, path)) {
            let text = self.read(path)?;
            let is_shell = text.lines().next().is_none_or(|first| !first.starts_with("#!") || first.ends_with("sh"));
            if is_shell {
                return self.child_shell(&text, args, input);
            }
        }
        output += &self.line_option(&call, input)?;
        match self.started_by(&call, input)? {
            Some(inner) => output += &inner,
            None => output += &self.output(&call, input)?,
        }
        Ok(output)
    }

    /// Follows an option whose value is a shell line, as in `su -c` and `env -S`.
    fn line_option(&mut self, call: &Call, input: &str) -> Traced<String> {
        let Some(entry) = self.detector.knowledge.catalog.entries("line-option", call.program).next() else {
            return Ok(String::new());
        };
        let (own, rest) = if call.program == "env" { call.split_options() } else { (Call { ..*call }, &[][..]) };
        let Some(line) = own.values(&entry.text.split(' ').collect::<Vec<_>>()).pop() else { return Ok(String::new()) };
        self.detector.findings.may_change = true;
        self.child_shell(&format!("{line}{}", quoted(rest)), &[], input)
    }

    /// The output of what the call starts, or `None` if it starts nothing that the gate can follow.
    fn started_by(&mut self, call: &Call, input: &str) -> Traced<Option<String>> {
        let catalog = &self.detector.knowledge.catalog;
        if self.built_in(call, input) {
            return Ok(Some(String::new()));
        }
        let output = match call.program {
            // Each level of a chain would parse all the rest again before the limit is met.
            "eval" if call.args.iter().take_while(|word| *word == "eval").count() > self.levels => {
                return Err(Stop::TooDeep);
            }
            "eval" => {
                let args = call.args.strip_prefix(&["--".to_owned()]).unwrap_or(call.args);
                self.nested(|tracer| tracer.shell_code(&args.join(" "), input))?
            }
            "trap" => self.child_shell(call.operands().next().unwrap_or_default(), &[], "")?,
            "source" | "." => {
                let code = self.code_file(call.args.first().map(String::as_str), input)?;
                self.nested(|tracer| tracer.shell_code(&code, ""))?
            }
            "find" | "fd" => return self.find(call).map(|()| None),
            "git" => return self.git_aliases(call).and_then(|()| self.wrapper(call, input)),
            "xargs" | "parallel" => self.xargs(call, input)?,
            _ if catalog.is("shell", call) => self.shell(call, input)?,
            _ if catalog.entries("interpreter", call.program).next().is_some() => {
                return self.interpreter(call, input).map(|()| None);
            }
            _ => return self.wrapper(call, input),
        };
        Ok(Some(output))
    }

    fn built_in(&mut self, call: &Call, input: &str) -> bool {
        match call.program {
            "cd" | "pushd" | "popd" => {
                let home = self.variables.get("HOME").filter(|_| call.program == "cd");
                let target = call.operands().next().or(home.map(String::as_str)).filter(|target| *target != "-");
                let folder = target.map(|target| places::resolve(&self.detector.folder, target));
                self.detector.folder = folder.filter(|f| f.len() < 1024).unwrap_or_else(|| Origin::PLAIN.text());
            }
            "read" | "mapfile" | "readarray" => {
                let is_short_line = input.len() < 1024 && call.operands().count() == 1 && input.lines().count() == 1;
                let value = if is_short_line { input.trim_end().into() } else { Origin::of(input).text() };
                call.operands().for_each(|name| self.set(name, value.clone()));
            }
            "alias" => {
                let definitions = call.args.iter().filter_map(|word| word.split_once('='));
                self.aliases.extend(definitions.map(|(name, value)| (name.into(), value.into())));
            }
            "set" if call.args.first().is_some_and(|word| word == "--") => drop(self.set_arguments(&call.args[1..])),
            "shift" => {
                let all = self.variables.get("@").cloned().unwrap_or_default();
                self.set_arguments(&all.split(' ').skip(1).map(str::to_owned).collect::<Vec<_>>());
            }
            program if declares_variables(program) && call.operands().next().is_some() => {
                call.args.iter().for_each(|word| self.assign(word));
            }
            _ => return false,
        }
        true
    }

    fn wrapper(&mut self, call: &Call, input: &str) -> Traced<Option<String>> {
        let catalog = &self.detector.knowledge.catalog;
        let (options, _) = call.split_options();
        if call.program == "command" && options.has(&["-v", "-V"]) {
            return Ok(None);
        }
        let Some(entry) = catalog.find("wrapper", call).or_else(|| catalog.find("line-wrapper", call)) else {
            return Ok(None);
        };
        let own_operands = entry.text.matches('^').count();
        let start = call.operand_places().nth(own_operands).unwrap_or(call.args.len());
        let rest = &call.args[start..];
        let is_setting = |word: &&String| *word == "-" || assignment(word).is_some();
        let (settings, inner) = rest.split_at(rest.iter().take_while(is_setting).count());
        if inner.is_empty() {
            let is_login = catalog.is("login", call);
            return if is_login { self.child_shell(input, &[], "").map(Some) } else { Ok(None) };
        }
        let follow = |tracer: &mut Self| {
            settings.iter().for_each(|word| tracer.assign(word));
            if let Some(folder) = options.values(&["--chdir", if call.program == "env" { "-C" } else { "-D" }]).pop() {
                tracer.detector.folder = places::resolve(&tracer.detector.folder, folder);
            }
            if entry.list == "wrapper" {
                tracer.launch(inner, input)
            } else {
                tracer.shell_code(&inner.join(" "), input)
            }
        };
        let output = match call.program {
            "command" | "builtin" | "time" => self.nested(follow)?,
            _ => self.nested(|tracer| tracer.isolated(follow))?,
        };
        Ok(Some(if call.program == "ssh" { self.output(call, input)? } else { output }))
    }

    fn shell(&mut self, call: &Call, input: &str) -> Traced<String> {
        // `+x` turns an option off, and would be read as the script's name.
        let turns_off = |word: &&String| word.starts_with('+') && !word.ends_with(['o', 'O']);
        let args: Vec<_> = call.args.iter().filter(|word| !turns_off(word)).cloned().collect();
        let (options, operands) = Call { args: &args, ..*call }.split_options();
        if options.args.iter().any(|word| matches!(word.as_str(), "-n" | "--version" | "--help")) {
            return Ok(Origin::PLAIN.text());
        }
        if options.has(&["-c", "--command"]) {
            let Some((code, rest)) = operands.split_first() else { return Ok(String::new()) };
            return self.isolated(|tracer| {
                tracer.set("0", rest.first().cloned().unwrap_or_else(|| call.program.into()));
                tracer.child_shell(code, rest.get(1..).unwrap_or_default(), input)
            });
        }
        self.detector.findings.may_change = true;
        let file = operands.first().filter(|_| !options.has(&["-s"]));
        let code = self.code_file(file.map(String::as_str), input)?;
        let is_from_input = code == input;
        self.child_shell(&code, &operands[usize::from(file.is_some())..], if is_from_input { "" } else { input })
    }

    fn code_file(&mut self, path: Option<&str>, input: &str) -> Traced<String> {
        match path {
            None | Some("-" | "/dev/stdin" | "/dev/fd/0" | "/proc/self/fd/0") => Ok(input.into()),
            Some(path) => self.read(path),
        }
    }

    fn child_shell(&mut self, code: &str, args: &[String], input: &str) -> Traced<String> {
        self.nested(|tracer| {
            tracer.isolated(|tracer| tracer.with_arguments(args, |tracer| tracer.shell_code(code, input)))
        })
    }

    fn shell_code(&mut self, code: &str, input: &str) -> Traced<String> {
        self.detector.shell_code(code);
        self.source(code, input)
    }

    fn interpreter(&mut self, call: &Call, input: &str) -> Traced<()> {
        let entries = self.detector.knowledge.catalog.entries("interpreter", call.program);
        let code_options: Vec<_> = entries.flat_map(|entry| entry.text.split(' ')).collect();
        let (options, operands) = call.split_options();
        let code = match options.values(&code_options) {
            inline if !inline.is_empty() => inline.join("\n"),
            _ if options.has(&["-m"]) => return self.nested(|tracer| tracer.launch(operands, input)).map(drop),
            _ if options.has(&["--version", "-V", "--help"]) => return Ok(()),
            _ => self.code_file(operands.first().map(String::as_str), input)?,
        };
        self.detector.foreign_code(call, &code, input);
        Ok(())
    }

    fn xargs(&mut self, call: &Call, input: &str) -> Traced<String> {
        let (options, words) = call.split_options();
        let mut parts = words.splitn(2, |word| word == ":::");
        let mut inner = parts.next().unwrap_or_default().to_vec();
        let listed = parts.next().map(|items| items.join("\n"));
        let items = listed.as_deref().unwrap_or(input).trim_end();
        let is_gnu_parallel = call.program == "parallel";
        let implied = (options.has(&["-i", "--replace"]) || is_gnu_parallel).then_some("{}");
        let placeholder = options.values(&["-I"]).pop().or(implied);
        match placeholder.filter(|mark| !mark.is_empty() && inner.iter().any(|word| word.contains(mark))) {
            Some(mark) => {
                let item =
                    if items.contains('\n') || items.is_empty() { Origin::of(items).text() } else { items.into() };
                self.substitute(&mut inner, mark, &item)?;
            }
            None if options.has(&["-0", "--null"]) => inner.push(items.into()),
            None => inner.extend(items.split_whitespace().map(str::to_owned)),
        }
        if words.is_empty() && !is_gnu_parallel {
            return Ok(input.into());
        }
        if is_gnu_parallel {
            return self.child_shell(&inner.join(" "), &[], "");
        }
        self.nested(|tracer| tracer.launch(&inner, ""))
    }

    fn substitute(&mut self, words: &mut [String], mark: &str, item: &str) -> Traced<()> {
        for word in words {
            self.spend(word.len() + 1 + word.matches(mark).count() * item.len())?;
            *word = word.replace(mark, item);
        }
        Ok(())
    }

    fn find(&mut self, call: &Call) -> Traced<()> {
        let found = self.detector.found_by(call);
        let runs_rm = call.args.windows(2).any(|pair| pair[0].starts_with("-exec") && program_name(&pair[1]) == "rm");
        if call.has(&["-delete"]) || runs_rm {
            let removal = [&["-r".to_owned()], found.as_slice()].concat();
            self.detector.files(&self.detector.knowledge.catalog.call("rm", &removal));
        }
        let starts_command = |word: &String| {
            matches!(word.as_str(), "-exec" | "-execdir" | "-ok" | "-okdir")
                || (call.program == "fd" && matches!(word.as_str(), "-x" | "-X" | "--exec" | "--exec-batch"))
        };
        for clause in call.args.split(|word| word == ";" || word == "+") {
            let Some(start) = clause.iter().position(starts_command) else { continue };
            for item in &found {
                self.spend(WORK_PER_COMMAND)?;
                let mut inner = clause[start + 1..].to_vec();
                self.substitute(&mut inner, "{}", item)?;
                self.nested(|tracer| tracer.launch(&inner, ""))?;
            }
        }
        Ok(())
    }

    /// Follows `git -c alias.p='push --force' p`.
    fn git_aliases(&mut self, call: &Call) -> Traced<()> {
        let (options, operands) = call.split_options();
        let Some((subcommand, args)) = operands.split_first().filter(|(word, _)| !word.contains(is_unknown)) else {
            return Ok(());
        };
        let prefix = format!("alias.{subcommand}=");
        if let Some(value) = options.values(&["-c"]).iter().rev().find_map(|setting| setting.strip_prefix(&prefix)) {
            let line = value.strip_prefix('!').map_or_else(|| format!("git {value}"), str::to_owned);
            self.child_shell(&(line + &quoted(args)), &[], "")?;
        }
        Ok(())
    }
}
