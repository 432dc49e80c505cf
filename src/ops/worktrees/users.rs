//! Who works in a worktree, whether they are finished with it, and what was said of their work.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Skipped, TeamWorktrees, open_ledger, reviews};
use crate::base::error::{Exit, Result};
use crate::base::names::AgentName;
use crate::base::text::{one_line, without_controls};
use crate::base::time::Time;
use crate::machine::context::TeamContext;
use crate::model::snapshot::{Activity, ObservedAgent, Presence};
use crate::ops::Watcher;
use crate::ops::status::{Detail, look};
use crate::store::Ledger;
use crate::sys::process;
use crate::worktree::{self, Worktree};

const SUBJECT_LENGTH: usize = 72;
/// Claude's screen shows it as idle a moment before its transcript says how the turn ended.
const TRANSCRIPT_LAG: Duration = Duration::from_millis(700);

/// The agents that use one worktree, as they were observed.
pub struct Users {
    worktree: String,
    started_at: Time,
    /// The worktree's agents that have a kind, authors before reviewers. If there are none, its plain processes.
    pub agents: Vec<ObservedAgent>,
    /// Whether any of the team's processes runs in it.
    pub is_occupied: bool,
    /// The pid of a process in the worktree that belongs to another team, or to one that cannot be observed.
    foreign_pid: Option<i32>,
    /// Why its work needs `--force`.
    pub rejection: Option<String>,
    /// The phase that has yet to review the work.
    pub awaited: Option<String>,
    is_being_checked: bool,
    /// What an author said with `done`, as a commit's message.
    pub message: Option<String>,
    /// `None` if the team is down.
    pub ctx: Option<TeamContext>,
}

pub enum Progress {
    Finished,
    /// Only commits can land, because uncommitted files may be half written. The text says why.
    OnlyCommits(String),
    Unfinished(Skipped),
}

impl TeamWorktrees {
    /// Observes the worktree's agents. If the caller holds the team's lock, no message reaches them until it is
    /// released.
    pub(super) fn users_of(&self, worktree: &Worktree, watcher: &mut dyn Watcher) -> Result<Users> {
        let users = self.observe_users(worktree, watcher)?;
        let may_lag = |observed: &ObservedAgent| {
            let is_open = observed.last_entry.as_ref().is_some_and(|last| last.is_open());
            observed.is_running() && !observed.may_be_in_turn() && is_open && observed.unfinished_turn().is_some()
        };
        if !users.agents.iter().any(may_lag) {
            return Ok(users);
        }
        std::thread::sleep(TRANSCRIPT_LAG);
        self.observe_users(worktree, watcher)
    }

    fn observe_users(&self, worktree: &Worktree, watcher: &mut dyn Watcher) -> Result<Users> {
        let ledger = open_ledger(&self.dir)?;
        let (ctx, all) = match look(&self.target, Detail::States, watcher)? {
            Some((ctx, pass)) => (Some(ctx), pass.snapshot.all().cloned().collect()),
            None => (None, agents_from_ledger(&ledger)?),
        };
        let id = ctx.as_ref().map(|ctx| &ctx.info).or(self.info.as_ref()).map(|info| info.id.to_string());
        let team = self.stored.as_ref().unwrap_or(&self.team);
        let is_declared_in = |name: &AgentName| {
            team.agents.get(name).is_some_and(|agent| agent.spec.worktree.as_ref() == Some(&worktree.name))
        };
        let uses_it = |observed: &ObservedAgent| {
            let folder = observed
                .pane
                .as_ref()
                .filter(|_| observed.is_running() && observed.host.is_none())
                .and_then(|pane| process::cwd(pane.pid));
            // With the ledger lost, nothing tells how it was launched.
            let launched_in = observed
                .launch()
                .and_then(|launch| launch.spec.as_ref())
                .map(|spec| spec.worktree.as_ref() == Some(&worktree.name));
            launched_in.unwrap_or_else(|| is_declared_in(&observed.name))
                || folder.is_some_and(|folder| worktree.contains(&folder))
        };
        let mut agents: Vec<ObservedAgent> = all.into_iter().filter(uses_it).collect();
        let is_occupied = agents.iter().any(ObservedAgent::is_running);

        if agents.iter().any(has_kind) {
            agents.retain(has_kind);
        }
        agents.sort_by_key(|observed| {
            (
                reviews::is_reviewer(team, &observed.name),
                *observed.name != *worktree.name,
                std::cmp::Reverse(observed.mail.done),
            )
        });
        let others = worktree::find::processes_in_worktrees(id.as_ref().map(|id| format!("{id}/")).as_deref())?;
        let foreign_pid = others.into_iter().find(|(_, folder)| worktree.contains(folder)).map(|(pid, _)| pid);
        let phases = ledger.phase_progress()?.filter(|phases| id.as_ref().is_none_or(|id| phases.team_id == *id));
        Ok(Users {
            worktree: worktree.name.clone(),
            started_at: worktree.started_at,
            rejection: reviews::rejection(team, phases.as_ref(), worktree),
            awaited: reviews::awaited(team, phases.as_ref(), worktree),
            is_being_checked: reviews::is_being_checked(team, phases.as_ref(), worktree),
            message: self.message_of(&agents, &ledger)?,
            agents,
            is_occupied,
            foreign_pid,
            ctx,
        })
    }

