//! `stop`, `start`, `restart`, `adopt`, and going on with conversations.

use nix::sys::signal::Signal;

use crate::support::{World, is_alive, signal, wait_until};

fn pair() -> World {
    let world = World::new();
    world.manifest("[defaults]\nkind = 'bot'\nprompt = 'hello'\n[agents.a]\n[agents.b]");
    world.ok("apply");
    world
}

/// How its last start opened a conversation, and which.
fn opening(world: &World, agent: &str) -> (String, String) {
    let args = world.logged(agent, "start").pop().unwrap();
    (args[0].as_str().unwrap().to_owned(), args[1].as_str().unwrap().to_owned())
}

#[test]
fn a_stopped_agent_stays_stopped_until_start_and_then_resumes() {
    let world = pair();
    let (pid, (_, conversation)) = (world.pane("a").pid, opening(&world, "a"));
    world.ok("stop a");
    world.ok("stop a");
    assert!(!is_alive(pid) && world.logged("a", "quit").len() == 1 && world.agent("a")["state"] == "stopped");
    world.ok("apply").says("No changes").says("ensemble start a");
    world.ok("start a").says("resumes its conversation");
    world.ok("start a");
    assert_eq!(
        (opening(&world, "a"), world.prompts("a").len(), world.logged("a", "start").len()),
        (("--resume".into(), conversation.clone()), 1, 2)
    );
    assert!(world.plan().is_empty());

    world.ok("restart a");
    assert_eq!(
        (opening(&world, "a").1, world.prompts("a").len(), world.logged("a", "start").len()),
        (conversation, 1, 3)
    );
    world.ok("restart a --fresh");
    world.ok("stop all --forget");
    world.ok("start all");
    assert_eq!(
        (opening(&world, "a").0.as_str(), world.prompts("a").len(), world.prompts("b").len()),
        ("--session", 3, 2)
    );
    world.run("stop c").exits(2).says("no agent `c`");
}

#[test]
fn stop_and_restart_hold_back_for_a_turn_and_a_forced_one_is_flagged() {
    let world = pair();
    world.edit("[agents.a]", "[agents.a]\nprompt = 'WORK'");
    world.ok("apply");
    world.run("stop a --timeout 0").exits(3).says("in a turn");
    world.run("restart a --timeout 0").exits(3);
    world.ok("apply").says("No changes");
    signal(world.pane("a").pid, Signal::SIGKILL);
    world.await_state("a", "exited");
    world.ok("start a");
    world.ok("status").says("its last turn was cut short");
    assert_eq!(world.agent("b")["cut_short"], false);
    world.ok("redeliver a");
    assert_eq!(world.agent("a")["cut_short"], false);
    world.ok("stop a --force");
}

#[test]
fn start_brings_back_a_finished_agent() {
    let world = pair();
    world.tmux(&format!("send-keys -t {} /quit Enter", world.pane("a").id));
    world.await_state("a", "exited");
    assert!(world.plan().is_empty());
    world.ok("start a");
    assert_eq!((opening(&world, "a").0.as_str(), world.prompts("a").len()), ("--resume", 1));
}

#[test]
fn after_a_reboot_each_is_back_in_its_own_conversation_unless_that_is_gone() {
    let world = pair();
    let [(_, a), (_, b)] = ["a", "b"].map(|name| opening(&world, name));
    world.tmux("kill-server");
    std::fs::remove_file(world.home.join(format!("{b}.conversation"))).unwrap();
    world.ok("apply").says("tmux server that the team ran on is gone").says("b's conversation is gone");
    assert_eq!((opening(&world, "a"), world.prompts("a").len()), (("--resume".into(), a), 1));
    assert_eq!((opening(&world, "b").0.as_str(), world.prompts("b").len()), ("--session", 2));

    world.tmux("kill-server");
    world.ok("apply --fresh");
    assert_eq!((opening(&world, "a").0.as_str(), world.prompts("a").len()), ("--session", 2));
}

#[test]
fn after_down_an_apply_starts_fresh_unless_told_to_resume() {
    let world = pair();
    let (_, conversation) = opening(&world, "a");
    world.ok("down").says("--resume");
    world.ok("apply --resume");
    assert_eq!((opening(&world, "a"), world.prompts("a").len()), (("--resume".into(), conversation), 1));
    world.ok("down");
    world.ok("apply").says("fresh (--resume goes on");
    assert_eq!((opening(&world, "a").0.as_str(), world.prompts("a").len()), ("--session", 2));
}

