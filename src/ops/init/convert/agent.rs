//! Recognises a pane that runs an agent program.

use std::path::Path;

use super::flags::{self, Flags};
use super::notes::{Located, Notes};
use super::session::{Environment, Folder, Pane};
use super::shell_line::{self, Command, Word};
use crate::manifest::env_file::is_variable_name;
use crate::model::kind::{Kind, built_in_names};
use crate::model::team::spec;
use crate::ops::init::literal;

const PACKAGE_RUNNERS: [&str; 4] = ["npx", "bunx", "pnpx", "pnpm"];
const PACKAGES: [(&str, &str); 6] = [
    ("@anthropic-ai/claude-code", "claude"),
    ("@openai/codex", "codex"),
    ("@google/gemini-cli", "gemini"),
    ("@github/copilot", "copilot"),
    ("@qwen-code/qwen-code", "qwen"),
    ("opencode-ai", "opencode"),
];
/// The words with which a command opens a block that later commands are part of.
const BLOCK_WORDS: [&str; 6] = ["if", "for", "while", "until", "case", "{"];

pub struct Agent {
    pub kind: &'static str,
    pub folder: Folder,
    pub env: Environment,
    /// In place of the kind's own.
    pub command: Option<Vec<String>>,
    pub flags: Flags,
}

/// The agent that the pane runs, if any. `user_shell` is the path of the shell that the pane's commands were written
/// for.
pub fn recognise(pane: &Pane, user_shell: &Path, notes: &mut Notes) -> Option<Agent> {
    let lines: Vec<&Located> = pane.shell.iter().chain(&pane.commands).collect();
    let commands: Vec<(&Located, Command<'_>)> = lines
        .iter()
        .flat_map(|&line| shell_line::commands(&line.text).into_iter().map(move |command| (line, command)))
        .collect();
    let (at, call) = commands.iter().enumerate().find_map(|(at, (_, command))| Some((at, Call::of(command)?)))?;
    let (line, kind) = (commands[at].0, Kind::resolve(call.kind, None)?);
    let mut before: Vec<&Command<'_>> = commands[..at].iter().map(|(_, command)| command).collect();
    let flags = match obstacle(&before, &commands[at].1) {
        Some(cause) => Err(cause),
        None if pane.shell.is_some() && !std::ptr::eq(line, lines[0]) => Err("the pane has a shell of its own".into()),
        None => flags::read(call.kind, &kind, call.arguments),
    };
    let flags = match flags {
        Ok(flags) => flags,
        Err(cause) => {
            notes.add(line.line, &line.text, format!("it stays a plain process, not a {} agent: {cause}", call.kind));
            return None;
        }
    };
    if !flags.resume.is_empty() {
        let reason = "ensemble starts a conversation of its own, and resumes that";
        notes.add(line.line, format!("{} {}", call.kind, flags.resume.join(" ")), reason);
    }
    for (line, command) in &commands[at + 1..] {
        let reason =
            format!("it follows {}, which is now the whole pane; if it is meant for it, use `prompt`", call.kind);
        notes.add(line.line, command.typed(), reason);
    }

    let mut agent = Agent { kind: call.kind, folder: pane.folder.clone(), env: pane.env.clone(), command: None, flags };
    let absorbed = before.iter().take_while(|command| agent.absorb(command)).count();
    before.drain(..absorbed);
    let mut script = String::new();
    for command in before {
        script += &(command.typed() + if command.guards_next { " &&\n" } else { "\n" });
    }
    for word in &call.assignments {
        match assignment(word).filter(|_| script.is_empty()) {
            Some((name, value)) => _ = agent.env.insert(name, value),
            None => script += &format!("export {} &&\n", word.typed),
        }
    }
    agent.command = call.command(&kind, &script, &agent.flags.for_shell, user_shell);
    Some(agent)
}

/// Why the command `own`, typed after those `before` it, cannot become an agent.
fn obstacle(before: &[&Command<'_>], own: &Command<'_>) -> Option<String> {
    if own.words.iter().any(Word::is_operator) {
        Some("its line has a pipe, a redirection or the like".to_owned())
    } else if before.iter().any(|command| BLOCK_WORDS.contains(&command.words[0].typed)) {
        Some("its pane has a loop or a condition".to_owned())
    } else {
        let opener = before.iter().find(|command| opens_shell(command))?;
        Some(format!("it is typed into the shell that `{}` opens", opener.typed()))
    }
}

/// Whether what is typed next goes to another shell, perhaps on another machine.
fn opens_shell(command: &Command<'_>) -> bool {
    let words: Vec<&str> = command.words.iter().map(|word| word.typed).collect();
    !command.guards_next
        && matches!(
            words[..],
            ["ssh" | "mosh" | "su" | "nix-shell", ..]
                | ["nix", "develop" | "shell", ..]
                | ["poetry" | "pipenv" | "hatch" | "pixi" | "devbox" | "vagrant", "shell" | "ssh", ..]
                | [.., "sh" | "bash" | "zsh" | "fish" | "/bin/sh" | "/bin/bash"]
        )
}

impl Agent {
    /// Turns a plain `cd` or `export` into a key, and returns whether it was one.
    fn absorb(&mut self, command: &Command<'_>) -> bool {
        match command.words.as_slice() {
            [cd, path] if cd.is("cd") && !path.typed.starts_with('-') => {
                let from_home = path.typed.strip_prefix("~/").and_then(|rest| {
                    let value = shell_line::commands(rest).first()?.words.first()?.value.clone()?;
                    Some(format!("~/{value}"))
                });
                path.value.clone().or(from_home).map(|path| self.folder = self.folder.join(&path)).is_some()
            }
            [export, words @ ..] if export.is("export") => {
                let values: Option<Vec<_>> = words.iter().map(assignment).collect();
                values.map(|values| self.env.extend(values)).is_some()
            }
            _ => false,
        }
    }
}

/// `NAME=value`, if it needs no shell.
fn assignment(word: &Word<'_>) -> Option<(String, String)> {
    let (name, value) = word.value.as_ref()?.split_once('=')?;
    is_variable_name(name).then(|| (name.to_owned(), literal(value)))
}

/// A command that starts an agent program.
struct Call<'a> {
    kind: &'static str,
    assignments: Vec<&'a Word<'a>>,
    /// Such as `claude`, `~/bin/claude` or `npx -y @openai/codex`.
    program: &'a [Word<'a>],
    arguments: &'a [Word<'a>],
}

