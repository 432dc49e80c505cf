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
use crate::state::environment::{Environments, without_secrets};
use crate::state::write_private;
use crate::tmux::Depth;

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
                let _ = std::fs::remove_file(self.site.dir.tools_listed(&launch.id));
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

    /// Keeps what the panes that are about to close hold, for `logs`. An agent with a transcript needs none of it.
    pub(super) fn keep_output(&self, plan: &Plan) -> Result<()> {
        let closing = plan.kills().filter(|kill| kill.wait.is_none() && kill.why != Why::Double);
        let is_only_record =
            |name: &AgentName| self.snapshot.agents.get(name).is_some_and(|seen| seen.last_entry.is_none());
        let panes: Vec<(&AgentName, PaneId)> = closing
            .filter_map(|kill| Some((&kill.agent, kill.pane?)))
            .filter(|(name, _)| is_only_record(name))
            .collect();
        let screens = self.site.tmux.capture(
            self.snapshot.server,
            &panes.iter().map(|(_, pane)| (*pane, Depth::History)).collect::<Vec<_>>(),
        )?;
        let secrets = std::cell::LazyCell::new(|| Environments::read(&self.site.dir).secret_values());
        for (name, screen) in panes.iter().filter_map(|(name, pane)| Some((name, screens.get(pane)?))) {
            let (file, text) = (self.site.dir.last_output(name), screen.without_death_notice().0);
            // Without the team's variables there is no telling what is secret. And a full disk must not stop a kill.
            let _ = match text.is_empty() || !Environments::exist(&self.site.dir) {
                true => std::fs::remove_file(file).ok(),
                false => write_private(&file, without_secrets(text, &secrets).as_bytes()).ok(),
            };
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
