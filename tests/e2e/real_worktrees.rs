//! The real agents in worktrees, and their work landed.

use std::time::{Duration, Instant};

use crate::real::await_all;
use crate::support::lab::{KINDS, lab, trio};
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
        type_line(&world, kind, "SLOW: 12");
    }
    await_all(&world, "working");
    for kind in KINDS {
        world.run(&format!("wait {kind} --for done --timeout 1ms")).exits(124);
        world.run(&format!("merge {kind}")).exits(3);
    }
    world.run("down --timeout 1ms").exits(3).says("0 agents closed");
    world.ok("wait all --for done --timeout 60s").says("Add a file by Codex");
    let merged = |line: &str| {
        world.ok(line).json()["merged"].as_array().unwrap().iter().map(|it| it["files"].to_string()).collect::<String>()
    };
    let all = r#"["claude.txt"]["codex.txt"]["gemini.txt"]"#;
    assert_eq!(merged("merge --dry-run --json"), all);
    world.ok("down");
    assert_eq!(merged("merge --json"), all);
}

fn type_line(world: &World, agent: &str, line: &str) {
    let pane = world.pane(agent).id;
    world.tmux(&format!("send-keys -t {pane} -l '{line}'"));
    wait_until("it is typed", || world.screen(&pane).contains(line));
    // Codex and Gemini take an Enter that follows other keys closely for a line break.
    std::thread::sleep(Duration::from_millis(400));
    world.tmux(&format!("send-keys -t {pane} Enter"));
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_job_that_claude_queued_before_its_done_is_protected_and_does_not_land_once_it_is_interrupted() {
    let world = lab();
    // Otherwise a queued prompt may send the running command to the background, and be taken before the `done`.
    world.manifest(
        "[agents.a]\nkind = 'claude'\ntrust = true\nworktree = true\npermissions = 'edits'\nargs = ['--allowedTools=Bash']\n\
         env = { CLAUDE_CODE_DISABLE_BACKGROUND_TASKS = '1' }\n\
         prompt = 'RUN: touch first; until test -e $HOME/go; do sleep 0.1; done; ensemble done'",
    );
    world.in_checkout("git add .; git commit -qm first");
    world.ok("apply");
    let folder = std::path::PathBuf::from(world.ok("diff --json").json()["worktrees"][0]["path"].as_str().unwrap());
    wait_until("the first job runs", || folder.join("first").exists());
    type_line(&world, "a", "RUN: touch half; sleep 100");
    wait_until("the second is queued", || world.screen(&world.pane("a").id).contains("queued"));
    world.in_checkout("touch $HOME/go");
    wait_until("the second runs", || folder.join("half").exists());
    world.run("wait a --for done --timeout 1ms").exits(124);
    world.run("merge a").exits(3);
    world.run("down --timeout 1ms").exits(3);
    world.tmux(&format!("send-keys -t {} Escape", world.pane("a").id));
    world.ok("wait a --for done --timeout 60s");
    world.ok("merge").says("its last turn was cut short");
    world.ok("down");
    world.ok("merge").says("only its commits are taken");
    assert!(!world.dir.join("half").exists());
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_prompt_in_the_programs_own_queue_holds_back_a_done_in_each() {
    let world = trio("");
    world.ok("apply");
    for kind in KINDS {
        type_line(&world, kind, "SLOW: 300");
    }
    await_all(&world, "working");
    for (kind, heading) in KINDS.into_iter().zip(["queued", "to be submitted", "Queued"]) {
        type_line(&world, kind, "SAY: a second job");
        wait_until("it is queued", || world.screen(&world.pane(kind).id).contains(heading));
        world.run_as(kind, "done").exits(0);
    }
    // This outlasts the time that Claude is given to write its transcript.
    world.run("wait claude --for done --timeout 3s").exits(124);
    for kind in KINDS {
        world.run(&format!("wait {kind} --for done --timeout 1ms")).exits(124);
    }
    world.run("down --timeout 1ms").exits(3).says("0 agents closed");
    for kind in ["claude", "gemini"] {
        // That takes the prompt back into the input box.
        world.tmux(&format!("send-keys -t {} Up", world.pane(kind).id));
        world.ok(&format!("wait {kind} --for done --timeout 60s"));
    }
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_done_in_a_turn_waits_for_claudes_transcript_to_catch_up() {
    let world = lab();
    world.manifest("[agents.a]\nkind = 'claude'\ntrust = true");
    world.ok("apply");
    type_line(&world, "a", "SLOW: 300");
    world.await_state("a", "working");
    let began = Instant::now();
    world.run_as("a", "done").exits(0);
    world.ok("wait a --for done --timeout 60s");
    assert!(began.elapsed() > Duration::from_millis(1900), "no record came after the done, yet it held at once");
}
