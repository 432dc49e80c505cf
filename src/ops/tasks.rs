//! `tasks`: a team's backlog, and steering it by hand. The team need not be up.

use std::sync::Arc;

use super::manifest_inputs::local_inputs;
use super::messages::send::too_long;
use super::select::{self, Target};
use crate::base::digest::random_hex_from;
use crate::base::error::{Class, Error, Result};
use crate::base::names::{TASK_ID_RULE, TaskId, TeamName};
use crate::base::text::{one_line, suggestion};
use crate::machine::Machine;
use crate::machine::context::TeamContext;
use crate::manifest::source::Disk;
use crate::manifest::{Local, Manifest, Scrutiny};
use crate::model::backlog::progress::{Outcome, TaskStage};
use crate::model::backlog::view::{Backlog, TaskState, TaskView};
use crate::model::backlog::{BacklogRecord, TargetState, TaskLists};
use crate::model::message::{MAX_MESSAGE, MessageId};
use crate::model::secrets::Secrets;
use crate::model::team::queue::{MAX_TASKS, Queue, TOO_MANY_TASKS, Task};
use crate::model::team::{Overrides, Team};
use crate::model::team_info::TeamInfo;
use crate::store::{Ledger, Lock, TeamDir, TeamInfoFile};

/// How much of a task's text goes into an id that ensemble chooses.
const SLUG_LENGTH: usize = 24;

pub struct Tasks {
    pub team: TeamName,
    pub is_up: bool,
    /// The branch that they land on. An error says why git could not be asked.
    pub target: Result<String>,
    pub tasks: Vec<TaskView>,
}

/// A team's backlog as its files and git have it.
struct StoredBacklog {
    queue: Queue,
    record: BacklogRecord,
    lists: TaskLists,
    target: Result<TargetState>,
}

/// What a command has done to the backlog.
struct Edit {
    /// What the feed is told.
    line: String,
    /// A prompt that no longer applies.
    withdrawal: Option<MessageId>,
}

impl StoredBacklog {
    /// `team_id` is `None` for a team that is down.
    fn read(machine: &dyn Machine, dir: &TeamDir, team: &Team, team_id: Option<&str>) -> Result<StoredBacklog> {
        let queue = team.queue.clone().ok_or_else(|| {
            Error::usage(format!("team {} has no queue", team.name)).hint(
                "add [queue] to its manifest, then run `ensemble apply`; `ensemble init --template backlog` has one",
            )
        })?;
        let (mut record, lists) = (dir.backlog()?, dir.task_lists()?);
        match team_id {
            Some(team_id) => record = record.for_team(team_id),
            None => record.release_workers(dir.disk.now()),
        }
        let target = machine.read_target(dir, team, record.branches.as_ref().filter(|_| team_id.is_some()));
        Ok(StoredBacklog { queue, record, lists, target })
    }

    fn views(&self, secrets: &Secrets) -> Vec<TaskView> {
        Backlog { tasks: &self.lists.all(&self.queue), record: &self.record, target: self.target.as_ref().ok() }
            .views(secrets)
    }

    fn into_tasks(self, target: &Target, is_up: bool, tasks: Vec<TaskView>) -> Tasks {
        Tasks { team: target.name.clone(), is_up, target: self.target.map(|own| own.branches.target), tasks }
    }

    /// Fails if git cannot be asked, since nothing then says whether the task has landed.
    fn find(&self, id: &str) -> Result<(Task, TaskState)> {
        let (tasks, target) = (self.lists.all(&self.queue), Some(self.target.as_ref().map_err(Error::clone)?));
        let task = tasks.iter().find(|task| *task.id == *id).ok_or_else(|| {
            let hint = suggestion(id, tasks.iter().map(|task| &*task.id));
            Error::usage(format!("there is no task `{}`", one_line(id, 80)))
                .of(Class::Missing)
                .hint(hint.unwrap_or("`ensemble tasks` lists them".into()))
        })?;
        Ok(((*task).clone(), Backlog { tasks: &tasks, record: &self.record, target }.state(task)))
    }

