//! The simulated `Machine`: what the engine gets in place of this computer and its hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use ensemble::assess::KnownAgents;
use ensemble::base::error::{Error, Result};
use ensemble::base::names::{AgentName, HostName, Location, SessionId, TeamName};
use ensemble::base::os_text::StoredPath;
use ensemble::machine::calls::*;
use ensemble::machine::context::TeamContext;
use ensemble::machine::{Alarms, Calls, Guard, Machine, Replies};
use ensemble::model::backlog::job::{Job, JobOutput, JobState};
use ensemble::model::backlog::{BacklogRecord, Branches, OtherTarget, TargetState};
use ensemble::model::fencing::FencingToken;
use ensemble::model::pane::{Helper, Listing};
use ensemble::model::phase_progress::PhaseProgress;
use ensemble::model::process::{Ending, Family, ProcessId};
use ensemble::model::snapshot::{Check, ObservedAgent, TmuxState};
use ensemble::model::team::Team;
use ensemble::model::team::host::Host;
use ensemble::model::team::queue::Task;
use ensemble::model::team::spec::Command;
use ensemble::model::team_info::TeamInfo;
use ensemble::model::transcript::Entry;
use ensemble::model::transcript::Recap;
use ensemble::store::TeamInfoFile;
use ensemble::store::{Lock, TeamDir};
use ensemble::sys::tmux::Tmux;
use ensemble::worktree::Worktree;
use ensemble::worktree::prepare::Preparation;

use crate::backlog::{jobs, repository};
use crate::calls::{act_on_host, call, computer_of, reach_host};
use crate::computer::process_id;
use crate::disk::{SimulatedDisk, TEAM_FOLDER};
use crate::manifest::BROKEN;
use crate::tasks::{Role, sleep, step};
use crate::world::{FAR, HERE, World, trace, with};
use crate::{facts, supervisor};

const MINUTE: Duration = Duration::from_secs(60);

pub struct SimulatedMachine;

pub fn team_dir() -> TeamDir {
    TeamDir::on(&SimulatedDisk, TEAM_FOLDER.as_ref())
}

/// The launchers start their agents once this is dropped.
struct Gate(Vec<i32>);

impl Drop for Gate {
    fn drop(&mut self) {
        with(|world| self.0.iter().for_each(|&pid| world.start_agent(pid)));
    }
}

fn each<C, R>(
    calls: Calls<C>,
    mut run: impl FnMut(&Location, C, FencingToken) -> Result<(R, FencingToken)>,
) -> Replies<R> {
    calls.into_iter().map(|(location, (body, token))| (location.clone(), run(&location, body, token))).collect()
}

/// A call that takes one step, here or on the host.
fn act<R>(
    location: &Location,
    name: &'static str,
    token: FencingToken,
    work: impl Fn(&mut World, usize) -> Result<R> + 'static,
) -> Result<(R, FencingToken)> {
    match location {
        None => call(HERE, name, || Ok((with(|world| work(world, HERE))?, token))),
        Some(_) => act_on_host(name, token, SCREEN_LIFE, move |world| work(world, FAR)),
    }
}

impl World {
    fn end_marked(&mut self, computer: usize, info: &TeamInfo) {
        let mut family = Family::marked(format!("{}/", info.id));
        self.list_members(computer, &mut family);
        for member in family.members {
            self.check_close(member.pid);
            self.end_program(member.pid, Ending::Signal(9));
        }
    }
}

impl Machine for SimulatedMachine {
    fn team_dir(&self, _: &TeamName) -> Result<TeamDir> {
        Ok(team_dir())
    }

    fn team_dirs(&self) -> Result<Vec<TeamDir>> {
        Ok(vec![team_dir()])
    }

    fn host_name(&self) -> OsString {
        "here".into()
    }

    fn variable(&self, key: &str) -> Option<String> {
        with(|world| {
            let parent = world.task().parent?;
            let program = &world.programs[&parent];
            match key {
                "ENSEMBLE_AGENT" => Some(program.agent.as_ref()?.name.to_string()),
                "ENSEMBLE_LAUNCH" => Some(program.marker.clone()),
                _ => None,
            }
        })
    }

    fn own_ancestors(&self) -> Vec<ProcessId> {
        with(|world| world.task().parent.map(process_id).into_iter().collect())
    }

