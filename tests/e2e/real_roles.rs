//! The role keys, by their effect on the real agents. The three run side by side in each test.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::real::{await_all, turns};
use crate::support::lab::{KINDS, trio};
use crate::support::repository::{git, tree};
use crate::support::{World, files_under, wait_until};

const MCP_SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/mock_mcp.py");

/// Has each agent go through one turn, which a dialog would keep from ending.
#[track_caller]
fn turn(world: &World, text: &str) {
    world.ok(&format!("send all {} --reply --timeout 40s", shlex::try_quote(text).unwrap()));
}

/// Codex asks only about a command for which the model wants to leave its sandbox.
#[track_caller]
fn send_command(world: &World, line: &str) {
    let send = |kind| {
        let text = format!("{}: {line}", if kind == "codex" { "ESCALATE" } else { "RUN" });
        world.spawn(&format!("send {kind} {}", shlex::try_quote(&text).unwrap()))
    };
    for mut sending in KINDS.map(send) {
        assert!(sending.wait().unwrap().success());
    }
}

#[track_caller]
fn run_unasked(world: &World, line: &str) {
    send_command(world, line);
    for kind in KINDS {
        world.ok(&format!("wait {kind} --timeout 40s"));
    }
    assert_eq!(world.items(), Vec::<Value>::new(), "{line}");
}

/// The words like MARK-x in the request that had that prompt.
#[track_caller]
fn assert_marks(kind: &str, prompt: &str, wanted: &[&str]) {
    let marks = turns(kind, prompt).pop().unwrap()["marks"].clone();
    for mark in wanted {
        assert!(
            marks.as_array().unwrap().contains(&json!(format!("MARK-{mark}"))),
            "{kind}, {prompt}: {mark}: {marks}"
        );
    }
}

fn append(file: &Path, text: &str) {
    fs::write(file, fs::read_to_string(file).unwrap_or_default() + text).unwrap();
}

