//! Promises 4, 5 and 8: the least change, no work lost, and a plan that is the truth.

use crate::support::{Ran, World, files_under, is_alive};

const TEAM: &str = "task = 'parse'\n[vars]\nbase = 'main'\n\
    [agents.lead]\nkind = 'bot'\nmodel = 'sonnet'\nprompt = '{{ agent }}: {{ task }} on {{ vars.base }}'\n\
    [agents.worker]\nkind = 'bot'\nprompt = 'work'\n\
    [agents.server]\ncommand = ['sleep', '1000']\n";

fn running() -> World {
    let world = World::new();
    world.manifest(TEAM);
    world.ok("apply");
    world
}

#[test]
fn a_dry_run_changes_nothing_and_lists_what_apply_then_does() {
    let world = World::new();
    world.manifest(TEAM);
    let planned = world.plan();
    assert_eq!(planned, ["create lead", "deliver lead", "create worker", "deliver worker", "create server"]);
    assert!(!world.state().exists() && world.panes().is_empty());
    assert_eq!(world.ok("apply --json").actions(), planned);

    world.edit("sonnet", "opus");
    world.edit("'work'", "'work more'");
    world.edit("[agents.server]", "[agents.db]");
    let stored = || {
        (
            files_under(&world.state())
                .iter()
                .map(|file| (file.clone(), std::fs::read(file).unwrap()))
                .collect::<Vec<_>>(),
            world.panes(),
        )
    };
    let before = stored();
    insta::assert_snapshot!(world.ok("apply --dry-run").out);
    let planned = world.plan();
    assert!(before == stored());
    assert_eq!(world.ok("apply --json").actions(), planned);
    assert!(world.plan().is_empty());
    assert_eq!(files_under(&world.home).iter().filter(|file| file.to_string_lossy().contains("ensemble")).count(), 0);
}

#[test]
fn a_prompt_edit_delivers_and_a_second_apply_does_nothing() {
    let world = running();
    let panes = world.panes();
    world.ok("apply").says("No changes");
    world.edit("'work'", "'rest'");
    assert_eq!(world.ok("apply --json").actions(), ["deliver worker"]);
    world.ok("apply").says("No changes");
    assert_eq!(
        (world.prompts("worker"), world.prompts("lead")),
        (vec!["work".into(), "rest".into()], vec!["lead: parse on main".into()])
    );
    assert_eq!(world.panes(), panes);
}

#[test]
fn a_launch_edit_restarts_in_place_and_resumes_without_a_second_brief() {
    let world = running();
    let (before, worker, conversation) =
        (world.pane("lead"), world.pane("worker"), world.agent("lead")["conversation"].clone());
    world.edit("sonnet", "opus");
    world.ok("apply").says("model: sonnet -> opus; resumes its conversation");
    let after = world.pane("lead");
    assert!(after.id == before.id && !is_alive(before.pid) && world.pane("worker") == worker);
    assert_eq!(world.logged("lead", "start")[1], serde_json::json!(["--model", "opus", "--resume", conversation]));
    assert_eq!((world.prompts("lead").len(), world.logged("lead", "quit").len()), (1, 1));

    world.write("sub/file", "");
    world.edit("model = ", "cwd = 'sub'\nmodel = ");
    world.ok("apply").says("fresh, since its kind, folder or host changed");
    assert_eq!(world.prompts("lead").len(), 2);
}

#[test]
fn other_edits_only_update_the_stored_team() {
    let world = running();
    let panes = world.panes();
    world.edit("[agents.server]", "[agents.server]\nstop_timeout = '5s'");
    world.edit("busy = 'thinking'", "busy = 'thinking|musing'");
    world.edit("base = ", "spare = 'x'\nbase = ");
    world.edit("model = ", "cwd = './'\nmodel = ");
    assert_eq!(world.ok("apply --json").actions(), ["update server", "update vars.spare", "update kinds.bot.busy"]);
    assert!(world.plan().is_empty() && world.panes() == panes);
}

