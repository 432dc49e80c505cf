//! `apply`: cold, with nothing to do, and with real agents.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::measure::{Sample, compare, median, ms_since, run};
use crate::support::host::Host;
use crate::support::lab::{KINDS, trio};
use crate::support::{World, is_alive, wait_until};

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

/// Each makes `count` panes of `sleep`, four to a window, on a cold server.
const CONTENDERS: [&str; 4] = ["tmux", "ensemble", "tmuxinator", "tmuxp"];

/// Also returns the milliseconds until every pane was seen to run `sleep`.
fn bring_up(contender: &str, count: usize) -> (Sample, f64) {
    let world = sleepers(count);
    let windows = |window: fn(usize) -> String| (0..count / 4).map(window).collect::<Vec<_>>();
    const PANES: &str = "layout: tiled, panes: [sleep 1000, sleep 1000, sleep 1000, sleep 1000]";
    let line = match contender {
        "ensemble" => "apply --no-wait".to_owned(),
        "tmux" => windows(|index| {
            let make = if index == 0 { "new-session -d -s bench -x 200 -y 50" } else { "new-window -t =bench:" };
            let split = format!("split-window -t =bench:=w{index} sleep 1000 ; ").repeat(3);
            format!("{make} -n w{index} sleep 1000 ; {split}select-layout -t =bench:=w{index} tiled")
        })
        .join(" ; "),
        "tmuxinator" => {
            let windows = windows(|index| format!("{{w{index}: {{{PANES}}}}}")).join(", ");
            world.write("bench.yml", format!("{{name: bench, attach: false, windows: [{windows}]}}"));
            "start -p bench.yml --suppress-tmux-version-warning".to_owned()
        }
        _ => {
            let windows = windows(|index| format!("{{window_name: w{index}, {PANES}}}")).join(", ");
            world.write("bench.yaml", format!("{{session_name: bench, windows: [{windows}]}}"));
            "load -d bench.yaml".to_owned()
        }
    };
    let line = if contender == "tmux" {
        // A long chain does not fit a client's arguments.
        world.write("floor.conf", &line);
        "start-server ; source-file floor.conf"
    } else {
        &line
    };
    let start = Instant::now();
    let sample = run(
        world
            .command(if contender == "ensemble" { &world.ensemble } else { Path::new(contender) })
            .args(line.split(' ')),
        0,
    );
    await_sleepers(&world, count);
    let until_running = ms_since(start);
    // `kill-server` returns at once, and the server's end would take the processors from the next contender.
    let server = world.tmux("display-message -p '#{pid}'").parse().unwrap();
    let processes: Vec<i32> = world.panes().iter().map(|pane| pane.pid).chain([server]).collect();
    drop(world);
    wait_until("they have ended", || !processes.iter().any(|pid| is_alive(*pid)));
    (sample, until_running)
}

pub fn cold() {
    for (count, rounds, slow_rounds) in [(4, 21, 5), (16, 21, 5), (64, 15, 3), (256, 7, 1)] {
        let mut samples = CONTENDERS.map(|_| Vec::new());
        for round in 0..rounds {
            let taking_part = if round < slow_rounds { 4 } else { 2 };
            CONTENDERS
                .iter()
                .zip(&mut samples)
                .take(taking_part)
                .for_each(|(name, samples)| samples.push(bring_up(name, count)));
        }
        let times = samples.each_ref().map(|samples| median(samples.iter().map(|(sample, _)| sample.ms)));
        let cells = CONTENDERS.iter().zip(times).map(|(name, ms)| format!("{name} {ms:.0} ms ({:.2}x)", ms / times[0]));
        let peak = samples[1].iter().map(|(sample, _)| sample.mb).fold(0.0, f64::max);
        println!("  {count} panes: {}; ensemble {peak:.1} MB", cells.collect::<Vec<_>>().join(", "));
        let [floor, ours] = [0, 1].map(|index| median(samples[index].iter().map(|(_, running)| *running)));
        println!("    until all are seen to run: tmux {floor:.0} ms, ensemble {ours:.0} ms ({:.2}x)", ours / floor);
    }
}

