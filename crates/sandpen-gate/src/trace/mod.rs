//! Follows a line as a shell would run it, without running anything, and shows each command to the detectors.

mod expand;
mod launch;
mod output;

use std::collections::HashMap;
use std::rc::Rc;

use crate::detect::{Detector, Knowledge};
use crate::findings::Findings;
use crate::shell::{self, Command, Part, Redirect, Script, Stage, TooDeep, Word};
use crate::unknown::{self, Origin};
use crate::{Input, places};

/// The work that any line may cause, in bytes handled, and the further work for each of its bytes.
const BASE_WORK: usize = 1 << 20;
const WORK_PER_BYTE: usize = 24;
const WORK_PER_COMMAND: usize = 16;
/// Past this much work a loop is followed once with an unknown value, not once for each value.
const WORK_FOR_LOOPS: usize = 32 << 10;

pub(crate) enum Stop {
    TooDeep,
    TooMuchWork,
}

impl From<TooDeep> for Stop {
    fn from(_: TooDeep) -> Self {
        Self::TooDeep
    }
}

type Traced<T> = Result<T, Stop>;

pub(crate) fn trace(knowledge: &Knowledge, input: &Input, folder: &str, levels: usize) -> Traced<Findings> {
    let mut tracer = Tracer {
        detector: Detector { knowledge, folder: folder.into(), findings: Findings::default() },
        variables: HashMap::from([("HOME".into(), knowledge.places.home.clone())]),
        undo: Vec::new(),
        functions: HashMap::new(),
        aliases: HashMap::new(),
        files: HashMap::new(),
        running: Vec::new(),
        forks: 0,
        is_endless: false,
        levels,
        work: 0,
        most_work: BASE_WORK + WORK_PER_BYTE * input.length(),
    };
    match input {
        Input::Line(line) => tracer.source(line, "")?,
        Input::Argv(argv) => tracer.launch(argv, "")?,
    };
    Ok(tracer.detector.findings)
}

/// Methods that follow a command take its standard input and return its standard output.
struct Tracer<'a> {
    detector: Detector<'a>,
    variables: HashMap<String, String>,
    /// Earlier values, to put back when a subshell ends.
    undo: Vec<(String, Option<String>)>,
    functions: HashMap<String, Rc<Stage>>,
    aliases: HashMap<String, String>,
    /// What the line itself wrote to each file.
    files: HashMap<String, String>,
    running: Vec<RunningFunction>,
    /// How many pipelines and background jobs enclose the current command.
    forks: usize,
    is_endless: bool,
    levels: usize,
    work: usize,
    most_work: usize,
}

struct RunningFunction {
    name: String,
    forks_at_start: usize,
    forked_calls: usize,
}