    fn tmux_server(&self, _: Option<&str>) -> Tmux {
        Tmux::at("/tmux".into())
    }

    fn list_panes(&self, _: &Tmux, _: Option<&TeamInfo>) -> Result<Listing> {
        call(HERE, "list", || Ok(with(|world| world.listing(HERE))))
    }

    fn read_info_copy(&self, _: &Tmux, _: Option<i32>, session: SessionId) -> Result<Option<TeamInfo>> {
        let copy = |world: &mut World| Some(world.computers[HERE].sessions.get(&session)?.info_copy.clone());
        call(HERE, "read the copy", || Ok(with(copy).and_then(|copy| TeamInfo::from_json(copy.as_bytes()))))
    }

    fn write_info_copy(&self, ctx: &TeamContext, state: &TmuxState) -> Result<()> {
        let Some(session) = &state.session else { return Ok(()) };
        call(HERE, "write the copy", || {
            with(|world| world.mark_session(HERE, Some(session.id), &ctx.info));
            Ok(())
        })
    }

    fn live_process(&self, pid: i32) -> Option<ProcessId> {
        with(|world| world.is_alive(pid)).then(|| process_id(pid))
    }

    fn observe_here(
        &self,
        ctx: &TeamContext,
        team: &Team,
        listing: Option<Listing>,
        known: &KnownAgents,
        _: bool,
    ) -> Result<ObservedHere> {
        let now = ctx.now();
        let listing = listing.map_or_else(|| ctx.list_panes(), Ok)?;
        let mut observation = facts::observe(HERE, &ctx.info, team, listing, known, now)?;
        observation.tmux_state.socket = StoredPath(ctx.tmux.socket.clone());
        Ok(ObservedHere { now, observation, helpers: Vec::new() })
    }

    fn connect(&self, hosts: &BTreeMap<HostName, Host>) {
        if !hosts.is_empty() {
            let _ = reach_host();
        }
    }

    fn clock_offset(&self, _: &HostName, _: &Host) -> Option<i64> {
        Some(0)
    }

    fn observe_hosts(&self, ctx: &mut TeamContext, team: &Team, calls: Calls<Observe>) -> Replies<ObservedHost> {
        each(calls, |location, asked, _| {
            call(FAR, "observe", || {
                let (now, listing, acts) = with(|world| (world.time(), world.listing(FAR), world.computers[FAR].acts));
                let mut observation = facts::observe(FAR, &ctx.info.on(location), team, listing, &asked.known, now)?;
                with(|world| {
                    let host = &mut world.computers[FAR];
                    observation.tmux_state.knows_team = host.began.is_some();
                    if host.began == Some(asked.note.taken.0) && !asked.is_dry {
                        host.fetched = host.fetched.max(asked.note.taken.1);
                    }
                    let (began, messages) =
                        (host.began.unwrap_or_default(), host.messages[host.fetched as usize..].to_vec());
                    Ok((ObservedHost { observation, began, messages, has_more: false }, FencingToken { acts, at: now }))
                })
            })
        })
    }

    fn read_target(&self, _: &TeamDir, _: &Team, _: Option<&Branches>) -> Result<TargetState> {
        repository::read_target()
    }

    fn targets_beyond(&self, _: &Team, _: &str) -> Result<Vec<OtherTarget>> {
        unreachable!("the simulated team has a name")
    }

    fn list_tasks(&self, _: &Team, _: &Command) -> Result<Vec<Task>> {
        jobs::list_tasks()
    }

    fn jobs(&self, ctx: &TeamContext) -> Vec<(Job, JobState)> {
        jobs::states(&ctx.info.id)
    }

    fn run_jobs(&self, ctx: &TeamContext, _: &Team, _: &BacklogRecord, wanted: &[Job]) {
        jobs::run_all(&ctx.info.id, wanted);
    }

    fn run_job(&self, _: &TeamContext, _: &Team, _: &Branches, job: &Job) -> Result<JobOutput> {
        step();
        with(|world| world.perform_job(job)).map_err(Error::failed)
    }

