//! Who works in a tree, whether they are finished with it, and what was said of their work.

use std::collections::{BTreeMap, BTreeSet};

use super::{Skipped, TeamTrees, open_ledger};
use crate::base::error::{Exit, Result};
use crate::base::names::AgentName;
use crate::base::text::{one_line, without_controls};
use crate::base::time::Time;
use crate::observe::{Activity, Life, Seen};
use crate::ops::Watcher;
use crate::ops::status::{Detail, look};
use crate::process;
use crate::site::Site;
use crate::state::Ledger;
use crate::state::course::{Course, PhaseState};
use crate::state::environment::without_secrets;
use crate::team::Team;
use crate::trees::{self, Tree};

const SUBJECT_LENGTH: usize = 72;

pub struct Users {
    tree: String,
    /// The agents with a kind, its authors before its reviewers. A tree that has none has its plain processes here.
    pub agents: Vec<Seen>,
    /// Whether any of the team's processes runs in it.
    pub is_occupied: bool,
    /// A process in it that belongs to another team, or to one that cannot be seen.
    stranger: Option<i32>,
    /// Why its work needs `--force`.
    pub rejection: Option<String>,
    /// What an author said with `done`, as a commit's message.
    pub message: Option<String>,
    /// `None` if the team is down.
    pub site: Option<Site>,
}

pub enum Progress {
    Finished,
    /// Its uncommitted files may be half written, for this reason.
    OnlyCommits(String),
    Unfinished(Skipped),
}

impl TeamTrees {
    /// As they are now. Under the team's lock, no message reaches them until it is let go.
    pub(super) fn users_of(&self, tree: &Tree, watcher: &mut dyn Watcher) -> Result<Users> {
        let ledger = open_ledger(&self.dir)?;
        let (site, all) = match look(&self.target, Detail::States, watcher)? {
            Some((site, pass)) => (Some(site), pass.snapshot.all().cloned().collect()),
            None => (None, as_left(&ledger)?),
        };
        let id = site.as_ref().map(|site| &site.card).or(self.card.as_ref()).map(|card| card.id.to_string());
        let team = self.stored.as_ref().unwrap_or(&self.team);
        let is_declared_in = |name: &AgentName| {
            team.agents.get(name).is_some_and(|agent| agent.spec.worktree.as_ref() == Some(&tree.name))
        };
        let uses_it = |seen: &Seen| {
            let folder = seen
                .pane
                .as_ref()
                .filter(|_| seen.is_running() && seen.host.is_none())
                .and_then(|pane| process::cwd(pane.pid));
            // With the ledger lost, nothing tells how it was launched.
            let launched_in = seen
                .launch()
                .and_then(|launch| launch.spec.as_ref())
                .map(|spec| spec.worktree.as_ref() == Some(&tree.name));
            launched_in.unwrap_or_else(|| is_declared_in(&seen.name))
                || folder.is_some_and(|folder| tree.contains(&folder))
        };
        let mut agents: Vec<Seen> = all.into_iter().filter(uses_it).collect();
        let is_occupied = agents.iter().any(Seen::is_running);
        let has_kind = |seen: &Seen| seen.launch().is_some_and(|launch| launch.kind.is_some());
        if agents.iter().any(has_kind) {
            agents.retain(has_kind);
        }
        agents.sort_by_key(|seen| {
            (is_reviewer(team, &seen.name), *seen.name != *tree.name, std::cmp::Reverse(seen.mail.done))
        });
        let others = trees::find::workers(id.as_ref().map(|id| format!("{id}/")).as_deref())?;
        let stranger = others.into_iter().find(|(_, folder)| tree.contains(folder)).map(|(pid, _)| pid);
        let course = ledger.course()?.filter(|course| id.as_ref().is_none_or(|id| course.life == *id));
        let rejection = rejection(team, course.as_ref(), &tree.name);
        let message = self.message_of(&agents, &ledger)?;
        Ok(Users { tree: tree.name.clone(), agents, is_occupied, stranger, rejection, message, site })
    }

