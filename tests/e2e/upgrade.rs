//! A team that an earlier release runs is taken over by this build. `scripts/stress upgrade` builds that release.

use std::collections::BTreeMap;
use std::fs;

use serde_json::json;

use crate::support::http::Receiver;
use crate::support::repository::repository;
use crate::support::{Ran, World, bot_kind, is_alive, program_under_test, wait_until};

const MANIFEST: &str = "[defaults]\nkind = 'bot'\nrestart = 'always'\n\
    [agents.lead]\nprompt = 'Lead'\n[agents.worker]\nworktree = true\nprompt = 'Work'\n[agents.critic]\nworktree = true\n\
    [worktree]\ncopy = ['.env']\nsetup = 'echo ran >>$HOME/setups'\n\
    [[phases]]\nname = 'build'\nagents = ['worker']\nprompt = 'Build'\ncheck = 'echo ran >>$HOME/checks'\n\
    [[phases]]\nname = 'review'\nagents = ['critic']\nprompt = 'Review {{ results }}'\n";

#[derive(Clone, Copy, Debug)]
enum Install {
    /// As `cargo install` does.
    OverTheOld,
    /// The old program stays where it is, and its agents go on using it.
    Elsewhere,
}

fn supervisor(world: &World) -> Option<i32> {
    world.ok("status --json").json()["supervisor"]["pid"].as_i64().map(|pid| pid as i32)
}

fn copy(world: &World, from: impl AsRef<std::ffi::OsStr>, to: &str) -> std::path::PathBuf {
    let to = world.base().join(to);
    // A file that this process had open for writing while another thread forked could not be run.
    Ran::from(world.command("cp").arg(from).arg(&to).output().unwrap()).exits(0);
    to
}

/// The lead is in a turn with two messages behind it, and the worker has work of both kinds in its tree.
fn started_by_the_release(webhook: &str) -> World {
    let old = std::env::var_os("STRESS_OLD_PROGRAM").expect("STRESS_OLD_PROGRAM is unset: run scripts/stress upgrade");
    let mut world = repository("");
    let kind: String = bot_kind().split_inclusive('\n').filter(|line| !line.starts_with("keys")).collect();
    world.write("team.toml", format!("{MANIFEST}[[webhooks]]\nurl = '{webhook}'\n{kind}"));
    world.in_checkout("git commit -qam team; echo KEY=value >.env");
    world.ensemble = copy(&world, old, "bin/ensemble");
    assert!(fs::read(&world.ensemble).unwrap() != fs::read(program_under_test()).unwrap(), "that is this build");
    world.ok("apply");
    world.ok("send lead WORK");
    world.await_state("lead", "working");
    world.ok("send lead first --id first --no-wait");
    world.run_as("worker", "send lead second --no-wait").exits(0);
    world.in_tree("worker", "echo 1 >committed; git add committed; git commit -qm work; echo 2 >uncommitted");
    assert_eq!(world.agent("lead")["waiting"], 2);
    world
}

fn take_over(install: Install, first_command: &str) {
    eprintln!("installed {install:?}, and then `{first_command}`");
    let receiver = Receiver::start(|_| Some("204 No Content"));
    let mut world = started_by_the_release(&receiver.url);
    let (panes, old_supervisor) = (world.panes(), supervisor(&world).unwrap());
    let new = copy(&world, program_under_test(), "ensemble");
    match install {
        Install::OverTheOld => fs::rename(new, &world.ensemble).unwrap(),
        Install::Elsewhere => world.ensemble = new,
    }
    assert!(is_alive(old_supervisor));
    world.ok(first_command);
    world.ok("send lead third --id third --no-wait");
    world.ok("send lead first --id first --no-wait");
    assert_eq!(world.plan(), [""; 0]);
    wait_until("the old supervisor has gone", || !is_alive(old_supervisor));
    assert!(world.panes().iter().map(|pane| pane.pid).eq(panes.iter().map(|pane| pane.pid)));
    assert_eq!((&world.agent("lead")["state"], &world.agent("lead")["waiting"]), (&json!("working"), &json!(3)));

    world.release("lead");
    wait_until("the lead has its messages", || world.prompts("lead").len() >= 5);
    assert_eq!(world.ok("apply --json").actions(), [""; 0]);
    let finish = r#"EXEC "$ENSEMBLE_BIN" done built"#;
    world.ok(&format!("send worker '{finish}' --no-wait"));
    wait_until("the critic has its prompt", || !world.prompts("critic").is_empty());
    world.run_as("critic", "done fine").exits(0);
    wait_until("the phases are complete", || world.ok("phase --json").json()["state"] == "complete");
    world.ok("merge");
    let last_supervisor = supervisor(&world);
    world.ok("down");

    assert_eq!(world.prompts("lead"), ["Lead", "WORK", "first", "second", "third"]);
    assert_eq!(world.prompts("worker"), ["Work", "Build", finish]);
    assert_eq!(world.prompts("critic"), ["Review worker: built"]);
    assert_eq!(["lead", "worker", "critic"].map(|agent| world.logged(agent, "start").len()), [1; 3]);
    assert_eq!(["committed", "uncommitted"].map(|file| world.read(file)), ["1\n", "2\n"]);
    assert_eq!(["../home/setups", "../home/checks"].map(|file| world.read(file)), ["ran\nran\n", "ran\n"]);
    // An event may be posted twice, and then has the same id.
    let posts = receiver.posts();
    let by_id: BTreeMap<_, _> = posts.iter().map(|post| (post.body["id"].as_str(), &post.body["event"])).collect();
    let mut events: Vec<&str> = by_id.values().map(|event| event.as_str().unwrap()).collect();
    events.sort();
    assert_eq!(events, ["done", "done", "finished", "phase", "phase", "phase", "started"]);
    assert!(world.panes().is_empty() && !panes.iter().map(|pane| pane.pid).chain(last_supervisor).any(is_alive));
    assert_eq!(world.in_checkout("git worktree list | wc -l"), "1");
}

#[test]
#[ignore = "needs an earlier release: scripts/stress upgrade"]
fn a_running_team_is_taken_over_with_no_restart_and_nothing_repeated() {
    for install in [Install::OverTheOld, Install::Elsewhere] {
        for first_command in ["apply", "status", "send lead third --id third --no-wait"] {
            take_over(install, first_command);
        }
    }
}
