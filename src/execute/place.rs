//! Makes, moves and closes panes, in three calls of tmux however many there are: windows, then the other panes,
//! then marks and layouts.
//!
//! Each call names its targets by the ids that the one before listed. Nothing relies on tmux's "current" pane, which
//! a user's hook can change, and the user's focus stays where it is. Launchers wait at the gate until all is done.

use std::collections::{HashMap, HashSet};

use super::launch::Starts;
use super::{Executor, mark_session};
use crate::base::error::Result;
use crate::base::names::{AgentName, PaneId, WindowId};
use crate::kinds::Kind;
use crate::observe::{Activity, Life, OwnPane, Session};
use crate::plan::{Placement, Plan, cramped};
use crate::process;
use crate::team::layout::Size;
use crate::team::shape::Shape;
use crate::tmux::mark::{self, Label};
use crate::tmux::script::{Line, Script, tmux};
use crate::tmux::{Listing, Pane, layout_string};

/// The newest listing, by what this module looks up.
#[derive(Default)]
struct Scene {
    of_agent: HashMap<AgentName, Pane>,
    windows: HashMap<WindowId, Vec<Pane>>,
    complaint: Option<String>,
}

impl Executor<'_> {
    pub(super) fn place(&mut self, plan: &Plan, starts: &Starts) -> Result<()> {
        let doomed = plan.kills().filter(|kill| kill.wait.is_none() && !self.done.failed.contains_key(&kill.agent));
        let doomed: HashSet<PaneId> = doomed.filter_map(|kill| kill.pane).collect();
        let mut scene = Scene::default();
        let _gate = if starts.is_empty() { None } else { self.site.dir.close_gate()? };
        let mut hosts = Vec::new();
        let has_pane = |placement: &Placement| placement.shape.panes().iter().any(|name| self.pane_of(name).is_some());
        if !starts.is_empty() || plan.placements.iter().any(has_pane) {
            let (script, seeds) = self.make_windows(plan, starts);
            self.advance(script, starts, &mut scene)?;
            for (placement, seed) in plan.placements.iter().zip(seeds) {
                let made = seed.and_then(|seed| scene.of_agent.get(seed)).map(|pane| pane.window);
                hosts.extend(placement.host.or(made).map(|window| (placement, window)));
            }
            self.fill_windows(&hosts, starts, &mut scene)?;
        }

        let mut script = self.script();
        self.adopt_new_panes(starts, &scene, &mut script);
        for seen in self.snapshot.all() {
            if let Some(pane) = seen.pane.as_ref().filter(|pane| doomed.contains(&pane.id)) {
                script.line(if_still(pane, tmux!("kill-pane", "-t", pane.id)));
            }
        }
        for &(placement, window) in &hosts {
            self.finish_window(placement, window, &scene, &doomed, &mut script);
        }
        let reply = self.site.tmux.run(&script)?;
        self.done.complaint = scene.complaint.or(reply.complaint);
        self.save(starts.keys())
    }

    fn pane_of(&self, name: &AgentName) -> Option<&OwnPane> {
        self.snapshot.agents.get(name)?.pane.as_ref()
    }

    /// Respawns restarted agents, and makes each missing window with one pane. Returns that pane's agent for each.
    fn make_windows<'p>(&self, plan: &'p Plan, starts: &Starts) -> (Script, Vec<Option<&'p AgentName>>) {
        let mut script = self.script();
        for (pane, start) in starts.iter().filter_map(|(name, start)| Some((self.pane_of(name)?, start))) {
            let respawn = tmux!("respawn-pane", "-k", "-t", pane.id).with(&start.command);
            script.line(if_still(pane, respawn.then(tmux!("clear-history", "-t", pane.id))));
        }
        let is_there = |name: &&AgentName| starts.contains_key(*name) || self.pane_of(name).is_some();
        let seed = |placement: &'p Placement| {
            placement.shape.panes().into_iter().find(is_there).filter(|_| placement.host.is_none())
        };
        let seeds: Vec<Option<&AgentName>> = plan.placements.iter().map(seed).collect();

        let session_name = &self.snapshot.free_session_name;
        let target =
            self.snapshot.session.as_ref().map_or(format!("={session_name}:"), |session| format!("{}:", session.id));
        let (mut chain, mut last) = (Line::default(), Line::default());
        let mut has_session = self.snapshot.session.is_some();
        for (placement, seed) in
            plan.placements.iter().zip(&seeds).filter_map(|(placement, seed)| Some((placement, (*seed)?)))
        {
            let (name, Size { width, height }) = (&placement.name, placement.size);
            let new_command = starts.get(seed).filter(|_| self.pane_of(seed).is_none()).map(|start| &start.command);
            let mut line = match (new_command, self.pane_of(seed)) {
                (Some(command), _) => tmux!("new-window", "-d", "-t", target, "-n", name).with(command),
                (_, Some(pane)) => tmux!("break-pane", "-d", "-s", pane.id, "-t", target, "-n", name),
                _ => continue,
            };
            if !has_session {
                let session = tmux!("new-session", "-d", "-E", "-s", session_name, "-x", width, "-y", height, "-n");
                // With destroy-unattached or exit-unattached in the user's configuration, the team would vanish at once.
                let keep = tmux!("set-option", "-t", target, "destroy-unattached", "off");
                let keep = if self.snapshot.server.is_none() {
                    keep.then(tmux!("set-option", "-s", "exit-unattached", "off"))
                } else {
                    keep
                };
                line = match new_command {
                    Some(command) => session.with([&**name]).with(command).then(keep),
                    // A session needs a new pane, even if all of the team's exist elsewhere.
                    None => {
                        last = tmux!("kill-window", "-t", format!("{target}=ensemble-scaffold"));
                        session.with(["ensemble-scaffold", "sleep", "10"]).then(keep).then(line)
                    }
                };
                script.makes_session_in(self.team.folder());
                has_session = true;
            }
            // One chain: if the session's name was taken meanwhile, no window may go into that stranger's session.
            chain = chain.then(line);
        }
        script.line(chain.then(last));
        (script, seeds)
    }

    /// Runs a script, and brings the scene up to date.
    fn advance(&mut self, script: Script, starts: &Starts, scene: &mut Scene) -> Result<()> {
        let (Listing { server, panes, .. }, complaint) = self.site.tmux.run_and_list(script)?;
        self.snapshot.server = server;
        *scene = Scene { complaint: scene.complaint.take().or(complaint), ..Scene::default() };
        let by_launch: HashMap<_, _> = starts.iter().map(|(name, start)| (&start.launch, name)).collect();
        let by_pane: HashMap<PaneId, &AgentName> =
            self.snapshot.agents.values().filter_map(|seen| Some((seen.pane.as_ref()?.id, &seen.name))).collect();
        let mut listed = HashSet::new();
        for pane in panes {
            let claim = pane.claim.as_ref().filter(|claim| claim.team_id == self.site.card.id);
            if claim.is_some()
                && self.snapshot.session.is_none()
                && pane.session_name == self.snapshot.free_session_name
            {
                self.snapshot.session = Some(Session {
                    id: pane.session,
                    name: pane.session_name.clone(),
                    attached: pane.session_attached,
                });
            }
            if listed.insert(pane.id) {
                let agent = claim.and_then(|claim| by_launch.get(&claim.launch).or(by_pane.get(&pane.id)));
                scene.of_agent.extend(agent.map(|&name| (name.clone(), pane.clone())));
                scene.windows.entry(pane.window).or_default().push(pane);
            }
        }
        Ok(())
    }

    fn is_ours(&self, pane: &Pane) -> bool {
        pane.claim.as_ref().is_some_and(|claim| claim.team_id == self.site.card.id)
    }

    /// Whether the window holds only what the planner knew of. A user's hook may have added a pane since.
    fn may_tile(&self, placement: &Placement, window: WindowId, scene: &Scene) -> bool {
        placement.tile && scene.windows.get(&window).is_some_and(|panes| panes.iter().all(|pane| self.is_ours(pane)))
    }

    /// Brings every other pane into its window.
    fn fill_windows(&mut self, hosts: &[(&Placement, WindowId)], starts: &Starts, scene: &mut Scene) -> Result<()> {
        let bring = |name: &AgentName, scene: &Scene, target: String, flags: &[&str]| match (
            scene.of_agent.get(name),
            starts.get(name),
        ) {
            (Some(pane), _) => Some(tmux!("join-pane", "-d", "-s", pane.id, "-t", target).with(flags)),
            (None, start) => Some(tmux!("split-window", "-d", "-t", target).with(flags).with(&start?.command)),
        };
        let (mut script, mut one_by_one) = (self.script(), Vec::new());
        let is_attached = self.snapshot.session.as_ref().is_some_and(|session| session.attached);
        for &(placement, window) in hosts {
            let newcomers = placement
                .shape
                .panes()
                .into_iter()
                .filter(|name| scene.of_agent.get(*name).is_none_or(|pane| pane.window != window));
            if !self.may_tile(placement, window, scene) {
                one_by_one.extend(newcomers.map(|name| (name, window)));
                continue;
            }
            let size = scene.windows.get(&window).and_then(|panes| panes.first()).map(|pane| pane.window_size);
            if placement.resize && !is_attached && size != Some(placement.size) {
                // resize-window fixes the size for good unless the option is unset again.
                let resize =
                    tmux!("resize-window", "-t", window, "-x", placement.size.width, "-y", placement.size.height);
                script.line(resize.then(tmux!("set-option", "-wu", "-t", window, "window-size")));
            }
            for line in newcomers.filter_map(|name| bring(name, scene, window.to_string(), &[])) {
                // Repeated splits of one pane soon find no space.
                script.line(tmux!("select-layout", "-t", window, "tiled").then(line));
            }
        }
        if !script.is_empty() {
            self.advance(script, starts, scene)?;
        }
        // Beside a foreign pane, room is taken only from the largest pane of our own.
        for (name, window) in one_by_one {
            let own = scene.windows.get(&window).into_iter().flatten().filter(|pane| self.is_ours(pane));
            let Some(largest) = own.max_by_key(|pane| pane.size.width * pane.size.height) else { continue };
            let direction = if largest.size.width > 3 * largest.size.height { "-h" } else { "-v" };
            let mut script = self.script();
            script.line(bring(name, scene, largest.id.to_string(), &[direction]).unwrap_or_default());
            self.advance(script, starts, scene)?;
        }
        Ok(())
    }

    /// Marks the panes that were made or respawned, and notes their processes.
    fn adopt_new_panes(&mut self, starts: &Starts, scene: &Scene, script: &mut Script) {
        if let Some(session) =
            self.snapshot.session.as_ref().map(|session| session.id).filter(|_| !scene.windows.is_empty())
        {
            script.line(mark_session(self.site, session));
        }
        for (name, start) in starts {
            let Some(pane) = scene
                .of_agent
                .get(name)
                .filter(|pane| pane.claim.as_ref().is_some_and(|claim| claim.launch == start.launch))
            else {
                let _ = std::fs::remove_file(self.site.dir.order(&start.launch));
                self.done.failed.insert(
                    name.clone(),
                    format!("tmux made no pane for it: {}", scene.complaint.as_deref().unwrap_or("it closed at once")),
                );
                continue;
            };
            let own = OwnPane { id: pane.id, pid: pane.pid, input_off: false, mark_text: String::new(), mark: None };
            let mark = self.mark_text(name, &own).map(|text| super::keys::set_mark(&own, &text)).unwrap_or_default();
            let keep_output = tmux!("set-option", "-p", "-t", pane.id, "remain-on-exit", "on");
            script.line(keep_output.then(mark).then(tmux!("select-pane", "-t", pane.id, "-T", name)));
            let seen = self.seen_mut(name);
            seen.history
                .record
                .launch
                .iter_mut()
                .for_each(|launch| launch.process = process::inspect(pane.pid).map(|process| process.id));
            (seen.pane, seen.life) = (Some(own), Life::Running(Activity::Starting));
            seen.kind =
                seen.launch().and_then(|launch| Kind::resolve(launch.kind.as_ref()?, launch.kind_keys.as_ref()));
            self.done.launched.push(name.clone());
        }
    }

    fn finish_window(
        &self,
        placement: &Placement,
        window: WindowId,
        scene: &Scene,
        doomed: &HashSet<PaneId>,
        script: &mut Script,
    ) {
        let panes = scene.windows.get(&window).map_or(&[][..], Vec::as_slice);
        let mut order: Vec<PaneId> = panes.iter().map(|pane| pane.id).filter(|pane| !doomed.contains(pane)).collect();
        let pane_of =
            |name: &AgentName| scene.of_agent.get(name).filter(|pane| pane.window == window).map(|pane| pane.id);
        let shape = placement.shape.keeping(|name| pane_of(name).is_some());
        let wanted: Vec<PaneId> = shape.iter().flat_map(Shape::panes).filter_map(pane_of).collect();
        let (mut line, mut stamp) = (Line::default(), String::new());
        let tiled = shape
            .as_ref()
            .zip(panes.first())
            .filter(|_| self.may_tile(placement, window, scene) && wanted.len() == order.len());
        if let Some((shape, first)) = tiled {
            for (index, pane) in wanted.iter().enumerate() {
                if let Some(at) = order.iter().position(|other| other == pane).filter(|&at| at != index) {
                    line = line.then(tmux!("swap-pane", "-d", "-s", pane, "-t", order[index]));
                    order.swap(at, index);
                }
            }
            stamp.clone_from(&placement.stamp);
            let layout = match (shape, shape.tiling(first.window_size)) {
                (Shape::Preset(preset, _), _) => preset.name().to_owned(),
                (_, Some(tiling)) => layout_string(&tiling),
                (_, None) => {
                    stamp = cramped(&stamp);
                    "tiled".to_owned()
                }
            };
            line = line.then(tmux!("select-layout", "-t", window, layout));
            line =
                line.then(first_active(panes, doomed).map(|pane| tmux!("select-pane", "-t", pane)).unwrap_or_default());
        }
        let label = Label { name: placement.name.clone(), stamp };
        if placement.host.is_some()
            && panes
                .first()
                .and_then(|pane| Label::parse(&pane.window_mark, window, &self.site.card.id))
                .is_none_or(|old| old.name != label.name)
        {
            line = line.then(tmux!("rename-window", "-t", window, label.name));
        }
        script.line(line.then(tmux!(
            "set-option",
            "-w",
            "-t",
            window,
            mark::WINDOW,
            label.text(window, &self.site.card.id)
        )));
    }
}

/// Swapping panes moves the focus, so it is put back.
fn first_active(panes: &[Pane], doomed: &HashSet<PaneId>) -> Option<PaneId> {
    panes.iter().find(|pane| pane.active && !doomed.contains(&pane.id)).map(|pane| pane.id)
}

/// The user may have respawned the pane with a command of their own since it was observed.
fn if_still(pane: &OwnPane, line: Line) -> Line {
    line.only_if(pane.id, &[("pane_id", &pane.id.to_string()), ("pane_pid", &pane.pid.to_string())], None)
}