    fn add(&mut self, task: &Task) -> Result<Option<Edit>> {
        let (id, tasks) = (&task.id, self.lists.all(&self.queue));
        let target = self.target.as_ref().map_err(Error::clone)?;
        let taken = |how: String| Err(Error::usage(how).hint("give this one another id, or none"));
        match tasks.iter().find(|other| other.id.eq_ignore_ascii_case(id)) {
            // Asking twice is harmless.
            Some(other) if *other == task => return Ok(None),
            Some(other) => return taken(format!("there is a task `{}` already", other.id)),
            None if let Some(commit) = target.commit_of(id) => {
                return taken(format!("a task `{id}` has landed already, as {commit:.12}"));
            }
            None if tasks.len() >= MAX_TASKS => {
                return Err(Error::usage(TOO_MANY_TASKS).hint("remove tasks that have landed from the manifest"));
            }
            None => {}
        }
        for earlier in task.after.iter().filter(|earlier| target.commit_of(earlier).is_none()) {
            self.find(earlier).map_err(|error| error.of(Class::Other))?;
        }
        self.lists.added.push(task.clone());
        // That is of an earlier task with this id.
        self.record.tasks.retain(|other, progress| other != id || progress.holds_worker());
        Ok(Some(Edit { line: format!("task {id} is added: {}", task.title), withdrawal: None }))
    }

    fn retry(&mut self, dir: &TeamDir, id: &str) -> Result<Option<Edit>> {
        let (task, state) = self.find(id)?;
        if state.is_in_work() {
            return Err(Error::usage(format!("task {id} is in work"))
                .hint(format!("to start it over, run `ensemble tasks cancel {id}` first")));
        } else if state.is_to_run() {
            return Ok(None);
        }
        let has_landed = self.target.as_ref().is_ok_and(|target| target.commit_of(&task.id).is_some());
        self.record.tasks.entry(task.id).or_default().retry(has_landed, dir.disk.now());
        Ok(Some(Edit { line: format!("task {id} is to run again"), withdrawal: None }))
    }

    fn cancel(&mut self, dir: &TeamDir, id: &str) -> Result<Option<Edit>> {
        let (task, state) = self.find(id)?;
        let progress = self.record.tasks.entry(task.id).or_default();
        if state == TaskState::Landed || matches!(progress.stage(), TaskStage::Landing { .. }) {
            return Err(Error::usage(format!(
                "it is too late to cancel task {id}, which has passed and lands or has landed"
            ))
            .hint("`git revert` takes its change back"));
        } else if state == TaskState::Cancelled {
            return Ok(None);
        }
        let withdrawal = progress.last_prompt();
        (progress.title, progress.is_rerun) = (task.title, false);
        progress.end(Outcome::Cancelled, dir.disk.now());
        Ok(Some(Edit { line: format!("task {id} is cancelled"), withdrawal }))
    }
}

/// The team as it runs, else as its manifest declares it, else as it last ran. With its `TeamInfo`, if it is up.
fn team_of(target: &Target, dir: &TeamDir) -> Result<(Arc<Team>, Option<TeamInfo>)> {
    let info = TeamInfo::read(dir)?.filter(|info| target.is(info)).map(TeamInfo::refuse_on_host).transpose()?;
    let stored = || Ledger::read(dir).ok()?.generation().ok()?.map(|generation| generation.team);
    let team = match (&info, &target.manifest) {
        (Some(info), _) if info.is_up() => stored().ok_or_else(|| crate::engine::lost_ledger(&target.name))?,
        (Some(info), _) => select::declared(info).map(Arc::new).or_else(stored).ok_or_else(|| target.not_running())?,
        // The folder is another manifest's.
        (None, Some(_)) if TeamInfo::read(dir)?.is_some() => return Err(target.not_running()),
        (None, Some(path)) => {
            let manifest = Manifest::load(path, &Disk, Local::Merge)?;
            let resolved =
                manifest.resolve(&local_inputs(Scrutiny::Review, &Overrides::default(), &Default::default()));
            Arc::new(resolved?.team(""))
        }
        (None, None) => return Err(target.not_running()),
    };
    Ok((team, info.filter(TeamInfo::is_up)))
}

pub fn list(target: &Target) -> Result<Tasks> {
    let dir = target.dir()?;
    let (team, info) = team_of(target, &dir)?;
    let backlog = StoredBacklog::read(target.machine, &dir, &team, info.as_ref().map(|info| &*info.id))?;
    let tasks = backlog.views(&dir.secrets_or_own());
    // A script may be polling this, and would wait in vain with no supervisor.
    if let Some(info) = info.as_ref().filter(|info| !info.is_closing() && !target.machine.has_supervisor(&dir))
        && tasks.iter().any(|task| task.state.is_in_work() || task.state == TaskState::Ready)
    {
        let ctx = TeamContext::of_info(target.machine, dir, info.clone(), Ledger::absent());
        let _ = target.machine.start_supervisor(&ctx);
    }
    Ok(backlog.into_tasks(target, info.is_some(), tasks))
}

