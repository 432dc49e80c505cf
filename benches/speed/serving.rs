//! The HTTP server on loopback. The clients share the machine with it.

use std::time::{Duration, Instant};

use crate::measure::ms_since;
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
