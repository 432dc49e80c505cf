//! Messages: how soon one arrives, how many can be stored, and what a long feed costs.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::measure::{Sample, compare, ms_since, run};
use crate::support::{World, bot_program, wait_until};

fn team() -> World {
    let mut world = World::new();
    world.manifest("[agents.a]\nkind = 'bot'\ncount = 4");
    world.ok("apply");
    world.set("ENSEMBLE_TEAM", "app");
    world
}

/// From the start of `command` until the scripted agent has logged `event`.
fn until(event: &str, world: &World, agent: &str, command: &mut std::process::Command) -> Sample {
    let mut log = BufReader::new(std::fs::File::open(world.home.join(format!("app.{agent}.log"))).unwrap());
    std::io::copy(&mut log, &mut std::io::sink()).unwrap();
    let (start, mut line) = (Instant::now(), String::new());
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    while !line.contains(&format!("\"{event}\"")) {
        if log.read_line(&mut line).unwrap() == 0 {
            assert!(start.elapsed() < Duration::from_secs(10));
            std::thread::sleep(Duration::from_micros(300));
        }
    }
    let ms = ms_since(start);
    assert!(child.wait().unwrap().success());
    std::thread::sleep(Duration::from_millis(100));
    Sample { ms, mb: 0.0 }
}

pub fn send() {
    let world = team();
    world
        .tmux(&format!("new-session -d -s bare env ENSEMBLE_TEAM=app ENSEMBLE_AGENT=bare {}", bot_program().display()));
    wait_until("it is ready", || world.screen("=bare:").contains("READY"));
    for (event, what) in [("paste", "has the text"), ("prompt", "has its Enter too")] {
        compare(&format!("send, until an agent of 4 {what}"), "tmux send-keys", 101, || {
            (
                until(event, &world, "a-1", world.command(&world.ensemble).args(["send", "a-1", "hello"])),
                until(
                    "prompt",
                    &world,
                    "bare",
                    world.command("tmux").args(["send-keys", "-t", "=bare:", "hello", "Enter"]),
                ),
            )
        });
    }
}

/// Has `a-1` ask, and returns how long its pane took to show that.
fn ask(world: &World, pane: &str, round: u32) -> (Instant, Sample) {
    let start = Instant::now();
    world.tmux(&format!("send-keys -t {pane} 'NEED job-{round}' Enter"));
    while !world.screen(pane).contains(&format!("$ job-{round}")) {
        assert!(start.elapsed() < Duration::from_secs(10));
    }
    (start, Sample { ms: ms_since(start), mb: 0.0 })
}

pub fn inbox() {
    let world = team();
    let (pane, mut round) = (world.pane("a-1").id, 0);
    compare("a dialog of one of 4 agents is in `inbox`", "in its own pane", 51, || {
        round += 1;
        let (start, own) = ask(&world, &pane, round);
        while !world.ok("inbox").out.contains(&format!("$ job-{round}")) {
            assert!(start.elapsed() < Duration::from_secs(10));
        }
        let listed = Sample { ms: ms_since(start), mb: 0.0 };
        until("answer", &world, "a-1", world.command("tmux").args(["send-keys", "-t", &pane, "y"]));
        (listed, own)
    });
}

pub fn answer() {
    let world = team();
    let (pane, mut round) = (world.pane("a-1").id, 0);
    compare("answer --allow, until an agent of 4 has it", "tmux send-keys", 51, || {
        round += 2;
        ask(&world, &pane, round);
        let id = world.await_item("a-1", &format!("$ job-{round}")).0;
        let ours = until("answer", &world, "a-1", world.command(&world.ensemble).args(["answer", &id, "--allow"]));
        ask(&world, &pane, round + 1);
        (ours, until("answer", &world, "a-1", world.command("tmux").args(["send-keys", "-t", &pane, "y"])))
    });
}

pub fn store() {
    const SENDERS: usize = 8;
    const EACH: usize = 125;
    let world = team();
    let flood = |args: &[&str]| {
        let start = Instant::now();
        std::thread::scope(|scope| {
            (0..SENDERS).for_each(|_| {
                drop(scope.spawn(|| (0..EACH).for_each(|_| _ = run(world.command(&world.ensemble).args(args), 0))))
            })
        });
        Sample { ms: ms_since(start), mb: 0.0 }
    };
    compare("1,000 runs of send --no-wait, 8 at a time, while they are delivered", "of --version", 5, || {
        let ours = flood(&["send", "a-1", "hello", "--no-wait"]);
        world.ok("wait a-1");
        (ours, flood(&["--version"]))
    });
    assert_eq!(world.prompts("a-1").len(), 5 * SENDERS * EACH);
}

/// All but the first message are copied from it by SQL, with the rows that tell of its delivery.
fn with_messages(count: u32) -> World {
    let world = team();
    world.ok("send a-1 hello");
    let db = rusqlite::Connection::open(world.state().join("teams/app/ledger.db")).unwrap();
    let ids = format!("WITH RECURSIVE ids(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM ids WHERE n < {count})");
    db.execute_batch(&format!(
        "{ids} INSERT INTO messages SELECT n, time, sender, recipient, sort, key, text FROM ids, messages WHERE id = 1;
         {ids} INSERT INTO inbox SELECT n, agent, rank, printf('%016x', n) FROM ids, inbox WHERE message = 1;
         {ids} INSERT INTO deliveries SELECT NULL, printf('%016x', n), time, agent, 0, '{{\"stage\":\"confirmed\"}}', '' FROM ids, deliveries WHERE id = 1;
         PRAGMA wal_checkpoint(TRUNCATE)"
    ))
    .unwrap();
    assert_eq!(world.ok(&format!("feed --since {}", count - 100)).out.matches("confirmed").count(), 100);
    world
}

pub fn feed() {
    let (short, long) = (with_messages(1000), with_messages(1_000_000));
    let last = |world: &World, since: &str| run(world.command(&world.ensemble).args(["feed", "--since", since]), 0);
    compare("feed --since, the last 100 of 1,000,000", "of 1,000", 101, || {
        (last(&long, "999900"), last(&short, "900"))
    });
}
