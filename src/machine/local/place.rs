//! Makes, moves and closes panes, in three calls of tmux however many there are: windows, then the other panes,
//! then marks and layouts.
//!
//! Each call names its targets by the ids that the one before listed. Nothing relies on tmux's "current" pane, which
//! a user's hook can change, and the user's focus stays where it is. Launchers wait at the gate until all is done.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::time::Duration;

use indexmap::IndexMap;

use super::arrange::{self, ListedWindow};
use super::keys::mark_session;
use super::order::Orders;
use super::{detach_hook, ready_watcher};
use crate::base::error::{Context, Result};
use crate::base::names::{AgentName, PaneId, WindowId};
use crate::base::os_text::StoredPath;
use crate::machine::calls::{PlacePanes, Placed, StartAgent, Started};
use crate::machine::context::TeamContext;
use crate::machine::hosts::HostCall;
use crate::model::mark::{self, LAUNCH_COMMAND, Mark};
use crate::model::pane::{Listing, Pane};
use crate::model::placement::{Placement, Resize};
use crate::model::session::vacated_session;
use crate::model::snapshot::{OwnPane, Session, TmuxState};
use crate::model::team::Team;
use crate::model::team::layout::Size;
use crate::model::window_layout::Frame;
use crate::store::write_private;
use crate::sys::process;
use crate::sys::process::launch::own_path;
use crate::sys::tmux::script::{Line, Script, tmux};

/// The panes that are to be made or respawned.
type Starts = IndexMap<AgentName, Start>;

struct Start {
    mark: Mark,
    command: [OsString; 5],
    program_home: Option<StoredPath>,
    /// The shell line that watches its output for its `ready` line.
    watcher: Option<String>,
}

struct Placer<'a> {
    ctx: &'a TeamContext,
    team: &'a Team,
    tmux_state: TmuxState,
    panes: BTreeMap<AgentName, OwnPane>,
    placed: Placed,
}

/// The newest listing, by what this module looks up.
#[derive(Default)]
struct Scene {
    of_agent: HashMap<AgentName, Pane>,
    windows: HashMap<WindowId, Vec<Pane>>,
    vacated_session: Option<Session>,
    complaint: Option<String>,
}

impl HostCall for PlacePanes {
    const NAME: &'static str = "place";
    /// It rests on no screen, and may have had to wait for the stops on another machine.
    const ACTS_WITHIN: Option<Duration> = Some(Duration::from_secs(60));
    type Reply = Placed;

    fn run(self, ctx: &mut TeamContext, team: &Team) -> Result<Placed> {
        let mut placer =
            Placer { ctx, team, tmux_state: self.tmux_state, panes: self.panes, placed: Placed::default() };
        let starts = placer.write_orders(self.starts)?;
        placer.resize(&self.resizes)?;
        placer.place(&self.placements, &starts, &self.doomed)?;
        let placed = Placed { server: placer.tmux_state.server, session: placer.tmux_state.session, ..placer.placed };
        ctx.note_server(placed.server.filter(|_| !starts.is_empty()), placed.session.as_ref())?;
        Ok(placed)
    }
}