fn skill(mark: &str) -> String {
    format!("---\nname: review\ndescription: Reviews code, MARK-{mark}\n---\nMARK-skill-body\n")
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn instructions_skills_and_effort_reach_the_model_beside_the_users_own() {
    let world =
        trio("instructions_file = 'role.md'\nskills = ['skills/review']\neffort = 'low'\nprompt = 'role brief'");
    let long = "A line of instructions that are over a hundred kilobytes long.\n".repeat(2200);
    world.write("role.md", format!("MARK-first, for @MARK-no-file\n{long}MARK-last"));
    world.write("skills/review/SKILL.md", skill("skill"));
    world.write("own.md", "MARK-own");
    world.edit("kind = 'claude'", "kind = 'claude'\nargs = ['--append-system-prompt-file', 'own.md']");
    world.edit("kind = 'codex'", "kind = 'codex'\nargs = ['-c', 'developer_instructions=MARK-own']");
    world.write(world.home.join(".gemini/GEMINI.md"), "MARK-own");
    let settings = world.home.join(".gemini/settings.json");
    let before = fs::read_to_string(&settings).unwrap();
    world.ok("apply");
    await_all(&world, "waiting");
    for kind in KINDS {
        assert_marks(kind, "role brief", &["first", "no-file", "last", "skill", "own"]);
        assert_eq!(turns(kind, "role brief")[0]["effort"], "low", "{kind}");
    }
    world.ok(r#"send claude 'TOOL: Skill {"skill": "ensemble-role:review"}' --reply --timeout 40s"#);
    world.ok(r#"send gemini 'TOOL: activate_skill {"name": "review"}' --reply --timeout 40s"#);
    let file = files_under(&world.state()).into_iter().find(|file| {
        file.ends_with("skills/review/SKILL.md") && file.ancestors().nth(3).unwrap().join("context.json").exists()
    });
    world.ok(&format!("send codex 'RUN: cat {}' --reply --timeout 40s", file.unwrap().display()));
    turn(&world, "role history MARK-history");

    world.write("role.md", "MARK-edited");
    world.write("skills/review/SKILL.md", skill("edited-skill"));
    world.ok("apply");
    turn(&world, "role resumed");
    world.ok("send all --command /clear");
    turn(&world, "role cleared");
    for kind in KINDS {
        assert_marks(kind, "role history", &["skill-body"]);
        assert_marks(kind, "role resumed", &["history", "edited", "edited-skill", "own"]);
        assert_marks(kind, "role cleared", &["edited", "edited-skill", "own"]);
        assert!(!turns(kind, "role cleared")[0]["marks"].to_string().contains("history"), "{kind}");
    }
    for (kind, command) in KINDS.into_iter().zip(["/compact", "/compact", "/compress"]) {
        world.ok(&format!("send {kind} --command {command}"));
    }
    turn(&world, "role compacted");
    for kind in KINDS {
        assert_marks(kind, "role compacted", &["edited", "own"]);
    }
    world.ok("down");
    assert_eq!(fs::read_to_string(settings).unwrap(), before);
}

struct HttpServer(Child);

impl Drop for HttpServer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Declares two servers that read the same variable, and one over HTTP.
fn declare_servers(world: &World) -> HttpServer {
    let log = world.dir.join("calls");
    let mut command = world.command(MCP_SERVER);
    let mut http = HttpServer(command.arg("web").arg(&log).arg("--http").stdout(Stdio::piped()).spawn().unwrap());
    let port = BufReader::new(http.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    fs::copy(MCP_SERVER, world.dir.join("server.py")).unwrap();
    let servers = format!(
        "[mcp.one]\ncommand = ['./server.py', 'one', {log:?}, '${{HOME}} $HOME']\nenv.TOKEN = '{{{{ env.ONE }}}}'\n\
         [mcp.two_b]\ncommand = ['python3', './server.py', 'two', {log:?}]\nenv.TOKEN = '{{{{ env.TWO }}}}'\n\
         [mcp.web]\nurl = 'http://127.0.0.1:{port}/mcp'\nheaders.Authorization = 'Bearer {{{{ env.ONE }}}}'\n"
    );
    append(&world.dir.join("team.toml"), &servers);
    http
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_servers_tool_is_called_with_its_secret_which_is_in_no_file_or_argument() {
    let mut world = trio("mcp = ['one', 'two_b', 'web']");
    let (one, two) = (r#"hunter2 $HOME ${HOME} \$ "it's""#, "hunter2-of-two");
    world.set("ONE", one);
    world.set("TWO", two);
    let _http = declare_servers(&world);
    world.ok("apply");
    for (server, token, words) in [
        ("one", one.to_owned(), json!(["${HOME} $HOME"])),
        ("two", two.to_owned(), json!([])),
        ("web", format!("Bearer {one}"), json!(["--http"])),
    ] {
        world.write("calls", "");
        turn(&world, &format!("TOOL: note_{server} {{}}"));
        let calls: Vec<Value> = world.read("calls").lines().map(|line| line.parse().unwrap()).collect();
        assert_eq!(calls, vec![json!({"server": server, "token": token, "words": words}); 3]);
    }
    assert!(!world.in_checkout("ps -eww -o args").contains("hunter2"));
    for file in files_under(&world.home.join(".codex")) {
        assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap_or_default()).contains("hunter2"), "{file:?}");
    }
    for file in files_under(&world.state().join("teams/app/launches")) {
        let is_generated = file.canonicalize().unwrap().starts_with(world.state());
        assert!(!is_generated || !String::from_utf8_lossy(&fs::read(&file).unwrap()).contains("hunter2"), "{file:?}");
    }
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn an_allowed_command_runs_unasked_and_a_denied_one_never() {
    let world = trio("allow = ['./stamp ok', './stamp no', './stamp theirs']\ndeny = ['./stamp no']");
    fs::rename(world.program("stamp", "echo \"$*\" >>stamps"), world.dir.join("stamp")).unwrap();
    world.write(world.home.join(".claude/settings.json"), r#"{"permissions": {"deny": ["Bash(./stamp theirs)"]}}"#);
    world.write(
        world.home.join(".codex/rules/own.rules"),
        "prefix_rule(pattern=['./stamp', 'theirs'], decision='forbidden')",
    );
    let rule =
        "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = './stamp theirs'\ndecision = 'deny'\npriority = 0";
    world.write(world.home.join(".gemini/policies/own.toml"), rule);
    world.ok("apply");
    for line in
        ["./stamp ok", "./stamp theirs", "./stamp ok && ./stamp no", "./stamp ok | A=1 sh -c 'echo $(./stamp no)'"]
    {
        run_unasked(&world, line);
        assert_eq!(world.read("stamps"), "ok\n".repeat(3), "{line}");
    }
    for line in ["./stamp ok 2>&1 && ./stamp okay", "./stamp ok > written", "./stamp ok 2>&1 > written"] {
        send_command(&world, line);
        for kind in KINDS {
            world.ok(&format!("answer {} --deny", world.await_item(kind, line).0));
        }
    }
    run_unasked(&world, "./stamp ok 2>&1");
    assert_eq!(world.read("stamps"), "ok\n".repeat(6));
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_sandboxed_agent_commits_in_its_worktree_and_writes_nowhere_else() {
    let mut world = trio("sandbox = true\nworktree = true\nallow = ['sh']\ndeny = ['touch denied']");
    world.edit("'ask'", "'all'");
    // Without it, Claude refuses that level to root.
    world.set("IS_SANDBOX", "1");
    let outside = [world.home.join("escaped"), world.dir.join("escaped"), world.dir.join(".git/hooks/escaped")];
    let writes: String = outside.iter().map(|file| format!("touch {}\n", file.display())).collect();
    world.write("job", format!("{writes}touch made ignored && git add -A && git commit -m inside"));
    world.write(world.home.join(".config/git/ignore"), "ignored\n");
    world.in_checkout("git add .; git commit -qm first");
    world.ok("apply");
    turn(&world, "RUN: sh job");
    run_unasked(&world, "sh job");
    turn(&world, "RUN: true && touch denied");
    let write = json!({"file_path": outside[0], "content": "x"});
    turn(&world, &format!("TOOL: Write {write}"));
    turn(&world, &format!("TOOL: write_file {write}\nPATCH: {}", outside[0].display()));
    world.ok(r#"send all 'TOOL: done {"text": "finished"}'"#);
    for kind in KINDS {
        world.ok(&format!("wait {kind} --for done --timeout 40s")).says("finished");
        assert_eq!(git(&world, &tree(&world, kind), "show --name-only --format=%s"), "inside\n\nmade", "{kind}");
        assert_eq!(git(&world, &tree(&world, kind), "status --porcelain"), "", "{kind}");
    }
    assert_eq!(outside.map(|file| file.exists()), [false; 3]);

    world.ok(r#"send claude 'TOOL: Bash {"command": "sleep 100", "run_in_background": true}' --reply --timeout 40s"#);
    wait_until("the placeholders are there", || tree(&world, "claude").join(".bashrc").exists());
    world.ok(r#"send claude 'TOOL: done {"text": "again"}' --reply --timeout 40s"#);
    world.ok("merge claude");
    assert_eq!(git(&world, &world.dir, "ls-files made .bashrc .mcp.json .claude"), "made");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn an_allowed_command_stays_in_a_sandbox_that_has_no_worktree() {
    let world = trio("sandbox = true\nallow = ['sh job', 'rm']");
    world.edit("kind = 'codex'", "kind = 'codex'\npermissions = 'edits'");
    let kept = world.write(world.home.join("kept"), "");
    let remove = format!("rm -rf {}", kept.display());
    world.write("job", format!("{remove}; touch made-by-$ENSEMBLE_AGENT"));
    world.ok("apply");
    turn(&world, "RUN: sh job");
    for kind in KINDS {
        assert!(world.dir.join(format!("made-by-{kind}")).exists(), "{kind}");
    }
    // Codex asks about this one even in its sandbox, and the hook approves.
    for directive in ["RUN", "ESCALATE"] {
        world.ok(&format!("send codex '{directive}: {remove}' --reply --timeout 40s"));
    }
    assert!(kept.exists());
}
