//! The supervisor: how soon it restarts an agent, and what it costs when idle.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::measure::{Sample, compare, ms_since, run};
use crate::support::{World, signal};

fn team() -> World {
    let world = World::new();
    world.manifest("[agents.a]\nkind = 'bot'\ncount = 20\nprompt = 'hello'\nrestart = 'on-failure'");
    world.ok("apply");
    world
}

/// From `begin` until the scripted agent has logged one more start.
fn until_started(world: &World, agent: &str, begin: impl FnOnce()) -> Sample {
    let (before, start) = (world.logged(agent, "start").len(), Instant::now());
    begin();
    while world.logged(agent, "start").len() == before {
        assert!(start.elapsed() < Duration::from_secs(30), "{agent} did not start");
        std::thread::sleep(Duration::from_millis(1));
    }
    Sample { ms: ms_since(start), mb: 0.0 }
}

pub fn restart() {
    let world = team();
    let bare = format!("env ENSEMBLE_TEAM=app ENSEMBLE_AGENT=bare {}", crate::support::bot_program().display());
    until_started(&world, "bare", || drop(world.tmux(&format!("new-session -d -s bare {bare}"))));
    let mut agents = (1..).map(|index| format!("a-{index}"));
    compare("a killed agent of 20 runs again", "tmux respawn-pane", 15, || {
        let agent = agents.next().unwrap();
        let pid = world.pane(&agent).pid;
        let ours = until_started(&world, &agent, || signal(pid, Signal::SIGKILL));
        world.ok("apply");
        (ours, until_started(&world, "bare", || drop(world.tmux(&format!("respawn-pane -k -t =bare: {bare}")))))
    });
}

/// As the programs run it: through a shell, with the event on standard input. It wakes a live supervisor.
pub fn hook() {
    const ROUNDS: usize = 301;
    let world = team();
    let folder = world.state().join("teams/app/launches/0123456789abcdef");
    std::fs::create_dir_all(&folder).unwrap();
    let journal = world.write(folder.join("hooks.jsonl"), "");
    let event = serde_json::json!({"hook_event_name": "UserPromptSubmit", "prompt": "word ".repeat(2000)});
    let event = world.write("event.json", event.to_string());
    let shell = |line: &str| {
        std::thread::sleep(Duration::from_millis(20));
        let input = std::fs::File::open(&event).unwrap();
        run(world.command("sh").args(["-c", line]).arg(&world.ensemble).arg(&journal).stdin(input), 0)
    };
    compare("a hook for a prompt of 10 KB", "a shell that runs cat", ROUNDS, || {
        (shell(r#""$0" __hook "$1" 2>/dev/null || true"#), shell("cat || true"))
    });
    assert_eq!(std::fs::read_to_string(&journal).unwrap().lines().count(), ROUNDS);
}

/// The old agents' exit, a few milliseconds, is in the figure.
pub fn phase() {
    const ROUNDS: usize = 15;
    let world = World::new();
    let phase = |n: usize| format!("[[phases]]\nname = 'p{n}'\nagents = 'g{}'\n", n % 2);
    world.manifest(&format!(
        "[defaults]\nkind = 'bot'\ncount = 3\n[agents.g0]\n[agents.g1]\n{}",
        (0..=ROUNDS).map(phase).collect::<String>()
    ));
    world.ok("apply");
    let bare = format!("env ENSEMBLE_TEAM=app ENSEMBLE_AGENT=bare {}", crate::support::bot_program().display());
    let mut groups = (0..).map(|n| (n % 2, (n + 1) % 2));
    compare("from the last done until the next phase's 3 agents run", "tmux starting one", ROUNDS, || {
        let (old, new) = groups.next().unwrap();
        let done = |index: u32| drop(world.run_as(&format!("g{old}-{index}"), "done").exits(0));
        [1, 2].into_iter().for_each(done);
        std::thread::sleep(Duration::from_millis(200));
        let ours = until_started(&world, &format!("g{new}-3"), || done(3));
        world.ok("apply");
        (ours, until_started(&world, "bare", || drop(world.tmux(&format!("new-session -d {bare}")))))
    });
}

/// Linux only: it reads /proc.
pub fn idle() {
    const WATCHED: Duration = Duration::from_secs(60);
    let world = team();
    let pid = world.ok("status --json").json()["supervisor"]["pid"].to_string();
    let server = world.tmux("display -p '#{pid}'");
    let read = |pid: &str, file: &str| std::fs::read_to_string(format!("/proc/{pid}/{file}"));
    if read(&pid, "stat").is_err() {
        return println!("  NOT RUN: it needs /proc");
    }
    // Its own time and its children's, in ticks of 10 ms.
    let ticks = |pid: &str| {
        read(pid, "stat")
            .unwrap()
            .rsplit(") ")
            .next()
            .unwrap()
            .split(' ')
            .skip(11)
            .take(4)
            .map(|ticks| ticks.parse::<f64>().unwrap())
            .sum::<f64>()
    };
    let megabytes = |pid: &str, field: &str| {
        let status = read(pid, "status").unwrap();
        status.split(field).nth(1).unwrap().split_whitespace().next().unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
    };
    let before = ticks(&pid) + ticks(&server);
    let resident = (0..WATCHED.as_secs()).map(|_| {
        std::thread::sleep(Duration::from_secs(1));
        megabytes(&pid, "VmRSS:")
    });
    let resident = resident.fold(0.0, f64::max);
    let share = (ticks(&pid) + ticks(&server) - before) / WATCHED.as_secs_f64();
    println!(
        "  supervisor of 20 agents, with its tmux calls: {share:.2}% of a core over {WATCHED:?}, at most {resident:.1} MB"
    );
    let [own, peak, server] =
        [(&pid, "RssAnon:"), (&pid, "VmHWM:"), (&server, "VmHWM:")].map(|(pid, field)| megabytes(pid, field));
    println!("  {own:.1} MB of that are its own; its peak since it started: {peak:.1} MB; tmux server: {server:.1} MB");
}
