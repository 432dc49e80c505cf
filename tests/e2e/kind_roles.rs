//! The role keys in a kind of the user's own, and the launches that cannot honour one.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{World, bot_kind, bot_program, is_alive, wait_until};

/// The arguments of the agent's first start.
fn arguments(world: &World) -> Vec<String> {
    wait_until("it has started", || !world.logged("a", "start").is_empty());
    serde_json::from_value(world.logged("a", "start").remove(0)).unwrap()
}

fn values<'a>(arguments: &'a [String], option: &str) -> Vec<&'a str> {
    arguments.windows(2).filter(|pair| pair[0] == option).map(|pair| &*pair[1]).collect()
}

#[test]
fn a_kind_maps_each_key_to_its_own_flags() {
    let mut world = World::new();
    world.set("DB_TOKEN", "hunter2-secret");
    world.write("review/SKILL.md", "---\nname: review\ndescription: Reviews\n---\n");
    world.write("review/bin/check", [0xff, 0]);
    let kind = bot_kind()
        + "instructions = ['--text', '{{ instructions }}', '--file', '{{ instructions_file }}']\n\
           mcp_config = ['--servers', '{{ mcp_file }}']\nallow = ['--yes', '{{ allow }}']\ndeny = ['--no', '{{ deny }}']\n\
           skills = ['--skill', '{{ skill }}']\neffort = ['--think', '{{ effort }}']\nsandbox = ['--jail', '{{ cwd }}']\n";
    let agent = "[mcp.db]\ncommand = ['db', '-v']\nenv.TOKEN = '{{ env.DB_TOKEN }}'\n\
                 [agents.a]\nkind = 'bot'\ninstructions = 'Be brief.'\nmcp = ['db']\nallow = ['git diff', 'ls']\n\
                 deny = ['git push']\nskills = ['review']\neffort = 'high'\nsandbox = true\n";
    world.write("team.toml", kind + agent);
    world.ok("apply");

    let arguments = arguments(&world);
    let given = |option| values(&arguments, option);
    assert_eq!(given("--text"), ["Be brief."]);
    assert_eq!(fs::read_to_string(given("--file")[0]).unwrap(), "Be brief.");
    assert_eq!((given("--yes"), given("--no")), (vec!["git diff", "ls"], vec!["git push"]));
    assert_eq!((given("--think"), given("--jail")), (vec!["high"], vec![world.dir.to_str().unwrap()]));
    let script = Path::new(given("--skill")[0]).join("bin/check");
    assert_eq!(fs::read(&script).unwrap(), [0xff, 0]);
    assert_eq!(script.metadata().unwrap().permissions().mode() & 0o777, 0o700);

    let servers: Value = fs::read_to_string(given("--servers")[0]).unwrap().parse().unwrap();
    let db = &servers["mcpServers"]["db"];
    assert_eq!((&db["command"], &db["args"]), (&json!("db"), &json!(["-v"])));
    let reference = db["env"]["TOKEN"].as_str().unwrap();
    assert!(reference.starts_with("${"), "{reference}");
    world.ok(&format!("send a 'EXEC echo {reference} >token'"));
    wait_until("the variable has the value", || world.read("token") == "hunter2-secret\n");
}

/// An agent of that built-in kind, whose program is the scripted agent.
fn stand_in(kind: &str, more: &str) -> World {
    let world = World::new();
    world.program(kind, &format!("exec {} \"$@\"", bot_program().display()));
    world.manifest(&format!("[kinds.{kind}]\nready = 'READY>\\s*$'\nready_delay = '0s'\n{more}"));
    world
}

#[test]
fn a_mapping_under_a_built_in_kind_replaces_its_adapters_way() {
    let agent = "[agents.a]\nkind = 'claude'\neffort = 'low'\nallow = ['ls']";
    let world = stand_in("claude", &format!("effort = ['--think', '{{{{ effort }}}}']\n{agent}"));
    world.ok("apply");
    let arguments = arguments(&world);
    assert_eq!(values(&arguments, "--think"), ["low"]);
    assert!(!arguments.iter().any(|word| word.starts_with("--effort")), "{arguments:?}");
    assert!(arguments.contains(&"--allowedTools=Bash(ls *)".into()), "{arguments:?}");
}

#[test]
fn a_running_agent_is_not_stopped_for_a_deny_that_could_not_take_effect() {
    let world = stand_in("codex", "[agents.a]\nkind = 'codex'");
    world.write(world.home.join(".codex/config.toml"), "[features]\nhooks = false");
    world.ok("apply");
    let pid = world.pane("a").pid;
    world.edit("kind = 'codex'", "kind = 'codex'\ndeny = ['git push']");
    world.run("apply --force").exits(1).says("`deny` cannot take effect").says("hooks are turned off");
    assert!(is_alive(pid));
}

#[test]
fn a_launch_fails_with_the_cause_where_a_key_would_be_dropped() {
    for (kind, keys, cause) in [
        ("codex", "deny = ['rm']\nargs = ['-c', 'hooks.Stop=[]']", "-c hooks"),
        ("gemini", "instructions = 'Be brief.'\nargs = ['-e', 'mine']", "--extensions=ensemble-team"),
        #[cfg(target_os = "linux")]
        ("gemini", "deny = ['rm']\nenv.GEMINI_SANDBOX = 'docker'", "container hides"),
        ("gemini", "mcp = ['db']\n[mcp.db]\ncommand = ['db']", "rename [mcp.db]"),
    ] {
        let world = stand_in(kind, &format!("[agents.a]\nkind = '{kind}'\n{keys}"));
        world.write(world.home.join(".gemini/settings.json"), r#"{"mcpServers": {"db": {"command": "theirs"}}}"#);
        world.run("apply").exits(1).says(cause);
        assert_eq!(world.logged("a", "start"), Vec::<Value>::new());
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_sandbox_that_cannot_be_made_fails_the_launch_and_the_doctor_says_why() {
    let world = stand_in("gemini", "[agents.a]\nkind = 'gemini'\nsandbox = true");
    world.program("bwrap", "echo 'no namespaces' >&2; exit 1");
    world.run("apply").exits(1).says("`sandbox` cannot take effect: bwrap does not work here (no namespaces)");
    world.run("doctor").says("a: bwrap does not work here");
}
