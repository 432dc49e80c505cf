//! Every agent of the machine, as a table and as JSON.

use serde_json::{Value, json};

use super::status::{short_path, state_cell};
use super::{BOLD, GREY, JSON_FORMAT, PLAIN, aligned, or_dash, paint, titles};
use crate::base::text::one_line;
use crate::ops::list::Listed;

pub fn label(agent: &Listed) -> Option<String> {
    Some(one_line(&format!("{}/{}", agent.team.as_ref()?, agent.name.as_deref().unwrap_or("?")), 130))
}

pub fn text(agents: &[Listed]) -> String {
    if agents.is_empty() {
        return "No Claude Code, Codex or Gemini process is running.".to_owned();
    }
    let row = |agent: &Listed| {
        let worktree = agent.worktree.as_deref().map(|top| format!(" (in {})", short_path(top))).unwrap_or_default();
        vec![
            state_cell(agent.state, agent.since),
            (PLAIN, agent.kind.clone()),
            (PLAIN, agent.pid.to_string()),
            label(agent).map_or(or_dash(None), |label| (BOLD, label)),
            or_dash(agent.branch.clone()),
            or_dash(agent.cwd.as_deref().map(|cwd| short_path(cwd) + &worktree)),
        ]
    };
    let rows: Vec<_> = std::iter::once(titles(&["STATE", "KIND", "PID", "AGENT", "BRANCH", "FOLDER"]))
        .chain(agents.iter().map(row))
        .collect();
    let previews = std::iter::once(None).chain(agents.iter().map(|agent| agent.preview.as_deref()));
    let with_preview = |(line, preview): (String, Option<&str>)| {
        preview
            .unwrap_or_default()
            .lines()
            .fold(line, |text, said| format!("{text}\n{}", paint(GREY, format!("  │ {said}"))))
    };
    aligned(&rows).into_iter().zip(previews).map(with_preview).collect::<Vec<_>>().join("\n")
}

pub fn json(agents: &[Listed]) -> Value {
    let agent = |agent: &Listed| {
        json!({
            "pid": agent.pid,
            "kind": agent.kind,
            "state": agent.state,
            "since": agent.since.map(|time| time.to_string()),
            "cwd": agent.cwd.as_ref().map(|path| path.to_string_lossy()),
            "worktree": agent.worktree.as_ref().map(|path| path.to_string_lossy()),
            "branch": agent.branch,
            "preview": agent.preview,
            "team": agent.team,
            "name": agent.name,
            "conversation": agent.conversation,
            "pane": agent.place.as_ref().map(|place| place.1),
        })
    };
    json!({"format": JSON_FORMAT, "agents": agents.iter().map(agent).collect::<Value>()})
}
