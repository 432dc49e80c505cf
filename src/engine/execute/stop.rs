//! Ends the processes of agents that are killed or launched again. Their panes are dealt with afterwards.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Executor;
use super::keys::{Keys, SCREEN_LIFE, guarded};
use crate::base::error::Result;
use crate::base::names::{AgentName, LaunchId, Location, PaneId};
use crate::base::text::list;
use crate::machine::context::TeamContext;
use crate::machine::hosts::HostCall;
use crate::model::pane::Depth;
use crate::model::secrets::without_secrets;
use crate::model::snapshot::{Activity, ObservedAgent, Presence};
use crate::model::team::Team;
use crate::plan::{Plan, Why};
use crate::store::environment::Environments;
use crate::store::write_private;
use crate::sys::process::family::{self, Family};
use crate::sys::tmux::script::Script;

/// Lists the families' members. They are stored before any is signalled, since a root's end can hide the rest.
#[derive(Serialize, Deserialize)]
pub struct Census {
    server: Option<i32>,
    families: Vec<Family>,
}

#[derive(Serialize, Deserialize)]
pub struct Stopping {
    server: Option<i32>,
    families: Vec<Family>,
    launches: Vec<LaunchId>,
    /// The polite exits, the wait after them, and their Enters.
    exits: (Script, Duration, Script),
    /// The panes whose output is to be kept.
    outputs: Vec<(AgentName, PaneId)>,
}

struct Victim {
    name: AgentName,
    pane: Option<PaneId>,
    why: Option<Why>,
}

impl HostCall for Census {
    const NAME: &'static str = "census";
    type Reply = Vec<Family>;

    fn run(mut self, _: &mut TeamContext, _: &Team) -> Result<Vec<Family>> {
        family::list_members(&mut self.families, self.server).map(|()| self.families)
    }
}

impl HostCall for Stopping {
    const NAME: &'static str = "stop";
    const ACTS_WITHIN: Option<Duration> = Some(SCREEN_LIFE);
    /// The families with those that outlived KILL, and the outputs.
    type Reply = (Vec<Family>, Vec<(AgentName, String)>);

    fn run(mut self, ctx: &mut TeamContext, _: &Team) -> Result<Self::Reply> {
        self.launches
            .iter()
            .flat_map(|id| [ctx.dir.order(id), ctx.dir.tools_listed(id)])
            .for_each(|file| _ = std::fs::remove_file(file));
        let (paste, delay, enter) = &self.exits;
        ctx.tmux.run(paste)?;
        std::thread::sleep(*delay);
        ctx.tmux.run(enter)?;
        family::end(&mut self.families, self.server)?;
        let screens = ctx
            .tmux
            .capture(self.server, &self.outputs.iter().map(|(_, pane)| (*pane, Depth::History)).collect::<Vec<_>>())?;
        let secrets = if ctx.info.is_on_host() { Environments::own().secret_values() } else { Vec::new() };
        let output =
            |(name, pane)| Some((name, without_secrets(screens.get(&pane)?.without_death_notice().0, &secrets)));
        Ok((self.families, self.outputs.into_iter().filter_map(output).collect()))
    }
}

