//! A session as a manifest's text.

use std::path::Path;

use super::agent::{self, Agent};
use super::layout::{self, Layout, Strip};
use super::names::{self, Names};
use super::notes::Notes;
use super::session::{Environment, Folder, Pane, Session};
use crate::base::shell::first_program;
use crate::base::text::list;
use crate::model::tmux_names::is_socket_name;
use crate::ops::init::literal;

/// The pane types its arguments into itself, as tmuxinator and tmuxp do from outside. So aliases work, Ctrl-C leaves
/// a prompt, and a command after `ssh` reaches the other machine. The line break keeps tmux from eating a final `;`.
const TYPE_ARGUMENTS: &str = r#"for line; do tmux send-keys -t "$TMUX_PANE" -l -- "$line
"; done"#;
const USER_SHELL: &str = r#"exec "${SHELL:-sh}""#;
const SHELL_ROLE_COMMENT: &str = "\
# Your shell, with each of an agent's `args` typed into it. It stays open when they have ended.
# For a process that ensemble watches and can restart, give the agent a `command` in place of `role` and `args`.";
const MAX_LINE: usize = 100;

pub struct Written {
    pub text: String,
    pub agents: Vec<ConvertedAgent>,
}

#[derive(Debug, serde::Serialize)]
pub struct ConvertedAgent {
    pub name: String,
    pub window: String,
    /// `None` for a plain process.
    pub kind: Option<&'static str>,
}

pub fn manifest(session: &Session, user_shell: &Path, notes: &mut Notes) -> Written {
    let mut writer = Writer { session, text: String::new(), uses_shell_role: false };
    let (mut window_names, mut agent_names, mut agents) = (Names::default(), Names::for_agents(), Vec::new());
    for window in &session.windows {
        let window_name = window_names.claim(window.name.as_ref(), "window", notes);
        let mut names = Vec::new();
        for pane in &window.panes {
            let agent = agent::recognise(pane, user_shell, notes);
            let kind = agent.as_ref().map(|agent| agent.kind);
            let fallback = match kind {
                _ if window.panes.len() == 1 && window.name.is_some() => window_name.clone(),
                Some(kind) => kind.to_owned(),
                None => program_name(pane).unwrap_or("shell".to_owned()),
            };
            let name = agent_names.claim(pane.title.as_ref(), &fallback, notes);
            writer.table(&format!("agents.{name}"));
            match agent {
                Some(agent) => writer.agent(&agent),
                None => writer.plain_process(pane),
            }
            names.push(name.clone());
            agents.push(ConvertedAgent { name, window: window_name.clone(), kind });
        }
        writer.table(&format!("windows.{window_name}"));
        writer.layout(&layout::of_window(window, notes), &names);
    }
    let windows = std::mem::take(&mut writer.text);
    writer.shared_tables(notes);
    Written { text: writer.text + &windows, agents }
}

fn program_name(pane: &Pane) -> Option<String> {
    let program = first_program(&pane.shell.as_ref().or(pane.commands.last().filter(|_| pane.has_own_commands))?.text)?;
    names::valid(program.rsplit('/').next()?)
}

fn string(text: &str) -> String {
    let is_plain = !text.contains("'''") && !text.contains(|c: char| c.is_control() && c != '\n');
    if is_plain && text.contains('\n') { format!("'''\n{text}'''") } else { toml::Value::from(text).to_string() }
}

fn array<S: AsRef<str>>(items: &[S]) -> String {
    let items: Vec<String> = items.iter().map(|item| string(&literal(item.as_ref()))).collect();
    let line = format!("[{}]", list(&items));
    if line.len() <= MAX_LINE || items.len() == 1 { line } else { format!("[\n  {},\n]", items.join(",\n  ")) }
}

/// A command that starts `shell`, and has its own arguments typed into that.
fn typing_command(shell: &str) -> String {
    format!(r#"["sh", "-c", {}, "sh"]"#, string(&literal(&format!("{TYPE_ARGUMENTS}\n{shell}"))))
}

struct Writer<'a> {
    session: &'a Session,
    text: String,
    uses_shell_role: bool,
}

