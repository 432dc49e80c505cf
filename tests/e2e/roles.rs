//! Roles in plans and in a running team, reports to a lead, and what a teammate's fresh clone lacks.

use std::fs::{self, File};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::host::Host;
use crate::support::repository::{repository, tree};
use crate::support::{ENSEMBLE, World, files_under, signal, wait_until};

const ROLES: &str = "[mcp.db]\ncommand = ['db']\nenv.TOKEN = '{{ env.DB_TOKEN }}'\n\
    [kinds.bot]\ninstructions = ['--instructions', '{{ instructions }}']\nskills = ['--skill', '{{ skill }}']\n\
    allow = ['--allow', '{{ allow }}']\ndeny = ['--deny', '{{ deny }}']\nmcp_config = ['--mcp', '{{ mcp_file }}']\n\
    [roles.spare]\nmodel = 'one'\n\
    [roles.reviewer]\nkind = 'bot'\ninstructions_file = 'review.md'\nskills = ['review']\nfiles = ['tool.json']\n\
    deny = ['git push']\nmcp = ['db']\nprompt = 'Begin'\n";
const SECRET: &str = "not-for-any-file";

/// Two critics have the role from `roles/`, and `other` has none.
fn shared() -> World {
    let mut world = repository(
        "include = ['roles/all.toml']\n[agents.critic]\nrole = 'reviewer'\ncount = 2\n[agents.other]\nkind = 'bot'\n",
    );
    world.set("DB_TOKEN", SECRET);
    world.write("roles/all.toml", ROLES);
    world.write("roles/review.md", "Be strict.\n");
    world.write("roles/review/SKILL.md", "---\nname: review\ndescription: Reviews\n---\nRead it all.\n");
    world.write("roles/tool.json", "{\"level\": 1}\n");
    world.in_checkout("git add .; git commit -qm roles");
    world
}

fn replace(world: &World, file: &str, from: &str, to: &str) {
    assert!(world.read(file).contains(from));
    world.write(file, world.read(file).replacen(from, to, 1));
}

#[test]
fn each_edit_shows_in_every_plan_and_restarts_only_its_agents_with_their_conversations() {
    let world = shared();
    world.ok("apply");
    let (other, conversation) = (world.pane("other").pid, world.agent("critic-1")["conversation"].clone());
    for (file, from, to, shown) in [
        ("roles/review.md", "strict", "kind", "-Be strict.\n+Be kind."),
        ("roles/review/SKILL.md", "all", "twice", "-Read it all.\n+Read it twice."),
        ("roles/tool.json", "1", "2", "-{\"level\": 1}\n+{\"level\": 2}"),
        ("roles/all.toml", "git push", "git", "deny: [git push] -> [git]"),
    ] {
        world.ok("plan --out ../stale.json");
        replace(&world, file, from, to);
        world.run("apply --plan ../stale.json").exits(2).says(file);
        for line in ["plan --against HEAD --json", "plan --out ../plan.json --json"] {
            let plan = world.ok(line);
            assert_eq!(plan.actions(), ["restart critic-1", "restart critic-2"], "{file}");
            let action = &plan.json()["actions"][1];
            let said = format!("{} {}", action["reason"], action["diff"].as_str().unwrap_or_default());
            assert!(said.contains(shown) && action["resumes"] == true && plan.json()["widens"].is_null(), "{said}");
        }
        world.ok("plan").says(shown.lines().last().unwrap());
        world.ok("apply --plan ../plan.json");
        world.in_checkout("git commit -qam edit");
    }
    assert_eq!((world.pane("other").pid, &world.agent("critic-1")["conversation"]), (other, &conversation));
    assert_eq!((world.logged("critic-1", "start").len(), world.prompts("critic-1")), (5, vec!["Begin".to_owned()]));
    assert!(world.logged("critic-1", "start")[4].to_string().contains("Be kind."));

    // Neither line ends nor a role's name are part of what an agent is.
    for file in files_under(&world.dir.join("roles")) {
        fs::write(&file, fs::read_to_string(&file).unwrap().replace('\n', "\r\n")).unwrap();
    }
    replace(&world, "roles/all.toml", "reviewer", "reader");
    world.edit("reviewer", "reader");
    replace(&world, "roles/all.toml", "'one'", "'two'");
    assert_eq!(world.plan(), ["update critic-1", "update critic-2", "update roles.spare (unused)"]);
    world.ok("plan").says("role: reviewer -> reader");
}

#[test]
fn an_edit_whose_restart_is_held_back_keeps_its_diff() {
    let world = shared();
    world.ok("apply");
    world.ok("send critic-1 WORK");
    world.await_state("critic-1", "working");
    replace(&world, "roles/review.md", "strict", "kind");
    world.run("apply --timeout 1ms").exits(3);
    world.ok("plan").says("held back").says("-Be strict.");
}

