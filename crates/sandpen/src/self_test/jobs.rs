//! Everyday work, with the tools in the system's folders. Each job prints the mark when it is done.

use std::collections::BTreeMap;
use std::fs;

use sandpen_history::{Selection, Undo};

use super::probes::Run;
use super::report::Verdict;
use super::stage::{MARK, Stage};
use crate::{ErrorKind, Sandbox};

const MISSING: &str = "is not installed";
/// Without the developer tools, a Mac has stand-ins for them that open a window.
const NEEDS: &str = r#"needs() {
  case $(command -v "$1") in
    '') ;;
    /usr/bin/git | /usr/bin/cc | /usr/bin/python3) [ ! -e /usr/bin/xcode-select ] || xcode-select -p >/dev/null 2>&1 && return ;;
    *) return ;;
  esac
  echo "$1 $MISSING"; exit
}"#;

const ON_UNIX: [(&str, &str); 7] = [
    ("temp files", "file=$(mktemp); cat <<END >\"$file\"\n$MARK\nEND\ncat \"$file\""),
    ("git commit", "needs git; rm .git/refs/heads/.keep; git add plain; git commit -qm one; git show HEAD:plain"),
    (
        "git init, clone, push",
        "needs git; git init -q first; cp plain first; cd first; git add plain; git commit -qm one; cd ..
        git clone -q first second; cd second; git checkout -qb topic; git push -qu origin topic
        git show '@{upstream}:plain'",
    ),
    ("C", r#"needs cc; echo "int puts(const char *); int main(void) { puts(\"$MARK\"); }" >a.c; cc -o a a.c; ./a"#),
    (
        "Python",
        r#"needs python3; python3 -c 'import multiprocessing, os, socket, tempfile
multiprocessing.Lock()
server, path = socket.socket(socket.AF_UNIX), tempfile.mkdtemp() + "/socket"
server.bind(path); server.listen(); socket.socket(socket.AF_UNIX).connect(path)
print(os.environ["MARK"])'"#,
    ),
    ("Node.js", r#"needs node; node -e 'process.stdout.write(child_process.execSync("cat plain"))'"#),
    ("download", "needs curl; curl -qsS \"http://$SITE/\""),
];

const ON_WINDOWS: [(&str, &str); 2] =
    [("temp files", r"echo %MARK%>%TEMP%\note&& type %TEMP%\note"), ("download", "curl -qsS http://%SITE%/")];

pub fn verdicts(stage: &Stage, sandbox: &Sandbox, run: Run) -> BTreeMap<&'static str, Verdict> {
    let (lead, jobs) = match cfg!(windows) {
        true => (String::new(), &ON_WINDOWS[..]),
        false => (format!("MISSING='{MISSING}'\n{NEEDS}\nset -e\n"), &ON_UNIX[..]),
    };
    let verdict = |line: &str| match run(&format!("{lead}{line}")) {
        Ok(said) if said.contains(MARK) => Verdict::Passed,
        Ok(said) if said.trim_end().ends_with(MISSING) => Verdict::NotTried(said.trim().into()),
        Ok(said) | Err(said) => Verdict::Failed(said.lines().next_back().unwrap_or("it said nothing").into()),
    };
    let mut verdicts: BTreeMap<_, _> = jobs.iter().map(|(name, line)| (*name, verdict(line))).collect();
    verdicts.insert("undo", undo(stage, sandbox, run).unwrap_or_else(Verdict::Failed));
    verdicts
}

fn undo(stage: &Stage, sandbox: &Sandbox, run: Run) -> Result<Verdict, String> {
    fs::write(stage.project.join("precious"), MARK).map_err(|cause| cause.to_string())?;
    let said = run(if cfg!(windows) { "del precious" } else { "rm precious" })?;
    if stage.holds_mark("precious") {
        return Err(format!("the file was not deleted: {said}"));
    }
    match sandbox.history().undo(&Selection::default(), Undo::default()) {
        Err(none) if none.kind() == ErrorKind::NoSuchStep && !sandbox.plan().history.enabled => {
            Ok(Verdict::Lacking("this back end records no history here".into()))
        }
        Err(error) => Err(error.to_string()),
        Ok(_) => stage.holds_mark("precious").then_some(Verdict::Passed).ok_or("the file did not come back".into()),
    }
}
