//! The supervisor, restart policies and `apply --watch`.

use std::fs::File;

use nix::sys::signal::Signal;

use crate::support::{ENSEMBLE, World, is_alive, signal, wait_until};

pub fn supervisor(world: &World) -> Option<i32> {
    world.ok("status --json").json()["supervisor"]["pid"].as_i64().map(|pid| pid as i32)
}

/// A supervisor has the ledger open for one more pass after `status` has stopped showing it.
pub fn await_no_supervisor(world: &World) {
    wait_until("the last supervisor has ended", || {
        let last = std::fs::read(world.state().join("teams/app/supervisor.json")).unwrap_or_default();
        let last: serde_json::Value = serde_json::from_slice(&last).unwrap_or_default();
        !last["pid"].as_i64().is_some_and(|pid| is_alive(pid as i32))
    });
}

/// As a reboot does, ends tmux and with it the agents and the supervisor. Each agent's pid is given to `first`.
pub fn shut_down(world: &World, first: impl Fn(i32)) {
    let pids: Vec<i32> = world.panes().iter().map(|pane| pane.pid).collect();
    let supervisor = supervisor(world);
    pids.iter().copied().for_each(first);
    world.tmux("kill-server");
    wait_until("all has ended", || pids.iter().chain(&supervisor).all(|pid| !is_alive(*pid)));
}

fn starts(world: &World) -> usize {
    world.read("starts").lines().count()
}

#[test]
fn it_finishes_what_no_wait_left_and_then_ends() {
    let world = World::new();
    world.manifest(
        "layout.labels = false\n[agents.server]\ncommand = 'until [ -e go ]; do sleep 0.02; done; echo up; sleep 1000'\nready = 'up'\n\
         [agents.a]\nkind = 'bot'\nprompt = 'hello'\nafter = 'server'",
    );
    world.ok("apply --no-wait");
    let pid = supervisor(&world).unwrap();
    world.ok("apply --no-wait");
    world.ok("status").says(&format!("supervisor running (pid {pid})"));
    world.write("go", "");
    wait_until("it has nothing left to do", || !is_alive(pid));
    assert_eq!(
        (world.prompts("a"), world.agent("a")["delivery"].as_str(), supervisor(&world)),
        (vec!["hello".into()], Some("confirmed"), None)
    );
}

#[test]
fn policies_restart_what_they_should_and_drift_waits_for_apply() {
    let world = World::new();
    let until_told = "command = 'echo {{ agent }} >>starts; until rm {{ agent }}.end 2>/dev/null; do sleep 0.02; done'";
    world.manifest(&format!(
        "[defaults]\nrestart = 'on-failure'\n[agents.a]\nkind = 'bot'\nprompt = 'hello'\n[agents.always]\n{until_told}\nrestart = 'always'\n\
         [agents.ends]\n{until_told}\n[agents.never]\ncommand = 'sleep 1000'\nrestart = 'never'\n[agents.closed]\ncommand = 'sleep 1000'"
    ));
    world.ok("apply");
    signal(world.pane("never").pid, Signal::SIGKILL);
    world.tmux(&format!("kill-pane -t {}", world.pane("closed").id));
    world.write("ends.end", "");
    ["never", "closed", "ends"].iter().for_each(|name| world.await_state(name, "exited"));

    let (first, conversation) = (world.pane("a").pid, world.agent("a")["conversation"].clone());
    signal(first, Signal::SIGKILL);
    world.write("always.end", "");
    wait_until("both run again", || {
        world.logged("a", "start").len() == 2 && world.read("starts").matches("always").count() == 2
    });
    assert_eq!(
        (world.logged("a", "start")[1].clone(), world.prompts("a").len()),
        (serde_json::json!(["--resume", conversation]), 1)
    );
    assert_eq!(world.plan(), ["restart never", "create closed", "arrange agents"]);
    assert_eq!(world.agent("a")["restarts"], 1);
}