impl Placer<'_> {
    fn write_orders(&mut self, asked: Vec<StartAgent>) -> Result<Starts> {
        let mut starts = Starts::new();
        if asked.is_empty() {
            return Ok(starts);
        }
        let ensemble = own_path().context(|| "find ensemble's own program".into())?;
        let (orders, dir) = (Orders::new(self.ctx, self.team, &ensemble), &self.ctx.dir);
        for start in asked {
            let claim = start.mark.claim.clone();
            match orders.of(&start) {
                Err(error) => self.placed.refused.push((claim.agent, error.message)),
                Ok((order, program_home)) => {
                    write_private(&dir.order(&claim.launch), &order.to_bytes())?;
                    let command = [
                        ensemble.clone().into(),
                        LAUNCH_COMMAND.into(),
                        claim.word().into(),
                        dir.path().into(),
                        starts.len().to_string().into(),
                    ];
                    // The monitor draws a whole screen, and prints no lines.
                    let agent = self.team.agents.get(&claim.agent).filter(|agent| !agent.is_monitor);
                    let ready = agent.and_then(|agent| agent.conduct.ready.as_ref());
                    let watcher = ready.map(|ready| ready_watcher::shell_line(&ensemble, dir, &claim, ready));
                    starts.insert(claim.agent, Start { mark: start.mark, command, program_home, watcher });
                }
            }
        }
        Ok(starts)
    }

    fn resize(&mut self, resizes: &[Resize]) -> Result<()> {
        let mut script = self.script();
        resizes.iter().for_each(|resize| script.line(arrange::resize(resize, &self.ctx.info.id)));
        self.placed.complaint = self.ctx.tmux.run(&script)?.complaint;
        Ok(())
    }

    fn place(&mut self, placements: &[Placement], starts: &Starts, doomed: &[OwnPane]) -> Result<()> {
        let mut scene = Scene::default();
        self.placed.gate = if starts.is_empty() { None } else { self.ctx.dir.close_gate()? };
        let (mut homes, mut frames) = (Vec::new(), HashMap::new());
        let has_pane = |placement: &Placement| placement.shape.panes().iter().any(|name| self.pane_of(name).is_some());
        if !starts.is_empty() || placements.iter().any(has_pane) {
            let seeds = self.make_first_panes(placements, starts, &mut scene)?;
            for (placement, seed) in placements.iter().zip(seeds) {
                let made = seed.and_then(|seed| scene.of_agent.get(seed)).map(|pane| pane.window);
                homes.extend(placement.window.or(made).map(|window| (placement, window)));
            }
            frames
                .extend(homes.iter().filter_map(|&(placement, id)| Some((id, self.frame_of(placement, id, &scene)?))));
            self.fill_windows(&homes, starts, &mut scene)?;
        }

        let mut script = self.script();
        self.adopt_new_panes(starts, &scene, &mut script);
        doomed.iter().for_each(|pane| script.line(if_still(pane, tmux!("kill-pane", "-t", pane.id))));
        let doomed: HashSet<PaneId> = doomed.iter().map(|pane| pane.id).collect();
        for &(placement, id) in &homes {
            let panes = scene.windows.get(&id).map_or(&[][..], Vec::as_slice);
            let window = ListedWindow { id, panes, doomed: &doomed, frame: frames.get(&id) };
            script.line(self.finish_window(placement, &window, &scene));
        }
        // Whoever attaches next is to see the team, and not what was left in its session.
        if self.tmux_state.vacated_session.as_ref().is_some_and(|session| !session.attached)
            && let Some((_, window)) = homes.first()
        {
            script.line(tmux!("select-window", "-t", window));
        }
        if !scene.windows.is_empty() {
            script.line(detach_hook::install(self.ctx, self.team.grid.size.unwrap_or(self.ctx.info.size)));
        }
        let reply = self.ctx.tmux.run(&script)?;
        self.placed.complaint = self.placed.complaint.take().or(scene.complaint).or(reply.complaint);
        Ok(())
    }

    fn script(&self) -> Script {
        Script::for_server(self.tmux_state.server)
    }

    fn pane_of(&self, name: &AgentName) -> Option<&OwnPane> {
        self.panes.get(name)
    }

    /// Another team, or another part of this one, may take the session's name at the same moment. So may a plugin that
    /// restores sessions as the server starts.
    fn make_first_panes<'p>(
        &mut self,
        placements: &'p [Placement],
        starts: &Starts,
        scene: &mut Scene,
    ) -> Result<Vec<Option<&'p AgentName>>> {
        loop {
            let (script, seeds) = self.make_windows(placements, starts);
            self.advance(script, starts, scene)?;
            let is_taken = |name: &str| scene.windows.values().flatten().any(|pane| pane.session_name == name);
            if self.tmux_state.session.is_some()
                || self.tmux_state.vacated_session.is_some()
                || !is_taken(&self.tmux_state.free_session_name)
                || !scene.complaint.as_ref().is_some_and(|said| said.contains("duplicate session"))
            {
                return Ok(seeds);
            }
            self.tmux_state.free_session_name = match &scene.vacated_session {
                Some(vacated) => vacated.name.clone(),
                None => self.ctx.info.session_name(is_taken),
            };
            self.tmux_state.vacated_session = scene.vacated_session.take();
            scene.complaint = None;
        }
    }

    /// Respawns restarted agents, and makes each missing window with one pane. Returns that pane's agent for each.
    fn make_windows<'p>(&self, placements: &'p [Placement], starts: &Starts) -> (Script, Vec<Option<&'p AgentName>>) {
        let mut script = self.script();
        for (pane, start) in starts.iter().filter_map(|(name, start)| Some((self.pane_of(name)?, start))) {
            let respawn = tmux!("respawn-pane", "-k", "-t", pane.id).with(&start.command);
            script.line(if_still(pane, respawn.then(tmux!("clear-history", "-t", pane.id))));
        }
        let is_there = |name: &&AgentName| starts.contains_key(*name) || self.pane_of(name).is_some();
        let seed = |placement: &'p Placement| {
            placement.shape.panes().into_iter().find(is_there).filter(|_| placement.window.is_none())
        };
        let seeds: Vec<Option<&AgentName>> = placements.iter().map(seed).collect();

        let session_name = &self.tmux_state.free_session_name;
        let vacated = self.tmux_state.vacated_session.as_ref();
        let existing = self.tmux_state.session.as_ref().or(vacated);
        let target = existing.map_or(format!("={session_name}:"), |session| format!("{}:", session.id));
        // With destroy-unattached or exit-unattached in the user's configuration, the team would vanish at once.
        let keep = tmux!("set-option", "-t", target, "destroy-unattached", "off");
        let (mut chain, mut last) = (Line::default(), Line::default());
        let mut has_session = self.tmux_state.session.is_some();
        for (placement, seed) in
            placements.iter().zip(&seeds).filter_map(|(placement, seed)| Some((placement, (*seed)?)))
        {
            let (name, Size { width, height }) = (&placement.name, placement.size);
            let new_command = starts.get(seed).filter(|_| self.pane_of(seed).is_none()).map(|start| &start.command);
            let mut line = match (new_command, self.pane_of(seed)) {
                (Some(command), _) => tmux!("new-window", "-d", "-t", target, "-n", name).with(command),
                (_, Some(pane)) => tmux!("break-pane", "-d", "-s", pane.id, "-t", target, "-n", name),
                _ => continue,
            };
            if !has_session && vacated.is_some() {
                line = keep.clone().then(tmux!("set-option", "-t", target, "default-size", placement.size)).then(line);
                has_session = true;
            } else if !has_session {
                let session = tmux!("new-session", "-d", "-E", "-s", session_name, "-x", width, "-y", height, "-n");
                let keep = if self.tmux_state.server.is_none() {
                    keep.clone().then(tmux!("set-option", "-s", "exit-unattached", "off"))
                } else {
                    keep.clone()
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
        let (listing, complaint) = self.ctx.tmux.run_and_list(script)?;
        let vacated_session = vacated_session(&self.ctx.info, self.team, &listing);
        let Listing { server, panes, .. } = listing;
        self.tmux_state.server = server;
        *scene = Scene { complaint: scene.complaint.take().or(complaint), vacated_session, ..Scene::default() };
        let by_launch: HashMap<_, _> = starts.iter().map(|(name, start)| (&start.mark.claim.launch, name)).collect();
        let by_pane: HashMap<PaneId, &AgentName> = self.panes.iter().map(|(name, pane)| (pane.id, name)).collect();
        let mut listed = HashSet::new();
        for pane in panes {
            let claim = pane.claim.as_ref().filter(|claim| claim.team_id == self.ctx.info.id);
            if claim.is_some()
                && self.tmux_state.session.is_none()
                && pane.session_name == self.tmux_state.free_session_name
            {
                self.tmux_state.session = Some(Session::of(&pane));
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
        pane.claim.as_ref().is_some_and(|claim| claim.team_id == self.ctx.info.id)
    }

    /// The planner's frame, or for a new window that of the panes which a user's hook has added to it.
    fn frame_of(&self, placement: &Placement, window: WindowId, scene: &Scene) -> Option<Frame> {
        match placement.window {
            Some(_) => placement.frame.clone(),
            None => arrange::frame_around(scene.windows.get(&window)?, |pane| self.is_ours(pane)),
        }
    }

    /// Whether the window may be tiled, and holds no pane but ours.
    fn is_all_ours(&self, placement: &Placement, window: WindowId, scene: &Scene) -> bool {
        placement.tile && scene.windows.get(&window).is_some_and(|panes| panes.iter().all(|pane| self.is_ours(pane)))
    }

    /// Brings every other pane into its window.
    fn fill_windows(&mut self, homes: &[(&Placement, WindowId)], starts: &Starts, scene: &mut Scene) -> Result<()> {
        let bring = |name: &AgentName, scene: &Scene, target: String, flags: &[&str]| match (
            scene.of_agent.get(name),
            starts.get(name),
        ) {
            (Some(pane), _) => Some(tmux!("join-pane", "-d", "-s", pane.id, "-t", target).with(flags)),
            (None, start) => Some(tmux!("split-window", "-d", "-t", target).with(flags).with(&start?.command)),
        };
        let (mut script, mut one_by_one) = (self.script(), Vec::new());
        let is_attached = self.tmux_state.session.as_ref().is_some_and(|session| session.attached);
        for &(placement, window) in homes {
            let newcomers = placement
                .shape
                .panes()
                .into_iter()
                .filter(|name| scene.of_agent.get(*name).is_none_or(|pane| pane.window != window));
            let size = scene.windows.get(&window).and_then(|panes| panes.first()).map(|pane| pane.window_size);
            if placement.tile && placement.resize && !is_attached && size != Some(placement.size) {
                script.line(arrange::set_size(window, placement.size));
            }
            if !self.is_all_ours(placement, window, scene) {
                one_by_one.extend(newcomers.map(|name| (name, window)));
                continue;
            }
            // Each split halves the active pane, so repeated splits soon find no space.
            let active = scene.windows.get(&window).and_then(|panes| panes.iter().find(|pane| pane.active));
            let mut room = active.filter(|_| size == Some(placement.size)).map_or(0, |pane| pane.size.height);
            for line in newcomers.filter_map(|name| bring(name, scene, window.to_string(), &[])) {
                script.line(if room < 6 { tmux!("select-layout", "-t", window, "tiled").then(line) } else { line });
                room /= 2;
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
            self.tmux_state.session.as_ref().map(|session| session.id).filter(|_| !scene.windows.is_empty())
        {
            script.line(mark_session(&self.ctx.info, session));
        }
        for (name, Start { mark, program_home, watcher, .. }) in starts {
            let Some(pane) = scene.of_agent.get(name).filter(|pane| pane.claim.as_ref() == Some(&mark.claim)) else {
                let _ = std::fs::remove_file(self.ctx.dir.order(&mark.claim.launch));
                let cause =
                    format!("tmux made no pane for it: {}", scene.complaint.as_deref().unwrap_or("it closed at once"));
                self.placed.started.push((name.clone(), Err(cause)));
                continue;
            };
            let set = |option: &str, value: &str| tmux!("set-option", "-p", "-t", pane.id, option, value);
            let marks = set("remain-on-exit", "on").then(set(mark::PANE, &mark.text(pane.id, pane.pid)));
            script.line(marks.then(tmux!("select-pane", "-t", pane.id, "-T", name)));
            if let Some(watcher) = watcher {
                // The launcher still waits at the gate, so the watcher gets the output from its first byte.
                script.line(ready_watcher::attach(pane.id, watcher));
            }
            let process = process::inspect(pane.pid).map(|process| process.id);
            self.placed.started.push((
                name.clone(),
                Ok(Started { pane: pane.id, pid: pane.pid, process, program_home: program_home.clone() }),
            ));
        }
    }

    fn finish_window(&self, placement: &Placement, window: &ListedWindow<'_>, scene: &Scene) -> Line {
        let pane_of =
            |name: &AgentName| scene.of_agent.get(name).filter(|pane| pane.window == window.id).map(|pane| pane.id);
        let arranged = arrange::finish(placement, window, pane_of, &self.ctx.info.id);
        if self.team.grid.labels { arranged.then(super::labels::turn_on(window.id)) } else { arranged }
    }
}

/// The user may have respawned the pane with a command of their own since it was observed.
fn if_still(pane: &OwnPane, line: Line) -> Line {
    line.only_if(pane.id, &[("pane_id", &pane.id.to_string()), ("pane_pid", &pane.pid.to_string())], None)
}