    fn message_of(&self, agents: &[ObservedAgent], ledger: &Ledger) -> Result<Option<String>> {
        let Some((id, _)) = agents.iter().filter_map(ObservedAgent::last_result).find(|(_, failed)| !failed) else {
            return Ok(None);
        };
        let text = ledger.message(id)?.map(|done| done.text).filter(|text| !text.is_withheld());
        Ok(text.and_then(|text| commit_message(&self.secrets.redact(&text))))
    }
}

impl Users {
    /// The agent to name as the work's author, else the worktree's name.
    pub fn author(&self) -> String {
        self.agents.first().map_or(self.worktree.clone(), |observed| observed.name.to_string())
    }

    /// The reason to skip the worktree, if somebody may be changing its files right now.
    pub fn at_work(&self) -> Option<Skipped> {
        let is_at_work = |observed: &&ObservedAgent| {
            let is_busy = matches!(observed.presence, Presence::Running(Activity::Busy | Activity::Blocked))
                || observed.may_be_in_turn()
                || observed.has_background_job;
            observed.is_running()
                && observed.done().is_none()
                && (is_busy || observed.is_past_done() || observed.mail.waiting > 0 || observed.history.is_in_flight())
        };
        let (agent, reason, hint) = match (self.agents.iter().find(is_at_work), &self.foreign_pid) {
            (Some(ObservedAgent { name, .. }), _) => (
                name.to_string(),
                format!("{name} is still at work"),
                format!("`ensemble wait {name} --for done` waits for it"),
            ),
            (None, Some(pid)) => (
                self.worktree.clone(),
                format!("an agent's process that this team does not know (pid {pid}) runs in it"),
                "`ensemble status` lists the teams, and `ensemble gc` what dead ones have left".into(),
            ),
            (None, None) => return None,
        };
        Some(Skipped { agent, reason, hint: Some(hint), exit: Exit::Unproven })
    }

    /// Whether anybody may have changed the files after that time.
    pub fn have_worked_since(&self, time: Time) -> bool {
        let has_worked = |observed: &ObservedAgent| {
            observed.has_worked_since(time) || observed.last_entry.as_ref().is_some_and(|entry| entry.time > Some(time))
        };
        self.at_work().is_some() || self.agents.iter().any(has_worked)
    }

    /// Why `merge` leaves the worktree unless it is named or forced: a `done --fail`, or a phase's check that is under
    /// way.
    pub fn doubt(&self) -> Option<Skipped> {
        let has_failed = |observed: &&ObservedAgent| {
            let failed_at = match observed.mail.done {
                Some((_, true)) => observed.mail.done_at,
                Some((_, false)) => None,
                None => observed.history.record.failed_at,
            };
            failed_at.is_some_and(|at| at >= self.started_at)
        };
        let (agent, reason) = match (self.agents.iter().find(has_failed), &self.awaited) {
            (Some(observed), _) => (observed.name.to_string(), format!("{} has failed", observed.name)),
            (None, Some(phase)) if self.is_being_checked => {
                (self.author(), format!("the check of phase {phase} has not ended"))
            }
            _ => return None,
        };
        Some(Skipped { agent, reason, hint: Some("name it to land it all the same".into()), exit: Exit::Done })
    }

    /// How much of the worktree `merge` takes while nobody is at work.
    pub fn progress(&self, is_named: bool) -> Progress {
        let mut progress = Progress::Finished;
        for observed in &self.agents {
            let agent = observed.name.to_string();
            let result = if observed.is_running() { observed.done() } else { observed.last_result() };
            let was_cut_short = observed.unfinished_turn().is_some_and(|began| began >= self.started_at);
            if observed.pane.is_some() && !observed.has_exited_cleanly() && (result.is_none() || was_cut_short) {
                let is_left_so = was_cut_short && !observed.may_be_in_turn();
                let reason =
                    format!("{agent} is not finished{}", if is_left_so { ": its last turn was cut short" } else { "" });
                if !is_named {
                    let hint = Some(if is_left_so {
                        "have it go on, or stop it and name it to land its files as they are".into()
                    } else {
                        format!(
                            "it has not said `done` since its last prompt; name it to land its commits now: `ensemble merge {agent}`"
                        )
                    });
                    return Progress::Unfinished(Skipped { agent, reason, hint, exit: Exit::Done });
                }
                progress = Progress::OnlyCommits(reason);
            } else if was_cut_short && !is_named {
                progress = Progress::OnlyCommits(format!("{agent} was ended in the middle of a turn"));
            }
        }
        progress
    }

    /// An agent with a kind that has given no result.
    pub fn without_result(&self) -> Option<&AgentName> {
        self.agents
            .iter()
            .find(|observed| has_kind(observed) && observed.last_result().is_none())
            .map(|observed| &observed.name)
    }
}

fn has_kind(observed: &ObservedAgent) -> bool {
    observed.launch().is_some_and(|launch| launch.kind.is_some())
}

/// The agents of a team that is down, with what each said last.
fn agents_from_ledger(ledger: &Ledger) -> Result<Vec<ObservedAgent>> {
    let mut mailboxes: BTreeMap<AgentName, _> = ledger.mailboxes()?;
    let observed = |(name, history): (AgentName, _)| ObservedAgent {
        mail: mailboxes.remove(&name).unwrap_or_default(),
        ..ObservedAgent::new(name, history)
    };
    Ok(ledger.histories()?.into_iter().map(observed).collect())
}

/// Turns the text of a `done` into a commit message. A first line that is too long for a subject is repeated in full in
/// the body.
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
}
