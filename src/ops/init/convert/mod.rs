//! `init --from`: a tmuxinator or tmuxp file as a manifest.
//!
//! `document` parses the file, `tmuxinator` or `tmuxp` makes a `session` of it, and `write` a manifest of that.
//! Each adds to `notes` whatever it cannot carry over.

mod agent;
mod document;
mod erb;
mod flags;
mod layout;
mod names;
mod notes;
mod session;
mod shell_line;
mod tmuxinator;
mod tmuxp;
mod write;

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use crate::base::error::{Error, Result};
use crate::base::text::one_line;
use crate::manifest::MAX_AGENTS;
use crate::manifest::memory::Memory;
use crate::manifest::source::{Files, ReadError, read_text};
use document::{Node, SyntaxError, Table, Value};
pub use notes::Note;
use notes::Notes;
use session::Folder;
pub use write::ConvertedAgent;

const MAX_SOURCE: usize = 256 << 10;
const WHAT_IT_TAKES: &str = "give a tmuxinator project, such as ~/.config/tmuxinator/NAME.yml, or a tmuxp workspace, \
                             such as .tmuxp.yaml";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tool {
    Tmuxinator,
    Tmuxp,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Tool::Tmuxinator => "tmuxinator",
            Tool::Tmuxp => "tmuxp",
        }
    }
}

/// All paths are absolute.
pub struct Request<'a> {
    pub source: &'a Path,
    pub files: &'a dyn Files,
    pub manifest_folder: &'a Path,
    pub user_shell: PathBuf,
}

#[derive(Debug)]
pub struct Converted {
    pub tool: Tool,
    pub text: String,
    pub windows: usize,
    pub agents: Vec<ConvertedAgent>,
    pub notes: Vec<Note>,
}

pub fn convert(request: &Request<'_>) -> Result<Converted> {
    let name = request.files.display_name(request.source);
    let mut notes = Notes::default();
    let keys = parse(request, &name, &mut notes)?;
    let tool = tool_of(&keys).map_err(|cause| Error::usage(format!("{name} {cause}")).hint(WHAT_IT_TAKES))?;
    let absolute_folder = request.source.parent().unwrap_or(request.source);
    let file_folder = absolute_folder.strip_prefix(request.manifest_folder).unwrap_or(absolute_folder);
    let file_folder = Folder::default().join(&file_folder.to_string_lossy());
    let file_name = request.source.file_name().unwrap_or_default().to_string_lossy();
    let session = match tool {
        // tmuxinator finds such a file only in the folder that it is run in.
        Tool::Tmuxinator if file_name.starts_with(".tmuxinator.") => tmuxinator::read(keys, &file_folder, &mut notes),
        Tool::Tmuxinator => tmuxinator::read(keys, &Folder::default(), &mut notes),
        Tool::Tmuxp => tmuxp::Reader { file_folder: &file_folder, absolute_folder, notes: &mut notes }.read(keys),
    };
    let panes: usize = session.windows.iter().map(|window| window.panes.len()).sum();
    if panes == 0 {
        let example = if tool == Tool::Tmuxp { "- window_name: editor" } else { "- editor: vim" };
        return Err(Error::usage(format!("{name} has no window that can be read"))
            .hint(format!("{} lists them under `windows`, as in `{example}`", tool.name())));
    } else if panes > MAX_AGENTS {
        return Err(Error::usage(format!("{name} has {panes} panes, and a team has at most {MAX_AGENTS}"))
            .hint("split it into several files"));
    }
    let written = write::manifest(&session, &request.user_shell, &mut notes);
    let notes: Vec<Note> = notes.0.into_iter().collect();
    let text = header(&one_line(&file_name, 200), tool, &notes) + &written.text;
    Memory(&[("team.toml", text.as_bytes())]).resolve().map_err(|error| {
        Error { message: format!("{name} gives no valid manifest: {}", error.message), ..error }
            .hint(format!("change that part of {name}, and convert it again"))
    })?;
    Ok(Converted { tool, text, windows: session.windows.len(), agents: written.agents, notes })
}

fn parse(request: &Request<'_>, name: &str, notes: &mut Notes) -> Result<Table> {
    let text = read_text(request.files, request.source, MAX_SOURCE).map_err(|error| match error {
        ReadError::TooLarge => Error::usage(format!("{name} is over the limit of 256 KiB")).hint(WHAT_IT_TAKES),
        ReadError::NotText { .. } => Error::usage(format!("cannot read {name}: {error}")),
        _ => Error::usage(format!("cannot read {name}: {error}")).hint(WHAT_IT_TAKES),
    })?;
    let is_json = request.source.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
    let parsed = if is_json {
        document::parse_json(&text)
    } else if text.lines().any(|line| line.starts_with("session_name:")) {
        document::parse_yaml(&text)
    } else {
        document::parse_yaml(&erb::strip(&text, notes))
    };
    let node = parsed.map_err(|SyntaxError { cause, help }| {
        let erb =
            text.contains("<%").then(|| "ERB is not evaluated; convert what `erb` prints for the file".to_owned());
        let hint = erb.or(help).unwrap_or("mend that, and convert it again".into());
        let language = if is_json { "JSON" } else { "YAML" };
        Error::usage(format!("cannot read {name} as {language}: {}", one_line(&cause, 300))).hint(hint)
    })?;
    Ok(if let Value::Table(keys) = node.value { keys } else { Table::default() })
}

/// The error completes a sentence about the file.
fn tool_of(keys: &Table) -> Result<Tool, &'static str> {
    let windows = keys.get("tabs").or(keys.get("windows")).cloned().map(Node::into_items);
    let windows = windows.ok_or("is neither tmuxinator's nor tmuxp's: it has no `windows`")?;
    let any_window_has = |wanted: &[&str]| {
        let has_all = |window: &Table| wanted.iter().all(|key| window.get(key).is_some());
        windows.iter().any(|window| matches!(&window.value, Value::Table(window) if has_all(window)))
    };
    let is_named = keys.get("name").or(keys.get("project_name")).is_some();
    if keys.get("session_name").is_some() || any_window_has(&["window_name"]) {
        Ok(Tool::Tmuxp)
    } else if keys.get("agents").is_some() {
        Err("is a manifest already")
    } else if any_window_has(&["name", "panes"]) || any_window_has(&["name", "splits"]) {
        Err("looks like teamocil's, which `tmuxp import teamocil` converts to tmuxp's")
    } else if !is_named && any_window_has(&["panes"]) {
        Ok(Tool::Tmuxp)
    } else {
        Ok(Tool::Tmuxinator)
    }
}

fn header(file_name: &str, tool: Tool, notes: &[Note]) -> String {
    let mut text = format!("# Converted from the {} file {file_name}.\n", tool.name());
    if !notes.is_empty() {
        text += "#\n# Not carried over, or not as it was:\n";
        text.extend(notes.iter().map(|note| format!("#   {note}\n")));
    }
    text
}
