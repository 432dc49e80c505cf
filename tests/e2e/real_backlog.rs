//! The real agents as the workers and the reviewer of a queue.

use crate::support::backlog::TARGET;
use crate::support::lab::lab;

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
fn task(name: &str, front_matter: &str, value: &str) -> String {
    let test = format!(
        "import unittest, {name}\\nclass T(unittest.TestCase):\\n def test(self): self.assertTrue({name}.VALUE)\\n"
    );
    format!(
        "{front_matter}Add {name}\nRUN: printf '{value}\\n' >{name}.py; printf '{test}' >test_{name}.py; ensemble done 'Added {name}'\n"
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
    for name in ["one", "two", "three"] {
        world.write(format!("tasks/{name}.md"), task(name, "", "VALUE = 1"));
    }
    world.write(
        "tasks/sum.md",
        task("sum", "---\nafter: [one, two, three]\n---\n", "import one, two, three\\nVALUE = 3"),
    );
    world.in_checkout("git add .; git commit -qm first");
    world.ok("run --timeout 300s");
    let tasks = world.tasks();
    let mut workers: Vec<&str> = tasks.iter().map(|task| task["agent"].as_str().unwrap()).collect();
    workers.sort();
    workers.dedup();
    assert_eq!(workers, ["claude", "codex", "gemini"]);
    assert_eq!((world.landed_on(TARGET).len(), world.landed_on(TARGET)[3].as_str()), (4, "sum"));
    assert_eq!(world.feed().iter().filter(|message| message["from"] == "critic").count(), 4);
}
