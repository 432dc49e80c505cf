//! Ends the processes of agents that are killed or launched again. Their panes are dealt with afterwards.

use std::time::Duration;

use super::Executor;
use super::keys::{Keys, guarded};
use crate::base::error::Result;
use crate::base::names::{AgentName, PaneId};
use crate::base::text::list;
use crate::observe::{Activity, Life, Seen};
use crate::plan::{Plan, Why};
use crate::process::family::{self, Family};

impl Executor<'_> {
    pub(super) fn stop(&mut self, plan: &Plan) -> Result<()> {
        let launches =
            plan.launches().filter(|launch| launch.wait.is_none()).map(|launch| (&launch.agent, launch.pane));
        let kills = plan.kills().filter(|kill| kill.wait.is_none()).map(|kill| (&kill.agent, kill.pane));
        let (victims, mut families): (Vec<_>, Vec<_>) =
            launches.chain(kills).filter_map(|victim| Some((victim, self.family(victim)?))).unzip();
        if victims.is_empty() {
            return Ok(());
        }
        // Whoever runs this may sit in one of the panes, and must finish the job.
        crate::process::ignore_hangups();
        family::list_members(&mut families, self.snapshot.server)?;
        for (&(name, pane), family) in victims.iter().zip(&families) {
            let seen = self.snapshot.agents.get_mut(name).filter(|seen| seen.pane.as_ref().map(|pane| pane.id) == pane);
            if let Some(launch) = seen.and_then(|seen| seen.history.record.launch.as_mut()) {
                launch.stopping = Some(family.members.clone());
                let _ = std::fs::remove_file(self.site.dir.order(&launch.id));
            }
        }
        for kill in plan.kills().filter(|kill| kill.wait.is_none() && kill.why == Why::Stop) {
            self.seen_mut(&kill.agent).history.record.stopped = true;
        }
        self.save(victims.iter().map(|victim| victim.0))?;
        self.ask_to_exit(&victims, &mut families)?;
        family::end(&mut families, self.snapshot.server)?;
        for ((name, _), family) in victims.into_iter().zip(families).filter(|(_, family)| !family.members.is_empty()) {
            let pids = list(family.members.iter().map(|member| member.pid));
            self.done.failed.insert(name.clone(), format!("its processes {pids} outlived KILL"));
        }
        Ok(())
    }

    fn victim(&self, (name, pane): (&AgentName, Option<PaneId>)) -> Option<&Seen> {
        let is_it = |seen: &&Seen| seen.pane.as_ref().map(|pane| pane.id) == pane;
        self.snapshot.agents.get(name).filter(is_it).or_else(|| self.snapshot.doubles.iter().find(is_it))
    }

    /// An agent whose pane is gone may have left processes, unless ensemble itself closed it.
    fn family(&self, victim: (&AgentName, Option<PaneId>)) -> Option<Family> {
        let seen = self
            .victim(victim)
            .filter(|seen| seen.pane.is_some() || !(seen.history.record.retired || seen.history.record.stopped))?;
        let launch = seen.launch()?;
        Some(Family {
            root: launch.process,
            marker: format!("{}/{}", self.site.card.id, launch.id),
            members: launch.stopping.clone().unwrap_or_default(),
            patience: launch.stop_timeout,
            asked: false,
        })
    }

    /// Only an agent at an empty input box is asked. Anywhere else the keys would mean something else.
    fn ask_to_exit(&self, victims: &[(&AgentName, Option<PaneId>)], families: &mut [Family]) -> Result<()> {
        let (mut paste, mut enter, mut delay) = (self.script(), self.script(), Duration::ZERO);
        for (seen, family) in
            victims.iter().zip(families).filter_map(|(&victim, family)| Some((self.victim(victim)?, family)))
        {
            let (Some(kind), Some(pane), Life::Running(Activity::Ready)) = (&seen.kind, &seen.pane, seen.life) else {
                continue;
            };
            let Some(exit) = kind.exit.as_ref().filter(|exit| !exit.is_empty() && !pane.input_off) else { continue };
            paste.line(guarded(pane, &Keys::Text(exit), None)?);
            enter.line(guarded(pane, &Keys::Enter, None)?);
            (delay, family.asked) = (delay.max(kind.enter_delay()), true);
        }
        self.site.tmux.run(&paste)?;
        std::thread::sleep(delay);
        self.site.tmux.run(&enter).map(drop)
    }
}
