//! The backlog's jobs. Each has its effect after some time and its result after more, and dies with its process.

use ensemble::base::error::{Error, Result};
use ensemble::base::names::{TaskId, TeamId};
use ensemble::model::backlog::job::{Job, JobOutput, JobState, TaskJob};
use ensemble::model::backlog::progress::Change;
use ensemble::model::backlog::trailer;
use ensemble::model::team::queue::Task;

use super::repository::{Candidate, Collected, Commit, Tree};
use crate::tasks::{sleep, step};
use crate::world::{FAR, Fault, World, trace, with};

type JobResult = Result<JobOutput, String>;

pub struct StartedJob {
    number: u64,
    /// The task whose thread it is.
    owner: usize,
    team: TeamId,
    job: Job,
    state: JobState,
    has_acted: bool,
}

pub fn list_tasks() -> Result<Vec<Task>> {
    sleep(with(|world| {
        world.check_unlocked("runs the queue's command");
        world.delay(500)
    }));
    with(|world| world.listed_tasks()).map_err(Error::failed)
}

pub fn states(team: &TeamId) -> Vec<(Job, JobState)> {
    with(|world| {
        let own = world.backlog.jobs.iter().filter(|own| own.owner == world.task_id() && own.team == *team);
        own.map(|own| (own.job.clone(), own.state.clone())).collect()
    })
}

pub fn run_all(team: &TeamId, jobs: &[Job]) {
    step();
    with(|world| {
        let owner = world.task_id();
        let is_unwanted = |own: &mut StartedJob| own.owner == owner && (own.team != *team || !jobs.contains(&own.job));
        let unwanted: Vec<StartedJob> = world.backlog.jobs.extract_if(.., is_unwanted).collect();
        for own in unwanted {
            // A step of git's that has begun is left to finish.
            if !own.has_acted && world.rng.bool() {
                let _ = world.perform_job(&own.job);
            }
        }
        for job in jobs {
            if !world.backlog.jobs.iter().any(|own| own.owner == owner && own.job == *job) {
                world.start_job(team, job);
            }
        }
    });
}

impl World {
    fn start_job(&mut self, team: &TeamId, job: &Job) {
        trace!(self, "starts {job:?}");
        self.check_effect("start a job");
        let (number, owner, team, job) = (self.number(), self.task_id(), team.clone(), job.clone());
        let usual = self.delay(if matches!(job, Job::Task(_, _, TaskJob::Check { .. })) { 3000 } else { 200 });
        let fault = self.fault();
        self.backlog.git_jobs += u32::from(!matches!(job, Job::List(_)));
        self.backlog.jobs.push(StartedJob { number, owner, team, job, state: JobState::Running, has_acted: false });
        self.after(if let Fault::Hangs(delay) = fault { delay } else { usual }, move |world| world.act(number, fault));
    }

    /// `None` if it is no longer wanted, or its process has ended.
    fn live_job(&mut self, number: u64) -> Option<&mut StartedJob> {
        let own = self.backlog.jobs.iter_mut().find(|own| own.number == number)?;
        let owner = &self.tasks[own.owner];
        (!owner.is_killed && !owner.has_ended).then_some(own)
    }

    fn act(&mut self, number: u64, fault: Fault) {
        let Some(own) = self.live_job(number) else { return };
        own.has_acted = true;
        let (job, owner, failure) = (own.job.clone(), own.owner, Err("git was killed".to_owned()));
        // The moments on either side of the swap are short, and matter most.
        let is_at_risk = self.audit.is_stormy && matches!(job, Job::Task(_, _, TaskJob::Land { .. }));
        if is_at_risk && self.one_in(4) {
            self.commit_on_target();
        }
        let result = match fault {
            Fault::Fails => failure,
            Fault::LosesReply => self.perform_job(&job).and(failure),
            Fault::None | Fault::Hangs(_) => self.perform_job(&job),
        };
        if is_at_risk && self.one_in(4) {
            self.kill_task(owner);
        }
        let delay = self.delay(200);
        self.after(delay, move |world| {
            let Some(own) = world.live_job(number) else { return };
            own.state = JobState::Ended(result.clone());
            trace!(world, "the job about {} ends: {result:?}", job.subject());
            world.note_change();
            world.backlog.has_job_ended = true;
        });
    }

