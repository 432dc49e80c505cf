//! The real agents under the settings that people have. Each folder in `tests/fixtures/settings` is laid over the home.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::real::{await_all, turns};
use crate::support::lab::{KINDS, lab, trio};
use crate::support::{World, files_under, wait_until};

/// Codex's settings are added to the lab's, with `HOME` spelled out. Any other file replaces the lab's.
fn set_up(world: &World, name: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/settings").join(name);
    for file in files_under(&folder) {
        let target = world.home.join(file.strip_prefix(&folder).unwrap());
        if target.ends_with("config.toml") {
            let added = fs::read_to_string(&file).unwrap().replace("HOME", world.home.to_str().unwrap());
            fs::write(&target, fs::read_to_string(&target).unwrap() + &added).unwrap();
        } else {
            fs::create_dir_all(target.parent().unwrap()).unwrap();
            fs::copy(file, target).unwrap();
        }
    }
}

/// Codex keeps notes of its own in its settings.
fn settings_of(world: &World) -> ([Option<String>; 2], [Option<toml::Value>; 2]) {
    let read = |file| fs::read_to_string(world.home.join(file)).ok();
    let codex: toml::Table = read(".codex/config.toml").unwrap().parse().unwrap();
    (
        [".claude/settings.json", ".gemini/settings.json"].map(read),
        ["hooks", "mcp_servers"].map(|key| codex.get(key).cloned()),
    )
}

/// Briefs the three, does `meanwhile`, has each answer a message and say `done`, and takes them down.
fn main_job(mut world: World, name: &str, signals: &str, meanwhile: impl FnOnce(&mut World)) {
    world.write("brief.md", format!("brief under {name}\nSAY: Working (1s • esc to interrupt)"));
    let before = settings_of(&world);
    world.ok("apply");
    await_all(&world, "waiting");
    meanwhile(&mut world);

    let replies =
        world.ok("send all 'SAY: Press enter to confirm or Esc to cancel' --reply --timeout 60s --json").json();
    let replies = replies["replies"].as_array().unwrap();
    assert!(
        replies.iter().map(|reply| &reply["text"]).eq(["Press enter to confirm or Esc to cancel"; 3]),
        "{replies:?}"
    );
    world.ok(r#"send all 'TOOL: done {"text": "finished"}'"#);
    let doctor = world.run("doctor").out;
    for kind in KINDS {
        world.ok(&format!("wait {kind} --for done --timeout 60s")).says("finished");
        assert_eq!(turns(kind, &format!("brief under {name}\n")).len(), 1, "{kind}");
        assert!(doctor.contains(&format!("app/{kind}: {signals}")), "{doctor}");
    }
    world.ok("apply").says("No changes");
    world.ok("down");
    assert_eq!(settings_of(&world), before);
    assert_eq!(files_under(&world.state().join("teams/app/launches")), Vec::<PathBuf>::new());
}

fn under(name: &str) -> World {
    let world = trio("prompt_file = 'brief.md'");
    set_up(&world, name);
    world
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn the_job_is_done_with_status_lines_and_themes() {
    let mut world = under("status-lines");
    world.set("COLORTERM", "truecolor");
    main_job(world, "status-lines", "hooks, files", |_| {});
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn the_job_is_done_in_both_modes_of_vim() {
    main_job(under("vim"), "vim", "hooks, files", |world| {
        for kind in KINDS {
            let pane = world.pane(kind).id;
            assert!(world.screen(&pane).contains("INSERT"), "{kind}");
            world.tmux(&format!("send-keys -t {pane} Escape"));
            let is_normal = |screen: String| screen.contains("NORMAL") || !screen.contains("INSERT");
            wait_until("it is in normal mode", || is_normal(world.screen(&pane)));
        }
    });
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn the_job_is_done_with_other_submit_keys_in_github_actions() {
    let mut world = under("keybindings");
    for (key, value) in [("CI", "true"), ("GITHUB_ACTIONS", "true"), ("GITHUB_SHA", "0123abcd")] {
        world.set(key, value);
    }
    main_job(world, "keybindings", "hooks, files", |_| {});
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn the_job_is_done_with_hooks_turned_off_from_another_agents_shell() {
    let mut world = under("hooks-off");
    for key in
        ["CLAUDECODE", "CLAUDE_CODE_CHILD_SESSION", "CODEX_THREAD_ID", "NO_COLOR", "GEMINI_CLI", "GEMINI_CLI_IN_SHELL"]
    {
        world.set(key, "1");
    }
    main_job(world, "hooks-off", "files", |_| {});
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_prompt_that_the_users_hook_refuses_goes_once_and_fails_with_its_reason() {
    main_job(under("hooks"), "hooks", "hooks, files", |world| {
        // Claude puts this one back in its box, which is then taller than the pane.
        let tall = format!("FORBIDDEN{}", "\nand a line".repeat(60));
        for text in [&*tall, "FORBIDDEN again", "HALTED"] {
            await_all(world, "waiting");
            let sent = world.run(&format!("send all '{text}' --timeout 60s")).exits(1);
            let (said, failure) =
                (sent.out + &sent.err, "failed: one of its own hooks refused the prompt: not with that word");
            assert_eq!(said.matches(failure).count(), 3, "{said}");
        }
        world.ok("send all 'the next one' --reply --timeout 60s");
        for kind in KINDS {
            let seen = fs::read_to_string(world.home.join(format!("prompts-of-{kind}"))).unwrap();
            assert_eq!((seen.matches("FORBIDDEN").count(), turns(kind, "FORBIDDEN").len()), (2, 0), "{kind}: {seen}");
        }
    });
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn claude_keeps_the_settings_in_its_arguments_and_is_proven_by_hooks_alone() {
    let world = lab();
    let hook = json!([{"hooks": [{"type": "command", "command": "echo $MINE >> ran"}]}]);
    world.write("mine.json", json!({"env": {"MINE": "own-value"}, "hooks": {"Stop": hook}}).to_string());
    world.manifest(
        "kinds.claude.permissions.ask = ['--permission-mode', 'manual', '--settings', '{\"model\": \"haiku\"}']\n\
         [agents.a]\nkind = 'claude'\ntrust = true\npermissions = 'ask'\nargs = ['--settings', 'mine.json']\n\
         prompt = 'with no transcript'\nenv.CLAUDE_CODE_SKIP_PROMPT_HISTORY = '1'",
    );
    world.ok("apply").says("has its brief");
    assert!(
        !world.home.join(".claude/projects").exists() || files_under(&world.home.join(".claude/projects")).is_empty()
    );
    wait_until("its own hook has run", || world.read("ran") == "own-value\n");
    assert!(turns("claude", "with no transcript")[0]["model"].as_str().unwrap().contains("haiku"));
    let arguments = fs::read_to_string(format!("/proc/{}/cmdline", world.pane("a").pid)).unwrap();
    assert!(!arguments.contains("own-value"));
}
