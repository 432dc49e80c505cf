//! `status`: one team as it is. It waits for no lock, and touches no pane.

mod agent;
mod look;

use std::path::PathBuf;

use super::place::Place;
use super::select::{self, Target};
use super::{Quiet, Watcher, apply};
use crate::base::error::{Error, Exit, Result};
use crate::base::names::{AgentName, TeamName};
use crate::base::time::Time;
use crate::engine::Pass;
use crate::machine::context::TeamContext;
use crate::machine::local::supervisor;
use crate::model::agent_state::State;
use crate::model::backlog::view::TaskView;
use crate::model::inbox::{Item, ItemType, ShownItem};
use crate::model::outbox::PendingEvent;
use crate::model::phase_progress::PhaseProgress;
use crate::model::snapshot::Presence;
use crate::model::team::Team;
use crate::model::team::budget::BudgetState;
use crate::model::team_info::TeamInfo;
use crate::model::usage::Amount;
use crate::plan::{Intent, Wait, plan};
use crate::store::{Ledger, TeamInfoFile};
use agent::{add_activity, agent_status};

pub use agent::{AgentStatus, hook_refusal};
pub use look::{look, look_at, watch};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    States,
    /// Previews and branches too.
    Activity,
    /// And what `apply` would change, which takes a second observation.
    Drift,
}

pub struct TeamStatus {
    pub name: TeamName,
    pub up: bool,
    /// A `down` is at work, or has missed a host.
    pub is_closing: bool,
    pub manifest: Option<PathBuf>,
    pub session: Option<String>,
    pub supervisor: Option<i32>,
    pub needs_supervisor: bool,
    pub has_ledger: bool,
    pub phase_progress: Option<PhaseProgress>,
    pub agents: Vec<AgentStatus>,
    /// `None` for a team with no queue.
    pub tasks: Option<Vec<TaskView>>,
    /// `None` if none of it can be read.
    pub usage: Option<Amount>,
    pub budgets: Vec<BudgetState>,
    /// What needs a person. At `Detail::States` the items have no texts.
    pub items: Vec<ShownItem>,
    pub drift: Option<apply::Proposal>,
    /// Why the drift is from the stored team, and not from the manifest.
    pub manifest_fault: Option<String>,
    /// Why tmux could not be observed.
    pub fault: Option<Error>,
    /// The error for each host that could not be reached.
    pub unreachable: Vec<Error>,
    /// Events that have not reached their webhooks.
    pub unsent: Vec<PendingEvent>,
}

impl TeamStatus {
    /// How many items need a person, and how many replies there are beside those.
    pub fn item_counts(&self) -> (usize, usize) {
        let replies = self.items.iter().filter(|item| item.kind == ItemType::Reply).count();
        (self.items.len() - replies, replies)
    }

    pub fn exit(&self) -> Exit {
        if self.fault.is_some() || !self.unreachable.is_empty() { Exit::Unproven } else { Exit::Done }
    }
}

/// Every team that is up.
pub fn teams(watcher: &mut dyn Watcher) -> Result<Vec<TeamStatus>> {
    teams_at(Detail::States, watcher)
}

pub fn teams_at(detail: Detail, watcher: &mut dyn Watcher) -> Result<Vec<TeamStatus>> {
    // With no tmux to ask, the `team.json` files still say which teams exist.
    let names = select::running()
        .or_else(|_| Ok::<_, Error>(select::team_infos()?.into_iter().map(|info| info.name).collect()))?;
    names.into_iter().map(|name| status(&Target::named(name), detail, watcher)).collect()
}

