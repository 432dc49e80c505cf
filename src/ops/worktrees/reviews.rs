//! Which phases have rejected a worktree's work, and which have yet to review it.

use std::collections::BTreeSet;

use crate::base::names::AgentName;
use crate::base::text::one_line;
use crate::model::phase_progress::{PhaseProgress, PhaseState, Rejection};
use crate::model::team::{Agent, Team};
use crate::worktree::Worktree;

/// Whether the agent works only in phases whose `on_fail` sends the work back to another phase.
pub fn is_reviewer(team: &Team, name: &AgentName) -> bool {
    let mut own = team.phases.iter().filter(|(_, phase)| phase.agents.contains(name));
    team.is_phased(name) && own.all(|(name, phase)| phase.on_fail.as_ref().is_some_and(|on_fail| on_fail != name))
}

/// Whether the phase's result applies to the worktree. It applies to those of its own agents, and of the phases before
/// it.
fn judges(team: &Team, phase: &str, worktree: &str) -> bool {
    let Some((index, _, phase)) = team.phases.get_full(phase) else { return false };
    let on_fail = phase.on_fail.as_ref().and_then(|on_fail| team.phases.get(on_fail));
    let agents =
        team.phases.values().take(index + 1).chain(on_fail).flat_map(|phase| &phase.agents).chain(&phase.check_in);
    let judged: BTreeSet<&str> = agents.filter_map(|name| team.agents.get(name)?.spec.worktree.as_deref()).collect();
    // An agent that is in no phase works through all of them.
    let is_unphased = |(name, agent): (&AgentName, &Agent)| {
        agent.spec.kind.is_some() && agent.spec.worktree.as_deref() == Some(worktree) && !team.is_phased(name)
    };
    judged.is_empty() || judged.contains(worktree) || team.agents.iter().any(is_unphased)
}

/// Why the worktree's work needs `--force`.
pub fn rejection(team: &Team, progress: Option<&PhaseProgress>, worktree: &Worktree) -> Option<String> {
    if team.phases.is_empty() {
        return None;
    }
    let Some(progress) = progress.filter(|progress| !progress.is_guessed || *progress.state() == PhaseState::Complete)
    else {
        return Some("the record of the team's phases is lost, and one of them may have failed".into());
    };
    let mut failed = progress.failed_phases().into_iter();
    let (name, Rejection { cause, .. }) =
        failed.find(|(name, rejection)| rejection.at >= worktree.started_at && judges(team, name, &worktree.name))?;
    Some(format!("phase {name} failed ({})", one_line(&cause, 200)))
}

/// The next phase that may yet fail the worktree's work, by its check or by sending it back.
pub fn awaited(team: &Team, progress: Option<&PhaseProgress>, worktree: &Worktree) -> Option<String> {
    let index = team.phases.get_index_of(&progress.filter(|progress| progress.is_moving())?.phase)?;
    let mut reviews =
        team.phases.iter().skip(index).filter(|(_, phase)| phase.check.is_some() || phase.on_fail.is_some());
    reviews.find(|(name, _)| judges(team, name, &worktree.name)).map(|(name, _)| name.clone())
}

pub fn is_being_checked(team: &Team, progress: Option<&PhaseProgress>, worktree: &Worktree) -> bool {
    progress.is_some_and(|it| matches!(it.state(), PhaseState::Checking(_)) && judges(team, &it.phase, &worktree.name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::Time;

    fn team() -> Team {
        crate::testing::team(
            "[defaults]\nkind = 'claude'\nworktree = true\n[agents.coder]\n[agents.critic]\n[agents.writer]\n[agents.lead]\n\
             [[phases]]\nname = 'build'\nagents = 'coder'\nprompt = 'go'\n\
             [[phases]]\nname = 'review'\nagents = 'critic'\non_fail = 'build'\n\
             [[phases]]\nname = 'docs'\nagents = 'writer'",
        )
    }

    fn worktrees(started_at: Time) -> [Worktree; 4] {
        ["coder", "critic", "writer", "lead"].map(|name| {
            let mut worktree = Worktree::default();
            (worktree.name, worktree.started_at) = (name.into(), started_at);
            worktree
        })
    }

    #[test]
    fn a_failed_phase_holds_back_the_worktrees_that_it_judged() {
        let held = |progress: Option<&PhaseProgress>, at| {
            worktrees(Time(at)).map(|worktree| rejection(&team(), progress, &worktree).is_some())
        };
        let review = Rejection { cause: "critic failed".into(), at: Time(5) };
        let mut failed = PhaseProgress::default();
        failed.rejections.insert("review".into(), review);
        assert_eq!(held(Some(&failed), 1), [true, true, false, true]);
        assert_eq!(held(Some(&failed), 9), [false; 4]);
        assert_eq!(held(Some(&PhaseProgress::default()), 1), [false; 4]);
        assert_eq!(held(None, 1), [true; 4]);
    }

    #[test]
    fn a_worktree_awaits_the_reviews_that_are_still_to_come() {
        let waiting = |phase: &str| {
            let mut progress = PhaseProgress::default();
            progress.enter(phase, Vec::new(), 0, Time(0));
            worktrees(Time(1)).map(|worktree| awaited(&team(), Some(&progress), &worktree).is_some())
        };
        assert_eq!(["build", "review"].map(waiting), [[true, true, false, true]; 2]);
        assert_eq!(waiting("docs"), [false; 4]);
    }
}
