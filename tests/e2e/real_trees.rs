//! The real agents in worktrees, and their work landed.

use crate::real::await_all;
use crate::support::lab::{KINDS, lab};
use crate::support::{World, wait_until};

const TEAM: &str = r#"
[defaults]
trust = true
worktree = true
stop_timeout = '1s'

[agents.claude]
kind = 'claude'
permissions = 'edits'
args = ['--allowedTools=Bash']
prompt = "RUN: echo by claude >claude.txt; ensemble done 'Add a file by Claude'"

[agents.codex]
kind = 'codex'
permissions = 'edits'
prompt = "RUN: echo by codex >codex.txt; git add codex.txt; git commit -qm 'Commit in the sandbox'"

# The mock makes one call in a turn, so Codex says `done` in a second one.
[agents.gemini]
kind = 'gemini'
permissions = 'all'
after = 'codex'
prompt = '''RUN: echo by gemini >gemini.txt; ensemble send codex 'TOOL: done {"text": "Add a file by Codex"}' --no-wait; ensemble done 'Add a file by Gemini' '''

[merge]
check = 'grep -q by *.txt && echo *.txt >>$HOME/checked'
"#;

fn committed_team() -> World {
    let world = lab();
    world.manifest(TEAM);
    world.in_checkout("git add .; git commit -qm first");
    world
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn the_work_of_a_run_of_the_three_is_shown_and_landed_behind_a_check() {
    let world = committed_team();
    world.ok("run --timeout 200s");
    assert_eq!(world.in_checkout("git log -1 --format=%s ensemble/app/codex"), "Commit in the sandbox");
    world.ok("diff").says("+by claude").says("+by codex").says("+by gemini");
    world.ok("merge");
    assert_eq!(world.read("../home/checked"), "claude.txt\nclaude.txt codex.txt\nclaude.txt codex.txt gemini.txt\n");
    assert_eq!(
        world.in_checkout("git log --first-parent --format=%s; git status --porcelain"),
        "Add a file by Gemini\nAdd a file by Codex\nAdd a file by Claude\nfirst"
    );
    world.ok("gc --force");
    assert_eq!(world.in_checkout("git branch --list 'ensemble/*'"), "");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_turn_that_a_person_types_after_done_is_protected_in_each() {
    let world = committed_team();
    world.ok("run --keep --timeout 200s");
    for kind in KINDS {
        world.ok(&format!("wait {kind}"));
        let pane = world.pane(kind).id;
        world.tmux(&format!("send-keys -t {pane} -l 'SLOW: 12'"));
        wait_until("it is typed", || world.screen(&pane).contains("SLOW: 12"));
        // Codex and Gemini take an Enter that follows other keys closely for a line break.
        std::thread::sleep(std::time::Duration::from_millis(400));
        world.tmux(&format!("send-keys -t {pane} Enter"));
    }
    await_all(&world, "working");
    for kind in KINDS {
        world.run(&format!("wait {kind} --for done --timeout 1ms")).exits(124);
        world.run(&format!("merge {kind}")).exits(3);
    }
    world.run("down --timeout 1ms").exits(3).says("0 agents closed");
    world.ok("wait all --for done --timeout 60s").says("Add a file by Codex");
}
