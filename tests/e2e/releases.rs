//! What a release stored and printed, as tests/lab/record-release recorded it, against the current build.

use std::fs;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::Value;

use crate::support::repository::{git, tree};
use crate::support::{World, bot_kind, bot_program, files_under, wait_until};

const RECORDED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/releases/ea7c273");
/// Their values differ from run to run, so only their types are compared.
const VOLATILE: [&str; 5] = ["time", "since", "pid", "seconds", "supervisor"];

fn recorded(world: &World, name: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(RECORDED).join(name))
        .unwrap()
        .replace("/ROOT", world.base().to_str().unwrap())
        .replace("/tmux-0/", &format!("/tmux-{}/", nix::unistd::getuid()))
}

/// Every restored team has the recorded id, so the `down` of one would end the processes of another.
fn alone() -> MutexGuard<'static, ()> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The recorded team, running. Only the ids of its processes are new. `setup` is what its trees' setup ran.
fn restored_with(setup: &str) -> World {
    let world = World::new();
    std::os::unix::fs::symlink(bot_program(), world.base().join("bin/bot")).unwrap();
    let (team, state) = (world.state().join("teams/app"), Path::new(RECORDED).join("state"));
    for file in files_under(&state) {
        world.write(team.join(file.strip_prefix(&state).unwrap()), recorded(&world, &file));
    }
    let mut info: Value = serde_json::from_str(&recorded(&world, "state/team.json")).unwrap();
    info["server"] = Value::Null;
    world.write(team.join("team.json"), info.to_string());
    let ledger = rusqlite::Connection::open(team.join("ledger.db")).unwrap();
    ledger.execute_batch(&format!("PRAGMA journal_mode = WAL; {}", recorded(&world, "ledger.sql"))).unwrap();
    ledger
        .execute("UPDATE agents SET record = json_set(record, '$.launch.process', NULL) WHERE name != 'worker'", [])
        .unwrap();

    world.shell(&world.dir, &format!("git init -q -b main; git fast-import --quiet <'{RECORDED}/repository.txt'"));
    world.shell(&world.dir, "git reset -q --hard; echo mine >local");
    for name in ["worker", "critic"] {
        git(&world, &world.dir, &format!("worktree add -q {} ensemble/app/{name}", tree(&world, name).display()));
        world.shell(&tree(&world, name), &format!("cp -p '{}/local' .; {setup}", world.dir.display()));
    }
    for marker in recorded(&world, "state-files.txt").lines() {
        world.write(team.join("worktrees").join(marker), "");
    }
    // A file's time moves in steps, and an agent's first file is later than its tree's marker.
    let time = |file: &Path| file.metadata().unwrap().modified().unwrap();
    let (draft, marker) = (tree(&world, "worker").join("draft"), tree(&world, "worker").with_extension("ready"));
    wait_until("the clock has moved", || time(&world.write(&draft, "2\n")) > time(&marker));
    world.shell(&world.state(), "chmod 700 . teams teams/app; chmod 600 teams/app/*.*");
    restore_panes(&world);
    world
}

fn restored() -> World {
    restored_with("mkdir deps; echo made >deps/lib")
}

fn restore_panes(world: &World) {
    // These get the recorded ids: %1 was the worker's, which its phase has closed.
    let start = |command: &str, cwd: &Path, how: &str| {
        world.tmux(&format!("{how} -d -c '{}' 'exec env ENSEMBLE_TEAM=app {command}'", cwd.display()))
    };
    start("ENSEMBLE_AGENT=lead bot", &world.dir, "new-session -s app -n agents -x 200 -y 50");
    start("cat", &world.dir, "split-window");
    start("cat", &world.dir, "split-window -h -f");
    world.tmux("kill-pane -t %1");
    start("ENSEMBLE_AGENT=critic bot", &tree(world, "critic"), "split-window -t %0");
    let panes: Vec<Value> = serde_json::from_str(&recorded(world, "panes.json")).unwrap();
    for pane in panes {
        let field = |key: &str| pane[key].as_str().unwrap();
        let (id, pid) = (field("pane_id"), world.tmux(&format!("display -p -t {} '#{{pane_pid}}'", field("pane_id"))));
        let mark = field("@ensemble").replacen(&format!(" {} ", field("pane_pid")), &format!(" {pid} "), 1);
        world.tmux(&format!("set-option -p -t {id} @ensemble '{mark}'"));
        world.tmux(&format!("set-option -p -t {id} remain-on-exit on"));
        for (scope, option) in [("-w", "@ensemble_window"), ("", "@ensemble_session"), ("", "@ensemble_card")] {
            world.tmux(&format!("set-option {scope} -t {id} {option} '{}'", field(option)));
        }
    }
    wait_until("they are ready", || ["%0", "%3"].iter().all(|pane| world.screen(pane).contains("READY>")));
}

/// New fields may stand beside the recorded ones.
#[track_caller]
fn assert_kept(then: &Value, now: &Value, path: &str, is_exact: bool) {
    match (then, now) {
        (Value::Object(then), Value::Object(now)) => {
            for (key, value) in then {
                let now = now.get(key).unwrap_or_else(|| panic!("{path}.{key} is gone"));
                assert_kept(value, now, &format!("{path}.{key}"), is_exact && !VOLATILE.contains(&key.as_str()));
            }
        }
        (Value::Array(then), Value::Array(now)) => {
            assert!(then.len() == now.len() || !is_exact, "{path} was {then:?}, and is {now:?}");
            then.iter().zip(now).for_each(|(then, now)| assert_kept(then, now, &format!("{path}[]"), is_exact));
        }
        _ if is_exact => assert_eq!(then, now, "{path}"),
        _ => assert!(then.is_null() || std::mem::discriminant(then) == std::mem::discriminant(now), "{path}: {now}"),
    }
}

