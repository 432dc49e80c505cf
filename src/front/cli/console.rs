//! Standard output for results; standard error for progress, warnings and errors.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::time::Instant;

use super::args::Format;
use crate::base::error::Error;
use crate::base::names::AgentName;
use crate::base::text::{one_line, without_controls};
use crate::engine::converge::Listener;
use crate::ops::Watcher;
use crate::ops::apply::Proposal;
use crate::plan::verdict::{Finding, Standing, Verdict};
use crate::report::{self, BOLD, GREY, RED, YELLOW, outcome, paint};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];

/// A closed pipe or terminal is no reason to leave a team half applied, so failed writes are ignored.
pub fn print(text: impl Display) {
    let _ = anstream::stdout().write_all(format!("{text}\n").as_bytes());
}

pub fn print_json(document: &impl serde::Serialize) {
    let _ = std::io::stdout().write_all((serde_json::to_string_pretty(document).unwrap_or_default() + "\n").as_bytes());
}

pub fn eprint(text: impl Display) {
    let _ = anstream::stderr().write_all(format!("{text}\n").as_bytes());
}

/// For output whose colours do not depend on being a terminal.
pub fn wants_colour() -> bool {
    match anstream::ColorChoice::global() {
        anstream::ColorChoice::Auto => std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        choice => choice != anstream::ColorChoice::Never,
    }
}

pub fn print_error(error: &Error) {
    let hints: String =
        error.hints.iter().map(|hint| format!("\n  {} {}", paint(BOLD, "hint:"), without_controls(hint))).collect();
    let detail = error.detail.as_ref().map_or("", |detail| &detail.text);
    eprint(format!("{detail}{} {}{hints}", paint(RED.bold(), "error:"), without_controls(&error.message)));
}

pub fn format_conflict() -> Error {
    Error::usage("--json and --format ask for different formats").hint("give one of them")
}

/// Live lines on a terminal, and a plain line for each change anywhere else.
pub struct Console {
    pub json: bool,
    pub markdown: bool,
    /// The terminal's columns and rows, if lines can be redrawn.
    live: Option<(usize, usize)>,
    drawn: usize,
    told: HashMap<AgentName, Finding>,
    started: Instant,
}

impl Console {
    pub fn new(json: bool, is_tracing: bool) -> Console {
        let stderr = std::io::stderr();
        let can_redraw = stderr.is_terminal()
            && !is_tracing
            && anstream::AutoStream::choice(&stderr) != anstream::ColorChoice::Never;
        let size = terminal_size::terminal_size_of(&stderr)
            .map_or((80, 24), |(width, height)| (width.0.into(), height.0.into()));
        Console {
            json,
            markdown: false,
            live: can_redraw.then_some(size),
            drawn: 0,
            told: HashMap::new(),
            started: Instant::now(),
        }
    }

    pub fn choose_format(&mut self, format: Option<Format>) -> Result<(), Error> {
        if self.json && format.is_some_and(|format| format != Format::Json) {
            return Err(format_conflict());
        }
        (self.json, self.markdown) = (self.json || format == Some(Format::Json), format == Some(Format::Markdown));
        Ok(())
    }

    /// For a command whose output is not a plan and its progress.
    pub fn warnings_only(&mut self) -> impl Watcher {
        struct Warnings<'a>(&'a mut Console);
        impl Watcher for Warnings<'_> {}

        impl Listener for Warnings<'_> {
            fn progress(&mut self, _: &[Verdict]) {}
            fn warn(&mut self, warning: &str) {
                self.0.warn(warning);
            }
        }
        Warnings(self)
    }

    /// Takes the live lines off the screen.
    pub fn clear(&mut self) {
        self.redraw(&[]);
    }

    fn redraw(&mut self, lines: &[String]) {
        let erase = if self.drawn > 0 { format!("\x1b[{}A\r\x1b[J", self.drawn) } else { String::new() };
        let _ = std::io::stderr().write_all(lines.iter().fold(erase, |text, line| text + line + "\n").as_bytes());
        self.drawn = lines.len();
    }

    fn draw(&mut self, verdicts: &[Verdict], (columns, rows): (usize, usize)) {
        // Lines that wrap or scroll away could not be erased.
        let room = rows.saturating_sub(3).max(1);
        let shown: Vec<&Verdict> = verdicts
            .iter()
            .filter(|verdict| verdicts.len() <= room || verdict.finding.standing() != Standing::Proven)
            .take(room)
            .collect();
        let name_width = shown.iter().map(|verdict| verdict.agent.len()).max().unwrap_or(0).min(columns / 2);
        let frame = SPINNER[(self.started.elapsed().as_millis() / 80) as usize % SPINNER.len()];
        let cells = |verdict: &&Verdict| {
            let mut cells = outcome::line_cells(verdict);
            if verdict.finding.standing() == Standing::Pending {
                cells[0].1 = frame.to_string();
            }
            cells[1].1 = one_line(&cells[1].1, name_width);
            cells[2].1 = one_line(&cells[2].1, columns.saturating_sub(name_width + 8));
            cells
        };
        let mut lines: Vec<String> = report::aligned(&shown.iter().map(cells).collect::<Vec<_>>())
            .iter()
            .map(|line| format!("  {line}"))
            .collect();
        lines.extend(
            (shown.len() < verdicts.len()).then(|| paint(GREY, format!("  and {} more", verdicts.len() - shown.len()))),
        );
        self.redraw(&lines);
    }
}

impl Watcher for Console {
    fn planned(&mut self, proposal: &Proposal) {
        if !self.json {
            self.clear();
            print(if self.markdown { report::markdown::plan(proposal) } else { report::plan::text(proposal, false) });
        }
    }
}

impl Listener for Console {
    fn progress(&mut self, verdicts: &[Verdict]) {
        if let Some(size) = self.live {
            return self.draw(verdicts, size);
        }
        let mut lines = Vec::new();
        for Verdict { agent, finding } in verdicts {
            // How an agent stood before anything was done is no progress. The plan and the result tell that.
            if self
                .told
                .insert(agent.clone(), finding.clone())
                .is_some_and(|before| outcome::words(&before) != outcome::words(finding))
            {
                lines.push(format!("{agent}: {}", outcome::words(finding)));
            }
        }
        if !lines.is_empty() {
            eprint(lines.join("\n"));
        }
    }

    fn warn(&mut self, warning: &str) {
        self.clear();
        eprint(format!("{} {}", paint(YELLOW.bold(), "warning:"), without_controls(warning)));
    }
}