pub fn down() {
    compare("down of 64", "kill-session", 11, || {
        ["down", "kill-session -t app"]
            .map(|line| {
                let world = sleepers(64);
                world.ok("apply");
                let panes = world.panes();
                let sample = run(
                    world
                        .command(if line == "down" { &world.ensemble } else { Path::new("tmux") })
                        .args(line.split(' ')),
                    0,
                );
                wait_until("they have gone", || world.panes().is_empty() && !is_alive(panes[63].pid));
                sample
            })
            .into()
    });
}

/// Ten times the agents may take ten times as long.
pub fn scale() {
    let life = |count: usize| {
        let world = sleepers(count);
        let command = |line: &str| run(world.command(&world.ensemble).args(line.split(' ')), 0);
        let cold = command("apply --no-wait");
        await_sleepers(&world, count);
        world.ok("apply");
        let samples = [cold, command("apply"), command("down")];
        assert!(world.panes().is_empty());
        [samples[0], samples[1], samples[2], bring_up("tmux", count).0]
    };
    let rounds: Vec<_> = (0..3).map(|_| (life(640), life(64))).collect();
    for (index, what) in ["apply --no-wait", "no-op apply", "down", "tmux alone"].iter().enumerate() {
        let mut pairs = rounds.iter().map(|(many, few)| (many[index], few[index]));
        compare(&format!("{what}, 640 agents"), "64", rounds.len(), || pairs.next().unwrap());
    }
}

pub fn no_op() {
    let world = sleepers(64);
    world.ok("apply");
    let panes = world.panes();
    let nine = "#{pane_id} #{pane_pid} #{pane_dead} #{pane_width} #{pane_height} #{window_id} #{window_name} #{session_id} #{session_name}";
    compare("apply with no change, 64 panes", "list-panes", 101, || {
        (
            run(world.command(&world.ensemble).arg("apply"), 0),
            run(world.command("tmux").args(["list-panes", "-a", "-F", nine]), 0),
        )
    });
    assert!(panes.len() == 64 && world.panes() == panes);
}

/// Until each of the three programs has shown its input box. They are in the first three panes of their server.
fn await_input_boxes(world: &World) {
    let start = Instant::now();
    for (pane, ready) in ["manual mode on", "mock-model", "Type your message"].into_iter().enumerate() {
        while !world.try_tmux(&format!("capture-pane -p -t %{pane}")).out.contains(ready) {
            assert!(start.elapsed() < Duration::from_secs(90), "{} did not start", KINDS[pane]);
            std::thread::sleep(Duration::from_millis(25));
        }
    }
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
    await_input_boxes(&world);
    let ms = ms_since(start);
    let panes = world.panes();
    world.tmux("kill-server");
    wait_until("they have ended", || !panes.iter().any(|pane| is_alive(pane.pid)));
    Sample { ms, mb: 0.0 }
}

pub fn real() {
    if std::env::var_os("LAB_WORK").is_none() {
        return println!("  NOT RUN: it needs the lab");
    }
    let mut after_up = Vec::new();
    compare("claude, codex and gemini proven", "their own start-up", 7, || {
        let world = trio("prompt = 'hello'");
        world.edit("[defaults]", &format!("[defaults]\ncwd = {:?}", std::env::var("LAB_WORK").unwrap()));
        let start = Instant::now();
        let (ours, up) = std::thread::scope(|scope| {
            let applying = scope.spawn(|| run(world.command(&world.ensemble).arg("apply"), 0));
            await_input_boxes(&world);
            let up = ms_since(start);
            (applying.join().unwrap(), up)
        });
        after_up.push(ours.ms - up);
        drop(world);
        (ours, own_start_up())
    });
    let worst = after_up.iter().copied().fold(0.0, f64::max);
    println!(
        "  after the slowest of that same team showed its input box: {:.0} ms, at worst {worst:.0}",
        median(after_up)
    );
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
            (run(world.command(&world.ensemble).arg("apply"), 0), run(world.command("sh").args(["-c", &line]), 0))
        });
    }
    assert!(world.plan().is_empty());
    world.ok("down");
}