#[test]
fn a_released_team_plans_no_change_and_every_command_keeps_its_json() {
    let _alone = alone();
    let world = restored();
    let pids = world.panes();
    let commands: Vec<Value> = serde_json::from_str(&recorded(&world, "commands.json")).unwrap();
    for command in commands {
        let line = command["line"].as_str().unwrap();
        let ran = match line.split_once(": ") {
            Some((agent, line)) => world.run_as(agent, &format!("{line} --json")),
            None => world.run(&format!("{line} --json")),
        };
        let ran = ran.exits(command["exit"].as_i64().unwrap() as i32);
        let output = serde_json::Deserializer::from_str(&ran.out).into_iter().map(Result::<Value, _>::unwrap).collect();
        // These tell of the machine.
        let is_exact = !["list", "doctor", "gc", "init other.toml"].contains(&line);
        // An agent is `waiting` for a minute after a turn, and the recording is older.
        let then = command["output"].to_string().replace(r#""state":"waiting""#, r#""state":"idle""#);
        assert_kept(&serde_json::from_str(&then).unwrap(), &output, line, is_exact);
        if line == "merge" {
            assert!(world.panes() == pids && world.prompts("lead").is_empty() && world.prompts("critic").is_empty());
        }
    }
    assert_eq!((world.read("parser"), world.read("draft")), ("1\n".into(), "2\n".into()));
}

#[test]
fn a_released_saved_plan_is_carried_out() {
    let _alone = alone();
    let world = restored();
    world.edit("Lead {{", "Steer {{");
    let plan = world.write(world.base().join("plan.json"), recorded(&world, "saved-plan.json"));
    assert_eq!(world.ok(&format!("apply --json --plan {}", plan.display())).actions(), ["deliver lead"]);
    assert_eq!(world.prompts("lead"), ["Steer dates"]);
}

#[test]
fn released_marks_alone_lead_to_no_restart_and_no_second_brief() {
    let _alone = alone();
    let world = restored();
    let panes = world.panes();
    for file in ["team.json", "ledger.db"] {
        fs::remove_file(world.state().join("teams/app").join(file)).unwrap();
    }
    assert_eq!(world.ok("apply --json").actions(), [""; 0]);
    assert!(world.panes() == panes && world.prompts("lead").is_empty());
}

/// The release stored a value of an env file as it was typed, just as it does one under `env`.
#[test]
fn an_agent_with_an_unexpanded_value_keeps_running_and_gets_the_right_one_at_its_next_start() {
    for first_command in ["apply", "status"] {
        let mut world = World::new();
        world.set("HOST", "db.test");
        world.write(".env", "");
        world.manifest(
            "[agents.a]\ncommand = 'echo $URL >>got; exec sleep 1000'\nenv_file = '.env'\nenv.URL = '${HOST}/api'",
        );
        world.ok("apply");
        world.edit("env.URL", "# env.URL");
        world.write(".env", "URL=${HOST}/api");
        let panes = world.panes();
        assert_eq!(world.plan(), [""; 0]);
        world.ok(first_command);
        assert_eq!(world.panes(), panes);
        if first_command == "apply" {
            // A start that reads no file, as the supervisor's.
            fs::remove_file(world.dir.join(".env")).unwrap();
        }
        world.ok("restart a");
        wait_until("it has the expanded value", || world.read("got") == "${HOST}/api\ndb.test/api\n");
    }
}

#[test]
fn what_the_setup_of_a_released_tree_made_is_not_landed() {
    let _alone = alone();
    let world = restored_with("echo made >built");
    world.ok("merge worker --force");
    assert!(world.dir.join("draft").exists() && !world.dir.join("built").exists());
}

#[test]
fn a_released_ledger_keeps_its_messages_and_stores_a_new_one_once() {
    let _alone = alone();
    let world = restored();
    let ledger = rusqlite::Connection::open(world.state().join("teams/app/ledger.db")).unwrap();
    let texts = |table: &str| -> Vec<String> {
        let mut query = ledger.prepare(&format!("SELECT text FROM {table} ORDER BY id")).unwrap();
        query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    };
    let before = texts("messages");
    world.ok("send lead 'after the upgrade'");
    assert_eq!(world.prompts("lead"), ["after the upgrade"]);
    assert_eq!(texts("messages"), [before, vec!["after the upgrade".into()]].concat());
    assert!(!texts("deliveries").concat().contains("after the upgrade"));
}

#[test]
fn a_users_own_kinds_outrank_later_built_in_ones_of_the_same_names() {
    let world = World::new();
    let team = |name: &str| {
        let kind = bot_kind().replace("[kinds.bot]", &format!("[kinds.{name}]"));
        format!("{kind}[agents.{name}]\nkind = '{name}'\nprompt = 'hello'\n")
    };
    world.write("team.toml", format!("name = 'app'\n{}", ["copilot", "pi", "qwen"].map(team).concat()));
    world.ok("apply");
    for name in ["copilot", "pi", "qwen"] {
        // A built-in kind's `mcp` would have it told to use tools that it lacks.
        let prompts = world.logged(name, "prompt");
        assert!(prompts.len() == 1 && prompts[0].to_string().contains("run `ensemble send"), "{prompts:?}");
    }
    assert!(world.plan().is_empty());
}