/// A scripted agent that the user started from a shell, which stays behind it.
fn by_hand(world: &World, agent: &str) -> (String, i32) {
    let program = crate::support::bot_program();
    let line = format!("ENSEMBLE_TEAM=app ENSEMBLE_AGENT={agent} {}; cat >typed; exit", program.display());
    let pane = world.tmux(&format!("new-session -d -P -F '#{{pane_id}}' '{line}'"));
    wait_until("it is ready", || world.screen(&pane).contains("READY>"));
    let pid = world.panes().into_iter().find(|own| own.id == pane).unwrap().pid;
    (pane, pid)
}

#[test]
fn an_adopted_pane_is_briefed_and_placed_without_a_restart() {
    let world = World::new();
    world.manifest(
        "[agents.a]\nkind = 'bot'\nprompt = 'hello'\nstop_timeout = '200ms'\n[agents.b]\ncommand = 'sleep 1000'",
    );
    let (pane, pid) = by_hand(&world, "a");
    world.ok(&format!("adopt {pane} --as a"));
    assert_eq!(world.ok("apply --json").actions(), ["deliver a", "create b", "arrange agents"]);
    assert!(
        world.pane("a").pid == pid
            && world.pane("a").session == "app"
            && world.prompts("a") == ["hello"]
            && world.plan().is_empty()
    );

    // Its screen still shows READY>, but what reads from the pane now is the user's.
    world.tmux(&format!("send-keys -t {pane} C-c"));
    world.await_state("a", "unknown");
    world.edit("hello", "again");
    world.run("apply --timeout 300ms").exits(3);
    world.ok("down --force");
    assert!(!is_alive(pid) && world.read("typed").is_empty());
}

#[test]
fn adopt_resolves_the_kind_or_asks_and_refuses_a_teams_pane() {
    let world = pair();
    world.write("other/team.toml", "[agents.x]\ncommand = 'sleep 1000'");
    world.ok("apply other");
    let theirs = world.ok("status other --json").json()["agents"][0]["pane"].as_str().unwrap().to_owned();
    world.run(&format!("adopt {theirs} --as c")).exits(2).says("x of team other");
    let sleeper = world.tmux("new-session -d -P -F '#{pane_id}' -s mine sleep 1000");
    world.run("adopt mine: --as c").exits(2).says("--kind");
    world.run("adopt %99 --as c").exits(2).says("no pane");
    world.run("adopt mine:7 --as c").exits(2).says("no pane");
    world.run(&format!("adopt {sleeper} --as a")).exits(2).says("already runs");
    assert_eq!(world.ok(&format!("adopt {sleeper} --as c-codex --json")).json()["kind"], "codex");

    let (pane, pid) = by_hand(&world, "d");
    assert_eq!(world.ok(&format!("adopt {pane} --as d --json")).json()["kind"], "bot");
    world.ok("apply").says("No changes").says("d was adopted");
    assert_eq!(world.agent("d")["state"], "idle");
    world.ok("stop d");
    assert!(!is_alive(pid));
}

#[test]
fn restart_all_follows_after_and_restarts_each_once_beside_a_supervisor() {
    let world = World::new();
    world.manifest("[agents.server]\ncommand = 'sleep 1000'\nsettle = '300ms'\nrestart = 'on-failure'\n[agents.a]\nkind = 'bot'\nafter = 'server'");
    world.ok("apply");
    world.ok("restart all");
    assert_eq!(world.logged("a", "start").len(), 2);
    world.ok("restart all --no-wait");
    wait_until("the supervisor has restarted it", || world.logged("a", "start").len() == 3);
}

#[test]
fn what_down_holds_back_goes_on_as_a_team() {
    let world = pair();
    world.edit("[agents.a]", "[agents.a]\nprompt = 'WORK'");
    world.ok("apply");
    world.run("down --timeout 0").exits(3);
    assert_eq!(
        (world.agent("a")["state"].as_str(), world.agent("b")["state"].as_str()),
        (Some("working"), Some("stopped"))
    );
    world.ok("start b");
    assert!(world.plan().is_empty());
}