impl Executor<'_> {
    pub(super) fn stop(&mut self, plan: &Plan) -> Result<()> {
        let where_it_is = |name: &AgentName| self.snapshot.agents.get(name).and_then(|observed| observed.host.clone());
        let launches = plan.due_launches().map(|launch| {
            (where_it_is(&launch.agent), Victim { name: launch.agent.clone(), pane: launch.pane, why: None })
        });
        let kills = plan.due_kills().map(|kill| {
            (kill.location.clone(), Victim { name: kill.agent.clone(), pane: kill.pane, why: Some(kill.why) })
        });
        let (mut victims, mut censuses) = (BTreeMap::<Location, Vec<Victim>>::new(), BTreeMap::new());
        for (location, victim) in launches.chain(kills) {
            let Some(family) = self.family(&location, &victim) else { continue };
            let census = censuses
                .entry(location.clone())
                .or_insert(Census { server: self.server(&location), families: Vec::new() });
            census.families.push(family);
            victims.entry(location).or_default().push(victim);
        }
        if victims.is_empty() {
            return Ok(());
        }
        // Whoever runs this may sit in one of the panes, and must finish the job.
        crate::sys::process::ignore_hangups();
        let mut calls = BTreeMap::new();
        for (location, families) in self.dispatch(censuses)? {
            calls.insert(location.clone(), self.intend_stops(&location, &victims[&location], families)?);
        }
        self.save(victims.values().flatten().map(|victim| &victim.name))?;
        for (location, (families, outputs)) in self.dispatch(calls)? {
            for (victim, family) in
                victims[&location].iter().zip(families).filter(|(_, family)| !family.members.is_empty())
            {
                let pids = list(family.members.iter().map(|member| member.pid));
                self.done.failed.insert(victim.name.clone(), format!("its processes {pids} outlived KILL"));
            }
            self.keep(&outputs);
        }
        Ok(())
    }

    fn intend_stops(&mut self, location: &Location, victims: &[Victim], mut families: Vec<Family>) -> Result<Stopping> {
        let server = self.server(location);
        let (mut paste, mut delay, mut enter) =
            (Script::for_server(server), Duration::ZERO, Script::for_server(server));
        let (mut launches, mut outputs) = (Vec::new(), Vec::new());
        for (victim, family) in victims.iter().zip(&mut families) {
            let Some(observed) = self.victim(location, victim) else { continue };
            // Only an agent at an empty input box is asked. Anywhere else the keys would mean something else.
            if let (Some(kind), Some(pane), Presence::Running(Activity::Ready)) =
                (&observed.kind, &observed.pane, observed.presence)
                && let Some(exit) = kind.exit.as_ref().filter(|exit| !exit.is_empty() && !pane.input_off)
            {
                paste.line(guarded(pane, &Keys::Text(exit), None)?);
                enter.line(guarded(pane, &Keys::Enter, None)?);
                (delay, family.asked) = (delay.max(kind.enter_delay()), true);
            }
            if victim.why == Some(Why::Double) {
                continue;
            }
            // An agent with a transcript needs no other record.
            outputs.extend(
                victim
                    .pane
                    .filter(|_| victim.why.is_some() && observed.last_entry.is_none())
                    .map(|pane| (victim.name.clone(), pane)),
            );
            let record = &mut self.agent_mut(&victim.name).history.record;
            record.stopped |= victim.why == Some(Why::Stop);
            for launch in record.launch.iter_mut() {
                launch.stopping = Some(family.members.clone());
                launches.push(launch.id.clone());
            }
        }
        Ok(Stopping { server, families, launches, exits: (paste, delay, enter), outputs })
    }

    /// Keeps what the panes that are about to close hold, for `logs`.
    fn keep(&self, outputs: &[(AgentName, String)]) {
        let secrets = std::cell::LazyCell::new(|| Environments::read(&self.ctx.dir).secret_values());
        for (name, text) in outputs {
            let file = self.ctx.dir.last_output(name);
            // Without the team's variables there is no telling what is secret. And a full disk must not stop a kill.
            let _ = match text.is_empty() || !Environments::exist(&self.ctx.dir) {
                true => std::fs::remove_file(file).ok(),
                false => write_private(&file, without_secrets(text, &secrets).as_bytes()).ok(),
            };
        }
    }

    fn victim(&self, location: &Location, victim: &Victim) -> Option<&ObservedAgent> {
        let is_it = |observed: &&ObservedAgent| {
            observed.host == *location && observed.pane.as_ref().map(|pane| pane.id) == victim.pane
        };
        self.snapshot.agents.get(&victim.name).filter(is_it).or_else(|| self.snapshot.doubles.iter().find(is_it))
    }

    /// An agent whose pane is gone may have left processes, unless ensemble itself closed it.
    fn family(&self, location: &Location, victim: &Victim) -> Option<Family> {
        let observed = self.victim(location, victim);
        let launch = observed
            .filter(|observed| {
                observed.pane.is_some() || !(observed.history.record.retired || observed.history.record.stopped)
            })?
            .launch()?;
        Some(Family {
            root: launch.process,
            marker: format!("{}/{}", self.ctx.info.on(location).id, launch.id),
            members: launch.stopping.clone().unwrap_or_default(),
            patience: launch.stop_timeout,
            asked: false,
        })
    }
}
