//! Reads a tmuxp workspace.

use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::document::{Node, Table, Value};
use super::notes::{Located, Notes};
use super::session::{Environment, Folder, Pane, Session, Window};
use crate::manifest::env_file::is_variable_name;
use crate::ops::init::literal;

/// `$NAME` and `${NAME}`, the only forms that tmuxp expands.
#[expect(clippy::unwrap_used, reason = "the pattern is a constant")]
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$(?:([A-Za-z_][A-Za-z0-9_]*)|\{([A-Za-z_][A-Za-z0-9_]*)\})").unwrap());

pub struct Reader<'a> {
    /// The workspace file's folder, where paths that start with a dot start.
    pub file_folder: &'a Folder,
    /// The same as an absolute path, for variables, which are read in any folder.
    pub absolute_folder: &'a Path,
    pub notes: &'a mut Notes,
}

/// What a session hands down to its windows, and a window to its panes.
#[derive(Clone, Default)]
struct Inherited {
    folder: Option<Folder>,
    before: Vec<Node>,
    env: Environment,
    shell: Option<Located>,
}

/// How tmuxp types a command. A pane or a command sets these, and they hold for the commands after it.
struct Typing {
    enter: bool,
    sleep_before: Option<Located>,
    sleep_after: Option<Located>,
}

