//! What the real agents do outside a turn: jobs in the background, and suspension.

use serde_json::json;

use crate::real::turns;
use crate::support::lab::{KINDS, lab, trio};
use crate::support::{World, wait_until};

/// It ends once the file `go` exists.
const JOB: &str = "until [ -e go ]; do sleep 0.1; done";

fn tell(world: &World, agent: &str, tool: &str, arguments: serde_json::Value) {
    world.ok(&format!("send {agent} {}", shlex::try_quote(&format!("TOOL: {tool} {arguments}")).unwrap()));
}

fn has_job(world: &World, agent: &str) -> bool {
    world.agent(agent)["notes"].to_string().contains("in the background")
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_command_in_the_background_counts_as_work_even_after_done_and_ctrl_z_is_undone() {
    let world = trio("");
    world.edit("kind = 'claude'", "kind = 'claude'\nargs = ['--allowedTools=Bash']");
    world.edit("kind = 'gemini'", "kind = 'gemini'\npermissions = 'all'");
    world.ok("apply");
    tell(&world, "claude", "Bash", json!({"command": JOB, "run_in_background": true}));
    tell(&world, "codex", "exec_command", json!({"cmd": JOB, "yield_time_ms": 250}));
    tell(&world, "gemini", "run_shell_command", json!({"command": JOB, "is_background": true}));
    KINDS.iter().for_each(|kind| wait_until(&format!("{kind} has a job"), || has_job(&world, kind)));
    tell(&world, "all", "done", json!({}));
    for kind in KINDS {
        world.ok(&format!("wait {kind} --for done --timeout 60s"));
        wait_until(&format!("{kind} has ended its turn"), || has_job(&world, kind));
        assert_eq!(world.agent(kind)["state"], "working");
    }
    let held = world.run("down --json").exits(3).json();
    let details: Vec<_> = held["agents"].as_array().unwrap().iter().map(|agent| &agent["detail"]).collect();
    assert_eq!(details, ["held back: it has a job running in the background"; 3]);
    world.write("go", "");
    KINDS.iter().for_each(|kind| world.await_state(kind, "waiting"));

    let reads_lines = |pane: &str| {
        let tty = world.tmux(&format!("display -p -t {pane} '#{{pane_tty}}'"));
        let modes = world.command("stty").args(["-a", "-F", tty.trim()]).output().unwrap().stdout;
        !String::from_utf8_lossy(&modes).contains("-icanon")
    };
    for kind in ["claude", "gemini"] {
        let pane = world.pane(kind).id;
        // Gemini wants the key twice, and the supervisor may continue either at any moment.
        wait_until("it is suspended", || {
            world.tmux(&format!("send-keys -t {pane} C-z"));
            let agent = world.agent(kind);
            agent["state"] == "blocked" && agent["notes"].to_string().contains("suspended")
        });
        world.ok(&format!("send {kind} 'SAY: awake' --reply --timeout 60s")).says("awake");
        assert!(!reads_lines(&pane));
    }
    world.ok("down");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_run_waits_for_a_subagent_in_the_background_and_does_not_nudge_meanwhile() {
    let world = lab();
    let subagent = json!({"description": "job", "prompt": format!("RUN: {JOB}"), "run_in_background": true});
    world.write("brief.md", format!("TOOL: Agent {subagent}"));
    world.manifest(
        "[watchdog]\nnudge_after = '1s'\n[agents.a]\nkind = 'claude'\ntrust = true\npermissions = 'ask'\n\
         args = ['--allowedTools=Bash']\nprompt_file = 'brief.md'\n\
         [agents.idler]\nkind = 'bot'\nprompt = 'wait'",
    );
    let mut run = world.spawn("run --timeout 120s");
    wait_until("the team is up", || world.run("status --json").out.contains("in the background"));
    wait_until("the other has had every nudge", || world.agent("idler")["stalled"] == true);
    assert!(world.feed().iter().all(|message| message["to"] != "a"), "{:?}", world.feed());
    world.run("stop a").exits(3).says("in the background");

    tell(&world, "a", "done", json!({"text": "while it runs"}));
    world.ok("wait a --for done --timeout 60s");
    assert!(has_job(&world, "a") || world.agent("a")["state"] == "working");
    assert!(run.try_wait().unwrap().is_none() && turns("claude", "while it runs").len() == 1);
    world.write("go", "");
    run.wait().unwrap();
    let log = std::fs::read_to_string(std::env::var("LAB_LOG").unwrap()).unwrap();
    assert!(
        log.lines().any(|row| row.contains("<task-notification>") && row.contains("MOCK-TOOL-DONE")),
        "it got no result"
    );
}
