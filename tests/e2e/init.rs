//! `init` from a template.

use std::fs;

use crate::support::repository::{git, repository};
use crate::support::{World, bot_kind};

/// Leaves on PATH only the test's own programs and a few of the system's, so that no installed agent is found.
fn without_agents(mut world: World) -> World {
    let (bin, system) = (world.base().join("bin"), world.base().join("system"));
    fs::create_dir(&system).unwrap();
    world.shell(&system, "for name in git tmux sh ps ls mkdir basename; do ln -s $(command -v $name) .; done");
    world.set("PATH", &format!("{}:{}", bin.display(), system.display()));
    world
}

#[test]
fn init_uses_the_agents_on_path_and_never_overwrites() {
    let world = without_agents(World::new());
    world.program("gemini", "");
    for template in ["solo", "pair", "lead", "review", "research", "debug", "implement", "cross-check"] {
        world.ok(&format!("init --template {template}")).says("Found on PATH: gemini");
        let plan = world.ok("plan").out;
        assert!(plan.contains("gemini") && !plan.contains("claude") && !plan.contains("codex"), "{plan}");
        assert!(
            world.read("team.toml").starts_with("#:schema ./team.schema.json\n#")
                && world.read("team.schema.json") == world.ok("schema").out
        );
        world.write("team.toml", "mine");
        world.run("init").exits(2).says("never overwrites");
        assert_eq!(world.read("team.toml"), "mine");
        fs::remove_file(world.dir.join("team.toml")).unwrap();
    }
    world.run("init --template nope").exits(2).says("research");
    world.write("team.yaml", "mine");
    world.run("init").exits(2).says("team.yaml exists");
}

#[test]
fn the_projects_test_command_guards_the_merge_of_a_team_that_applies_as_it_is() {
    let world = without_agents(repository(""));
    world.write("Makefile", "test:\n\tfalse\n");
    git(&world, &world.dir, "rm -q team.toml");
    git(&world, &world.dir, "commit -qm second");
    world.program("make", "echo \"make $1 has failed\"; exit 1");
    world.program("aider", "");
    assert_eq!(world.ok("init --template lead --json").json()["test_command"], "make test");
    // The scripted agent takes aider's place, with the manifest as init wrote it for aider.
    world.write("team.local.toml", bot_kind().replace("kinds.bot", "kinds.aider"));
    world.ok("apply").says("is up with 3 agents");
    assert!(world.prompts("worker-2")[0].contains("Run `make test`"));
    world.finish("worker-1", "echo new >file");
    world.run("merge worker-1").exits(1).says("make test has failed");
}

#[test]
fn the_backlog_needs_a_commit_and_no_agent_program() {
    let world = without_agents(World::new());
    world.ok("init --template backlog").says("a script stands in").says("git init");
    git(&world, &world.dir, "init -q");
    git(&world, &world.dir, "add .");
    git(&world, &world.dir, "commit -qm first");
    world.ok("run --timeout 60s").says("3 landed");
}
