//! `list` on a crowded machine, and how soon `monitor` shows a change.

use std::io::{Seek, SeekFrom, Write};
use std::process::Child;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::measure::{Sample, compare, ms_since, run};
use crate::support::{World, wait_until};

/// Stand-ins with Claude's name, session file and transcript. The large transcripts are sparse up to their last records.
pub fn list() {
    if std::env::var_os("LAB_WORK").is_none() {
        return println!("  NOT RUN: it scans every process, so it needs the lab");
    }
    let world = World::new();
    let program = world.home.join("claude");
    std::os::unix::fs::symlink("/bin/sleep", &program).unwrap();
    let start = |index: usize| {
        world.command(if index < 50 { program.as_os_str() } else { "sleep".as_ref() }).arg("1000").spawn().unwrap()
    };
    let children: Vec<Child> = (0..1000).map(start).collect();
    let write_transcripts = |size: u64| {
        for child in &children[..50] {
            let (id, claude) = (format!("conversation-{}", child.id()), world.home.join(".claude"));
            world.write(
                claude.join(format!("sessions/{}.json", child.id())),
                json!({"sessionId": id, "cwd": "/app", "status": "idle"}).to_string(),
            );
            let answer = json!({"type": "assistant", "timestamp": jiff::Timestamp::now().to_string(), "message": {"content": "done ".repeat(100), "stop_reason": "end_turn"}});
            let mut file =
                std::fs::File::create(world.write(claude.join(format!("projects/-app/{id}.jsonl")), "")).unwrap();
            file.seek(SeekFrom::Start(size))
                .and_then(|_| writeln!(file, "\n{answer}\n{}", json!({"type": "last-prompt"})))
                .unwrap();
        }
        assert_eq!(world.ok("list").out.matches("waiting").count(), 50);
    };
    for (name, size) in [("1 KB", 300), ("1 GB", 1 << 30)] {
        write_transcripts(size);
        compare(&format!("list, 50 agents among 1,000 processes, {name} transcripts"), "ps ax", 21, || {
            (run(world.command(&world.ensemble).arg("list"), 0), run(world.command("ps").arg("ax"), 0))
        });
    }
    children.into_iter().for_each(|mut child| _ = child.kill().and_then(|()| child.wait()));
}

pub fn monitor() {
    let world = World::new();
    world.manifest("[agents.a]\nkind = 'bot'\ncount = 12");
    world.ok("apply");
    world.tmux(&format!("new-session -d -s view -x 80 -y 30 {} monitor", world.ensemble.display()));
    let pane = world.pane("a-7").id;
    let mut slowest: f64 = 0.0;
    let mut round = 0;
    compare("a dialog shows in the monitor of 12 agents", "in its own pane", 31, || {
        wait_until("all are at rest", || {
            world.screen("=view:").contains("a-7") && !world.screen("=view:").contains("permission")
        });
        // Not in step with the monitor's own rhythm.
        round += 1;
        std::thread::sleep(Duration::from_millis(round * 37 % 170));
        let start = Instant::now();
        world.tmux(&format!("send-keys -t {pane} ASK Enter"));
        let until = |target: &str, words: &str| {
            while !world.screen(target).contains(words) {
                assert!(start.elapsed() < Duration::from_secs(10));
            }
            Sample { ms: ms_since(start), mb: 0.0 }
        };
        let (own, shown) = (until(&pane, "Allow this?"), until("=view:", "permission"));
        slowest = slowest.max(shown.ms);
        world.release("a-7");
        (shown, own)
    });
    println!("  slowest: {slowest:.0} ms");
}
