//! `status`, `logs`, `wait` and `[notify]`.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::{ENSEMBLE, Ran, World, signal, wait_until};

const TEAM: &str = "[agents.a]\nkind = 'bot'\nprompt = 'hello'\n[agents.server]\ncommand = 'echo one; until [ -e go ]; do sleep 0.02; done; seq 2 100; exit 4'\n";

fn running(tables: &str) -> World {
    let world = World::new();
    world.manifest(&format!("{TEAM}{tables}"));
    world.ok("apply");
    world
}

#[test]
fn status_shows_branch_restarts_and_drift_even_without_a_manifest() {
    let world = running("");
    Ran::from(world.command("git").args(["init", "-q", "-b", "topic"]).output().unwrap()).exits(0);
    world.ok("restart a");
    let table = world.ok("status").out;
    let row: Vec<&str> = table.lines().find(|line| line.starts_with("a ")).unwrap().split_whitespace().collect();
    assert!(
        matches!(row[..], ["a", "bot", "idle", age, "confirmed", "1", "topic", "-", "-", "-", "-"] if age.ends_with('s'))
            && !table.contains("Drift"),
        "{table}"
    );

    world.edit("hello", "again");
    world.tmux(&format!("kill-pane -t {}", world.pane("server").id));
    world.ok("status").says("Drift from the manifest").says("prompt changed").says("its pane is gone");
    std::fs::remove_file(world.dir.join("team.toml")).unwrap();
    let status = world.ok("status --json").json();
    assert!(status["manifest_error"].is_string() && status["drift"][0]["agent"] == "server", "{status:#}");
}

#[test]
fn without_a_team_status_lists_the_teams() {
    let mut world = running("");
    assert_eq!(
        world.ok("status --format tmux").out,
        "app: #[fg=yellow]1 waiting#[default], #[fg=green]1 working#[default] (#[fg=yellow]1 reply#[default])\n"
    );
    assert_eq!(world.ok("status --format tmux --no-color").out, "app: 1 waiting, 1 working (1 reply)\n");
    world.dir = world.home.clone();
    world.ok("status").says("TEAM").says("1 waiting, 1 working");
    assert_eq!(world.ok("status --json").json()["teams"][0]["team"], "app");
    world.ok("down");
    world.ok("status").says("No team is running");
}

#[test]
fn colours_follow_the_terminal_and_can_be_turned_off() {
    let world = running("");
    crate::terminal::at_terminal(
        &world,
        "-x 100 -y 40",
        &format!("{ENSEMBLE} status --no-color; NO_COLOR=1 {ENSEMBLE} status; echo CUT; {ENSEMBLE} status; echo END"),
    );
    wait_until("all have run", || crate::terminal::terminal(&world).contains("END"));
    let screen = world.tmux("-L terminal capture-pane -p -e");
    let (plain, coloured) = screen.split_once("CUT").unwrap();
    assert!(
        !plain.contains('\x1b') && coloured.contains('\x1b') && !world.ok("status").out.contains('\x1b'),
        "{screen:?}"
    );
}

#[test]
fn logs_follow_a_process_to_its_end_and_outlast_its_pane() {
    let world = running("");
    let all: String = std::iter::once("one".to_owned())
        .chain((2..=100).map(|line| line.to_string()))
        .map(|line| line + "\n")
        .collect();
    assert_eq!(world.ok("logs server").out, "one\n");
    let (following, waiting) = (world.spawn("logs server --follow"), world.spawn("wait server --for exit"));
    world.write("go", "");
    assert_eq!(Ran::from(following.wait_with_output().unwrap()).exits(0).out, all);
    Ran::from(waiting.wait_with_output().unwrap()).exits(0).says("status 4");
    assert_eq!(world.ok("logs server").out, all);
    world.run("wait server --for ready").exits(1).says("will not become ready");
    world.ok("down");
    assert_eq!(world.ok("logs server").out, all);
    world.run("logs sever").exits(2).says("did you mean `server`?");
}

#[test]
fn wait_ends_with_the_turn_or_with_its_timeout() {
    let world = running("");
    world.edit("hello", "WORK");
    world.ok("apply");
    world.run("wait a --for ready --timeout 100ms").exits(124).says("still working");
    world.run("wait a --for exit --timeout 100ms").exits(124);
    world.release("a");
    world.ok("wait a --for ready --timeout 60s").says("a is ready");
}

fn notices(world: &World) -> Vec<String> {
    let word = |notice: &Value, key: &str| notice[key].as_str().unwrap().to_owned();
    world
        .read("notices")
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .map(|notice: Value| format!("{} {}", word(&notice, "agent"), word(&notice, "event")))
        .collect()
}

#[test]
fn notify_runs_once_for_each_chosen_event_with_the_details_on_its_input() {
    let world = running(
        "[agents.once]\ncommand = 'until [ -e end ]; do sleep 0.02; done'\n[notify]\ncommand = 'cat >>notices'",
    );
    let comes = |notice: &str| wait_until(notice, || notices(&world).last().is_some_and(|last| last == notice));
    world.edit("hello", "ASK $(touch spliced)");
    world.ok("apply");
    comes("a blocked");
    world.write("go", "");
    comes("server failed");
    world.write("end", "");
    comes("once done");
    assert!(
        world.read("notices").contains("Allow this?")
            && world.read("notices").contains("status 4")
            && !world.dir.join("spliced").exists()
    );

    // A new supervisor does not tell of them again.
    signal(crate::supervision::supervisor(&world).unwrap(), Signal::SIGKILL);
    world.ok("stop server");
    world.edit("[notify]", "[notify]\nevents = ['blocked', 'waiting']");
    assert_eq!(world.ok("apply --json").actions(), ["update notify.events"]);
    world.release("a");
    comes("a waiting");
    assert_eq!(notices(&world), ["a blocked", "server failed", "once done", "a waiting"]);
}

#[test]
fn following_says_when_output_outran_the_history() {
    let world = World::new();
    world.manifest("[agents.a]\ncommand = 'echo first; until [ -e go ]; do sleep 0.02; done; seq 100000; sleep 100'");
    world.ok("apply");
    let file = std::fs::File::create(world.dir.join("followed")).unwrap();
    let mut follower = world.command(crate::support::ENSEMBLE).args(["logs", "a", "-f"]).stdout(file).spawn().unwrap();
    wait_until("it follows", || world.read("followed").contains("first"));
    world.write("go", "");
    wait_until("it has caught up", || world.read("followed").ends_with("100000\n"));
    world.ok("stop a");
    assert!(follower.wait().unwrap().success() && world.read("followed").contains("(gap in the output"));
}

#[test]
fn a_manifest_that_never_was_is_an_error() {
    World::new().run("status nope.toml").exits(2).says("there is no nope.toml");
}