impl<'a> Call<'a> {
    fn of(command: &'a Command<'a>) -> Option<Call<'a>> {
        let is_assignment =
            |word: &Word<'_>| word.typed.split_once('=').is_some_and(|(name, _)| is_variable_name(name));
        let start =
            command.words.iter().position(|word| !is_assignment(word) && !word.is("exec") && !word.is("env"))?;
        let (prefix, words) = command.words.split_at(start);
        let (kind, length) = if PACKAGE_RUNNERS.contains(&words[0].typed) {
            let at = 1 + words[1..].iter().position(|word| !word.typed.starts_with('-') && !word.is("dlx"))?;
            let package = words[at].value.as_ref()?;
            let is_named = |name: &str| package == name || package.starts_with(&format!("{name}@"));
            (PACKAGES.iter().find(|(name, kind)| is_named(name) || is_named(kind))?.1, at + 1)
        } else {
            let name = words[0].typed.trim_matches(['"', '\'']).rsplit('/').next()?;
            (built_in_names().find(|kind| *kind == name)?, 1)
        };
        let (program, arguments) = words.split_at(length);
        Some(Call { kind, assignments: prefix.iter().filter(|word| is_assignment(word)).collect(), program, arguments })
    }

    /// The agent's `command`, if the kind's own will not do. `script` is what must run first.
    fn command(&self, kind: &Kind, script: &str, for_shell: &[String], user_shell: &Path) -> Option<Vec<String>> {
        let is_usual = matches!(self.program, [only] if only.is(self.kind));
        let words: Option<Vec<String>> = self.program.iter().map(|word| word.value.clone()).collect();
        if script.is_empty() && for_shell.is_empty() && words.is_some() {
            return words.filter(|_| !is_usual);
        }
        let start = match &kind.command {
            Some(spec::Command::Shell(line)) if is_usual => line.clone(),
            _ => self.program.iter().fold("exec".to_owned(), |line, word| line + " " + word.typed),
        };
        let start = for_shell.iter().fold(start, |line, argument| line + " " + argument);
        // An interactive shell, since `nvm` and the like are functions from its start-up file.
        let (shell, arguments, name) = match user_shell.file_name().and_then(|name| name.to_str()) {
            Some("fish") => ("fish", "$argv", "--"),
            Some(shell @ ("bash" | "zsh")) => (shell, r#""$@""#, self.kind),
            _ => ("sh", r#""$@""#, self.kind),
        };
        Some([shell, "-ic", &format!("{script}{start} {arguments}"), name].map(str::to_owned).into())
    }
}
