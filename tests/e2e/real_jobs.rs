//! What the real agents do outside a turn: jobs in the background, a shared daemon, and suspension.

use serde_json::json;

use crate::real::turns;
use crate::support::lab::{KINDS, lab, trio};
use crate::support::{Ran, World, wait_until};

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
fn ctrl_z_is_undone_and_a_command_in_the_background_counts_as_work_even_after_done() {
    let world = trio("");
    world.edit("kind = 'claude'", "kind = 'claude'\nargs = ['--allowedTools=Bash']");
    world.edit("kind = 'gemini'", "kind = 'gemini'\npermissions = 'all'");
    world.ok("apply");
    let reads_lines = |pane: &str| {
        let tty = world.tmux(&format!("display -p -t {pane} '#{{pane_tty}}'"));
        let modes = world.command("stty").args(["-a", "-F", tty.trim()]).output().unwrap().stdout;
        !String::from_utf8_lossy(&modes).contains("-icanon")
    };
    for kind in ["claude", "gemini"] {
        let pane = world.pane(kind).id;
        // In Gemini the key first undoes any typing. The supervisor may continue either at any moment.
        wait_until("it is suspended", || {
            world.tmux(&format!("send-keys -t {pane} C-z"));
            let agent = world.agent(kind);
            agent["state"] == "blocked" && agent["notes"].to_string().contains("suspended")
        });
        world.ok(&format!("send {kind} 'SAY: awake' --reply --timeout 60s")).says("awake");
        assert!(!reads_lines(&pane));
    }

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

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_subagent_counts_as_work_with_hooks_off_and_holds_up_no_message_after_a_failed_turn() {
    let world = lab();
    world.manifest(
        "kinds.claude.hooks = false\nkinds.codex.hooks = false\n\
         [defaults]\ntrust = true\npermissions = 'ask'\nstop_timeout = '1s'\n[agents.codex]\nkind = 'codex'\n\
         [agents.claude]\nkind = 'claude'\nargs = ['--allowedTools=Bash']",
    );
    world.ok("apply");
    let subagent = json!({"description": "job", "prompt": format!("RUN: {JOB}"), "run_in_background": true});
    tell(&world, "claude", "Agent", subagent);
    tell(&world, "codex", "spawn_agent", json!({"message": "SLOW: 600", "task_name": "job"}));
    ["claude", "codex"].iter().for_each(|kind| wait_until(&format!("{kind} has a job"), || has_job(&world, kind)));
    world.run("send claude 'FAIL: 400' --reply --timeout 60s").exits(1);
    world.ok("send all 'SAY: still here' --reply --timeout 60s");
    let held = world.run("down --json").exits(3).json();
    let details: Vec<_> = held["agents"].as_array().unwrap().iter().map(|agent| &agent["detail"]).collect();
    assert_eq!(details, ["held back: it has a job running in the background"; 2]);
    world.ok("down --force");
}

/// The conversations that run in Claude's daemon, by their names.
fn in_daemon(world: &World) -> Vec<String> {
    let listed: Ran = world.command("claude").args(["agents", "--json"]).output().unwrap().into();
    let all = listed.json();
    let running = all.as_array().unwrap().iter().filter(|one| one["kind"] == "background" && one["pid"].is_number());
    running.map(|one| one["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn down_ends_the_teams_conversations_in_claudes_daemon_and_none_of_the_users() {
    let world = lab();
    let agents = "[defaults]\ntrust = true\npermissions = 'ask'\nstop_timeout = '2s'\n\
        [agents.a]\nkind = 'claude'\nprompt = 'SAY: stays'\n";
    let starter =
        "[agents.starter]\ncommand = 'claude --bg --name ours \"SLOW: 600\"; exec sleep 600'\nafter = ['a']\n";
    world.manifest(&format!("{agents}{starter}"));
    world.ok("apply");
    assert!(!world.screen(&world.pane("a").id).contains("for agents"));
    wait_until("the team has started the daemon", || in_daemon(&world) == ["ours"]);
    let users =
        world.command("claude").args(["--bg", "--name", "theirs", "SLOW: 600"]).current_dir(&world.dir).output();
    assert!(users.unwrap().status.success());
    wait_until("both run", || in_daemon(&world).len() == 2);
    world.ok("down --force");
    assert_eq!(in_daemon(&world), ["theirs"]);

    // An agent that an earlier release started has the agent view too.
    world.manifest(&format!("{agents}env.CLAUDE_CODE_DISABLE_AGENT_VIEW = '0'"));
    world.ok("apply");
    let pane = world.pane("a").id;
    wait_until("it offers the view", || world.screen(&pane).contains("for agents"));
    world.tmux(&format!("send-keys -t {pane} Left"));
    wait_until("it has moved", || in_daemon(&world).len() == 2);
    world.await_state("a", "blocked");
    world.ok("down --force");
    assert_eq!(in_daemon(&world), ["theirs"]);
    assert!(world.command("claude").args(["daemon", "stop", "--any"]).output().unwrap().status.success());
}