    fn leave_hosts(&self, ctx: &mut TeamContext, _: &Team, calls: Calls<LeaveHost>) -> Replies<Option<String>> {
        each(calls, |location, LeaveHost { taken }, token| {
            let info = ctx.info.on(location).into_owned();
            act_on_host("leave", token, MINUTE, move |world| {
                if world.listing(FAR).has_panes_of(&info.id) {
                    return Err(Error::failed("the team still has panes there"));
                }
                world.end_marked(FAR, &info);
                let host = &mut world.computers[FAR];
                let fetched = if host.began == Some(taken.taken.0) { taken.taken.1 } else { 0 }.max(host.fetched);
                if host.messages.len() as i64 > fetched {
                    return Err(Error::failed("some of its agents' messages have not been fetched"));
                }
                (host.began, host.messages, host.fetched) = (None, Vec::new(), 0);
                Ok(None)
            })
        })
    }

    fn recap(&self, _: &ObservedAgent) -> Recap {
        Recap::default()
    }

    fn recent_entries(&self, observed: &ObservedAgent) -> Vec<Entry> {
        let id = observed.transcript().and_then(|file| file.to_str()).unwrap_or_default();
        with(|world| world.computers[computer_of(&observed.host)].transcripts.get(id).cloned().unwrap_or_default())
    }

    fn survey_worktrees(
        &self,
        _: &TeamDir,
        _: &TeamInfo,
        _: &Team,
        _: bool,
        _: &BTreeSet<&str>,
    ) -> Result<Preparation> {
        Ok(Preparation::default())
    }

    fn find_worktrees(&self, _: &TeamDir, _: Option<&Team>) -> Result<Vec<Worktree>> {
        Ok(Vec::new())
    }

    /// Of git there is only this: making a worktree takes time, and can fail.
    fn prepare(&self, _: &TeamContext, team: &Arc<Team>, agents: &[AgentName]) -> Option<Vec<Prepared>> {
        let makes_worktree = agents.iter().any(|name| team.agents[name].spec.worktree.is_some());
        let left = with(|world| {
            world.check_unlocked("prepares launches");
            let due = world.now + world.delay(if makes_worktree { 3000 } else { 4 });
            *world.task().prepared_at.get_or_insert(due) - world.now
        });
        sleep(left.clamp(0, 100));
        if left > 100 {
            return None;
        }
        with(|world| world.task().prepared_at = None);
        let prepare = |agent: &AgentName| {
            let spec = team.agents[agent].spec.clone();
            let result = match () {
                _ if spec.host.is_some()
                    && let Err(error) = reach_host() =>
                {
                    Err(error)
                }
                _ if spec.args == [BROKEN] => Err(Error::failed("its program was not found")),
                _ if spec.worktree.is_some() && with(|world| world.one_in(world.odds.call)) => {
                    Err(Error::failed("git could not make its worktree"))
                }
                _ => Ok(()),
            };
            with(|world| trace!(world, "prepares {agent}: {:?}", result.as_ref().map_err(|error| &error.message)));
            Prepared { agent: agent.clone(), spec, result }
        };
        Some(agents.iter().map(prepare).collect())
    }

    fn send_keys(&self, ctx: &mut TeamContext, _: &Team, calls: Calls<SendKeys>) -> Replies<()> {
        for (location, (keys, _)) in &calls {
            with(|world| keys.inputs.iter().for_each(|input| world.check_keys(computer_of(location), input)));
        }
        each(calls, |location, keys, token| {
            let info = ctx.info.on(location).into_owned();
            act(location, "keys", token, move |world, computer| world.send_keys(computer, &info, &keys))
        })
    }

    fn list_processes(&self, _: &mut TeamContext, team: &Team, calls: Calls<ListProcesses>) -> Replies<Vec<Family>> {
        each(calls, |location, ListProcesses { mut families, .. }, token| {
            let computer = computer_of(location);
            with(|world| families.iter().for_each(|family| world.check_stop(computer, team, family)));
            call(computer, "scan", || {
                with(|world| families.iter_mut().for_each(|family| world.list_members(computer, family)));
                Ok((families, token))
            })
        })
    }

    fn signal(&self, _: &mut TeamContext, team: &Team, calls: Calls<SignalProcesses>) -> Replies<Vec<Family>> {
        each(calls, |location, signals, token| {
            for (family, _) in &signals.families {
                with(|world| world.check_signal(computer_of(location), team, family));
            }
            act(location, "signal", token, move |world, computer| Ok(world.send_signals(computer, &signals)))
        })
    }

