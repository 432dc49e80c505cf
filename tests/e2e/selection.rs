//! Which team a command means, in an agent's pane and in a worktree.

use crate::support::repository::{tree, up};
use crate::support::{ENSEMBLE, Ran, World, wait_until};

fn with_helpers() -> World {
    let world = World::new();
    world.manifest("[agents.lead]\nkind = 'bot'");
    world.write("helpers/team.toml", "[agents.h]\ncommand = 'cat'");
    world.ok("apply");
    world
}

/// What a script prints when the agent runs it.
fn as_agent(world: &World, agent: &str, script: &str) -> String {
    let out = world.home.join("out");
    let _ = std::fs::remove_file(&out);
    world.write(world.home.join("script"), script);
    world.ok(&format!("send {agent} 'EXEC sh $HOME/script >$HOME/part 2>&1; mv $HOME/part $HOME/out' --no-wait"));
    wait_until("the script has ended", || out.exists());
    std::fs::read_to_string(out).unwrap()
}

fn sessions(world: &World) -> String {
    world.tmux("list-sessions -F '#{session_name}'").replace('\n', " ")
}

#[test]
fn an_agents_down_means_the_team_that_it_applied_there() {
    let world = with_helpers();
    let out = as_agent(
        &world,
        "lead",
        "cd helpers && ensemble apply && ensemble status && ensemble send user hello && ensemble down && ensemble down",
    );
    assert!(
        out.contains("Team helpers is down") && out.contains("Team helpers is not running") && !out.contains("lead "),
        "{out}"
    );
    assert_eq!((sessions(&world), &world.feed().last().unwrap()["text"]), ("app".into(), &"hello".into()));
}

#[test]
fn a_down_that_could_mean_two_teams_names_both() {
    let world = with_helpers();
    for script in [
        "cd helpers; ensemble down --force",
        "ensemble apply helpers; ensemble down --force",
        "ensemble stop all --force",
    ] {
        let out = as_agent(&world, "lead", &format!("{script}; echo exit $?"));
        assert!(out.contains("--team helpers or --team app") && out.contains("exit 2"), "{out}");
    }
    assert_eq!(sessions(&world), "app helpers");
    as_agent(&world, "lead", "ENSEMBLE_TEAM=helpers ensemble down");
    assert_eq!(sessions(&world), "app");
}

#[test]
fn a_down_after_a_run_of_an_agents_helpers_does_not_mean_its_own_team() {
    let world = with_helpers();
    world.write(
        "more/crew.toml",
        "name = 'crew'\n[agents.h]\nkind = 'bot'\nprompt = 'EXEC ensemble done'\n".to_owned()
            + &crate::support::bot_kind(),
    );
    let out = as_agent(&world, "lead", "cd more; ensemble run crew.toml; ensemble down --force");
    assert!(out.contains("Team crew is down") && out.contains("--team crew or --team app"), "{out}");
}

#[test]
fn a_users_own_variable_outranks_the_manifest_nearby() {
    let mut world = with_helpers();
    world.dir.push("helpers");
    world.ok("apply");
    world.set("ENSEMBLE_TEAM", "app");
    world.ok("down");
    assert_eq!(sessions(&world), "helpers");
}

#[test]
fn inside_a_teams_tree_commands_find_that_team() {
    let world = up(&["a"], "");
    world.finish("a", "touch f");
    let inside = |line: &str| {
        Ran::from(world.command(ENSEMBLE).args(line.split(' ')).current_dir(tree(&world, "a")).output().unwrap())
    };
    assert_eq!(inside("status --json").json()["team"], "app");
    inside("apply").exits(0).says("No changes");
    inside("merge").exits(0).says("merged into main");
    assert!(as_agent(&world, "a", "ensemble down --dry-run").contains("the team goes down"));
}

/// `team.toml`, which is not running, and `review.toml`.
fn with_review() -> World {
    let world = World::new();
    world.manifest("[agents.lead]\nkind = 'bot'");
    world.write("review.toml", world.read("team.toml"));
    world
}

#[test]
fn with_the_nearby_team_stopped_commands_mean_the_one_that_runs_beside_it() {
    let world = with_review();
    world.ok("apply");
    world.ok("down");
    world.ok("apply review.toml");
    world.ok("send lead hello").says("team app-review of review.toml is meant");
    world.ok("feed").says("hello");
    assert_eq!(world.ok("status --json").json()["team"], "app-review");
    world.run("send lead hello --team team.toml").exits(2).says("`--team app-review`");
    world.ok("down").says("Team app is not running").says("`--team app-review`");
    assert_eq!(sessions(&world), "app-review");
}

#[test]
fn a_team_that_has_just_gone_down_is_still_the_one_to_report_on() {
    let world = with_review();
    world.ok("apply review.toml");
    world.ok("apply");
    world.ok("down");
    assert_eq!(world.ok("report --json").says("`--team app-review`").json()["team"], "app");
    assert_eq!(world.ok("send lead hello --json").json()["team"], "app-review");
}

#[test]
fn with_several_teams_beside_a_stopped_one_the_error_names_them() {
    let world = with_review();
    world.ok("apply review.toml");
    world.ok("apply review.toml --name second");
    world.run("send lead hello").exits(2).says("`--team app-review`").says("`--team second`");
}

#[test]
fn the_commands_on_a_manifest_find_it_by_its_team() {
    let world = with_review();
    assert_eq!(world.ok("run --team app --dry-run --json").actions()[0], "create lead");
    world.ok("apply review.toml --name second");
    world.ok("apply --team second").says("No changes");
    world.ok("validate --team second").says("review.toml is valid: team second");
    world.run("plan --team third").exits(2).says("--name");
    assert_eq!(sessions(&world), "second");
}
