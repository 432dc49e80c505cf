//! A `done` covers only what the agent had been given by then. Any later turn is protected again.

use nix::sys::signal::Signal;

use crate::support::repository::{repository, up, workers};
use crate::support::{ENSEMBLE, Ran, World, signal, wait_until};

fn done_with_its_first_job() -> World {
    let world = up(&["a", "b"], "");
    world.finish("a", "touch first");
    world.ok("wait a --for done");
    world
}

fn assert_protected_until_its_turn_ends(world: &World) {
    world.in_tree("a", "touch half");
    world.run("wait a --for done --timeout 1ms").exits(124);
    world.run("merge a").exits(3);
    world.ok("merge").says("left, since a");
    world.run("stop a --timeout 1ms").exits(3);
    world.run("down --timeout 1ms").exits(3);
    assert!(!world.dir.join("half").exists() && world.logged("a", "quit").is_empty());
    world.release("a");
    world.ok("wait a --for done --timeout 50s").says("Work of a");
    world.ok("merge a");
    assert!(world.dir.join("half").exists());
}

#[test]
fn a_second_job_from_another_agent_is_protected() {
    for job in ["WORK", "ASK", "BLANK"] {
        let world = done_with_its_first_job();
        world.run_as("b", &format!("send a {job}")).exits(0);
        assert_protected_until_its_turn_ends(&world);
    }
}

#[test]
fn a_turn_that_a_person_begins_in_the_pane_is_protected() {
    let world = done_with_its_first_job();
    let pane = world.pane("a").id;
    world.tmux(&format!("send-keys -t {pane} WORK Enter"));
    wait_until("it works", || world.screen(&pane).contains("thinking"));
    assert_protected_until_its_turn_ends(&world);
}

#[test]
fn a_draft_is_protected_after_a_done() {
    let world = done_with_its_first_job();
    let pane = world.pane("a").id;
    world.tmux(&format!("send-keys -t {pane} unsent"));
    wait_until("it shows", || world.screen(&pane).contains("unsent"));
    world.run("down --timeout 1ms").exits(3).says("draft");
}

#[test]
fn a_thanks_does_not_hang_a_run() {
    for sender in ["b", "user"] {
        let world = World::new();
        world.manifest(&format!(
            "[agents.a]\nkind = 'bot'\nprompt = 'EXEC ensemble done first'\n[agents.b]\nkind = 'bot'\n\
             prompt = 'EXEC ensemble wait a --for done; env -u TMUX_PANE ENSEMBLE_AGENT={sender} ensemble send a thanks; ensemble done'"
        ));
        world.ok("run --timeout 50s").says(&format!("{sender} -> a")).says("a: done\n    first");
    }
}

#[test]
fn a_run_goes_on_while_tmux_fails() {
    let world = repository(&(workers(&["a"]) + "prompt = 'WORK'"));
    let (tmux, run) = (world.in_checkout("command -v tmux"), world.spawn("run"));
    wait_until("it works", || world.prompts("a") == ["WORK"]);
    let fails = format!(
        "test $PPID = {} -a -e $HOME/broken || exec {tmux} \"$@\"; echo >>$HOME/failed; echo timed out >&2; exit 1",
        run.id()
    );
    world.program("next", &fails);
    world.write(world.home.join("broken"), "");
    world.shell(&world.base().join("bin"), "mv next tmux");
    wait_until("it has tried again", || world.read("../home/failed").len() > 2);
    assert_eq!(world.agent("a")["state"], "working");
    std::fs::remove_file(world.home.join("broken")).unwrap();
    world.run_as("a", "done").exits(0);
    world.release("a");
    Ran::from(run.wait_with_output().unwrap()).exits(0).says("tries again");
}

#[test]
fn a_signal_that_was_ignored_stays_ignored() {
    let world = repository(&(workers(&["a"]) + "prompt = 'WORK'"));
    let mut run = world
        .command("nohup")
        .args([ENSEMBLE, "run"])
        .stdout(std::process::Stdio::null())
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    wait_until("it works", || world.prompts("a") == ["WORK"]);
    signal(run.id().cast_signed(), Signal::SIGHUP);
    world.run_as("a", "done").exits(0);
    world.release("a");
    assert_eq!(run.wait().unwrap().code(), Some(0));
}