/// For a team that is up, or on its way down. It is empty without a queue.
pub fn views(ctx: &TeamContext, team: &Team, secrets: &Secrets) -> Vec<TaskView> {
    let backlog = StoredBacklog::read(ctx.machine, &ctx.dir, team, Some(&ctx.info.id));
    backlog.map(|backlog| backlog.views(secrets)).unwrap_or_default()
}

/// A task from what a person or an agent has typed. Its first line is its title.
pub fn new_task(dir: &TeamDir, text: &str, id: Option<&str>, after: &[String]) -> Result<Task> {
    if text.len() > MAX_MESSAGE {
        return Err(too_long());
    }
    let text = dir.secrets_or_own().redact(text);
    let parse = |id: &str| {
        TaskId::parse(id)
            .ok_or_else(|| Error::usage(format!("`{}` is no task's id", one_line(id, 80))).hint(TASK_ID_RULE))
    };
    let id = match id {
        Some(id) => parse(id)?,
        // Ids belong to the repository, so a counter would meet those of earlier teams and of other clones.
        None => parse(&format!("{}{}", slug(&text), random_hex_from::<3>(dir.disk)?))?,
    };
    let task =
        Task::new(id, "", &text).ok_or_else(|| Error::usage("the task has no text").hint("say what is to be done"))?;
    Ok(Task { after: after.iter().map(|id| parse(id)).collect::<Result<_>>()?, ..task })
}

/// The text's first words, each followed by a dash.
fn slug(text: &str) -> String {
    let line = text.trim_start().lines().next().unwrap_or_default();
    let mut slug = String::new();
    for word in line.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()) {
        if slug.len() + word.len() > SLUG_LENGTH {
            break;
        }
        slug += &(word.to_ascii_lowercase() + "-");
    }
    slug
}

pub enum Request<'a> {
    Add(&'a Task),
    Retry(&'a str),
    Cancel(&'a str),
    /// Try at once what waits to be tried again.
    Resume,
}

/// Returns the backlog with only the task that the request is about.
pub fn steer(target: &Target, request: &Request<'_>) -> Result<Tasks> {
    let dir = target.dir()?;
    // Taking the lock makes the folder, which a team with no queue is not to get.
    if !dir.exists() {
        list(target)?;
    }
    steer_under_lock(target, dir.lock()?, request)
}

pub fn steer_under_lock(target: &Target, lock: Lock, request: &Request<'_>) -> Result<Tasks> {
    let dir = target.dir()?;
    let (team, info) = team_of(target, &dir)?;
    let mut backlog = StoredBacklog::read(target.machine, &dir, &team, info.as_ref().map(|info| &*info.id))?;
    let (id, edit) = match request {
        Request::Add(task) => (&*task.id, backlog.add(task)?),
        Request::Retry(id) => (*id, backlog.retry(&dir, id)?),
        Request::Cancel(id) => (*id, backlog.cancel(&dir, id)?),
        Request::Resume => {
            backlog.record.forget_troubles();
            ("", Some(Edit { line: "the backlog tries again what it waited for".into(), withdrawal: None }))
        }
    };
    let mut ctx = TeamContext::open(target.machine, &dir)?;
    if let Some(Edit { line, withdrawal }) = edit {
        if let Some(ctx) = &mut ctx {
            ctx.guard();
            withdrawal.map_or(Ok(()), |message| ctx.ledger.withdraw(message))?;
        }
        dir.store_backlog(&backlog.record)?;
        if let Request::Add(_) = request {
            dir.store_task_lists(&backlog.lists)?;
        }
        ctx.iter().try_for_each(|ctx| ctx.tell_user(None, &line))?;
    }
    drop(lock);
    ctx.iter_mut().try_for_each(|ctx| ctx.hand_over(true))?;
    let tasks = backlog.views(&dir.secrets_or_own()).into_iter().filter(|task| *task.id == *id).collect();
    Ok(backlog.into_tasks(target, info.is_some(), tasks))
}
