//! A backlog with a reviewer, and with workers on both machines. Each task lands once, with its file.

use std::collections::BTreeSet;

use super::Team;
use super::rig::{Rig, scripted};
use crate::support::backlog::THEN;

const NAME: &str = "tasks";
const TARGET: &str = "ensemble/tasks/landed";
/// One task in five fails its first attempt. A task that lacks the one that it waited for leaves a mark.
const CASES: &str = "t*[05]:1) ensemble done --fail 'Not yet';;
    t*[37]:*) test -e t$((${task#t} - 1)).txt || echo $task >>$HOME/early; finish;;";

#[derive(Default)]
pub struct Tasks {
    added: usize,
    /// How many prompts the workers have had for each task that has landed.
    prompts: Vec<usize>,
}

fn prompts_for(rig: &Rig, number: usize) -> usize {
    rig.machines().iter().map(|world| world.task_prompts(&format!("t{number}")).len()).sum()
}

impl Team for Tasks {
    fn name(&self) -> &'static str {
        NAME
    }

    fn manifest(&self, rig: &Rig) -> String {
        rig.machines().iter().for_each(|world| world.work_like(CASES));
        format!(
            "{}worktree = true\n{THEN}\n[agents.remote]\nhost = 'far'\n[agents.local]\n[agents.critic]\n\
             [queue]\nworkers = ['local', 'remote']\nreviewer = 'critic'\n[merge]\ncheck = 'test -e shared'\n{}{}",
            scripted("bot", "always"),
            rig.host.table,
            rig.webhooks.table()
        )
    }

    fn work(&mut self, rig: &mut Rig) {
        // More would only wait, and land after the storm.
        if self.added >= self.prompts.len() + 4 {
            return;
        }
        let number = self.added;
        let after = if [3, 7].contains(&(number % 10)) { format!("--after t{}", number - 1) } else { String::new() };
        let add = format!("tasks add 'Do t{number}' --id t{number} {after} --team {NAME}");
        rig.cut_short(&add);
        rig.world.ok(&add);
        self.added += 1;
    }

    fn check(&mut self, rig: &mut Rig) {
        let mut retried = BTreeSet::new();
        rig.wait_until("every task has landed", |rig| {
            let tasks = rig.list(NAME, "tasks", "tasks");
            for task in tasks.iter().filter(|task| task["state"] == "failed") {
                let id = task["id"].as_str().unwrap();
                let has_excuse = rig.hit.iter().any(|(team, _)| *team == NAME) && retried.insert(id.to_owned());
                assert!(has_excuse, "{task} has no excuse");
                rig.world.ok(&format!("tasks retry {id} --team {NAME}"));
            }
            tasks.len() == self.added && tasks.iter().all(|task| task["state"] == "landed")
        });
        if self.added == 0 {
            return;
        }
        let mut landed = rig.world.landed_on(TARGET);
        landed.sort_by_key(|id| id[1..].parse::<usize>().unwrap());
        assert_eq!(landed, (0..self.added).map(|number| format!("t{number}")).collect::<Vec<_>>());
        for number in self.prompts.len()..self.added {
            let show =
                format!("git show --format= --name-only $(git rev-list {TARGET} --grep '^Ensemble-Task: t{number}$')");
            assert_eq!(rig.world.in_checkout(&show), format!("t{number}.txt"));
        }
        let prompts: Vec<usize> = (0..self.added).map(|number| prompts_for(rig, number)).collect();
        assert_eq!(prompts[..self.prompts.len()], self.prompts, "a task that had landed was run again");
        self.prompts = prompts;
        assert_eq!(rig.machines().map(|world| world.read("../home/early")), ["", ""]);
    }
}
