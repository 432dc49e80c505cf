//! The real machine: this computer, and the hosts that it reaches.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::sync::Arc;

use super::backlog;
use super::calls::{
    LeaveHost, ListProcesses, Observe, ObservedHere, ObservedHost, PlacePanes, Placed, Prepared, SendKeys,
    SignalProcesses,
};
use super::context::TeamContext;
use super::hosts::{self, HostCall};
use super::local::{check, detach_hook, keys, notify, observe, prepare, sender, sleep, supervisor};
use super::{Alarms, Calls, Guard, Machine, Replies};
use crate::agents::transcript::recap::{recap_of, recent_entries_of};
use crate::assess::KnownAgents;
use crate::base::error::Result;
use crate::base::names::{AgentName, HostName, SessionId, TeamName};
use crate::base::os_text::decode;
use crate::machine::local::program_link;
use crate::model::backlog::job::{Job, JobOutput, JobState};
use crate::model::backlog::{BacklogRecord, Branches, OtherTarget, TargetState};
use crate::model::mark;
use crate::model::pane::{Helper, Listing};
use crate::model::phase_progress::PhaseProgress;
use crate::model::process::{Family, ProcessId};
use crate::model::snapshot::{Check, ObservedAgent, TmuxState};
use crate::model::team::Team;
use crate::model::team::host::Host;
use crate::model::team::queue::Task;
use crate::model::team::spec::Command;
use crate::model::team_info::TeamInfo;
use crate::model::transcript::{Entry, Recap};
use crate::store::environment::Environments;
use crate::store::{Lock, TeamDir, TeamInfoFile};
use crate::sys::process::{self, family};
use crate::sys::sweep;
use crate::sys::tmux::Tmux;
use crate::sys::tmux::script::{Script, tmux};
use crate::worktree::prepare::Preparation;
use crate::worktree::target::Repository;
use crate::worktree::{Worktree, find};

pub struct System;

/// Runs this computer's call here, while each host runs its own.
fn dispatch<C: HostCall>(ctx: &mut TeamContext, team: &Team, mut calls: Calls<C>) -> Replies<C::Reply> {
    let (own, info) = (calls.remove(&None), ctx.info.clone());
    let remote = calls.into_iter().filter_map(|(location, call)| Some((location?, call))).collect();
    let (remote, own) =
        hosts::dispatch(&info, team, remote, || own.map(|(call, token)| Ok((call.run(ctx, team)?, token))));
    remote.into_iter().map(|(host, reply)| (Some(host), reply)).chain(own.map(|reply| (None, reply))).collect()
}

impl Machine for System {
    fn team_dir(&self, name: &TeamName) -> Result<TeamDir> {
        TeamDir::of(name)
    }

    fn team_dirs(&self) -> Result<Vec<TeamDir>> {
        crate::store::team_dirs()
    }

    fn variable(&self, key: &str) -> Option<String> {
        std::env::var(key).ok()
    }

    fn own_ancestors(&self) -> Vec<ProcessId> {
        let own = process::inspect(std::process::id().cast_signed());
        let ancestors = std::iter::successors(own, |below| process::inspect(below.parent));
        ancestors.take(32).map(|process| process.id).collect()
    }

    fn tmux_server(&self, socket: Option<&str>) -> Tmux {
        Tmux::wanted(socket)
    }

    fn host_name(&self) -> OsString {
        nix::unistd::gethostname().unwrap_or_default()
    }

    fn list_panes(&self, tmux: &Tmux, info: Option<&TeamInfo>) -> Result<Listing> {
        observe::list_panes(tmux, info)
    }

    fn read_info_copy(&self, tmux: &Tmux, server: Option<i32>, session: SessionId) -> Result<Option<TeamInfo>> {
        let mut script = Script::for_server(server);
        script.line(tmux!("show-options", "-qv", "-t", session, mark::TEAM_INFO));
        Ok(TeamInfo::from_json(decode(tmux.query(&script)?.output.trim()).as_encoded_bytes()))
    }

    fn write_info_copy(&self, ctx: &TeamContext, state: &TmuxState) -> Result<()> {
        let mut script = Script::for_server(state.server);
        if let Some(session) = &state.session {
            script.line(keys::mark_session(&ctx.info, session.id));
        }
        ctx.tmux.run(&script).map(drop)
    }

    fn live_process(&self, pid: i32) -> Option<ProcessId> {
        process::inspect(pid).filter(|process| process.ending.is_none()).map(|process| process.id)
    }

    fn observe_here(
        &self,
        ctx: &TeamContext,
        team: &Team,
        listing: Option<Listing>,
        known: &KnownAgents,
        is_detailed: bool,
    ) -> Result<ObservedHere> {
        observe::observe(ctx, team, listing, known, is_detailed)
    }

    fn connect(&self, wanted: &BTreeMap<HostName, Host>) {
        hosts::connect(wanted);
    }

    fn clock_offset(&self, name: &HostName, host: &Host) -> Option<i64> {
        hosts::clock_offset(name, host)
    }

    fn observe_hosts(&self, ctx: &mut TeamContext, team: &Team, calls: Calls<Observe>) -> Replies<ObservedHost> {
        if supervisor::is_this_process(&ctx.dir) {
            // The supervisor's own variables have no ssh agent.
            hosts::use_variables(Environments::read(&ctx.dir).of_team());
        }
        dispatch(ctx, team, calls)
    }

    fn leave_hosts(&self, ctx: &mut TeamContext, team: &Team, calls: Calls<LeaveHost>) -> Replies<Option<String>> {
        let replies = dispatch(ctx, team, calls);
        for (name, left) in &ctx.info.hosts {
            if replies.get(&Some(name.clone())).is_some_and(Result::is_ok) {
                hosts::hang_up(name, &left.host);
            }
        }
        replies
    }