    fn place(&self, ctx: &mut TeamContext, team: &Team, calls: Calls<PlacePanes>) -> Replies<Placed> {
        each(calls, |location, panes, token| {
            let info = ctx.info.on(location).into_owned();
            if location.is_some() {
                let team = team.clone();
                return act_on_host("place", token, MINUTE, move |world| {
                    let (half, now) = (world.make_panes(FAR, &info, &team, &panes)?, world.time());
                    world.computers[FAR].began.get_or_insert(now);
                    let placed = world.finish_panes(FAR, &info, &panes, &half);
                    half.launched.iter().for_each(|&pid| world.start_agent(pid));
                    Ok(placed)
                });
            }
            let mut gate = Gate(Vec::new());
            let half = call(HERE, "make panes", || {
                with(|world| world.make_panes(HERE, &info, team, &panes))
                    .inspect(|half| gate.0.clone_from(&half.launched))
            })?;
            let placed = call(HERE, "mark panes", || Ok(with(|world| world.finish_panes(HERE, &info, &panes, &half))))?;
            ctx.note_server(placed.server.filter(|_| !panes.starts.is_empty()), placed.session.as_ref())?;
            Ok((Placed { gate: Some(Lock::new(gate)), ..placed }, token))
        })
    }

    fn close_helpers(&self, _: &TeamContext, _: Option<i32>, _: &[&Helper]) -> Result<()> {
        unreachable!("no simulated team has [sweep]")
    }

    fn end_team_processes(&self, ctx: &TeamContext, _: Option<i32>) -> Result<Vec<ProcessId>> {
        step();
        with(|world| {
            world.end_marked(HERE, &ctx.info);
            world.checks.clear();
            world.audit.clearings += 1;
            world.note_new_team();
            for task in 0..world.tasks.len() {
                if world.tasks[task].role == Role::Supervisor {
                    world.kill_task(task);
                }
            }
        });
        Ok(Vec::new())
    }

    fn check_state(&self, _: &TeamContext, progress: &PhaseProgress) -> Result<Check> {
        Ok(with(|world| match world.checks.get(&(progress.serial, progress.check_began)) {
            None => Check::Absent,
            Some(&(end, _)) if world.now < end => Check::Running,
            Some(&(_, passed)) => Check::Ended { passed, output: String::new() },
        }))
    }

    fn start_check(&self, _: &TeamContext, _: &Team, progress: &PhaseProgress) -> Result<()> {
        step();
        with(|world| {
            let (delay, passes) = (world.delay(3000), !world.one_in(3));
            trace!(world, "starts the check, which passes: {passes}");
            world.checks.insert((progress.serial, progress.check_began), (world.now + delay, passes));
            world.after(delay, World::note_change);
        });
        Ok(())
    }

    fn cancel_checks(&self, _: &TeamContext, _: Option<i32>) -> Result<()> {
        step();
        with(|world| world.checks.clear());
        Ok(())
    }

    fn notify(&self, _: &TeamContext, _: &Team, _: &AgentName, input: String) {
        with(|world| world.check_secret(&input, "the notify command"));
    }

    fn start_sender(&self, _: &TeamContext) -> Result<()> {
        unreachable!("no simulated team has webhooks")
    }

    fn refresh_program_link(&self, _: &TeamDir) {}

    fn has_supervisor(&self, _: &TeamDir) -> bool {
        step();
        with(|world| world.supervisor.is_some())
    }

    fn replace_older_supervisor(&self, _: &TeamContext) {}

    fn wake_supervisor(&self, _: &TeamDir) -> bool {
        step();
        with(World::wake_supervisor)
    }

    /// The tmux server starts it, unless the team has hosts.
    fn start_supervisor(&self, ctx: &TeamContext) -> Result<()> {
        call(HERE, "start the supervisor", || {
            if with(|world| world.computers[HERE].server.is_some()) || !ctx.info.hosts.is_empty() {
                supervisor::start();
            }
            Ok(())
        })
    }

    fn claim_supervisor(&self, dir: &TeamDir) -> Result<Option<Lock>> {
        supervisor::claim(dir)
    }

    /// A simulated claim outlasts the team's folder.
    fn holds_claim(&self, _: &Lock, _: &TeamDir) -> bool {
        true
    }

    fn guard(&self, _: &TeamContext) -> Option<Box<dyn Guard>> {
        step();
        Some(Box::new(supervisor::Handover { is_released: false }))
    }

    fn wait(&self, alarms: &Alarms<'_>) -> bool {
        supervisor::wait(alarms)
    }
}
