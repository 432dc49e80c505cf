//! Worlds with a queue of scripted workers.

use serde_json::Value;

use super::repository::repository;
use super::{World, wait_until};

pub const TARGET: &str = "ensemble/app/landed";
/// What the agents run after each prompt, which they also append to `$HOME/prompts.TASK`, or `.review`.
pub const THEN: &str = r#"args = ['--then', '. $HOME/work.sh']"#;
const PRELUDE: &str = r#"
task=$(git branch --show-current); task=${task##*/}
[ "${ENSEMBLE_AGENT%-*}" != critic ] || task=review
printf '%s\n=====\n' "$PROMPT" >>"$HOME/prompts.$task"
try=$(grep -c ===== "$HOME/prompts.$task")
finish() { echo "$task" >"$task.txt"; ensemble done "Did $task"; }
await() { until [ -e "$HOME/$1" ]; do sleep 0.02; done; }
"#;

pub fn critic() -> String {
    format!("[agents.critic]\nkind = 'bot'\nworktree = true\n{THEN}\n")
}

/// A task of each id. `b<a` comes after `a`.
pub fn tasks(ids: &str) -> String {
    let task = |id: &str| match id.split_once('<') {
        Some((id, after)) => format!("[[tasks]]\nid = '{id}'\nprompt = 'Do {id}'\nafter = ['{after}']\n"),
        None => format!("[[tasks]]\nid = '{id}'\nprompt = 'Do {id}'\n"),
    };
    ids.split_whitespace().map(task).collect()
}

/// `more` begins inside `[queue]`. `cases` are arms of a shell's `case` on `$task:$try`; any other task is finished.
pub fn backlog(workers: usize, more: &str, cases: &str) -> World {
    let agents =
        format!("[agents.worker]\nkind = 'bot'\nworktree = true\ncount = {workers}\nstop_timeout = '200ms'\n{THEN}\n");
    let world = repository(&format!("{agents}[queue]\nworkers = 'worker'\n{more}\n"));
    world.work_like(cases);
    world
}

impl World {
    pub fn work_like(&self, cases: &str) {
        let cases = format!("case $task:$try in\n{cases}\nreview:*) ensemble done;;\n*) finish;;\nesac\n");
        self.write(self.home.join("work.sh"), PRELUDE.to_owned() + &cases);
    }

    /// Ends an `await` of the agents' script.
    pub fn open_gate(&self, name: &str) {
        self.write(self.home.join(name), "");
    }

    pub fn task_prompts(&self, task: &str) -> Vec<String> {
        let text = std::fs::read_to_string(self.home.join(format!("prompts.{task}"))).unwrap_or_default();
        text.split_terminator("\n=====\n").map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn await_prompts(&self, task: &str, count: usize) {
        wait_until(&format!("{task} has had {count} prompts"), || self.task_prompts(task).len() >= count);
    }

    #[track_caller]
    pub fn tasks(&self) -> Vec<Value> {
        self.ok("tasks --json").json()["tasks"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn task(&self, id: &str) -> Value {
        self.tasks().into_iter().find(|task| task["id"] == id).unwrap_or_default()
    }

    /// Each task as `id state attempts`.
    #[track_caller]
    pub fn task_states(&self) -> Vec<String> {
        let line = |task: &Value| format!("{} {} {}", task["id"], task["state"], task["attempts"]).replace('"', "");
        self.tasks().iter().map(line).collect()
    }

    #[track_caller]
    pub fn await_task(&self, id: &str, state: &str) {
        wait_until(&format!("task {id} is {state}"), || self.task(id)["state"] == state);
    }

    /// The branch's trailers as git reads them, oldest first.
    #[track_caller]
    pub fn landed_on(&self, branch: &str) -> Vec<String> {
        let log =
            self.in_checkout(&format!("git log --reverse --format='%(trailers:key=Ensemble-Task,valueonly)' {branch}"));
        log.split_whitespace().map(str::to_owned).collect()
    }
}
