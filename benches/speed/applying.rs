//! `apply`: cold, with nothing to do, and with real agents.

use std::time::{Duration, Instant};

use crate::measure::{Sample, compare, ms_since, run};
use crate::support::host::Host;
use crate::support::lab::{KINDS, trio};
use crate::support::{ENSEMBLE, World, wait_until};

pub fn sleepers(count: usize) -> World {
    let world = World::new();
    world.manifest(&format!("[agents.a]\ncommand = ['sleep', '1000']\ncount = {count}\n[layout]\nmax_columns = 2"));
    world
}

fn await_sleepers(world: &World, count: usize) {
    wait_until("every pane runs sleep", || {
        world.tmux("list-panes -a -F '#{pane_current_command}'").lines().filter(|name| *name == "sleep").count()
            == count
    });
}

/// One tmux client that makes the same panes, four to a window.
fn floor(count: usize) -> Sample {
    let world = World::new();
    let window = |index: usize| {
        let make = if index == 0 { "new-session -d -s bench -x 200 -y 50" } else { "new-window -t =bench:" };
        let split = format!("split-window -t =bench:=w{index} sleep 1000 ; ").repeat(3);
        format!("{make} -n w{index} sleep 1000 ; {split}select-layout -t =bench:=w{index} tiled")
    };
    let chain = (0..count / 4).map(window).collect::<Vec<_>>().join(" ; ");
    let sample = run(world.command("tmux").args(chain.split(' ')), 0);
    await_sleepers(&world, count);
    sample
}

pub fn cold() {
    for count in [16, 64] {
        compare(&format!("apply --no-wait, {count} panes"), "one tmux client", 15, || {
            let world = sleepers(count);
            let ours = run(world.command(ENSEMBLE).args(["apply", "--no-wait"]), 0);
            await_sleepers(&world, count);
            drop(world);
            (ours, floor(count))
        });
    }
}

pub fn no_op() {
    let world = sleepers(64);
    world.ok("apply");
    let panes = world.panes();
    let nine = "#{pane_id} #{pane_pid} #{pane_dead} #{pane_width} #{pane_height} #{window_id} #{window_name} #{session_id} #{session_name}";
    compare("apply with no change, 64 panes", "list-panes", 101, || {
        (
            run(world.command(ENSEMBLE).arg("apply"), 0),
            run(world.command("tmux").args(["list-panes", "-a", "-F", nine]), 0),
        )
    });
    assert!(panes.len() == 64 && world.panes() == panes);
}

/// The same three programs, started together by tmux alone, until the slowest shows its input box.
fn own_start_up() -> Sample {
    let mut world = trio("");
    world.dir = std::env::var("LAB_WORK").unwrap().into();
    world.set("GEMINI_CLI_TRUST_WORKSPACE", "true");
    let start = Instant::now();
    let commands = ["claude --permission-mode manual", "codex --no-daemon", "gemini"];
    KINDS
        .iter()
        .zip(commands)
        .for_each(|(kind, command)| drop(world.tmux(&format!("new-session -d -x 100 -y 25 -s {kind} {command}"))));
    for (kind, ready) in KINDS.iter().zip(["for shortcuts", "mock-model", "Type your message"]) {
        while !world.screen(&format!("{kind}:")).contains(ready) {
            assert!(start.elapsed() < Duration::from_secs(90), "{kind} did not start");
            std::thread::sleep(Duration::from_millis(50));
        }
    }
    let ms = ms_since(start);
    let panes = world.panes();
    world.tmux("kill-server");
    wait_until("they have ended", || !panes.iter().any(|pane| crate::support::is_alive(pane.pid)));
    Sample { ms, mb: 0.0 }
}

pub fn real() {
    if std::env::var_os("LAB_WORK").is_none() {
        return println!("  NOT RUN: it needs the lab");
    }
    compare("claude, codex and gemini proven", "their own start-up", 7, || {
        let world = trio("prompt = 'hello'");
        world.edit("[defaults]", &format!("[defaults]\ncwd = {:?}", std::env::var("LAB_WORK").unwrap()));
        let ours = run(world.command(ENSEMBLE).arg("apply"), 0);
        drop(world);
        (ours, own_start_up())
    });
}

pub fn hosts() {
    let world = World::new();
    let names: Vec<String> = (1..=8).map(|number| format!("h{number}")).collect();
    let hosts: Vec<Host> = names.iter().map(|name| Host::by_ssh(name, World::new(), &world)).collect();
    let table =
        |(name, host): (&String, &Host)| format!("[agents.{name}]\nkind = 'bot'\nhost = '{name}'\n{}", host.table);
    world.manifest(&names.iter().zip(&hosts).map(table).collect::<String>());
    world.ok("apply");
    let shared = format!("-o ControlMaster=auto -o ControlPersist=20 -S {}/%n", world.base().display());
    for (baseline, flags) in [("8 of `ssh true` at once", ""), ("the same over shared connections", &shared)] {
        let line = names.iter().map(|name| format!("ssh {flags} {name} true & ")).collect::<String>() + "wait";
        compare("no-op apply over 8 hosts", baseline, 15, || {
            (run(world.command(ENSEMBLE).arg("apply"), 0), run(world.command("sh").args(["-c", &line]), 0))
        });
    }
    assert!(world.plan().is_empty());
    world.ok("down");
}
