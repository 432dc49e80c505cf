//! What is refused before anything is touched, and a tmux that fails.

use nix::sys::signal::Signal;

use crate::support::{World, signal};

#[test]
fn a_bad_manifest_is_refused_with_its_file_and_line() {
    let world = World::new();
    for (keys, cause) in [
        ("command = ['no-such-program']", "`no-such-program` was not found"),
        ("cwd = 'nowhere'\ncommand = 'true'", "nowhere does not exist"),
        ("prompt_file = 'lost.md'\nkind = 'bot'", "lost.md does not exist"),
        ("env_file = 'lost.env'\ncommand = 'true'", "lost.env"),
        ("env.A = '{{ env.UNSET }}'\ncommand = 'true'", "no variable `UNSET`"),
        ("comand = 'true'", "did you mean `command`?"),
        ("kind = 'cluade'", "did you mean `claude`?"),
        ("after = ['a']\ncommand = 'true'", "cycle: a -> a"),
    ] {
        world.manifest(&format!("[agents.fine]\ncommand = 'touch ran'\n[agents.a]\n{keys}"));
        world.run("apply").exits(2).says(cause).says("team.toml:4:").says("1 problem");
    }
    assert!(!world.state().exists() && world.panes().is_empty() && !world.dir.join("ran").exists());
}

#[test]
fn a_missing_tmux_or_agent_program_is_refused() {
    let world = World::new();
    let without_path = || {
        crate::support::Ran::from(
            world.command(crate::support::ENSEMBLE).arg("apply").env("PATH", "/nowhere").output().unwrap(),
        )
    };
    world.manifest("[agents.a]\ncommand = 'true'");
    without_path().exits(2).says("tmux was not found");
    world.manifest("[agents.a]\nkind = 'codex'");
    without_path().exits(2).says("`codex` was not found").says("team.toml:2:");
    assert!(!world.state().exists());
}

fn running() -> World {
    let world = World::new();
    world.manifest("[agents.a]\ncommand = 'echo ran >>runs; sleep 1000'");
    world.ok("apply");
    world
}

#[test]
fn a_tmux_that_fails_is_never_taken_for_no_panes() {
    let world = running();
    for script in [
        "echo protocol version mismatch >&2; exit 1",
        "echo server exited unexpectedly >&2; exit 1",
        "exit 0",
        "echo rubbish",
    ] {
        let fake = world.program("tmux", script);
        for command in ["apply", "apply --dry-run", "down"] {
            world.run(command).exits(1).says("tmux failed");
        }
        assert_eq!(world.run("status --json").exits(3).json()["agents"][0]["state"], "unknown");
        std::fs::remove_file(fake).unwrap();
    }
    world.ok("apply").says("No changes");
    assert_eq!(world.read("runs"), "ran\n");
}

#[test]
fn a_tmux_that_hangs_is_an_error_within_a_deadline() {
    let world = running();
    let server = world.tmux("display -p '#{pid}'").parse().unwrap();
    signal(server, Signal::SIGSTOP);
    let ran = world.run("apply");
    signal(server, Signal::SIGCONT);
    ran.exits(1).says("tmux did not answer");
}

#[test]
fn a_server_that_has_lost_its_socket_is_not_taken_for_none() {
    let world = running();
    let server = world.tmux("display -p '#{pid}'").parse().unwrap();
    let socket = world.tmux("display -p '#{socket_path}'");
    std::fs::remove_file(&socket).unwrap();
    let ran = world.run("apply");
    signal(server, Signal::SIGUSR1);
    ran.exits(1).says("kill -USR1");
    crate::support::wait_until("the socket is back", || !world.panes().is_empty());
    world.ok("apply").says("No changes");
}
