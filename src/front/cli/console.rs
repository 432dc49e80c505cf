//! Standard output for results; standard error for progress, warnings and errors.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::args::Format;
use crate::base::error::{Error, Exit};
use crate::base::names::AgentName;
use crate::base::text::{one_line, without_controls};
use crate::engine::converge::Listener;
use crate::front::output;
use crate::model::secrets::Redacted;
use crate::ops::Watcher;
use crate::ops::apply::Proposal;
use crate::plan::verdict::{Finding, Standing, Verdict};
use crate::report::{self, BOLD, GREY, RED, YELLOW, outcome, paint};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];

/// The first failure to write to standard output. Nothing is written after it, so the output has no gap.
static WRITE_FAILURE: OnceLock<io::Error> = OnceLock::new();

/// A failed write is no reason to leave a team half applied, so it is only noted. `finish` reports it.
pub fn print(text: impl Display) {
    try_print(text);
}

/// `print`, for a command that follows something. False once there is no point in printing more.
pub fn try_print(text: impl Display) -> bool {
    match anstream::AutoStream::choice(&io::stdout()) {
        anstream::ColorChoice::Never => write_out(&output::text(anstream::adapter::strip_str(&text.to_string()))),
        _ => write_out(&output::text(text)),
    }
}

pub fn print_json(document: &impl serde::Serialize) {
    write_out(&output::pretty_json(document));
}

/// Like `try_print`, for one document of a stream.
pub fn print_json_line(document: &impl serde::Serialize) -> bool {
    write_out(&output::json(document))
}

/// This bypasses the standard library's handle, which hides the error of a descriptor that is not open for writing.
fn write_out(line: &Redacted) -> bool {
    let text = format!("{line}\n");
    let (stdout, mut rest) = (io::stdout().lock(), text.as_bytes());
    while !rest.is_empty() && WRITE_FAILURE.get().is_none() {
        match nix::unistd::write(&stdout, rest) {
            Ok(0) => note_write_failure(io::ErrorKind::WriteZero.into()),
            Ok(written) => rest = &rest[written..],
            Err(Errno::EINTR) => {}
            // Another user of the same pipe or terminal has made it non-blocking.
            Err(Errno::EAGAIN) => _ = poll(&mut [PollFd::new(stdout.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE),
            Err(error) => note_write_failure(error.into()),
        }
    }
    WRITE_FAILURE.get().is_none()
}

/// For code that writes to standard output by other means than `print`.
pub fn note_write_failure(error: io::Error) {
    let _ = WRITE_FAILURE.set(error);
}

/// Reports output that was lost, and returns the command's final status. A pipe that its reader, such as `head`, has
/// closed is not a failure.
pub fn finish(exit: Exit) -> Exit {
    match WRITE_FAILURE.get() {
        Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            print_error(
                &Error::failed(format!("cannot write to standard output: {error}"))
                    .hint("only the output is lost; whatever the command changed stays changed"),
            );
            exit.max(Exit::Failed)
        }
        _ => exit,
    }
}

pub fn eprint(text: impl Display) {
    write_err(anstream::stderr(), &output::text(format_args!("{text}\n")));
}

fn write_err(mut stderr: impl Write, text: &Redacted) {
    let _ = stderr.write_all(text.as_bytes());
}

/// Standard error for `--verbose`. The logger writes each record in one call, so no secret is split.
pub struct TraceWriter;

impl Write for TraceWriter {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        write_err(io::stderr(), &output::text(String::from_utf8_lossy(record)));
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// For output whose colours do not depend on being a terminal.
pub fn wants_colour() -> bool {
    match anstream::ColorChoice::global() {
        anstream::ColorChoice::Auto => std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        choice => choice != anstream::ColorChoice::Never,
    }
}

pub fn print_error(error: &Error) {
    let general = error.hints.is_empty().then(|| general_hint(error));
    let hints = error.hints.iter().map(String::as_str).chain(general);
    let hints: String = hints.map(|hint| format!("\n  {} {}", paint(BOLD, "hint:"), without_controls(hint))).collect();
    let detail = error.detail.as_ref().map_or("", |detail| &detail.text);
    eprint(format!("{detail}{} {}{hints}", paint(RED.bold(), "error:"), without_controls(&error.message)));
}

/// The next step for an error whose source knows none, such as a failure of the system.
fn general_hint(error: &Error) -> &'static str {
    match error.exit {
        _ if error.detail.is_some() => "mend what is marked above; `ensemble validate` checks the manifest again",
        Exit::Usage => "check the command's arguments; `ensemble help COMMAND` describes them",
        Exit::Interrupted => "run the command again to finish it",
        _ => {
            "`ensemble status` shows how the team stands, `ensemble doctor` checks this machine, and -v traces a command"
        }
    }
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
        write_err(io::stderr(), &output::text(lines.iter().fold(erase, |text, line| text + line + "\n")));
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
            // An agent's initial state is not progress. The plan and the result already show it.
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
