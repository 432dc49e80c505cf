//! The HTTP server on loopback. The clients share the machine with it.

use std::time::{Duration, Instant};

use crate::measure::{Sample, compare, ms_since};
use crate::support::World;
use crate::support::http::Server;

const STREAMS: usize = 100;
const MESSAGES: usize = 500;

fn per_second(server: &Server, line: &str, check: impl Fn(serde_json::Value) + Sync) -> f64 {
    const SPAN: Duration = Duration::from_secs(3);
    let start = Instant::now();
    let client =
        || std::iter::repeat_with(|| check(server.ask(line).is(200))).take_while(|()| start.elapsed() < SPAN).count();
    let counts: usize = std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(client)).map(|thread| thread.join().unwrap()).iter().sum()
    });
    counts as f64 / start.elapsed().as_secs_f64()
}

pub fn serve() {
    let world = World::new();
    world.manifest("[agents.a]\nkind = 'bot'");
    world.ok("apply");
    let server = Server::start(&world, "--rate-limit 0");
    let streams: Vec<_> = (0..STREAMS).map(|_| server.events("", &[])).collect();
    let start = Instant::now();
    std::thread::scope(|scope| {
        for stream in streams {
            scope.spawn(move || {
                assert!(stream.take(MESSAGES).map(|event| event["id"].parse::<usize>().unwrap()).eq(1..=MESSAGES))
            });
        }
        for number in 0..MESSAGES {
            server
                .call("POST teams/app/messages", &[], &format!(r#"{{"to": "user", "text": "message {number}"}}"#))
                .is(200);
        }
    });
    println!("  {STREAMS} streams each got all {MESSAGES} messages, in order, in {:.0} ms", ms_since(start));

    let _open: Vec<_> = (0..STREAMS).map(|_| server.events("?last=0", &[])).collect();
    let line = format!("GET teams/app/feed?since={}", MESSAGES - 10);
    let reads = per_second(&server, &line, |page| assert_eq!(page["messages"].as_array().unwrap().len(), 10));
    let floor = per_second(&server, "GET health", |health| assert_eq!(health["status"], "ok"));
    println!("  feed reads of 10 messages: {reads:.0} a second; health: {floor:.0}; {:.2}x the time", floor / reads);
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.child.id())).unwrap();
    let peak: f64 = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap()
        .trim_end_matches("kB")
        .trim()
        .parse()
        .unwrap();
    println!("  the server's peak: {:.1} MB", peak * 1024.0 / 1e6);
}

/// The share of a core that a process and its children take over some seconds, in percent.
fn load_of(pid: u32) -> f64 {
    const SPAN: Duration = Duration::from_secs(5);
    let ticks = || -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(4).map(|field| field.parse::<f64>().unwrap()).sum()
    };
    let before = ticks();
    std::thread::sleep(SPAN);
    // A tick is a hundredth of a second.
    (ticks() - before) / SPAN.as_secs_f64()
}

/// The page draws what its stream gives it, at once.
pub fn page() {
    let world = World::new();
    world.manifest("[agents.a]\nkind = 'bot'\ncount = 12");
    world.ok("apply");
    let server = Server::start(&world, "");
    let mut inboxes = server.overview("inbox").map(|inbox| inbox["items"].as_array().unwrap().clone());
    let mut await_dialog = |is_open: bool| {
        assert!(inboxes.any(|items| items.iter().any(|item| item["type"] == "permission") == is_open));
    };
    let (pane, mut round, mut slowest) = (world.pane("a-7").id, 0, 0.0_f64);
    compare("a dialog of one of 12 agents is in the page's stream", "in its own pane", 31, || {
        await_dialog(false);
        // Not in step with the observer's own rhythm.
        round += 1;
        std::thread::sleep(Duration::from_millis(round * 37 % 170));
        let start = Instant::now();
        world.tmux(&format!("send-keys -t {pane} ASK Enter"));
        while !world.screen(&pane).contains("Allow this?") {
            assert!(start.elapsed() < Duration::from_secs(10));
        }
        let own = Sample { ms: ms_since(start), mb: 0.0 };
        await_dialog(true);
        let shown = Sample { ms: ms_since(start), mb: 0.0 };
        slowest = slowest.max(shown.ms);
        world.release("a-7");
        (shown, own)
    });
    println!("  slowest: {slowest:.0} ms");

    let with_one = load_of(server.child.id());
    let others: Vec<_> = (1..STREAMS).map(|_| server.overview("inbox")).collect();
    let with_all = load_of(server.child.id());
    drop((inboxes, others));
    let with_none = load_of(server.child.id());
    println!(
        "  the server's share of a core: {with_one:.1}% with one stream, {with_all:.1}% with {STREAMS}, {with_none:.1}% with none"
    );
}