    fn listed_tasks(&self) -> Result<Vec<Task>, String> {
        let task = |id: &String| Task::new(TaskId::parse(id).unwrap(), "", "Do what is listed.").unwrap();
        if self.backlog.command_fails {
            Err("exited 1".into())
        } else {
            Ok(self.backlog.listed.iter().map(task).collect())
        }
    }

    pub fn perform_job(&mut self, job: &Job) -> JobResult {
        let (task, agent, job) = match job.clone() {
            Job::List(_) => return self.listed_tasks().map(JobOutput::Listed),
            Job::Follow { tip, base, .. } => return Ok(self.follow_base(&tip, base)),
            Job::Task(task, agent, job) => (task.to_string(), agent.to_string(), job),
        };
        let is_far = self.agents().any(|(pid, own)| *own.name == *agent && self.programs[&pid].computer == FAR);
        if is_far && self.cut_since.is_some() && !matches!(job, TaskJob::Check { .. } | TaskJob::Land { .. }) {
            return Err("the link broke".into());
        }
        Ok(match job {
            TaskJob::Prepare { assignment, commit, .. } => {
                if self.backlog.repository.trees.get(&agent).is_none_or(|tree| tree.assignment != assignment) {
                    self.check_reset(&agent);
                    let tree = Tree { assignment, task, start: commit, is_changed: false };
                    self.backlog.repository.trees.insert(agent, tree);
                }
                if self.one_in(12) { JobOutput::NeedsSetup } else { JobOutput::Done }
            }
            TaskJob::Collect { message } => self.collect(&agent, &message),
            TaskJob::Check { change, tip, merge_check, passes_on_target, .. } => {
                self.check_change(change.commit, tip, merge_check.is_some(), passes_on_target)
            }
            TaskJob::Land { before, commit } => self.land(&before, commit),
            TaskJob::Sync { .. } | TaskJob::Release { .. } => JobOutput::Done,
        })
    }

    fn follow_base(&mut self, tip: &str, base: Option<String>) -> JobOutput {
        let (id, repository) = (self.commit_id(), &mut self.backlog.repository);
        if repository.target.is_empty() {
            repository.target.push(repository.find(tip).clone());
        }
        if let Some(base) = base {
            repository.swap(tip, Commit { id, ..repository.find(&base).clone() });
        }
        self.note_change();
        JobOutput::Done
    }

    fn collect(&mut self, agent: &str, message: &str) -> JobOutput {
        let (commit, trailer) = (self.commit_id(), trailer::ids(message).next().unwrap().to_owned());
        self.check_tree(agent, &trailer, "its files are collected");
        let repository = &mut self.backlog.repository;
        let Some(tree) = repository.trees.get(agent) else { return JobOutput::Refused("it is gone".into()) };
        repository.changes.insert(commit.clone(), Collected { trailer, is_approved: false });
        let change = Change { head: commit.clone(), commit, parent: tree.start.clone() };
        JobOutput::Collected { change, is_empty: !tree.is_changed }
    }

    fn check_change(
        &mut self,
        change: String,
        tip: String,
        has_check: bool,
        passes_on_target: Option<bool>,
    ) -> JobOutput {
        let is_broken = self.backlog.repository.find(&tip).is_broken;
        if self.one_in(10) && self.night.is_none() {
            return JobOutput::Refused("it conflicts".into());
        } else if has_check && (is_broken || self.one_in(8)) {
            return match passes_on_target {
                Some(false) => JobOutput::TargetFails(None),
                None if is_broken => JobOutput::TargetFails(Some("the check exited 1".into())),
                _ => JobOutput::FailsMergeCheck("the check exited 1".into()),
            };
        }
        let commit = self.commit_id();
        self.backlog.repository.candidates.insert(commit.clone(), Candidate { change, parent: tip });
        JobOutput::Checked(commit)
    }

    fn land(&mut self, before: &str, id: String) -> JobOutput {
        let repository = &mut self.backlog.repository;
        if repository.target.iter().any(|commit| commit.id == id) {
            return JobOutput::Landed(None);
        }
        let Some(candidate) = repository.candidates.get(&id).cloned() else {
            self.breaks("only what has passed lands", format!("{id} lands with no check"));
            return JobOutput::TargetMoved;
        };
        let trailer = Some(repository.changes[&candidate.change].trailer.clone());
        if !repository.swap(before, Commit { id, trailer, ..repository.tip().clone() }) {
            return JobOutput::TargetMoved;
        }
        self.check_landing(&candidate, before);
        self.note_change();
        JobOutput::Landed(None)
    }
}
