//! `run` and `[watchdog]`.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{ENSEMBLE, World, signal, wait_until};

fn world(agents: &str) -> World {
    let world = World::new();
    world.manifest(&format!("[agents.server]\ncommand = 'cat'\n{agents}"));
    world
}

fn is_down(world: &World) -> bool {
    world.ok("status --json").json()["up"] == false && world.panes().is_empty()
}

fn kinds(world: &World) -> Vec<serde_json::Value> {
    world.feed().iter().map(|message| message["kind"].clone()).collect()
}

#[test]
fn a_run_prints_the_results_and_takes_the_team_down() {
    let world = world(
        "[agents.lead]\nkind = 'bot'\nprompt = '''EXEC ensemble send worker 'EXEC ensemble done \"did {{ task }}\"'; ensemble done led'''\n[agents.worker]\nkind = 'bot'\nafter = ['server']",
    );
    let ran = world.ok("run --task it").says("lead -> worker");
    assert_eq!(ran.out, "lead: done\n    led\nworker: done\n    did it\n");
    assert!(is_down(&world));
    let again = world.ok("run --task that --json");
    assert!(again.json()["agents"][1]["result"] == "did that" && !again.err.contains("did it"));
}

#[test]
fn a_failure_or_a_death_exits_1() {
    let world = world("[agents.a]\nkind = 'bot'\nprompt = 'EXEC {{ task }}'");
    world.run("run --task 'ensemble done --fail \"no way\"'").exits(1).says("a: failed\n    no way");
    world.run("run --task 'kill $PPID'").exits(1).says("with no `done`");
    assert!(is_down(&world));
    world.edit("'cat'", "'exit 7'");
    world.edit("kind = 'bot'", "kind = 'bot'\nafter = ['server']");
    world.run("run --task true").exits(1).says("comes after server");
}

#[test]
fn a_quiet_agent_is_reminded_once_and_then_stalls() {
    let world = world("[agents.a]\nkind = 'bot'\nprompt = 'completed'\n[watchdog]\nnudge_after = '300ms'");
    world.run("run").exits(3).says("a: stalled");
    assert!(is_down(&world) && world.prompts("a").len() == 2 && kinds(&world) == ["nudge", "notice"]);
}

#[test]
fn with_no_watchdog_the_reminder_waits_until_the_whole_team_is_quiet() {
    let world = world(
        "[agents.a]\nkind = 'bot'\nprompt = 'EXEC sleep 17; ensemble send b \"EXEC ensemble done\"'\n[agents.b]\nkind = 'bot'",
    );
    world.run("run").exits(3).says("a: stalled").says("b: done");
    assert_eq!(kinds(&world), ["message", "done", "nudge", "notice"]);
}

#[test]
fn a_dialog_with_nobody_to_ask_exits_3_and_a_timeout_124() {
    let world = world("[agents.a]\nkind = 'bot'\nprompt = '{{ task }}'");
    world.run("run --task ASK").exits(3).says("a: blocked").says("Allow this?");
    world.run("run --task WORK --timeout 500ms").exits(124).says("a: unfinished");
    assert!(is_down(&world));
    world.run("run --task WORK --timeout 500ms --keep").exits(124);
    world.run("run --task x").exits(2).says("already up");
    assert_eq!(world.panes().len(), 2);
}

#[test]
fn ctrl_c_takes_the_team_down() {
    let world = world("[agents.a]\nkind = 'bot'\nprompt = 'WORK'");
    let mut run = world.spawn("run");
    wait_until("it works", || world.prompts("a") == ["WORK"]);
    signal(run.id().cast_signed(), Signal::SIGINT);
    assert!(run.wait().unwrap().code() == Some(130) && is_down(&world));
}

#[test]
fn at_a_terminal_a_failed_run_asks_before_it_closes_the_panes() {
    let world = world("[agents.a]\nkind = 'bot'\nprompt = 'EXEC ensemble done --fail'");
    for (answer, goes_down) in [("y", true), ("n", false)] {
        world.tmux(&format!("-L terminal new-session -d -s {answer} 'env -u TMUX {ENSEMBLE} run; echo ended $?; cat'"));
        let shows = |text: &str| {
            wait_until(text, || world.tmux(&format!("-L terminal capture-pane -p -t ={answer}:")).contains(text))
        };
        shows("Close them?");
        shows(&format!("a {}", world.pane("a").id));
        world.tmux(&format!("-L terminal send-keys -t ={answer}: {answer} Enter"));
        shows("ended 1");
        assert_eq!(is_down(&world), goes_down);
    }
}

#[test]
fn the_watchdog_nudges_within_its_budget_and_a_new_task_renews_that() {
    let world = world(
        "[defaults]\nprompt = 'hi'\n[agents.a]\nkind = 'bot'\n[agents.busy]\nkind = 'bot'\nprompt = 'WORK'\n[agents.over]\nkind = 'bot'\nprompt = 'EXEC ensemble done'",
    );
    world.ok("apply");
    world.manifest(&(world.read("team.toml").replace(&crate::support::bot_kind(), "") + "\n[watchdog]\nnudge_after = '200ms'\nmax_nudges = 2\n[notify]\ncommand = 'cat >>notices'\nevents = ['stalled']"));
    assert!(world.ok("apply --json").actions().contains(&"update watchdog.nudge_after".to_owned()));
    wait_until("it has stalled", || {
        world.read("notices").contains("stalled") && world.agent("a")["stalled"] == json!(true)
    });
    assert_eq!(["a", "busy", "over"].map(|agent| world.prompts(agent).len()), [3, 1, 1]);
    world.ok("send a again");
    wait_until("it has stalled again", || world.read("notices").lines().count() == 2);
    assert_eq!(world.prompts("a").len(), 6);
}

#[test]
fn at_max_duration_the_team_is_warned_of_and_taken_down() {
    let world = world("[agents.a]\nkind = 'bot'\nprompt = 'WORK'\n[watchdog]\nmax_duration = '2s'");
    world.ok("apply --no-wait");
    wait_until("it is down", || is_down(&world));
    world.ok("feed").says("max_duration of 2s");
    world.run("run").exits(124);
    wait_until("it is down", || is_down(&world));
}

#[test]
fn a_watchdog_with_no_time_or_no_rate_is_refused() {
    let world = world("[watchdog]\nnudge_after = '0s'\nmax_duration = 'soon'\ndeliveries_per_minute = 0");
    world.run("validate").exits(2).says("`nudge_after` must be more than 0").says("soon").says("deliveries_per_minute");
}

#[test]
fn a_last_message_to_an_agent_that_is_done_gets_its_turn() {
    let world = world(
        "[agents.b]\nkind = 'bot'\nprompt = 'EXEC ensemble done'\n[agents.a]\nkind = 'bot'\n\
        prompt = '''EXEC ensemble wait b --for done; ensemble send b 'EXEC sleep 1; ensemble done --fail late'; ensemble done'''",
    );
    world.run("run").exits(1).says("b: failed");
}