    fn message_of(&self, agents: &[Seen], ledger: &Ledger) -> Result<Option<String>> {
        let Some((id, _)) = agents.iter().filter_map(Seen::last_result).find(|(_, failed)| !failed) else {
            return Ok(None);
        };
        // After `down` the secrets are gone, and the ledger has the text without them.
        let text = match ledger.redactions()?.remove(&id) {
            Some(text) => Some(text),
            None => ledger.message(id)?.map(|done| done.text),
        };
        Ok(text.and_then(|text| commit_message(&without_secrets(&text, &self.secrets))))
    }
}

impl Users {
    /// Whose work it is.
    pub fn author(&self) -> String {
        self.agents.first().map_or(self.tree.clone(), |seen| seen.name.to_string())
    }

    /// Who may be changing the files right now.
    pub fn at_work(&self) -> Option<Skipped> {
        let is_at_work = |seen: &&Seen| {
            let is_busy =
                matches!(seen.life, Life::Running(Activity::Busy | Activity::Blocked)) || seen.may_be_in_turn();
            seen.is_running()
                && seen.done().is_none()
                && (is_busy || seen.mail.waiting > 0 || seen.history.is_in_flight())
        };
        let (agent, reason, hint) = match (self.agents.iter().find(is_at_work), &self.stranger) {
            (Some(Seen { name, .. }), _) => (
                name.to_string(),
                format!("{name} is still at work"),
                format!("`ensemble wait {name} --for done` waits for it"),
            ),
            (None, Some(pid)) => (
                self.tree.clone(),
                format!("an agent's process that this team does not know (pid {pid}) runs in it"),
                "`ensemble status` lists the teams, and `ensemble gc` what dead ones have left".into(),
            ),
            (None, None) => return None,
        };
        Some(Skipped { agent, reason, hint: Some(hint), exit: Exit::Unproven })
    }

    /// Whether anybody may have changed the files after that time.
    pub fn have_worked_since(&self, time: Time) -> bool {
        let has_worked = |seen: &Seen| {
            seen.has_worked_since(time) || seen.last_entry.as_ref().is_some_and(|entry| entry.time > Some(time))
        };
        self.at_work().is_some() || self.agents.iter().any(has_worked)
    }

    /// How much of the tree `merge` takes while nobody is at work. To name it or to force accepts a `done --fail`.
    pub fn progress(&self, is_named: bool, force: bool) -> Progress {
        let mut progress = Progress::Finished;
        for seen in &self.agents {
            let (agent, result) =
                (seen.name.to_string(), if seen.is_running() { seen.done() } else { seen.last_result() });
            let has_failed = result.is_some_and(|(_, failed)| failed) && !is_named && !force;
            let is_unfinished =
                seen.pane.is_some() && !seen.is_finished() && (result.is_none() || was_interrupted(seen));
            if has_failed || (is_unfinished && !is_named) {
                let reason = format!("{agent} {}", if has_failed { "has failed" } else { "is not finished" });
                return Progress::Unfinished(Skipped { agent, reason, hint: None, exit: Exit::Done });
            } else if is_unfinished {
                progress = Progress::OnlyCommits(format!("{agent} is not finished"));
            } else if was_interrupted(seen) && !is_named {
                progress = Progress::OnlyCommits(format!("{agent} was ended in the middle of a turn"));
            }
        }
        progress
    }
}

/// Its process is gone, and its last turn, which no `done` covers, never ended.
fn was_interrupted(seen: &Seen) -> bool {
    let turn = seen.launch().and_then(|launch| launch.turn);
    !seen.is_running()
        && !seen.is_finished()
        && seen.last_entry.as_ref().is_none_or(|last| last.is_open())
        && turn.is_some_and(|turn| !turn.is_over && seen.mail.done_at.is_none_or(|done| turn.began > done))
}

