//! Where ensemble meets the system: killed callers, floods of output, full disks, upgrades and odd names.

use std::fs::File;
use std::io::{PipeWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use nix::sys::signal::Signal;

use crate::support::repository::up;
use crate::support::{ENSEMBLE, Ran, World, signal, wait_until};

const SLEEPER: &str = "[agents.a]\ncommand = ['sleep', '1000']\nsettle = '0ms'\n";

fn real_tmux(world: &World) -> String {
    world.in_checkout("command -v tmux")
}

#[test]
#[cfg(target_os = "linux")]
fn apply_waits_for_the_tmux_client_of_a_killed_apply() {
    let world = World::new();
    world.manifest(SLEEPER);
    // The client that makes the session kills its caller, and goes on once the next apply has either taken a listing
    // or opened the client's standard error to wait for its lock.
    let script = format!(
        r#"case "$*" in *start-server*) if mkdir "$HOME/once" 2>/dev/null; then
            cat >"$HOME/script"; kill -9 $PPID
            until [ -s "$HOME/next" ]; do sleep 0.01; done
            until [ -e "$HOME/listed" ] || ls -l /proc/$(cat "$HOME/next")/fd | grep -qF .ensemble-; do sleep 0.01; done
            {tmux} "$@" <"$HOME/script" >/dev/null; touch "$HOME/made"; exit
        fi; until [ -e "$HOME/made" ]; do sleep 0.01; done;; esac
        {tmux} "$@"; status=$?
        [ ! -d "$HOME/once" ] || touch "$HOME/listed"
        exit $status"#,
        tmux = real_tmux(&world)
    );
    world.program("tmux", &script);
    world.run("apply").exits(-1);
    let next = world.spawn("apply");
    world.write(world.home.join("next"), next.id().to_string());
    Ran::from(next.wait_with_output().unwrap()).exits(0);
    wait_until("the first client has ended", || world.home.join("made").exists());
    let sessions: Vec<String> = world.panes().into_iter().map(|pane| pane.session).collect();
    assert_eq!((sessions, world.plan()), (vec!["app".to_owned()], vec![]));
    assert_eq!(world.in_checkout("ls -A $TMUX_TMPDIR/tmux-*"), "default");
}

#[test]
fn a_listing_is_asked_for_again_when_an_exiting_server_gives_none() {
    let world = World::new();
    world.manifest(SLEEPER);
    world.program("tmux", &format!("mkdir \"$HOME/once\" 2>/dev/null || exec {} \"$@\"", real_tmux(&world)));
    world.ok("apply");
}

fn run_into(world: &World, line: &str, out: impl Into<Stdio>) -> Ran {
    world.command(ENSEMBLE).args(line.split(' ')).stdout(out).output().unwrap().into()
}

/// One command for each way in which something reaches standard output.
const PRINTERS: [&str; 8] =
    ["report", "status --json", "feed", "feed --follow", "logs a", "diff", "--help", "--version"];

fn team_with_things_to_print() -> World {
    let world = up(&["a"], "");
    world.finish("a", "echo work >new");
    world
}

#[test]
#[cfg(target_os = "linux")]
fn output_that_cannot_be_written_is_a_failure() {
    let world = team_with_things_to_print();
    for line in PRINTERS {
        run_into(&world, line, File::create("/dev/full").unwrap()).exits(1).says("cannot write to standard output");
    }
}

fn pipe_without_a_reader() -> PipeWriter {
    let (reader, mut writer) = std::io::pipe().unwrap();
    drop(reader);
    // A child that another test has forked holds the reading end until it execs.
    wait_until("the pipe has no reader", || writer.write(b"\n").is_err());
    writer
}

#[test]
fn a_reader_that_has_gone_is_no_failure() {
    let world = team_with_things_to_print();
    for line in PRINTERS {
        let ran = run_into(&world, line, pipe_without_a_reader()).exits(0);
        assert!(!ran.err.contains("error"), "{line}: {ran:?}");
    }
}

#[test]
fn apply_finishes_its_work_though_its_output_is_lost() {
    let world = World::new();
    world.manifest(SLEEPER);
    let read_only = File::open("/dev/null").unwrap();
    run_into(&world, "apply", read_only).exits(1).says("cannot write to standard output");
    assert_eq!((world.panes().len(), world.plan()), (1, vec![]));
}

/// Installs ensemble in a folder of its own, as Nix and Homebrew do.
fn install(world: &World, version: &str) -> PathBuf {
    world.shell(&world.base(), &format!("mkdir -p cellar/{version}; cp {ENSEMBLE} cellar/{version}/ensemble"));
    world.base().join("cellar").join(version).join("ensemble")
}

fn run_with(world: &World, program: &Path, line: &str) -> Ran {
    Ran::from(world.command(program).args(line.split(' ')).output().unwrap()).exits(0)
}

/// Starts an agent that notes what it was given to reach ensemble. `$HOME/reach` then tries each of those ways.
fn apply_with(world: &World, program: &Path) {
    world.program(
        "agent",
        r#"echo "'$ENSEMBLE_BIN' --version; '$1' --version; PATH='$PATH' ensemble --version" >"$HOME/reach"
        echo READY; exec sleep 1000"#,
    );
    world.manifest("[agents.a]\nkind = 'k'\n[kinds.k]\ncommand = ['agent']\nready = 'READY'\nmcp = ['{{ ensemble }}']");
    run_with(world, program, "apply");
}

#[test]
fn agents_reach_ensemble_after_an_upgrade_behind_a_link() {
    let world = World::new();
    let old = install(&world, "1");
    world.shell(&world.base(), "ln -s ../cellar/1/ensemble bin/ensemble");
    apply_with(&world, &old);
    install(&world, "2");
    world.shell(&world.base(), "ln -sf ../cellar/2/ensemble bin/ensemble; rm -r cellar/1");
    world.in_checkout(". $HOME/reach");
}

#[test]
fn a_command_of_the_new_version_leads_agents_to_it() {
    let mut world = World::new();
    let first = install(&world, "0");
    let path = world.in_checkout("echo $PATH");
    world.set("PATH", &format!("{}:{path}", world.base().join("cellar/0").display()));
    apply_with(&world, &first);
    let panes = world.panes();
    for (old, line) in ["status", "feed", "apply"].into_iter().enumerate() {
        let new = install(&world, &(old + 1).to_string());
        world.shell(&world.base(), &format!("rm -r cellar/{old}"));
        run_with(&world, &new, line);
        world.in_checkout(". $HOME/reach");
    }
    assert_eq!(world.panes(), panes);
}

#[test]
fn neither_a_dry_run_nor_a_call_through_the_link_moves_it() {
    let world = World::new();
    let (old, link) = (install(&world, "1"), world.state().join("teams/app/bin/ensemble"));
    apply_with(&world, &old);
    run_with(&world, Path::new(ENSEMBLE), "apply --dry-run");
    run_with(&world, Path::new(ENSEMBLE), "down --dry-run");
    let folder = link.parent().unwrap().display();
    world.shell(&world.base(), &format!("ln -s '{folder}/ensemble' alias; ln -s '{folder}' tools"));
    for program in [link.clone(), world.base().join("alias"), world.base().join("tools/ensemble")] {
        run_with(&world, &program, "status");
        assert_eq!(link.read_link().unwrap(), old);
    }
    world.shell(link.parent().unwrap(), "./ensemble status --team app");
    assert_eq!(link.read_link().unwrap(), old);
}

#[test]
fn the_supervisor_restarts_an_agent_after_its_own_folder_is_removed() {
    let world = World::new();
    world.manifest(
        "[agents.a]\ncommand = 'echo $ENSEMBLE_BIN >>starts; exec sleep 1000'\nsettle = '0ms'\nrestart = 'always'",
    );
    let old = install(&world, "1");
    world.shell(&world.base(), "ln -s ../cellar/1/ensemble bin/ensemble");
    run_with(&world, &old, "apply");
    wait_until("it has started", || world.read("starts").lines().count() == 1);
    install(&world, "2");
    world.shell(&world.base(), "ln -sf ../cellar/2/ensemble bin/ensemble; rm -r cellar/1");
    signal(world.panes()[0].pid, Signal::SIGKILL);
    wait_until("it has started again", || world.read("starts").lines().count() == 2);
    let given = PathBuf::from(world.read("starts").lines().last().unwrap());
    assert_eq!(given.canonicalize().unwrap(), world.base().join("cellar/2/ensemble"));
}