#[test]
fn an_agent_on_a_host_gets_its_role_and_reports_to_its_lead_here() {
    let (host, world) = (Host::by_exec("far", World::new()), shared());
    world.edit("count = 2", &format!("host = 'far'\nreports_to = 'other'\n{}\n[vars]", host.table));
    world.ok("apply");
    let arguments = host.world.logged("critic", "start")[0].clone();
    let after = |flag: &str| {
        arguments.as_array().unwrap().iter().skip_while(|word| *word != flag).nth(1).unwrap().as_str().unwrap()
    };
    assert_eq!(after("--instructions"), "Be strict.");
    assert!(fs::read_to_string(format!("{}/SKILL.md", after("--skill"))).unwrap().contains("Read it all."));
    assert!(after("--skill").starts_with(host.world.state().to_str().unwrap()));
    crate::hosts::run_there(&host, "critic", &format!("done 'Used {SECRET}'")).exits(0);
    wait_until("the lead has it", || !world.prompts("other").is_empty());
    world.ok("wait critic --for done --timeout 30s");
    assert_eq!(world.prompts("other"), ["critic is done:\nUsed [secret]"]);
}

#[test]
fn a_servers_secret_is_in_no_argument_plan_or_file_but_the_private_one() {
    let mut world = shared();
    world.ok("apply").says("bot as reviewer").says("the program `db` of the MCP server db was not found");
    world.set("DB_TOKEN", &format!("{SECRET}-anew"));
    let plan = world.ok("plan --out ../plan.json").says("mcp.db.env.TOKEN changed");
    assert!(!plan.out.contains(SECRET));
    world.ok("apply");
    let holds_it =
        |file: &std::path::PathBuf| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).contains(SECRET);
    let holders: Vec<_> = files_under(&world.base()).into_iter().filter(holds_it).collect();
    assert_eq!(holders, [world.state().join("teams/app/environment.json")]);
}

#[test]
fn watch_sees_each_file_of_a_role() {
    let world = shared();
    let log = File::create(world.home.join("log")).unwrap();
    let mut watch = world.command(ENSEMBLE);
    let mut watching = watch.args(["apply", "--watch"]).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    let edits = [
        ("roles/review.md", "Be brief.".to_owned()),
        ("roles/review/notes/new.md", "A new file.".to_owned()),
        ("roles/tool.json", "{}".to_owned()),
        ("roles/all.toml", ROLES.replace("git push", "rm")),
    ];
    let await_apply =
        |count: usize| wait_until("it has applied", || world.read("../home/log").matches("Watching").count() >= count);
    await_apply(1);
    for (index, (file, text)) in edits.iter().enumerate() {
        world.write(file, text);
        wait_until(file, || world.logged("critic-2", "start").len() == index + 2);
        await_apply(index + 2);
    }
    signal(watching.id() as i32, Signal::SIGINT);
    assert!(watching.wait().unwrap().success());
    assert_eq!(world.logged("other", "start").len(), 1);
}

#[test]
fn a_plan_for_a_pull_request_calls_out_what_widens() {
    let world = shared();
    replace(&world, "roles/all.toml", "deny = ['git push']", "allow = ['curl']");
    let markdown = world.ok("plan --against HEAD --format markdown").out;
    let expected = "> [!WARNING]\n> **This widens what agents may do.**\n\
        > - `critic-1, critic-2`: `` may run `curl` without asking ``\n> - `critic-1, critic-2`: `` is no longer denied `git push` ``\n";
    assert!(markdown.contains(expected), "{markdown}");
    world.ok("plan --against HEAD").says("! widens  critic-1, critic-2: may run `curl`");
    assert_eq!(
        world.ok("plan --against HEAD --json").json()["widens"][1],
        json!({"agents": ["critic-1", "critic-2"], "key": "deny", "text": "is no longer denied `git push`"})
    );
}

#[test]
fn a_review_reads_roles_in_a_submodule_and_says_which_files_it_cannot_compare() {
    let world = shared();
    world.in_checkout(
        "git rm -qr --cached roles; cd roles; git init -q; git add .; git commit -qm roles; cd ..
         git add roles 2>/dev/null; git commit -qm submodule; echo 'Skim it.' >>roles/review/SKILL.md",
    );
    world.ok("plan --against HEAD").says("+Skim it.").says("the same diff as for critic-1");
    world.in_checkout("mv roles ../outside; sed -i.old 's,roles/,../outside/,' team.toml; git commit -qam outside");
    world.ok("plan --against HEAD").says("an edit outside the repository does not show here: ../outside/all.toml");
}