#[test]
fn count_keeps_the_running_agent_as_the_first_copy() {
    let world = running();
    let worker = world.pane("worker").pid;
    world.edit("'work'", "'work'\ncount = 3");
    world.ok("apply");
    assert_eq!(
        (world.pane("worker-1").pid, world.prompts("worker").len(), world.prompts("worker-3").len()),
        (worker, 1, 1)
    );
    world.edit("count = 3", "");
    world.ok("apply");
    assert_eq!((world.pane("worker").pid, world.panes().len()), (worker, 3));
    world.edit("'work'", "'work'\ncount = 0");
    world.ok("apply").says("turned off");
    assert!(!is_alive(worker) && world.plan().is_empty());
}

#[test]
fn overrides_stay_with_the_team_until_reset() {
    let world = World::new();
    world.manifest(TEAM);
    world.ok("apply --task lex --var base=dev");
    world.ok("apply").says("No changes").says("override: task = lex").says("override: vars.base = dev");
    world.ok("apply --reset");
    assert_eq!(world.prompts("lead"), ["lead: lex on dev", "lead: parse on main"]);

    world.ok("down");
    world.ok("apply --name other");
    world.ok("apply").says("No changes").says("override: name = other");
    world.ok("down").says("Team other is down");
}

#[test]
fn work_is_not_killed_without_force() {
    let world = World::new();
    world.manifest(
        "[defaults]\nkind = 'bot'\nmodel = 'one'\n[agents.turn]\nprompt = 'WORK'\n[agents.asks]\nprompt = 'ASK'\n[agents.draft]\n\
         [agents.free]\n[agents.plain]\ncommand = 'sleep 1000'",
    );
    world.ok("apply");
    world.tmux(&format!("send-keys -t {} half-typed", world.pane("draft").id));
    crate::support::wait_until("the draft shows", || world.agent("draft")["notes"][0] == "holds a draft");
    let pids = || ["turn", "asks", "draft"].map(|name| world.pane(name).pid);
    let (protected, free) = (pids(), world.pane("free").pid);

    world.edit("'one'", "'two'");
    world
        .run("apply --timeout 1s")
        .exits(3)
        .says("held back: it is in a turn")
        .says("at a dialog")
        .says("holds a draft");
    assert!(pids() == protected && !is_alive(free));
    world.manifest("[agents.plain]\ncommand = 'sleep 1000'");
    world.run("apply --timeout 200ms").exits(3);
    world.run("down --timeout 200ms").exits(3).says("--force");
    assert!(pids() == protected && world.panes().len() == 3);

    let waiting = world.spawn("down --timeout 60s");
    world.release("turn");
    crate::support::wait_until("the agent whose turn ended is closed", || !is_alive(protected[0]));
    world.ok("down --force");
    Ran::from(waiting.wait_with_output().unwrap()).exits(0);
    assert!(world.panes().is_empty() && world.logged("asks", "dialog_keys").is_empty());
}

#[test]
fn status_and_down_work_with_a_broken_or_missing_manifest() {
    let world = running();
    world.write("team.toml", "[[[");
    assert_eq!(world.agent("server")["state"], "working");
    world.run("apply").exits(2);
    std::fs::remove_file(world.dir.join("team.toml")).unwrap();
    assert_eq!(world.agent("lead")["delivery"], "confirmed");
    world.ok("down team.toml").says("3 agents closed");
    world.ok("down app").says("not running");
}

#[test]
fn a_team_that_is_resumed_keeps_its_task_and_a_fresh_one_does_not() {
    let world = World::new();
    world.manifest(TEAM);
    world.ok("apply --task lex --var base=dev");
    world.ok("down");
    world.ok("apply --resume");
    assert_eq!(world.prompts("lead"), ["lead: lex on dev"]);
    world.ok("down");
    world.ok("apply");
    assert_eq!(world.prompts("lead"), ["lead: lex on dev", "lead: parse on main"]);
}
