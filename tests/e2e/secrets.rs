//! Promise 7: secrets stay put.

use std::os::unix::fs::PermissionsExt;

use crate::support::http::Server;
use crate::support::{ENSEMBLE, Ran, World, files_under, wait_until};
use crate::terminal::{at_terminal, terminal};

const SECRET: &str = "s3cr3t-";

fn holds_secret(file: &std::path::Path) -> bool {
    String::from_utf8_lossy(&std::fs::read(file).unwrap_or_default()).contains(SECRET)
}

#[test]
fn a_secret_reaches_its_agent_and_nothing_else() {
    let mut world = World::new();
    world.set("INHERITED", "s3cr3t-inherited");
    world.set("SOURCE", "s3cr3t-templated");
    world.set("ENSEMBLE_LOG", "trace");
    world.write(".env", "FROM_FILE=s3cr3t-file");
    world.manifest(
        "[defaults]\nenv_file = '.env'\nenv.COPY = '{{ env.SOURCE }}'\n[agents.bot]\nkind = 'bot'\nprompt = 'hello'\n\
         [agents.a]\ncommand = 'echo $INHERITED $COPY $FROM_FILE $ENSEMBLE_TEAM/$ENSEMBLE_AGENT $TMUX_PANE${ENSEMBLE_LOG} >got; sleep 1000'",
    );
    let mut said = vec![world.ok("apply --dry-run"), world.ok("apply")];
    wait_until("the agent has written", || world.read("got").ends_with('\n'));
    assert_eq!(world.read("got"), "s3cr3t-inherited s3cr3t-templated s3cr3t-file app/a %1\n");

    world.write(".env", "FROM_FILE=s3cr3t-rotated");
    world.set("INHERITED", "s3cr3t-no-part-of-the-diff");
    said.extend([
        world.ok("apply --dry-run --json"),
        world.ok("apply").says("env.FROM_FILE changed"),
        world.ok("status --json"),
    ]);
    world.set("INHERITED", "s3cr3t-again");
    said.push(world.ok("apply").says("No changes"));
    for query in [
        "show-environment -g",
        "show-environment -t app",
        "show-options -t app",
        "show-messages -J",
        "capture-pane -p -S - -t %0",
    ] {
        said.push(world.try_tmux(query));
    }
    said.push(world.try_tmux("list-panes -a -F '#{pane_start_command} #{@ensemble}'"));
    said.iter().for_each(|ran| assert!(!format!("{ran:?}").contains(SECRET), "{ran:?}"));
    // Tests that run beside this one type secrets of their own into commands.
    let processes = Ran::from(world.command("ps").arg("axww").output().unwrap()).says("sleep 1000").out;
    for value in ["inherited", "templated", "file", "rotated", "no-part-of-the-diff", "again"] {
        assert!(!processes.contains(&format!("{SECRET}{value}")), "{processes}");
    }

    let files = files_under(&world.state());
    assert_eq!(files.iter().filter(|file| holds_secret(file)).count(), 1);
    for path in files.iter().map(|file| file.as_path()).chain([world.state().as_path()]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
    world.ok("down");
    assert!(!files_under(&world.base()).iter().any(|file| !file.starts_with(&world.dir) && holds_secret(file)));
}

#[test]
fn an_unknown_name_in_an_env_file_is_warned_of_and_setting_it_restarts_the_agent() {
    let mut world = World::new();
    world.write(".env", "URL=s3cr3t-${HOST}");
    world.manifest("[agents.a]\ncommand = 'echo got $URL; exec sleep 1000'\nready = 'got'\nenv_file = '.env'");
    let warned = world.ok("apply").says(".env:1: `HOST` is not set");
    world.set("HOST", "db");
    let restarted = world.ok("apply").says("env.URL changed");
    assert!(world.screen(&world.pane("a").id).contains("got s3cr3t-db"));
    assert!(!format!("{:?}", [warned, restarted, world.ok("logs a").says("got [secret]")]).contains(SECRET));
}

#[test]
fn a_secret_that_a_dying_process_prints_is_not_repeated() {
    let mut world = World::new();
    world.set("DATABASE", "s3cr3t-inherited");
    world.write(".env", "URL=s3cr3t-file");
    world
        .manifest("[agents.a]\nenv_file = '.env'\ncommand = 'echo bad key $DATABASE for $URL; exit 1'\nsettle = '30s'");
    world.run("apply").exits(1).says("bad key [secret] for [secret]");
    world.write(".env", "s3cr3t-with-no-key");
    assert!(!world.run("apply").exits(2).says(".env:1").err.contains(SECRET));
}

fn team_with_a_token() -> World {
    let mut world = World::new();
    world.set("GITHUB_PAT", "s3cr3t-of-the-team");
    world.manifest("[agents.a]\nkind = 'bot'\n[agents.b]\nkind = 'bot'");
    world.ok("apply");
    world.unset("GITHUB_PAT");
    world
}

fn files_with_a_secret(world: &World) -> Vec<String> {
    let files = files_under(&world.state()).into_iter().filter(|file| holds_secret(file));
    files.map(|file| file.file_name().unwrap().to_string_lossy().into_owned()).collect()
}

#[track_caller]
fn each_says(world: &World, commands: &[&str], words: &str) {
    for command in commands {
        let ran = world.ok(command).says(words);
        assert!(!format!("{ran:?}").contains(SECRET), "{command}: {ran:?}");
    }
}

#[test]
fn a_result_is_stored_and_shown_without_its_secret() {
    let world = team_with_a_token();
    world.ok("send a 'EXEC ensemble done \"it is $GITHUB_PAT\"'");
    let commands = ["wait a --for done", "wait a --for done --json", "feed", "feed --json", "report"];
    each_says(&world, &commands, "it is [secret]");
    assert_eq!(files_with_a_secret(&world), ["environment.json"]);
}

#[test]
fn a_message_arrives_whole_and_is_redacted_everywhere_else() {
    let world = team_with_a_token();
    world.ok("send b WORK");
    world.run_as("a", "send b --no-wait 'EXEC echo use s3cr3t-of-the-team'").exits(0);
    each_says(&world, &["feed", "feed --json", "report --format html"], "use [secret]");
    let server = Server::start(&world, "");
    assert_eq!(server.ask("GET teams/app/feed").is(200)["messages"][1]["text"], "EXEC echo use [secret]");

    world.release("b");
    wait_until("the ledger has lost the secret", || files_with_a_secret(&world) == ["environment.json"]);
    assert_eq!(world.prompts("b")[1], "EXEC echo use s3cr3t-of-the-team");
    world.ok("wait b");
    each_says(&world, &["logs b", "logs b --json", "send b --reply 'EXEC echo use $GITHUB_PAT'"], "use [secret]");
}

#[test]
fn the_monitor_shows_no_secret() {
    let mut world = World::new();
    world.set("DATABASE", "s3cr3t-inherited");
    world.manifest("[agents.a]\ncommand = 'echo at $DATABASE; sleep 1000'");
    world.ok("apply");
    at_terminal(&world, "-x 80 -y 24", &format!("{ENSEMBLE} monitor"));
    wait_until("the monitor shows the screen", || terminal(&world).contains("at [secret]"));
}

#[test]
fn output_is_withheld_until_apply_repairs_the_list() {
    let mut world = team_with_a_token();
    world.set("GITHUB_PAT", "s3cr3t-of-the-team");
    world.ok("send a --reply 'EXEC echo use s3cr3t-of-the-team'");
    let file = world.state().join("teams/app/environment.json");
    for damage in [Some(""), Some(r#"{"inherited":[],"agents":{},"secrets":[]}"#), None] {
        damage.map_or_else(|| std::fs::remove_file(&file), |bytes| std::fs::write(&file, bytes)).unwrap();
        world.run_as("b", "done 'use s3cr3t-of-the-team'").exits(0);
        let commands = ["report", "report --json", "feed", "logs a", "wait b --for done"];
        each_says(&world, &commands, "[withheld: ");
        world.ok("apply").says("No changes");
        each_says(&world, &commands, "use [secret]");
    }
}

#[test]
fn a_secret_that_wraps_at_the_edge_of_a_pane_is_redacted() {
    let mut world = World::new();
    world.set("DATABASE", "s3cr3t-0123456789abcdefghij");
    // A full-screen program breaks its lines itself, so tmux cannot join them.
    world.manifest(
        "[agents.a]\ncommand = 'echo bad key $DATABASE. | fold -w 12 | sed \"s/^/│ /\"; exit 1'\nsettle = '30s'",
    );
    world.run("apply").exits(1).says("bad key [secret].");
    each_says(&world, &["status", "logs a"], "bad key [secret].");
}

#[test]
fn a_usage_error_and_a_trace_show_no_credential() {
    let mut world = World::new();
    world.set("API_KEY", "s3cr3t-of-the-shell");
    world.run("status --s3cr3t-of-the-shell").exits(2).says("--[secret]");
    world.manifest("[agents.s3cr3t-of-the-shell]\nkind = 'bot'");
    each_says(&world, &["apply -vv"], "TRACE");
}

#[test]
fn an_error_shows_no_credential_and_a_name_stays_a_name() {
    let world = World::new();
    world.write(".env", "API_KEY=s3cr3t-of-the-team\nDB_PASSWORD=postgres");
    world.manifest("[agents.postgres]\nkind = 'bot'\nenv_file = '.env'");
    world.ok("apply").says("postgres");
    world.run("send s3cr3t-of-the-team hello").exits(2).says("no agent `[secret]`");
    let server = Server::start(&world, "");
    let refused = server.call("POST teams/app/messages", &[], r#"{"to": "s3cr3t-of-the-team", "text": "hello"}"#);
    assert_eq!(refused.is(404)["error"], "team app has no agent `[secret]`");
    assert_eq!(world.agent("postgres")["state"], "idle");
}
