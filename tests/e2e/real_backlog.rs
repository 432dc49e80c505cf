//! The real agents as the workers and the reviewer of a queue.

use crate::real::await_all;
use crate::support::backlog::TARGET;
use crate::support::lab::{KINDS, lab};
use crate::support::repository::tree;
use crate::support::wait_until;

const TEAM: &str = r#"
[defaults]
trust = true
worktree = true
stop_timeout = '1s'
permissions = 'edits'

[agents.claude]
kind = 'claude'
args = ['--allowedTools=Bash']

[agents.codex]
kind = 'codex'

[agents.gemini]
kind = 'gemini'
permissions = 'all'

[agents.critic]
kind = 'REVIEWER'
prompt = 'TOOL: done {"text": "Fine"}'

[queue]
workers = ['claude', 'codex', 'gemini']
reviewer = 'critic'
from = 'tasks/*.md'

[merge]
check = 'python3 -B -m unittest discover'
"#;

/// The mock runs a line that starts with `RUN:`.
fn task(name: &str, value: &str) -> String {
    let test = format!(
        "import unittest, {name}\\nclass T(unittest.TestCase):\\n def test(self): self.assertTrue({name}.VALUE)\\n"
    );
    format!(
        "Add {name}\nRUN: printf '{value}\\n' >{name}.py; printf '{test}' >test_{name}.py; ensemble done 'Added {name}'\n"
    )
}

/// `BACKLOG_REVIEWER` names another kind to review.
#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn the_three_land_a_backlog_behind_a_review_and_a_test_suite() {
    let (world, reviewer) = (lab(), std::env::var("BACKLOG_REVIEWER").unwrap_or("claude".into()));
    world.manifest(&TEAM.replace("REVIEWER", &reviewer));
    world.write(
        "test_base.py",
        "import unittest\nclass T(unittest.TestCase):\n def test(self): self.assertTrue(True)\n",
    );
    world.in_checkout("git add .; git commit -qm first");
    world.ok("apply");
    for (round, value) in [(1, "VALUE = 1"), (2, "import a1, b1, c1\\nVALUE = 2")] {
        let ids = ["a", "b", "c"].map(|letter| format!("{letter}{round}"));
        ids.iter().for_each(|id| drop(world.write(format!("tasks/{id}.md"), task(id, value))));
        world.ok("apply");
        // Its sandbox keeps it from the command `done`, and the mock makes one call in a turn.
        wait_until("Codex has done its task", || tree(&world, "codex").join(format!("test_b{round}.py")).exists());
        world.ok(r#"send codex 'TOOL: done {"text": "Added it"}' --no-wait"#);
        ids.iter().for_each(|id| world.await_task(id, "landed"));
        assert_eq!(ids.map(|id| world.task(&id)["agent"].clone()), KINDS);
        await_all(&world, "waiting");
    }
    assert_eq!(world.landed_on(TARGET).len(), 6);
    assert_eq!(world.feed().iter().filter(|message| message["from"] == "critic").count(), 6);
    assert!(world.tasks().iter().all(|task| task["attempts"] == 1));
}
