//! The real claude, codex and gemini go on with their conversations.

use nix::sys::signal::Signal;

use crate::real::{await_all, turns};
use crate::support::lab::{KINDS, lab, trio};
use crate::support::{World, signal, wait_until};

/// Like a loss of power: the tmux server and everything under it, and the supervisor, with no chance to tidy up.
fn kill_everything(world: &World) {
    let table =
        String::from_utf8(world.command("ps").args(["ax", "-o", "pid=,ppid="]).output().unwrap().stdout).unwrap();
    let rows: Vec<Vec<i32>> =
        table.lines().map(|line| line.split_whitespace().map(|pid| pid.parse().unwrap()).collect()).collect();
    let mut doomed: Vec<i32> = crate::supervision::supervisor(world)
        .into_iter()
        .chain([world.tmux("display -p '#{pid}'").parse().unwrap()])
        .collect();
    for _ in 0..6 {
        doomed.extend(
            rows.iter()
                .filter(|row| doomed.contains(&row[1]) && !doomed.contains(&row[0]))
                .map(|row| row[0])
                .collect::<Vec<_>>(),
        );
    }
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        doomed.iter().for_each(|&pid| _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), signal));
    }
    wait_until("all are dead", || !doomed.iter().any(|&pid| crate::support::is_alive(pid)));
}

