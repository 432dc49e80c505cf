//! Scripts for `source-file -`, and the one function that quotes for tmux. Argv is too short, and shows in `ps`.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// `word` as one word of a tmux script. In double quotes, tmux expands `$` and `~`, and drops blanks and comments after a
/// line break. Octal escapes survive whatever they hold, but make a nested command several times as long.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    let mut out = String::from('"');
    for &byte in word.as_ref().as_bytes() {
        if (b' '..b'~').contains(&byte) && !b"\"\\$".contains(&byte) {
            out.push(char::from(byte));
        } else {
            let _ = write!(out, "\\{byte:03o}");
        }
    }
    out + "\""
}

/// One command, or several in a chain.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Line(String);

pub fn words<W: AsRef<OsStr>>(words: impl IntoIterator<Item = W>) -> Line {
    Line(words.into_iter().map(quote).collect::<Vec<_>>().join(" "))
}

/// A command from words of any type that can be displayed.
macro_rules! tmux {
    ($($word:expr),+ $(,)?) => { $crate::sys::tmux::script::words([$($word.to_string()),+]) };
}
pub(crate) use tmux;

impl Line {
    /// `next` runs only if this succeeded.
    pub fn then(mut self, next: Line) -> Line {
        if !self.0.is_empty() && !next.0.is_empty() {
            self.0.push_str(" ; ");
        }
        Line(self.0 + &next.0)
    }

    pub fn with<W: AsRef<OsStr>>(self, more: impl IntoIterator<Item = W>) -> Line {
        Line(format!("{} {}", self.0, words(more).0))
    }

    /// With a command as its next argument.
    pub fn with_command(self, command: Line) -> Line {
        self.with([command.0])
    }

    /// Runs only if each format has the given value for `target`. The test and the commands are one step of the server.
    pub fn only_if(self, target: impl ToString, facts: &[(&str, &str)], otherwise: Option<Line>) -> Line {
        let plain = |value: &str| value.replace('#', "##").replace(',', "#,").replace('}', "#}");
        let (formats, values): (Vec<_>, Vec<_>) =
            facts.iter().map(|(format, value)| (format!("#{{{format}}}"), plain(value))).unzip();
        let test = format!("#{{==:{},{}}}", formats.join("/"), values.join("/"));
        words(
            ["if-shell".into(), "-F".into(), "-t".into(), target.to_string(), test, self.0]
                .into_iter()
                .chain(otherwise.map(|line| line.0)),
        )
    }
}

/// A path as the argument of a command that expands formats in it.
pub fn literal_path(path: &Path) -> std::ffi::OsString {
    use std::os::unix::ffi::OsStringExt;
    let pieces: Vec<&[u8]> = path.as_os_str().as_bytes().split(|&byte| byte == b'#').collect();
    std::ffi::OsString::from_vec(pieces.join(&b"#{a:35}"[..]))
}

/// Pipes a pane's output to a shell line, which must write nothing: its output would be typed into the pane.
pub fn pipe_pane(pane: impl ToString, shell_line: &str) -> Line {
    // pipe-pane expands the line with strftime first, and then as a format.
    let line = literal_path(Path::new(&shell_line.replace('%', "%%")));
    // Only with -I does tmux read from the pipe, and so close it as soon as the command ends.
    tmux!("pipe-pane", "-I", "-O", "-t", pane).with([line])
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Script {
    server: Option<i32>,
    lines: Vec<Line>,
    new_session_in: Option<PathBuf>,
}

impl Script {
    /// Ids start again at 0 in a new server, so a script runs only in the server that was observed.
    pub fn for_server(pid: Option<i32>) -> Script {
        Script { server: pid, lines: Vec::new(), new_session_in: None }
    }

    pub fn line(&mut self, line: Line) {
        self.lines.extend(Some(line).filter(|line| !line.0.is_empty()));
    }

    /// The script makes a session, and with it perhaps the server. Its folder is taken from the client.
    pub fn makes_session_in(&mut self, folder: &Path) {
        self.new_session_in = Some(folder.to_owned());
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub(super) fn new_session_in(&self) -> Option<&Path> {
        self.new_session_in.as_deref()
    }

    /// Extra time for a long script.
    pub(super) fn extra_time(&self) -> Duration {
        Duration::from_millis(self.lines.iter().map(|line| line.0.len() as u64).sum::<u64>() / 10)
    }

    /// If ensemble dies while it writes this, the missing `%endif` keeps tmux from running half a command.
    pub(super) fn text(&self) -> String {
        let test = self.server.map_or("1".to_owned(), |pid| format!("#{{==:#{{pid}},{pid}}}"));
        let lines: Vec<&str> = self.lines.iter().map(|line| line.0.as_str()).collect();
        format!("%if \"{test}\"\n{}\n%endif\n", lines.join("\n"))
    }
}