#[test]
fn a_file_that_git_ignores_restarts_its_agent_and_is_never_shown() {
    let world = repository("[agents.a]\ncommand = 'sleep 1000'\nfiles = ['data/key.json']");
    world.write("data/key.json", "first-private");
    world.ok("apply");
    world.write("data/key.json", "second-private");
    assert!(!world.ok("plan").says("files.data/key.json changed").out.contains("private"));
    world.ok("plan --against HEAD").says("No changes");
}

#[test]
fn a_skills_private_files_are_no_part_of_it() {
    let world = shared();
    world.in_checkout("echo creds.json >>.gitignore; git add .; git commit -qm ignore");
    world.ok("apply");
    world.write("roles/review/creds.json", SECRET);
    world.write("roles/review/prod.env", SECRET);
    world.ok("plan").says("No changes");
    world.ok("plan --against HEAD").says("No changes");
    world.write("roles/review/notes.md", "More");
    world.ok("plan").says("skills.review/notes.md added");
}

#[test]
fn a_sandboxs_placeholders_are_not_work() {
    let world = repository("[agents.a]\nkind = 'bot'\nworktree = true");
    world.ok("apply");
    world.finish("a", "mkdir .claude; touch .bashrc .claude/skills .profile; chmod 444 .bashrc .claude/skills");
    world.ok("merge");
    assert_eq!(world.in_checkout("git ls-files .bashrc .claude .profile").trim(), ".profile");
    world.ok("down");
    assert!(!tree(&world, "a").exists());
}

#[test]
fn validate_does_not_open_an_env_file_that_is_a_pipe() {
    let world = repository("[agents.a]\ncommand = 'true'\nenv_file = '.env'");
    world.in_checkout("mkfifo .env");
    world.ok("validate");
}

#[test]
fn a_workers_done_reaches_its_lead_once_as_a_message() {
    let world = World::new();
    world.manifest(
        "[defaults]\nkind = 'bot'\nreports_to = 'lead'\nprompt = 'Go'\n[agents.lead]\n[agents.worker]\ncount = 2",
    );
    world.ok("apply");
    assert!(world.logged("lead", "prompt")[0].to_string().contains("The results of worker-1, worker-2 come to you"));
    world.run_as("worker-1", "done 'All green'").exits(0);
    world.run_as("worker-2", "done --fail").exits(0);
    wait_until("the lead has both", || world.prompts("lead").len() == 3);
    world.run_as("lead", "done").exits(0);
    world.run("wait all --for done --timeout 30s").exits(1).says("All green");
    assert_eq!(world.prompts("lead"), ["Go", "worker-1 is done:\nAll green", "worker-2 has failed."]);
    assert_eq!(world.prompts("worker-1"), ["Go"]);
}

#[test]
fn validate_plan_and_doctor_agree_about_a_missing_env_file() {
    let world = World::new();
    world.manifest("[agents.a]\ncommand = 'echo \"[$A]\" >>seen; sleep 1000'\nenv_file = '.env'");
    for (line, code) in [("validate", 2), ("plan", 2), ("doctor", 1)] {
        world.run(line).exits(code).says("the env file .env does not exist").says("required = false");
    }
    world.edit("'.env'", "[{ path = '.env', required = false }]");
    for line in ["validate", "plan", "doctor", "apply"] {
        assert!(!world.ok(line).err.contains(".env"));
    }
    world.write(".env", "A=1");
    world.ok("apply").says("env.A added");
    wait_until("it has started twice", || world.read("seen") == "[]\n[1]\n");
}

#[test]
fn personal_settings_count_for_every_team_and_a_manifest_outranks_them() {
    let mut world = repository("[agents.a]\nkind = 'bot'");
    let settings =
        world.write(world.home.join("xdg/ensemble/config.toml"), "[notify]\ncommand = 'echo mine >>$HOME/told'");
    world.set("XDG_CONFIG_HOME", world.home.join("xdg").to_str().unwrap());
    world.ok("apply").says("your own settings in");
    world.run_as("a", "done").exits(0);
    wait_until("the user is told", || world.read("../home/told") == "mine\n");
    assert!(!world.ok("plan --against HEAD").out.contains("settings"));

    world.write("team.local.toml", "notify.command = 'ours'");
    world.ok("plan").says("-> ours");
    world.write("team.local.toml", "notify = false");
    world.ok("plan").says("-> (unset)");
    fs::write(settings, "\n[agents.b]").unwrap();
    world.run("validate").exits(2).says("config.toml:2").says("`agents` cannot be in your own settings");
}