/// The agents of a team that is down, with what each said last.
fn as_left(ledger: &Ledger) -> Result<Vec<Seen>> {
    let mut mailboxes: BTreeMap<AgentName, _> = ledger.mailboxes()?;
    let seen = |(name, history): (AgentName, _)| Seen {
        mail: mailboxes.remove(&name).unwrap_or_default(),
        ..Seen::new(name, history)
    };
    Ok(ledger.histories()?.into_iter().map(seen).collect())
}

/// It is only in phases that send the work back to another when they fail.
fn is_reviewer(team: &Team, name: &AgentName) -> bool {
    let mut own = team.phases.iter().filter(|(_, phase)| phase.agents.contains(name));
    team.is_phased(name) && own.all(|(name, phase)| phase.on_fail.as_ref().is_some_and(|again| again != name))
}

/// A phase that failed has judged its own agents' trees, and those of the phases before it.
fn rejection(team: &Team, course: Option<&Course>, tree: &str) -> Option<String> {
    if team.phases.is_empty() {
        return None;
    }
    let Some(course) = course.filter(|course| !course.is_guessed || course.state == PhaseState::Complete) else {
        return Some("the record of the team's phases is lost, and one of them may have failed".into());
    };
    for (name, cause) in course.failed_phases() {
        let Some((place, _, failed)) = team.phases.get_full(name) else { continue };
        let phases = team
            .phases
            .values()
            .take(place + 1)
            .chain(failed.on_fail.as_ref().and_then(|again| team.phases.get(again)));
        let agents = phases.flat_map(|phase| &phase.agents).chain(&failed.check_in);
        let judged: BTreeSet<&str> =
            agents.filter_map(|name| team.agents.get(name)?.spec.worktree.as_deref()).collect();
        // An agent that is in no phase works through all of them.
        let is_unphased = |(name, agent): (&AgentName, &crate::team::Agent)| {
            agent.spec.kind.is_some() && agent.spec.worktree.as_deref() == Some(tree) && !team.is_phased(name)
        };
        if judged.is_empty() || judged.contains(tree) || team.agents.iter().any(is_unphased) {
            return Some(format!("phase {name} failed ({})", one_line(cause, 200)));
        }
    }
    None
}

/// A first line that is too long for a subject is given again in full.
fn commit_message(text: &str) -> Option<String> {
    let text = without_controls(text);
    let (first, rest) = text.trim().split_once('\n').unwrap_or((text.trim(), ""));
    let subject = one_line(first, SUBJECT_LENGTH);
    let body = if first.trim().chars().count() > SUBJECT_LENGTH { text.trim() } else { rest.trim() };
    (!subject.is_empty()).then(|| format!("{subject}\n\n{body}").trim_end().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_becomes_a_subject_and_a_body() {
        assert_eq!(commit_message(" \n"), None);
        assert_eq!(commit_message("Add a lexer\r\nIt has tests.\n").unwrap(), "Add a lexer\n\nIt has tests.");
        let long = "word ".repeat(20) + "end";
        assert_eq!(commit_message(&long).unwrap(), format!("{}…\n\n{long}", &long[..71]));
    }

    #[test]
    fn a_failed_phase_holds_back_the_trees_that_it_judged() {
        let team = crate::testing::team(
            "[defaults]\nkind = 'claude'\nworktree = true\n[agents.coder]\n[agents.critic]\n[agents.writer]\n[agents.lead]\n\
             [[phases]]\nname = 'build'\nagents = 'coder'\nprompt = 'go'\n\
             [[phases]]\nname = 'review'\nagents = 'critic'\non_fail = 'build'\n\
             [[phases]]\nname = 'docs'\nagents = 'writer'",
        );
        let held = |course: Option<&Course>| {
            ["coder", "critic", "writer", "lead"].map(|tree| rejection(&team, course, tree).is_some())
        };
        let failed = Course { rejections: [("review".into(), "critic failed".into())].into(), ..Course::default() };
        assert_eq!(held(Some(&failed)), [true, true, false, true]);
        assert_eq!(held(Some(&Course::default())), [false; 4]);
        assert_eq!(held(None), [true; 4]);
    }
}