impl Writer<'_> {
    fn table(&mut self, name: &str) {
        self.text += &format!("\n[{name}]\n");
    }

    fn key(&mut self, key: &str, toml: &str) {
        self.text += &format!("{key} = {toml}\n");
    }

    fn text_key(&mut self, key: &str, text: &str) {
        self.key(key, &string(&literal(text)));
    }

    fn shared_tables(&mut self, notes: &mut Notes) {
        let session = self.session;
        match &session.name {
            Some(name) if names::valid(&name.text).is_some() && !name.text.contains('$') => {
                self.text += "\n";
                self.text_key("name", &Names::default().claim(Some(name), "", notes));
            }
            Some(name) => notes.add(name.line, &name.text, "it can't be a team's name, so the folder's is used"),
            None => {}
        }
        match &session.socket {
            Some(socket) if is_socket_name(&socket.text) => {
                self.table("tmux");
                self.text_key("socket", &socket.text);
            }
            Some(socket) => {
                notes.add(socket.line, &socket.text, "a socket's name has letters, digits, `_`, `-` and `.`")
            }
            None => {}
        }
        if !session.folder.path.is_empty() || !session.env.is_empty() {
            self.table("defaults");
            self.folder(&session.folder, &Folder::default());
            self.env(&session.env);
        }
        if self.uses_shell_role {
            self.text += &format!("\n{SHELL_ROLE_COMMENT}");
            self.table("roles.shell");
            self.key("command", &typing_command(USER_SHELL));
        }
    }

    fn agent(&mut self, agent: &Agent) {
        let flags = &agent.flags;
        self.text_key("kind", agent.kind);
        if let Some(command) = &agent.command {
            self.key("command", &array(command));
        }
        if let Some(model) = &flags.model {
            self.text_key("model", model);
        }
        if let Some(level) = flags.permissions {
            self.text_key("permissions", &level.to_string());
        }
        if !flags.args.is_empty() {
            self.key("args", &array(&flags.args));
        }
        self.folder(&agent.folder, &self.session.folder);
        self.env(&agent.env);
        if let Some(prompt) = &flags.prompt {
            self.text_key("prompt", prompt);
        }
    }

    fn plain_process(&mut self, pane: &Pane) {
        match &pane.shell {
            Some(shell) if pane.commands.is_empty() => self.text_key("command", &shell.text),
            Some(shell) => self.key("command", &typing_command(&shell.text)),
            None => {
                self.uses_shell_role = true;
                self.text_key("role", "shell");
            }
        }
        if !pane.commands.is_empty() {
            let lines: Vec<&str> = pane.commands.iter().map(|line| line.text.trim_end_matches('\n')).collect();
            self.key("args", &array(&lines));
        }
        self.folder(&pane.folder, &self.session.folder);
        self.env(&pane.env);
    }

    fn folder(&mut self, folder: &Folder, default: &Folder) {
        if folder != default {
            self.text_key("cwd", if folder.path.is_empty() { "." } else { &folder.path });
        }
    }

    fn env(&mut self, env: &Environment) {
        for (name, template) in env {
            let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            self.key(&format!("env.{}", if is_bare { name.clone() } else { string(name) }), &string(template));
        }
    }

    fn layout(&mut self, layout: &Layout, names: &[String]) {
        let (key, sizes, strips): (_, _, &[Strip]) = match layout {
            Layout::Columns(strips) => ("columns", "widths", strips),
            Layout::Rows(strips) => ("rows", "heights", strips),
            Layout::Preset(preset) => {
                self.key("panes", &array(names));
                if names.len() > 1 {
                    self.text_key("layout", preset.name());
                }
                return;
            }
        };
        self.key(key, &format!("[{}]", list(strips.iter().map(|strip| array(&names[strip.panes.clone()])))));
        self.key(sizes, &format!("[{}]", list(strips.iter().map(|strip| strip.percent))));
    }
}