impl Tracer<'_> {
    fn spend(&mut self, work: usize) -> Traced<()> {
        self.work += work;
        if self.work > self.most_work { Err(Stop::TooMuchWork) } else { Ok(()) }
    }

    fn nested<T>(&mut self, follow: impl FnOnce(&mut Self) -> Traced<T>) -> Traced<T> {
        self.levels = self.levels.checked_sub(1).ok_or(Stop::TooDeep)?;
        let result = follow(self)?;
        self.levels += 1;
        Ok(result)
    }

    /// Forgets afterwards the variables and the folder that `follow` changed.
    fn isolated<T>(&mut self, follow: impl FnOnce(&mut Self) -> Traced<T>) -> Traced<T> {
        let (folder, changes) = (self.detector.folder.clone(), self.undo.len());
        let result = follow(self)?;
        self.detector.folder = folder;
        self.restore(changes);
        Ok(result)
    }

    fn restore(&mut self, changes: usize) {
        for (name, value) in self.undo.drain(changes..).rev() {
            match value {
                Some(value) => self.variables.insert(name, value),
                None => self.variables.remove(&name),
            };
        }
    }

    fn set(&mut self, name: &str, value: String) {
        self.detector.variable(name, &value);
        let earlier = self.variables.insert(name.into(), value);
        self.undo.push((name.into(), earlier));
    }

    fn assign(&mut self, text: &str) {
        if let Some((name, value)) = shell::assignment(text) {
            let appends = text[name.len()..].starts_with('+');
            let earlier = if appends { self.variables.get(name).cloned().unwrap_or_default() } else { String::new() };
            self.work += earlier.len();
            self.set(name, earlier + value);
        }
    }

    fn source(&mut self, text: &str, input: &str) -> Traced<String> {
        self.spend(text.len())?;
        let parsed = shell::parse(text, self.levels)?;
        if parsed.malformed {
            self.detector.findings.flag("it can't be parsed as shell", text);
        }
        self.script(&parsed.script, input)
    }

    fn subshell(&mut self, script: &Script, input: &str) -> Traced<String> {
        self.nested(|tracer| tracer.isolated(|tracer| tracer.script(script, input)))
    }

    fn script(&mut self, script: &Script, input: &str) -> Traced<String> {
        let mut output = String::new();
        // Any command may be the one that reads the input, but only the first gets a long one whole.
        let summary = (input.len() > 256).then(|| (Origin::of(input) | Origin::COMPUTED).text());
        for (place, pipeline) in script.iter().enumerate() {
            let forks = pipeline.background || pipeline.stages.len() > 1;
            self.forks += usize::from(forks);
            let mut flow = summary.as_deref().filter(|_| place > 0).unwrap_or(input).to_owned();
            for stage in &pipeline.stages {
                flow =
                    if forks { self.isolated(|tracer| tracer.stage(stage, &flow))? } else { self.stage(stage, &flow)? };
            }
            self.forks -= usize::from(forks);
            output += &flow;
        }
        Ok(output)
    }

    fn stage(&mut self, stage: &Stage, input: &str) -> Traced<String> {
        self.spend(WORK_PER_COMMAND + input.len())?;
        let mut redirected = None;
        for (kind, word) in stage.redirects.iter().filter(|(kind, _)| *kind != Redirect::Write) {
            let text = self.joined(word, input)?;
            redirected = Some(if *kind == Redirect::Read { self.read(&text)? } else { text });
        }
        let output = self.command(&stage.command, redirected.as_deref().unwrap_or(input))?;
        // It may be standard error that goes to the file, so the output flows on as well.
        for (_, word) in stage.redirects.iter().filter(|(kind, _)| *kind == Redirect::Write) {
            let path = self.joined(word, &output)?;
            self.detector.redirection(&path, &output);
            self.write(&path, &output)?;
        }
        Ok(output)
    }

    fn read(&mut self, path: &str) -> Traced<String> {
        let content = match self.files.get(&places::resolve(&self.detector.folder, path)) {
            Some(content) => content.clone(),
            None => self.detector.content_origin(path).text(),
        };
        self.spend(content.len())?;
        self.detector.findings.may_change |= Origin::of(&content).has(Origin::DOWNLOAD);
        Ok(content)
    }

    fn write(&mut self, path: &str, content: &str) -> Traced<()> {
        self.spend(content.len())?;
        let path = places::resolve(&self.detector.folder, path);
        if !path.starts_with("/dev/") {
            *self.files.entry(path).or_default() += &unknown::saved(content);
        }
        Ok(())
    }

    fn command(&mut self, command: &Command, input: &str) -> Traced<String> {
        match command {
            Command::Simple(words) => self.simple(words, input),
            Command::Group(script) => self.nested(|tracer| tracer.script(script, input)),
            Command::Subshell(script) => self.subshell(script, input),
            Command::While(script) => self.nested(|tracer| tracer.while_loop(script, input)),
            Command::For { variable, values, body } => {
                let name = self.joined(variable, input)?;
                let mut values = self.fields(values, input)?;
                if values.is_empty() || self.work > WORK_FOR_LOOPS || values.len() > 32 {
                    values = vec![Origin::of_all(&values).text()];
                }
                let mut output = String::new();
                for value in values {
                    self.set(&name, value);
                    output += &self.nested(|tracer| tracer.script(body, input))?;
                }
                Ok(output)
            }
            Command::Function { name, body } => {
                let name = self.joined(name, input)?;
                self.functions.insert(name.clone(), Rc::clone(body));
                // A function may be called in ways that the gate can't see.
                self.isolated(|tracer| tracer.function(&name, body, &[Origin::PLAIN.text()], ""))?;
                Ok(String::new())
            }
        }
    }

    fn while_loop(&mut self, script: &Script, input: &str) -> Traced<String> {
        let condition = script.first().and_then(|pipeline| pipeline.stages.first()).map(|stage| &stage.command);
        let is_endless = matches!(condition, Some(Command::Simple(words))
            if matches!(words.first().and_then(shell::bare), Some("true" | ":")));
        let only_forks = script.len() > 1 && script[1..].iter().all(|pipeline| pipeline.background);
        let was_endless = std::mem::replace(&mut self.is_endless, is_endless && only_forks);
        let output = self.script(script, input)?;
        self.is_endless = was_endless;
        Ok(output)
    }

    fn simple(&mut self, words: &[Word], input: &str) -> Traced<String> {
        let is_assignment =
            |word: &&Word| matches!(word.first(), Some(Part::Bare(text)) if shell::assignment(text).is_some());
        let (assignments, words) = words.split_at(words.iter().take_while(is_assignment).count());
        let mut argv = Vec::new();
        let declares = words.first().and_then(shell::bare).is_some_and(launch::declares_variables);
        for word in words {
            if declares && is_assignment(&word) {
                argv.push(self.joined(word, input)?);
            } else {
                argv.extend(self.fields(std::slice::from_ref(word), input)?);
            }
        }
        let changes = self.undo.len();
        for word in assignments {
            let text = self.joined(word, input)?;
            self.assign(&text);
        }
        let output = self.launch(&argv, input)?;
        if !argv.is_empty() && !assignments.is_empty() && argv[0] != "read" {
            self.restore(changes);
        }
        Ok(output)
    }

    fn function(&mut self, name: &str, body: &Stage, args: &[String], input: &str) -> Traced<String> {
        if let Some(running) = self.running.iter_mut().find(|running| running.name == name) {
            running.forked_calls += usize::from(self.forks > running.forks_at_start);
            match running.forked_calls {
                0 => {}
                1 => self.detector.findings.flag("destruction: a function starts copies of itself", name),
                _ => self.detector.findings.deny("it is a fork bomb", name),
            }
            return Ok(Origin::PLAIN.text());
        }
        self.running.push(RunningFunction { name: name.into(), forks_at_start: self.forks, forked_calls: 0 });
        let output = self.with_arguments(args, |tracer| tracer.stage(body, input))?;
        self.running.pop();
        Ok(output)
    }

    /// Sets `$1` to `$9` and `$@` for a while.
    fn with_arguments(&mut self, args: &[String], follow: impl FnOnce(&mut Self) -> Traced<String>) -> Traced<String> {
        let earlier = self.set_arguments(args);
        let output = follow(self)?;
        for (name, value) in earlier {
            self.set(name, value.unwrap_or_else(|| Origin::UNSET.text()));
        }
        Ok(output)
    }

    fn set_arguments(&mut self, args: &[String]) -> Vec<(&'static str, Option<String>)> {
        let all = [("@", args.join(" ")), ("*", args.join(" "))];
        let each = args.iter().cloned().chain(std::iter::repeat(Origin::PLAIN.text()));
        let numbered = ["1", "2", "3", "4", "5", "6", "7", "8", "9"].into_iter().zip(each);
        let mut earlier = Vec::new();
        for (name, value) in numbered.chain(all) {
            let old = self.variables.get(name).cloned();
            self.work += old.as_ref().map_or(0, String::len);
            earlier.push((name, old));
            self.set(name, value);
        }
        earlier
    }
}
