//! `scale`, and `count` from a variable.

use crate::support::World;
use crate::support::backlog::{TARGET, backlog, tasks};
use crate::support::repository::{repository, tree};

const WORKERS: &str = "vars.n = 3\n[agents.worker]\nkind = 'bot'\ncount = '{{ vars.n }}'\nworktree = true\n";

fn running(world: &World) -> Vec<String> {
    let agents = world.ok("status --json").json()["agents"].as_array().unwrap().clone();
    agents.iter().map(|agent| agent["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn scaling_down_takes_the_idle_copies_and_keeps_their_work() {
    let world = repository(WORKERS);
    world.ok("apply");
    world.in_tree("worker-2", "echo unsaved >draft");
    world.ok("send worker-3 WORK");
    world.await_state("worker-3", "working");
    let busy = world.pane("worker-3").pid;

    assert_eq!(world.ok("scale worker=1 --dry-run --json").actions()[..2], ["kill worker-1", "kill worker-2"]);
    world.ok("scale worker=1").says("scaled down");
    assert_eq!((running(&world), world.pane("worker-3").pid), (vec!["worker-3".to_owned()], busy));
    world.ok("apply").says("No changes");
    world.ok("diff").says("+unsaved");

    world.run("scale worker=0").exits(3).says("it is in a turn");
    world.ok("scale worker=3");
    assert_eq!((running(&world).len(), world.pane("worker-3").pid), (3, busy));
    assert!(tree(&world, "worker-2").join("draft").exists());
}

#[test]
fn a_scale_stays_until_its_variable_is_given_or_the_overrides_are_reset() {
    let world = World::new();
    world.manifest(
        "vars.n = 1\n[agents.web]\ncommand = 'sleep 1000'\ncount = '{{ vars.n }}'\n[agents.db]\ncommand = 'sleep 1000'",
    );
    world.run("scale web=2").exits(2).says("is not running");
    world.ok("apply");
    let db = world.pane("db").pid;
    world.ok("scale web=3 db=2").says("override: agents.web.count = 3");
    assert_eq!((running(&world).len(), world.pane("db-1").pid), (5, db));
    world.ok("apply --var n=2");
    assert_eq!(running(&world), ["web-1", "web-2", "db-1", "db-2"]);
    world.ok("apply --reset");
    assert_eq!(running(&world), ["web-1", "db"]);
    for (line, cause) in
        [("wbe=2", "did you mean `web`"), ("web-1=2", "write web=2"), ("web=-1", "worker=3"), ("web=1001", "1,000")]
    {
        world.run(&format!("scale {line}")).exits(2).says(cause);
    }
}

#[test]
fn a_worker_that_has_a_task_stays_though_it_is_between_turns() {
    let world = backlog(2, &tasks("a b"), "a:*|b:*) [ $ENSEMBLE_AGENT = worker-2 ] || finish;;");
    world.ok("apply");
    crate::support::wait_until("one task has landed", || {
        world.task_states().iter().any(|task| task.contains("landed"))
    });
    let task = world.agent("worker-2")["task"].as_str().unwrap().to_owned();
    world.ok("scale worker=1");
    assert_eq!(running(&world), ["worker-2"]);
    world.finish("worker-2", "echo late >late");
    world.await_task(&task, "landed");
    assert_eq!(world.landed_on(TARGET).len(), 2);
}

#[test]
fn an_agent_without_a_count_is_not_moved_off_its_worktree() {
    let world = repository("[agents.worker]\nkind = 'bot'\nworktree = true");
    world.ok("apply");
    world.run("scale worker=2").exits(2).says("add `count = 2`");
    assert_eq!(running(&world), ["worker"]);
}

#[test]
fn the_work_of_a_copy_that_scale_added_outlasts_the_team() {
    let world = repository(WORKERS);
    world.ok("apply --var n=1");
    world.ok("scale worker=4");
    world.finish("worker-4", "echo 4 >four");
    world.ok("down").says("worker-4");
    world.ok("diff worker-4").says("+4");
    world.ok("merge worker-4");
    assert_eq!(world.read("four"), "4\n");
}
