//! Claude's teammates in panes: `teams/NAME/config.json`, and their mail in `teams/NAME/inboxes`.

use std::path::Path;
use std::time::Duration;

use serde::Deserialize;

use crate::agents::files::{entries, modified, read_json};
use crate::base::time::Time;

/// For this long after a change, mail may have left an inbox whose reader is not yet at work on it.
const HANDOVER: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Team {
    lead_process: Process,
    members: Vec<Member>,
}

#[derive(Deserialize)]
struct Process {
    pid: i32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Member {
    backend_type: Option<String>,
    /// Not set until its first turn has ended.
    is_active: Option<bool>,
}

#[derive(Deserialize)]
struct Mail {
    read: bool,
}

/// Whether the process leads teammates in panes, of which none is in a turn or has mail to read.
pub fn are_all_idle(home: &Path, lead: i32) -> bool {
    let config = |folder: &Path| folder.join("config.json");
    let teams = entries(&home.join("teams")).into_iter();
    let teams = teams.filter_map(|folder| Some((read_json::<Team>(&config(&folder))?, folder)));
    // A killed Claude leaves its team behind, and a later process may get the same pid.
    let own =
        teams.filter(|(team, _)| team.lead_process.pid == lead).max_by_key(|(_, folder)| modified(&config(folder)));
    let Some((team, folder)) = own else { return false };
    let in_panes = team.members.iter().filter(|member| member.backend_type.as_deref() != Some("in-process"));
    let is_settled = |file: &Path| modified(file).is_some_and(|at| Time::now().since(at) > HANDOVER);
    let is_read = |inbox: &Path| read_json::<Vec<Mail>>(inbox).is_none_or(|all| all.iter().all(|mail| mail.read));
    in_panes.map(|member| member.is_active == Some(false)).reduce(|one, other| one && other) == Some(true)
        && is_settled(&config(&folder))
        && entries(&folder.join("inboxes")).iter().all(|inbox| is_settled(inbox) && is_read(inbox))
}