#[test]
fn a_crash_loop_stops_and_status_says_why() {
    let world = World::new();
    world.manifest("[agents.a]\ncommand = 'echo >>starts; echo out of memory; [ -e mended ] || exit 3; echo up; sleep 1000'\nready = 'up'\nrestart = 'on-failure'");
    world.run("apply").exits(1).says("out of memory");
    wait_until("the budget is used up", || world.ok("status").out.contains("crash loop"));
    world.ok("status").says("status 3").says("│ out of memory");
    await_no_supervisor(&world);
    assert_eq!(starts(&world), 6);
    world.write("mended", "");
    world.ok("start a");
    assert!(supervisor(&world).is_some());
}

#[test]
fn it_ends_on_term_with_the_team_or_with_its_server_and_comes_back_on_demand() {
    let world = World::new();
    world.manifest("[agents.a]\ncommand = 'sleep 1000'\nrestart = 'always'");
    let ends_by = |end: &dyn Fn(i32)| {
        world.ok("apply");
        let pid = supervisor(&world).unwrap();
        end(pid);
        wait_until("the supervisor has ended", || !is_alive(pid));
    };
    // Its keeper would start it again a second later.
    let kill =
        |pid, name| drop(world.shell(&world.dir, &format!("kill -9 $(ps -o ppid= -p {pid}); kill -{name} {pid}")));
    ends_by(&|pid| kill(pid, "TERM"));
    let agent = world.pane("a");
    ends_by(&|pid| kill(pid, "KILL"));
    world.ok("status").says("supervisor not running, though needed");
    assert_eq!(world.pane("a"), agent);
    ends_by(&|_| drop(world.tmux("kill-server")));
    assert!(world.panes().is_empty());
    ends_by(&|pid| assert!(world.ok("down").code == 0 && !is_alive(pid)));
}

#[test]
fn watch_applies_saves_survives_a_bad_one_and_repairs_drift() {
    let world = World::new();
    world.write("brief.md", "one");
    world.manifest(
        "[agents.a]\nkind = 'bot'\nprompt_file = 'brief.md'\n[agents.b]\ncommand = 'echo >>starts; sleep 1000'",
    );
    let log = File::create(world.dir.join("log")).unwrap();
    let mut watching = world
        .command(ENSEMBLE)
        .args(["apply", "--watch"])
        .stdout(log.try_clone().unwrap())
        .stderr(log)
        .spawn()
        .unwrap();
    let has_said = |words: &str| wait_until(words, || world.read("log").contains(words));
    has_said("Watching");
    world.write("brief.md", "tw");
    world.write("brief.md", "two");
    wait_until("the edit is delivered", || world.prompts("a").last().is_some_and(|last| last == "two"));

    world.edit("brief.md", "later.md");
    has_said("the last good team stays");
    world.tmux(&format!("kill-pane -t {}", world.pane("b").id));
    wait_until("the drift is repaired", || starts(&world) == 2);
    world.write("later.md", "three");
    wait_until("the new file is delivered", || world.prompts("a").last().is_some_and(|last| last == "three"));

    let panes = world.panes();
    signal(watching.id() as i32, Signal::SIGINT);
    assert!(watching.wait().unwrap().success());
    assert!(panes.len() == 2 && world.panes() == panes && world.prompts("a") == ["one", "two", "three"]);
}

#[test]
fn a_supervisor_with_no_keeper_is_replaced_before_anything_is_stored() {
    ["send a hello", "send a hello --no-wait"].into_iter().for_each(replaces_a_bare_supervisor);
}

fn replaces_a_bare_supervisor(command: &str) {
    let world = World::new();
    world.manifest("layout.labels = false\n[agents.a]\nkind = 'bot'");
    world.ok("apply");
    await_no_supervisor(&world);
    // An earlier release starts it bare. It stays while it waits for the team's lock.
    let folder = world.state().join("teams/app");
    let lock = std::fs::File::open(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    let mut older = world.command(crate::support::ENSEMBLE).arg("__supervise").arg(folder).spawn().unwrap();
    wait_until("it answers", || supervisor(&world) == Some(older.id().cast_signed()));
    let sending = world.spawn(command);
    wait_until("it has ended", || older.try_wait().unwrap().is_some());
    assert_eq!(older.wait().unwrap().code(), None);
    drop(lock);
    crate::support::Ran::from(sending.wait_with_output().unwrap()).exits(0);
}
