//! Reads a tmuxinator project.

use super::document::{Node, Table, Value};
use super::notes::{Located, Notes, UNEVALUATED};
use super::session::{Folder, Pane, Session, Window};

/// `start` is the folder that tmuxinator would be run in.
pub fn read(mut project: Table, start: &Folder, notes: &mut Notes) -> Session {
    let mut either = |old, new| notes.take_text(&mut project, old).or_else(|| notes.take_text(&mut project, new));
    let (name, root) = (either("project_name", "name"), either("project_root", "root"));
    let folder = root.map_or(start.clone(), |root| start.join(&root.text));
    let socket = notes.take_text(&mut project, "socket_name").or_else(|| socket_option(&mut project));
    let before = pre_window(&mut project, notes);
    let windows = project.take("tabs").or_else(|| project.take("windows")).map(Node::into_items).unwrap_or_default();
    let windows = windows.into_iter().filter_map(|node| window(node, &folder, &before, notes)).collect();
    notes.add_rest(project);
    Session { name, socket, folder, windows, ..Session::default() }
}

/// Takes `-L NAME` out of the options for tmux.
fn socket_option(project: &mut Table) -> Option<Located> {
    let (_, node) = project.0.iter_mut().rfind(|(key, _)| key == "tmux_options" || key == "cli_args")?;
    let mut words = shlex::split(node.text()?)?;
    let at = words.windows(2).position(|pair| pair[0] == "-L")?;
    let text = words.drain(at..at + 2).next_back()?;
    node.value = if words.is_empty() { Value::Null } else { Value::Text(words.join(" ")) };
    Some(Located { line: node.line, text })
}

fn pre_window(project: &mut Table, notes: &mut Notes) -> Vec<Located> {
    for (key, command) in [("rbenv", "rbenv shell"), ("rvm", "rvm use")] {
        if let Some(version) = notes.take_text(project, key) {
            return vec![Located { text: format!("{command} {}", version.text), ..version }];
        }
    }
    notes.texts(project.take("pre_tab").or_else(|| project.take("pre_window")))
}

/// A window or a named pane is a table with one key, its name.
fn named(mut table: Table, notes: &mut Notes) -> Option<(Option<Located>, Node)> {
    if table.0.is_empty() {
        return None;
    }
    let (name, body) = table.0.remove(0);
    for (key, node) in table.0 {
        notes.add(node.line, format!("{key}: {node}"), format!("tmuxinator ignores it too; indent it below `{name}`"));
    }
    let is_named = !["", "~", "null"].contains(&name.as_str()) && !name.contains(UNEVALUATED);
    Some((is_named.then_some(Located { line: body.line, text: name }), body))
}

fn window(node: Node, root: &Folder, before: &[Located], notes: &mut Notes) -> Option<Window> {
    let (name, body) = named(notes.table(node)?, notes)?;
    let tiled = Located { line: body.line, text: "tiled".to_owned() };
    let Value::Table(mut keys) = body.value else {
        let panes = vec![pane(root, before, &notes.texts(Some(body)))];
        return Some(Window { name, layout: tiled, main_share: None, panes });
    };
    let folder = notes.take_text(&mut keys, "root").map_or(root.clone(), |own| root.join(&own.text));
    let layout = notes.take_text(&mut keys, "layout").unwrap_or(tiled);
    let pre = notes
        .texts(keys.take("pre"))
        .into_iter()
        .reduce(|first, next| Located { text: format!("{} && {}", first.text, next.text), ..first });
    let before = [before, pre.as_slice()].concat();
    let mut panes = Vec::new();
    for node in keys.take("panes").map(Node::into_items).unwrap_or_default() {
        let (title, commands) = match node.value {
            Value::Table(table) => named(table, notes).map_or((None, None), |(title, body)| (title, Some(body))),
            _ => (None, Some(node)),
        };
        panes.push(Pane { title, ..pane(&folder, &before, &notes.texts(commands)) });
    }
    if panes.is_empty() {
        panes.push(pane(&folder, &before, &[]));
    }
    notes.add_rest(keys);
    Some(Window { name, layout, main_share: None, panes })
}

fn pane(folder: &Folder, before: &[Located], own: &[Located]) -> Pane {
    Pane {
        folder: folder.clone(),
        commands: [before, own].concat(),
        has_own_commands: !own.is_empty(),
        ..Pane::default()
    }
}