/// How many of the user's turns the request held.
fn history(kind: &str, words: &str) -> u64 {
    let turn = turns(kind, words).pop().unwrap();
    turn["users"].as_u64().or(turn["messages"].as_u64()).unwrap()
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn they_resume_with_their_history_and_a_new_model_and_permissions() {
    let world = trio("prompt = 'before the crash, {{ agent }}'");
    world.edit("[agents.codex]", "[agents.neighbour]\nkind = 'codex'\n[agents.codex]");
    world.ok("apply");
    let names = ["claude", "codex", "gemini", "neighbour"];
    let conversations = names.map(|name| world.agent(name)["conversation"].clone());
    kill_everything(&world);

    world.edit("permissions = 'ask'", "permissions = 'edits'\nmodel = 'sonnet'");
    world.edit("kind = 'gemini'", "kind = 'gemini'\nmodel = 'gemini-2.5-pro'");
    assert_eq!(world.ok("apply").out.matches("resumes its conversation").count(), 4);
    assert_eq!(names.map(|name| world.agent(name)["conversation"].clone()), conversations);
    assert!(
        conversations[1] != conversations[3]
            && KINDS.iter().all(|kind| turns(kind, &format!("before the crash, {kind}")).len() == 1)
    );
    for (kind, mode) in [("claude", "accept edits on"), ("gemini", "auto-accept edits")] {
        assert!(world.screen(&world.pane(kind).id).contains(mode), "{kind}");
    }

    world.edit("'before the crash, {{ agent }}'", "'after the crash, {{ agent }}'");
    world.edit(
        "kind = 'codex'\n[agents.gemini]",
        "kind = 'codex'\nprompt = \"after the crash, codex\\nRUN: touch edited\"\n[agents.gemini]",
    );
    world.ok("apply");
    for (kind, model) in KINDS.into_iter().zip(["sonnet", "sonnet", "gemini-2.5-pro"]) {
        let (before, after) = (format!("before the crash, {kind}"), format!("after the crash, {kind}"));
        assert!(history(kind, &after) > history(kind, &before), "{kind} lost its history");
        let turn = turns(kind, &after).pop().unwrap();
        assert!(format!("{}{}", turn["model"], turn["path"]).contains(model), "{turn}");
    }
    assert_eq!(turns("codex", "after the crash, codex")[0]["session"], conversations[1]);
    wait_until("Codex, read-only before, has written", || world.dir.join("edited").exists());
    await_all(&world, "waiting");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_clear_is_followed_a_cut_turn_is_flagged_and_a_lost_conversation_starts_fresh() {
    let world = lab();
    world.manifest("[agents.a]\nkind = 'claude'\ntrust = true\npermissions = 'ask'\nprompt = 'the brief to clear'");
    world.ok("apply");
    let first = world.agent("a")["conversation"].clone();
    let submit = |text: &str| {
        let pane = world.pane("a").id;
        world.tmux(&format!("send-keys -t {pane} -l '{text}'"));
        wait_until("it is typed", || world.screen(&pane).contains(&format!("❯\u{a0}{text}")));
        world.tmux(&format!("send-keys -t {pane} Enter"));
    };
    submit("/clear");
    // Read from the pane's mark, so that only the supervisor can have noticed.
    wait_until("the new conversation is noted", || {
        !world.tmux("show -pv -t %0 @ensemble").contains(first.as_str().unwrap())
    });
    // The hook tells of it before Claude has written it, and until then there is nothing to resume.
    let transcripts = || crate::support::files_under(&world.home.join(".claude/projects"));
    let is_on_disk =
        |text: &str| transcripts().iter().any(|file| std::fs::read_to_string(file).unwrap_or_default().contains(text));
    wait_until("the new conversation is on disk", || is_on_disk("<command-name>/clear"));
    world.tmux("kill-server");
    world.ok("apply").says("resumes its conversation");
    let second = world.agent("a")["conversation"].clone();
    world.ok("status").says("has no brief");
    assert!(second != first && turns("claude", "the brief to clear").len() == 1);

    submit("SLOW: 60");
    wait_until("the turn is on disk", || is_on_disk("\"content\":\"SLOW: 60"));
    signal(world.pane("a").pid, Signal::SIGKILL);
    world.await_state("a", "exited");
    world.ok("apply");
    world.ok("status").says("cut short");
    assert_eq!(world.agent("a")["conversation"], second);

    world.ok("stop a --force");
    std::fs::remove_dir_all(world.home.join(".claude/projects")).unwrap();
    world.ok("start a").says("its conversation is gone");
    assert_eq!((turns("claude", "the brief to clear").len(), world.agent("a")["has_brief"].as_bool()), (2, Some(true)));
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn each_is_adopted_by_its_running_program() {
    let mut world = lab();
    world.set("GEMINI_CLI_TRUST_WORKSPACE", "true");
    world.manifest("[agents.x]\ncommand = 'sleep 1000'");
    world.ok("apply");
    for (kind, ready) in KINDS.into_iter().zip(["for shortcuts", "mock-model", "Type your message"]) {
        let flags = if kind == "codex" {
            "--no-daemon"
        } else if kind == "claude" {
            "--permission-mode manual"
        } else {
            ""
        };
        let variables: String = world.env.iter().map(|(key, value)| format!("-e {key}={value} ")).collect();
        let pane = world.tmux(&format!(
            "new-session -d -P -F '#{{pane_id}}' {variables} -c {} '{kind} {flags}; sh'",
            std::env::var("LAB_WORK").unwrap()
        ));
        wait_until("it is ready", || world.screen(&pane).contains(ready));
        assert_eq!(world.ok(&format!("adopt {pane} --as was-{} --json", &kind[..2])).json()["kind"], kind);
        world.edit(
            "[agents.x]",
            &format!(
                "[agents.was-{}]\nkind = '{kind}'\nprompt = 'hello, adopted one'\nstop_timeout = '300ms'\n[agents.x]",
                &kind[..2]
            ),
        );
    }
    assert!(!world.ok("apply --json").actions().iter().any(|action| action.starts_with("restart")));
    assert!(KINDS.iter().all(|kind| turns(kind, "hello, adopted one").len() == 1));
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_probe_passes_with_a_working_key_and_fails_with_a_revoked_one() {
    let mut world = trio("");
    assert_eq!(world.ok("doctor --probe").out.matches("✓  probe").count(), 3);
    ["ANTHROPIC_API_KEY", "MOCK_KEY", "GEMINI_API_KEY"].iter().for_each(|key| world.set(key, "revoked-key"));
    assert_eq!(world.run("doctor --probe").exits(1).out.matches("its login or key is refused").count(), 3);
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_gemini_whose_file_a_later_one_deleted_is_proven_and_resumes() {
    let world = lab();
    world.manifest("[defaults]\nkind = 'gemini'\ntrust = true\n[agents.first]\n[agents.later]\ncount = 0");
    world.ok("apply");
    world.edit("count = 0", "");
    world.ok("apply");
    world.edit("[agents.first]", "[agents.first]\nprompt = 'into a new file'");
    world.ok("apply");
    world.ok("restart first").says("resumes its conversation");
    world.edit("into a new file", "after that");
    world.ok("apply");
    assert!(
        turns("gemini", "into a new file").len() == 1
            && history("gemini", "after that") > history("gemini", "into a new file")
    );
}
