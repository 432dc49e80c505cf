//! Landing a backlog, and planning a large one.

use std::fmt::Write;

use crate::measure::{Sample, compare, run};
use crate::support::World;
use crate::support::backlog::{TARGET, backlog, tasks};

fn ids(count: usize) -> String {
    (0..count).map(|number| format!("t{number} ")).collect()
}

/// The baseline is the same work with nothing between one task and the next.
pub fn land() {
    compare("run, 24 tasks of 2 s on 4 workers", "6 sleeps of 2 s", 3, || {
        let world = backlog(4, &tasks(&ids(24)), "t*) sleep 2; finish;;");
        let ours = run(world.command(&world.ensemble).arg("run"), 0);
        assert_eq!(world.landed_on(TARGET).len(), 24);
        (ours, run(world.command("sh").args(["-c", "for task in 1 2 3 4 5 6; do sleep 2; done"]), 0))
    });
}

/// Ten commits for each task. Every other task has landed, and each of the rest comes after one.
fn large(count: usize, as_files: bool) -> World {
    let ordered: String =
        (0..count).map(|n| if n % 2 == 0 { format!("t{n} ") } else { format!("t{n}<t{} ", n - 1) }).collect();
    let world = backlog(4, &if as_files { "from = 'tasks/*.md'".to_owned() } else { tasks(&ordered) }, "");
    for number in (0..count).filter(|_| as_files) {
        let keys = if number % 2 == 0 { String::new() } else { format!("---\nafter: t{}\n---\n", number - 1) };
        world.write(format!("tasks/t{number}.md"), format!("{keys}# Task {number}\n\n{}\n", "Some text. ".repeat(20)));
    }
    let mut stream = String::new();
    for number in 0..count * 10 {
        let trailer = if number % 20 == 0 { format!("\n\nEnsemble-Task: t{}", number / 10) } else { String::new() };
        let (message, parent) =
            (format!("Commit {number}{trailer}\n"), if number == 0 { "from refs/heads/main^0\n" } else { "" });
        let committer = format!("committer t <t@example.com> {} +0000", 1_700_000_000 + number);
        write!(stream, "commit refs/heads/main\n{committer}\ndata {}\n{message}{parent}\n", message.len()).unwrap();
    }
    world.write("../stream", stream);
    world.in_checkout("git fast-import --quiet <../stream");
    world
}

pub fn plan() {
    for (what, as_files) in [("[[tasks]]", false), ("files", true)] {
        let (small, big) = (large(1000, as_files), large(10_000, as_files));
        let plan = |world: &World| -> Sample { run(world.command(&world.ensemble).arg("plan"), 0) };
        compare(&format!("plan, 10,000 {what} on 100,000 commits"), "a tenth of each", 7, || {
            (plan(&big), plan(&small))
        });
        let log = || run(big.command("git").args(["log", "--grep", "Ensemble-Task"]), 0);
        compare("the same", "git log --grep", 7, || (plan(&big), log()));
        assert_eq!(big.plan().iter().filter(|action| action.starts_with("assign")).count(), 5000);
    }
}
