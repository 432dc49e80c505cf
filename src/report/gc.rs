//! What dead teams have left, as text and as JSON.

use serde_json::{Value, json};

use super::{BOLD, JSON_FORMAT, PLAIN, aligned, worktrees};
use crate::base::text::{count, one_line};
use crate::ops::gc::{HISTORY_KEPT, Leftover};

pub fn json(leftovers: &[Leftover], is_cleared: bool) -> Value {
    let team = |leftover: &Leftover| {
        json!({
            "team": leftover.team,
            "processes": leftover.processes.iter().map(|(pid, name)| json!({"pid": pid, "name": name})).collect::<Value>(),
            "secrets": leftover.has_secrets,
            "unsent": leftover.unsent,
            "worktrees": worktrees::json(&leftover.worktrees),
            "saved": worktrees::paths_json(&leftover.saved),
            "folder": leftover.old_folder.as_ref().map(|folder| folder.to_string_lossy()),
        })
    };
    json!({"format": JSON_FORMAT, "cleared": is_cleared, "leftovers": leftovers.iter().map(team).collect::<Value>()})
}

pub fn text(leftovers: &[Leftover], is_cleared: bool) -> String {
    let mut rows = Vec::new();
    for leftover in leftovers {
        let row = |item| vec![(BOLD, one_line(&leftover.team, 64)), (PLAIN, item)];
        rows.extend(items(leftover, is_cleared).into_iter().map(row));
    }
    let end = if leftovers.is_empty() {
        "Dead teams have left nothing."
    } else if !leftovers.iter().any(Leftover::can_be_cleared) {
        "There is nothing else."
    } else if is_cleared {
        "Cleared. Recent history and unmerged work are kept."
    } else {
        "Nothing was changed. `ensemble gc --force` clears these."
    };
    aligned(&rows).iter().map(|line| format!("  {line}\n")).collect::<String>() + end
}

fn items(leftover: &Leftover, is_cleared: bool) -> Vec<String> {
    let mut items: Vec<String> =
        leftover.processes.iter().map(|(pid, name)| format!("process {pid} ({})", one_line(name, 40))).collect();
    if leftover.has_secrets {
        items.push("its private file of variables".to_owned());
    }
    items.extend(leftover.worktrees.iter().map(|removal| removal.line(is_cleared)));
    for folder in &leftover.saved {
        items.push(format!("saved files in {}, kept until you delete them", folder.display()));
    }
    if let Some(folder) = &leftover.old_folder {
        items.push(format!("{}, unused for over {} days", folder.display(), HISTORY_KEPT.as_secs() / 86_400));
    }
    if leftover.unsent > 0 {
        let events = count(leftover.unsent, "unsent event");
        items.push(format!("{events} for webhooks, kept until `ensemble webhooks --resend` or `--drop`"));
    }
    items
}