impl Reader<'_> {
    pub fn read(&mut self, mut keys: Table) -> Session {
        let name = self.notes.take_text(&mut keys, "session_name");
        let socket = self.notes.take_text(&mut keys, "socket_name");
        let env = self.environment(&mut keys).unwrap_or_default();
        let inherited = self.inherit(&mut keys, &Inherited::default());
        let windows = keys.take("windows").map(Node::into_items).unwrap_or_default();
        let windows = windows.into_iter().filter_map(|node| self.window(node, &inherited)).collect();
        self.notes.add_rest(keys);
        let folder = inherited.folder.filter(|folder| !folder.has_variables).unwrap_or_default();
        Session { name, socket, folder, env, windows }
    }

    fn window(&mut self, node: Node, session: &Inherited) -> Option<Window> {
        let line = node.line;
        let mut keys = self.notes.table(node)?;
        let name = self.notes.take_text(&mut keys, "window_name");
        // With no layout, tmuxp puts each pane below the last.
        let layout =
            self.notes.take_text(&mut keys, "layout").unwrap_or(Located { line, text: "even-vertical".to_owned() });
        let main_share = main_share(&mut keys, &layout.text);
        let mut inherited = self.inherit(&mut keys, session);
        inherited.shell = self.notes.take_text(&mut keys, "window_shell");
        let mut panes = keys.take("panes").map(Node::into_items).unwrap_or_default();
        if panes.is_empty() {
            panes.push(Node { line, value: Value::Null });
        }
        let panes = panes.into_iter().map(|node| self.pane(node, &inherited)).collect();
        self.notes.add_rest(keys);
        Some(Window { name, layout, main_share, panes })
    }

    fn pane(&mut self, node: Node, window: &Inherited) -> Pane {
        let line = node.line;
        let mut keys = match node.value {
            Value::Table(keys) => keys,
            _ => Table(vec![("shell_command".to_owned(), node)]),
        };
        let Inherited { folder, before, env, shell } = self.inherit(&mut keys, window);
        let shell = self.notes.take_text(&mut keys, "shell").or(shell);
        let own = command_items(keys.take("shell_command"));
        let has_own_commands = own.iter().any(|item| !matches!(item.value, Value::Null));
        let commands = self.commands([before, own].concat(), &mut keys, shell.is_some());
        self.notes.add_rest(keys);
        let mut pane = Pane { title: None, folder: folder.unwrap_or_default(), env, shell, commands, has_own_commands };
        // `cwd` can't use variables.
        if pane.folder.has_variables {
            let cd = std::mem::take(&mut pane.folder).cd_command();
            match &mut pane.shell {
                Some(shell) => shell.text = format!("{cd} && {}", shell.text),
                None => pane.commands.insert(0, Located { line, text: cd }),
            }
        }
        pane
    }

    fn inherit(&mut self, keys: &mut Table, parent: &Inherited) -> Inherited {
        let mut own = parent.clone();
        if let Some(path) = self.notes.take_text(keys, "start_directory") {
            own.folder = Some(self.folder(&path.text, parent.folder.as_ref()));
        }
        let before = match keys.take("shell_command_before") {
            Some(Node { value: Value::Table(mut table), .. }) if table.get("shell_command").is_some() => {
                let commands = table.take("shell_command");
                self.notes.add_rest(table);
                commands
            }
            other => other,
        };
        own.before.extend(command_items(before));
        // A pane's variables replace its window's.
        if let Some(env) = self.environment(keys) {
            own.env = env;
        }
        own
    }

    fn folder(&self, path: &str, parent: Option<&Folder>) -> Folder {
        let manifest_folder = Folder::default();
        let (base, rest) = match VARIABLE.captures(path).filter(|found| found.get_match().start() == 0) {
            Some(found) => match (variable_name(&found), &path[found.get_match().end()..]) {
                ("HOME", rest) if rest.is_empty() || rest.starts_with('/') => (&manifest_folder, format!("~{rest}")),
                ("PWD", rest) if rest.is_empty() || rest.starts_with('/') => (&manifest_folder, format!(".{rest}")),
                _ => (&manifest_folder, path.to_owned()),
            },
            None if path.starts_with('.') => (parent.unwrap_or(self.file_folder), path.to_owned()),
            None => (parent.unwrap_or(&manifest_folder), path.to_owned()),
        };
        let folder = base.join(&rest);
        Folder { has_variables: folder.has_variables || VARIABLE.is_match(&rest), ..folder }
    }

    fn environment(&mut self, keys: &mut Table) -> Option<Environment> {
        let mut env = Environment::new();
        for (name, node) in self.notes.table(keys.take("environment")?)?.0 {
            if !is_variable_name(&name) {
                self.notes.add(node.line, &name, "this is no valid name for a variable");
            } else if matches!(node.value, Value::Null) {
                env.insert(name, String::new());
            } else if let Some(value) = self.notes.text(&node) {
                env.insert(name, self.variable_value(&value));
            }
        }
        Some(env)
    }

    fn variable_value(&self, value: &str) -> String {
        let (start, rest) = match value.split('/').next() {
            Some("~") => ("{{ env.HOME }}".to_owned(), &value[1..]),
            Some(".") => (literal(&self.absolute_folder.to_string_lossy()), &value[1..]),
            Some("..") => (literal(&self.absolute_folder.to_string_lossy()) + "/", value),
            _ => (String::new(), value),
        };
        let placeholder = |found: &Captures<'_>| format!("{{{{ env.{} }}}}", variable_name(found));
        start + &VARIABLE.replace_all(&literal(rest), placeholder)
    }

    fn commands(&mut self, items: Vec<Node>, pane: &mut Table, has_own_shell: bool) -> Vec<Located> {
        let mut typing = Typing { enter: true, sleep_before: None, sleep_after: None };
        self.update_typing(&mut typing, pane, has_own_shell);
        let (mut commands, mut pause) = (Vec::new(), None);
        for item in items {
            let command = match item.value {
                Value::Table(mut keys) if keys.get("cmd").is_some() => {
                    self.update_typing(&mut typing, &mut keys, has_own_shell);
                    let command = keys.take("cmd");
                    self.notes.add_rest(keys);
                    command
                }
                _ => Some(item),
            };
            for command in self.notes.texts(command) {
                if typing.enter {
                    commands.extend([pause, typing.sleep_before.clone(), Some(command)].into_iter().flatten());
                    pause = typing.sleep_after.clone();
                } else {
                    self.notes.add(command.line, command.text, "it has `enter: false`, so it is not typed at all");
                }
            }
        }
        commands
    }

    fn update_typing(&mut self, typing: &mut Typing, keys: &mut Table, has_own_shell: bool) {
        if let Some(enter) = keys.take("enter") {
            typing.enter = !["false", "no", "off"].contains(&enter.to_string().to_lowercase().as_str());
        }
        for (key, sleep) in [("sleep_before", &mut typing.sleep_before), ("sleep_after", &mut typing.sleep_after)] {
            let Some(node) = keys.take(key) else { continue };
            let seconds = node.text().and_then(|text| text.parse::<f64>().ok()).filter(|_| !has_own_shell);
            *sleep = seconds.map(|seconds| Located { line: node.line, text: format!("sleep {seconds}") });
            let reason = match sleep {
                Some(_) => "it is a `sleep` between this pane's commands; to hold up others, use `after` and `ready`",
                None => "the commands are typed with no pause",
            };
            self.notes.add(node.line, format!("{key}: {node}"), reason);
        }
    }
}

fn variable_name<'t>(found: &Captures<'t>) -> &'t str {
    found.get(1).or(found.get(2)).map_or("", |name| name.as_str())
}

/// A lone `blank` or `pane` means no command.
fn command_items(node: Option<Node>) -> Vec<Node> {
    let items = node.map(Node::into_items).unwrap_or_default();
    match items.as_slice() {
        [only] if matches!(only.text(), Some("blank" | "pane")) => Vec::new(),
        _ => items,
    }
}

/// Takes the main pane's size out of the window's options, if it is in percent.
fn main_share(window: &mut Table, layout: &str) -> Option<u32> {
    let option = match layout.trim_end_matches("-mirrored") {
        "main-vertical" => "main-pane-width",
        "main-horizontal" => "main-pane-height",
        _ => return None,
    };
    let (_, node) = window.0.iter_mut().rfind(|(key, _)| key == "options")?;
    let Value::Table(options) = &mut node.value else { return None };
    let share =
        options.get(option)?.text()?.strip_suffix('%')?.parse().ok().filter(|share| (1..100).contains(share))?;
    options.take(option);
    if options.0.is_empty() {
        node.value = Value::Null;
    }
    Some(share)
}