    fn recap(&self, observed: &ObservedAgent) -> Recap {
        recap_of(observed)
    }

    fn recent_entries(&self, observed: &ObservedAgent) -> Vec<Entry> {
        recent_entries_of(observed)
    }

    fn survey_worktrees(
        &self,
        dir: &TeamDir,
        info: &TeamInfo,
        team: &Team,
        resumes: bool,
        starting: &BTreeSet<&str>,
    ) -> Result<Preparation> {
        Preparation::new(dir, info, team, resumes, starting)
    }

    fn find_worktrees(&self, dir: &TeamDir, team: Option<&Team>) -> Result<Vec<Worktree>> {
        find::all(dir, &team.map(find::repositories).unwrap_or_default())
    }

    fn prepare(&self, ctx: &TeamContext, team: &Arc<Team>, agents: &[AgentName]) -> Option<Vec<Prepared>> {
        prepare::prepare(ctx, team, agents)
    }

    fn send_keys(&self, ctx: &mut TeamContext, team: &Team, calls: Calls<SendKeys>) -> Replies<()> {
        dispatch(ctx, team, calls)
    }

    fn list_processes(&self, ctx: &mut TeamContext, team: &Team, calls: Calls<ListProcesses>) -> Replies<Vec<Family>> {
        dispatch(ctx, team, calls)
    }

    fn signal(&self, ctx: &mut TeamContext, team: &Team, calls: Calls<SignalProcesses>) -> Replies<Vec<Family>> {
        dispatch(ctx, team, calls)
    }

    fn place(&self, ctx: &mut TeamContext, team: &Team, calls: Calls<PlacePanes>) -> Replies<Placed> {
        dispatch(ctx, team, calls)
    }

    fn close_helpers(&self, ctx: &TeamContext, server: Option<i32>, helpers: &[&Helper]) -> Result<()> {
        sweep::close(&ctx.tmux, server, helpers.iter().copied())
    }

    fn end_team_processes(&self, ctx: &TeamContext, server: Option<i32>) -> Result<Vec<ProcessId>> {
        detach_hook::remove(ctx, server);
        let survivors = family::end_marked(format!("{}/", ctx.info.id), server);
        // The supervisor of an older ensemble has no marker.
        supervisor::stop(&ctx.dir);
        survivors
    }

    fn check_state(&self, ctx: &TeamContext, progress: &PhaseProgress) -> Result<Check> {
        check::state(&ctx.dir, progress)
    }

    fn start_check(&self, ctx: &TeamContext, team: &Team, progress: &PhaseProgress) -> Result<()> {
        check::start(ctx, team, progress)
    }

    fn cancel_checks(&self, ctx: &TeamContext, server: Option<i32>) -> Result<()> {
        check::cancel(&ctx.info.id, server)
    }

    fn read_target(&self, dir: &TeamDir, team: &Team, branches: Option<&Branches>) -> Result<TargetState> {
        backlog::target::read(dir, team, branches)
    }

    fn targets_beyond(&self, team: &Team, tip: &str) -> Result<Vec<OtherTarget>> {
        Repository::of_queue(team, Environments::own().of_last_apply())?.targets_beyond(tip)
    }

    fn list_tasks(&self, team: &Team, command: &Command) -> Result<Vec<Task>> {
        let own = Environments::own();
        backlog::listing::list(team, command, own.of_last_apply(), &own.secrets())
    }

    fn jobs(&self, ctx: &TeamContext) -> Vec<(Job, JobState)> {
        backlog::states(ctx)
    }

    fn run_jobs(&self, ctx: &TeamContext, team: &Team, record: &BacklogRecord, jobs: &[Job]) {
        backlog::run_all(ctx, team, record, jobs);
    }

    fn run_job(&self, ctx: &TeamContext, team: &Team, branches: &Branches, job: &Job) -> Result<JobOutput> {
        backlog::run_one(ctx, team, branches, job)
    }

    fn notify(&self, ctx: &TeamContext, team: &Team, agent: &AgentName, input: String) {
        notify::start(ctx, team, agent, input);
    }

    fn start_sender(&self, ctx: &TeamContext) -> Result<()> {
        sender::start(ctx)
    }

    fn refresh_program_link(&self, dir: &TeamDir) {
        program_link::refresh(dir);
    }

    fn has_supervisor(&self, dir: &TeamDir) -> bool {
        supervisor::find(dir).is_some()
    }

    fn replace_older_supervisor(&self, ctx: &TeamContext) {
        supervisor::replace_if_older(ctx);
    }

    fn wake_supervisor(&self, dir: &TeamDir) -> bool {
        supervisor::wake(dir)
    }

    fn start_supervisor(&self, ctx: &TeamContext) -> Result<()> {
        supervisor::start(ctx)
    }

    fn claim_supervisor(&self, dir: &TeamDir) -> Result<Option<Lock>> {
        supervisor::claim(dir)
    }

    fn holds_claim(&self, claim: &Lock, dir: &TeamDir) -> bool {
        supervisor::holds(claim, dir)
    }

    fn guard(&self, ctx: &TeamContext) -> Option<Box<dyn Guard>> {
        let guard = supervisor::ShellGuard::start(&ctx.dir);
        supervisor::replace_if_older(ctx);
        Some(Box::new(guard?))
    }

    fn side_by_side(&self, first: &mut (dyn FnMut() + Send), second: &mut dyn FnMut()) {
        std::thread::scope(|scope| {
            scope.spawn(first);
            second();
        });
    }

    fn wait(&self, alarms: &Alarms<'_>) -> bool {
        sleep::sleep(alarms)
    }
}