pub fn status(target: &Target, detail: Detail, watcher: &mut dyn Watcher) -> Result<TeamStatus> {
    let dir = target.dir()?;
    let is_closing = TeamInfo::read(&dir)?
        .map(TeamInfo::refuse_on_host)
        .transpose()?
        .is_some_and(|info| info.is_up() && info.is_closing());
    let down = TeamStatus {
        is_closing,
        name: target.name.clone(),
        up: false,
        manifest: target.manifest.clone(),
        session: None,
        supervisor: supervisor::find(&dir).map(|process| process.pid),
        needs_supervisor: false,
        has_ledger: false,
        phase_progress: None,
        agents: Vec::new(),
        tasks: None,
        usage: None,
        budgets: Vec::new(),
        items: Vec::new(),
        drift: None,
        manifest_fault: None,
        fault: None,
        unreachable: Vec::new(),
        unsent: Vec::new(),
    };
    match look(target, detail, watcher) {
        Ok(None) if target.manifest.is_none() && TeamInfo::read(&dir)?.is_none() => Err(target.not_running()),
        Ok(None) => Ok(TeamStatus { unsent: Ledger::read(&dir)?.unsent()?, ..down }),
        Ok(Some((ctx, pass))) => {
            let Pass { team, snapshot, plan, .. } = &pass;
            let secrets = std::cell::LazyCell::new(|| dir.secrets());
            let others = snapshot
                .agents
                .values()
                .filter(|observed| observed.pane.is_some() && !team.agents.contains_key(&observed.name))
                .map(|observed| &observed.name);
            let agent = |name: &AgentName| {
                let observed = snapshot.agents.get(name);
                let mut agent = agent_status(name, team, observed);
                let own = plan.items.iter().filter(|item| item.agent.as_ref() == Some(name));
                agent.item = own.min_by_key(|item| !item.kind.is_dialog()).map(|item| item.id.clone());
                agent.task = snapshot.backlog.as_ref().and_then(|backlog| backlog.record.task_of(name)).cloned();
                agent.consumption = snapshot.consumption(team, name);
                agent.place = observed.and_then(|observed| Place::of(&ctx.info, snapshot, observed));
                if team.is_dormant(plan.phase.as_deref(), name)
                    && agent.pane.is_none()
                    && observed.is_none_or(|observed| {
                        observed.presence != Presence::Unknown
                            || observed.launch().is_none()
                            || observed.history.record.is_dormant()
                    })
                {
                    (agent.state, agent.is_aside) = (State::Stopped, true);
                    agent.notes = vec!["not in this phase".into()];
                }
                let waits =
                    plan.launches().find(|launch| launch.agent == *name).and_then(|launch| launch.wait.as_ref());
                if let Some(Wait::After(other)) = waits {
                    agent.notes.push(format!("waits for {other}, which is not ready"));
                }
                observed
                    .filter(|_| detail > Detail::States)
                    .into_iter()
                    .for_each(|observed| add_activity(&mut agent, observed, &secrets));
                if agent.state == State::Starting && plan.backlog.restarts.contains_key(name) {
                    (agent.notes, agent.output) = (vec!["starting anew for its next task".into()], Vec::new());
                }
                agent
            };
            let show = |item: &Item| {
                if detail > Detail::States { ctx.show(item, snapshot, &secrets) } else { item.outline() }
            };
            // An id may rest on what the supervisor has stored of a dialog.
            if snapshot
                .agents
                .values()
                .any(|observed| observed.learned && observed.state(snapshot.now) == State::Blocked)
            {
                supervisor::hint(&dir);
            }
            let (drift, manifest_fault) =
                if detail == Detail::Drift && !is_closing { drift(&ctx, &pass) } else { (None, None) };
            Ok(TeamStatus {
                up: true,
                manifest: Some(ctx.info.manifest.to_path_buf()),
                unreachable: snapshot.faults(),
                session: snapshot.here.session.as_ref().map(|session| session.name.clone()),
                needs_supervisor: pass.requeue().is_some(),
                agents: team.agents.keys().chain(others).map(agent).collect(),
                items: plan.items.iter().map(show).collect(),
                has_ledger: snapshot.stored.is_some(),
                usage: snapshot.usage.amount(None, &team.prices),
                budgets: snapshot.budgets.clone(),
                tasks: team
                    .queue
                    .as_ref()
                    .zip(snapshot.backlog.as_ref())
                    .map(|(queue, backlog)| backlog.views(queue, &ctx.info.id, &secrets)),
                unsent: ctx.ledger.unsent()?,
                phase_progress: snapshot.current_phase().cloned(),
                drift,
                manifest_fault,
                ..down
            })
        }
        // A failed query is unknown, never absent.
        Err(fault) => {
            let up = TeamInfo::read(&dir)?.is_some_and(|info| info.is_up());
            let team = Ledger::read(&dir)?.generation()?.filter(|_| up).map(|generation| generation.team);
            let unknown = |team: &Team, name| AgentStatus { state: State::Unknown, ..agent_status(name, team, None) };
            let agents = team.iter().flat_map(|team| team.agents.keys().map(|name| unknown(team, name))).collect();
            Ok(TeamStatus { up, agents, fault: Some(fault), ..down })
        }
    }
}

fn drift(ctx: &TeamContext, pass: &Pass) -> (Option<apply::Proposal>, Option<String>) {
    let info = &ctx.info;
    match apply::dry_run(&apply::Options { keeps_list: true, ..apply::Options::of_info(info) }, &mut Quiet) {
        Ok(proposal) => (Some(proposal), None),
        Err(error) => {
            let plan = pass
                .snapshot
                .stored
                .as_ref()
                .map(|_| plan(&pass.team, &pass.snapshot, Time::now(), &Intent::default()));
            (plan.map(|plan| apply::Proposal { plan, ..apply::Proposal::of_stored(pass, info) }), Some(error.message))
        }
    }
}
