//! What a plan's reader should know of the team's server, session and messages.

use crate::base::text::count;
use crate::engine::Pass;
use crate::machine::context::TeamContext;
use crate::model::team::budget::{BudgetState, Level};
use crate::model::team_info::TeamInfo;
use crate::plan::{Action, Cause};

/// `running` is the team as it was found, if it is up. `socket` is the one that its manifest names.
pub fn of_pass(ctx: &TeamContext, running: Option<&TeamInfo>, pass: &Pass, socket: Option<&str>) -> Vec<String> {
    let (machine, Pass { team, snapshot, .. }) = (ctx.machine, pass);
    let mut notes = Vec::new();
    if running.and_then(|info| info.server).is_some_and(|server| machine.live_process(server.pid) != Some(server))
        && pass.plan.launches().any(|launch| launch.cause == Cause::PaneGone)
    {
        notes.push("the tmux server that the team ran on is gone, so its agents are started again".into());
    }
    if snapshot.here.session.is_none()
        && snapshot.here.vacated_session.is_none()
        && snapshot.here.free_session_name != *team.name
        && pass.plan.windows.iter().any(|window| window.host.is_none())
    {
        notes.push(format!(
            "a tmux session named {} exists and is not this team's, so the team takes {}",
            team.name, snapshot.here.free_session_name
        ));
    }
    if let Some(session) = &snapshot.here.vacated_session
        && pass.plan.windows.iter().any(|window| window.host.is_none())
    {
        notes.push(format!(
            "the team goes back into its tmux session {}, and leaves the panes there alone",
            session.name
        ));
    }
    notes.extend(
        snapshot.agents.values().filter_map(|observed| Some(format!("{}: {}", observed.name, observed.squeeze?))),
    );
    for observed in snapshot
        .agents
        .values()
        .filter(|observed| observed.mail.waiting > 0 && !snapshot.takes_messages(team, &observed.name))
    {
        let is_renamed = pass
            .plan
            .actions
            .iter()
            .any(|action| matches!(action, Action::Rename { from, .. } if *from == observed.name));
        let waiting = count(observed.mail.waiting as usize, "message");
        notes.extend((!is_renamed).then(|| {
            format!("{} has {waiting} waiting, which only an agent of that name with a kind can get", observed.name)
        }));
    }
    notes.extend(edit_after_phases(pass));
    let stays = pass.plan.fallbacks.roles.iter().filter(|(name, _)| !pass.plan.fallbacks.switches.contains_key(*name));
    notes.extend(stays.map(|(name, role)| {
        format!("{name} runs as its fallback {role}, and goes back at a task's end once its own role works")
    }));
    notes.extend(snapshot.budgets.iter().filter(|budget| budget.level != Level::Within).map(BudgetState::line));
    if socket.is_some() && ctx.tmux.socket != machine.tmux_server(socket).socket {
        notes.push(
            "the team stays on the tmux server that it runs on; `[tmux] socket` counts again after `down`".into(),
        );
    }
    notes
}

/// Once the phases have ended, only a new task begins them again.
fn edit_after_phases(Pass { team, snapshot, plan, .. }: &Pass) -> Option<String> {
    let (first, stored) = (team.phases.keys().next()?, snapshot.stored.as_ref()?);
    let progress = plan.transition.as_ref().map(|transition| &transition.phase_progress).or(snapshot.current_phase())?;
    (!progress.is_moving() && (stored.phases != team.phases || stored.values != team.values)).then(|| {
        format!("the phases have ended, so none of their prompts is sent; `ensemble phase {first}` begins them again")
    })
}
