//! What a team's phases have said of a tree's work, and what they have yet to say.

use std::collections::BTreeSet;

use crate::base::names::AgentName;
use crate::base::text::one_line;
use crate::model::phase_progress::{PhaseProgress, PhaseState, Rejection};
use crate::model::team::{Agent, Team};
use crate::worktree::Tree;

/// It is only in phases that send the work back to another when they fail.
pub fn is_reviewer(team: &Team, name: &AgentName) -> bool {
    let mut own = team.phases.iter().filter(|(_, phase)| phase.agents.contains(name));
    team.is_phased(name) && own.all(|(name, phase)| phase.on_fail.as_ref().is_some_and(|again| again != name))
}

/// A phase judges its own agents' trees, and those of the phases before it.
fn judges(team: &Team, phase: &str, tree: &str) -> bool {
    let Some((place, _, phase)) = team.phases.get_full(phase) else { return false };
    let again = phase.on_fail.as_ref().and_then(|again| team.phases.get(again));
    let agents =
        team.phases.values().take(place + 1).chain(again).flat_map(|phase| &phase.agents).chain(&phase.check_in);
    let judged: BTreeSet<&str> = agents.filter_map(|name| team.agents.get(name)?.spec.worktree.as_deref()).collect();
    // An agent that is in no phase works through all of them.
    let is_unphased = |(name, agent): (&AgentName, &Agent)| {
        agent.spec.kind.is_some() && agent.spec.worktree.as_deref() == Some(tree) && !team.is_phased(name)
    };
    judged.is_empty() || judged.contains(tree) || team.agents.iter().any(is_unphased)
}

/// Why the tree's work needs `--force`.
pub fn rejection(team: &Team, phase_progress: Option<&PhaseProgress>, tree: &Tree) -> Option<String> {
    if team.phases.is_empty() {
        return None;
    }
    let Some(phase_progress) = phase_progress
        .filter(|phase_progress| !phase_progress.is_guessed || phase_progress.state == PhaseState::Complete)
    else {
        return Some("the record of the team's phases is lost, and one of them may have failed".into());
    };
    let mut failed = phase_progress.failed_phases().into_iter();
    let (name, Rejection { cause, .. }) =
        failed.find(|(name, rejection)| rejection.at >= tree.started_at && judges(team, name, &tree.name))?;
    Some(format!("phase {name} failed ({})", one_line(&cause, 200)))
}

/// The next phase that may yet fail the tree's work, by its check or by sending it back.
pub fn awaited(team: &Team, phase_progress: Option<&PhaseProgress>, tree: &Tree) -> Option<String> {
    let place = team.phases.get_index_of(&phase_progress.filter(|phase_progress| phase_progress.is_moving())?.phase)?;
    let mut reviews =
        team.phases.iter().skip(place).filter(|(_, phase)| phase.check.is_some() || phase.on_fail.is_some());
    reviews.find(|(name, _)| judges(team, name, &tree.name)).map(|(name, _)| name.clone())
}

pub fn is_being_checked(team: &Team, phase_progress: Option<&PhaseProgress>, tree: &Tree) -> bool {
    phase_progress.is_some_and(|it| matches!(it.state, PhaseState::Checking(_)) && judges(team, &it.phase, &tree.name))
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

    fn trees(started_at: Time) -> [Tree; 4] {
        ["coder", "critic", "writer", "lead"].map(|name| {
            let mut tree = Tree::default();
            (tree.name, tree.started_at) = (name.into(), started_at);
            tree
        })
    }

    #[test]
    fn a_failed_phase_holds_back_the_trees_that_it_judged() {
        let held = |phase_progress: Option<&PhaseProgress>, at| {
            trees(Time(at)).map(|tree| rejection(&team(), phase_progress, &tree).is_some())
        };
        let review = Rejection { cause: "critic failed".into(), at: Time(5) };
        let failed = PhaseProgress { rejections: [("review".into(), review)].into(), ..PhaseProgress::default() };
        assert_eq!(held(Some(&failed), 1), [true, true, false, true]);
        assert_eq!(held(Some(&failed), 9), [false; 4]);
        assert_eq!(held(Some(&PhaseProgress::default()), 1), [false; 4]);
        assert_eq!(held(None, 1), [true; 4]);
    }

    #[test]
    fn a_tree_awaits_the_reviews_that_are_still_to_come() {
        let waiting = |phase: &str| {
            let phase_progress =
                PhaseProgress { phase: phase.into(), state: PhaseState::Open, ..PhaseProgress::default() };
            trees(Time(1)).map(|tree| awaited(&team(), Some(&phase_progress), &tree).is_some())
        };
        assert_eq!(["build", "review"].map(waiting), [[true, true, false, true]; 2]);
        assert_eq!(waiting("docs"), [false; 4]);
    }
}
