//! What `sandpen run` says of denials and hints: some as they come, and the rest when the command has ended.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use sandpen::{Builder, Denial, DenialKind, Hint};

use crate::output::say;

pub const SCREENFUL: usize = 12;
/// A line that is older may have scrolled away, so a run that fails ends with it again.
const IN_SIGHT: Duration = Duration::from_secs(2);

/// The lines that have been said, and when.
#[derive(Clone, Default)]
pub struct Telling(Arc<Mutex<Vec<(String, Instant)>>>);

impl Telling {
    /// A program may retry a host for minutes, and a server waits for ever.
    pub fn watch(&self, builder: Builder) -> Builder {
        let (denials, hints) = (self.clone(), self.clone());
        builder.on_denial(move |denial| denials.tell_denial(denial)).on_hint(move |hint| hints.tell_hint(hint))
    }

    pub fn tell_denial(&self, denial: &Denial) {
        if matches!(denial.kind, DenialKind::Connect | DenialKind::Request)
            && !denial.harmless
            && !Path::new(&denial.target).is_absolute()
        {
            self.say_now(denial.to_string());
        }
    }

    pub fn tell_hint(&self, hint: &Hint) {
        self.say_now(hint.to_string());
    }

    fn say_now(&self, line: String) {
        let mut said = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if said.len() < SCREENFUL && !said.iter().any(|(known, _)| *known == line) && !is_screen_taken() {
            say(&line);
            said.push((line, Instant::now()));
        }
    }

    pub fn close<'a>(&self, denials: impl Iterator<Item = &'a Denial>, hints: &[Hint], failed: bool) {
        let said = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_news =
            |line: String| !said.iter().any(|(known, at)| *known == line && (!failed || at.elapsed() < IN_SIGHT));
        let once = |denial: &Denial| {
            let mut once = denial.clone();
            once.count = 1;
            once.to_string()
        };
        // Reads are traced to explain a failure.
        let matters = |denial: &&Denial| !denial.harmless && (failed || denial.kind != DenialKind::Read);
        let telling: Vec<_> = denials.filter(matters).filter(|denial| is_news(once(denial))).collect();
        telling.iter().take(SCREENFUL).for_each(say);
        if telling.len() > SCREENFUL {
            say(format!("and {} more denials; --report FILE lists them", telling.len() - SCREENFUL));
        }
        hints.iter().filter(|hint| is_news(hint.to_string())).for_each(say);
        let opens_home = |denial: &&Denial| {
            let folder = denial.fix.as_ref().and_then(|fix| fix.get(1));
            folder.is_some_and(|folder| std::env::home_dir().is_some_and(|home| home.starts_with(folder)))
        };
        if telling.iter().any(opens_home) {
            say(
                "a grant of the home opens all your files; it is narrower to make the path on the host, and grant only that",
            );
        }
    }
}

/// A program that has put the terminal in raw mode draws all of it. And with `tostop`, a write would stop this process.
#[cfg(unix)]
fn is_screen_taken() -> bool {
    use rustix::termios::{LocalModes, tcgetattr};
    let modes = tcgetattr(std::io::stderr()).map(|terminal| terminal.local_modes);
    modes.is_ok_and(|modes| !modes.contains(LocalModes::ICANON) || modes.contains(LocalModes::TOSTOP))
}

#[cfg(not(unix))]
fn is_screen_taken() -> bool {
    false
}
