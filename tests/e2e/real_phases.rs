//! The two templates with phases, run to their end by the real agents. The task steers the mock models.

use serde_json::json;

use crate::support::World;
use crate::support::lab::lab;
use crate::support::repository::git;

fn from_template(name: &str) -> World {
    let world = lab();
    world.ok(&format!("init --template {name}"));
    // The mock cannot judge for Claude's auto mode.
    world.write(
        "team.toml",
        world.read("team.toml").replace("kind = \"claude\"", "kind = \"claude\"\npermissions = \"ask\""),
    );
    ["add .", "commit -qm first"].iter().for_each(|line| drop(git(&world, &world.dir, line)));
    world
}

fn steer(world: &World, before: &str, line: &str) {
    world.write("team.toml", world.read("team.toml").replace(before, &format!("{line}\n{before}")));
}

fn phases(world: &World) -> Vec<String> {
    let lines = world
        .feed()
        .into_iter()
        .filter_map(|message| Some(message["text"].as_str()?.strip_prefix("phase ")?.to_owned()));
    lines.filter(|line| !line.contains(": ")).map(|line| line.split(',').next().unwrap().to_owned()).collect()
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn implement_goes_round_once_more_for_a_failed_check_and_its_work_is_merged() {
    let world = from_template("implement");
    let check = "check = 'echo x >>built; test $(wc -l <built) = 2'";
    steer(&world, "on_fail =", check);
    world
        .ok(&format!("run --timeout 200s --task 'TOOL: done {}'", json!({"text": "fine"})))
        .says("phase review, round 2: complete");
    assert_eq!(phases(&world), ["plan", "build", "review", "build", "review"]);
    assert_eq!(crate::real::turns("codex", "`echo x >>built").len(), 1);
    git(&world, &world.dir, "checkout -q team.toml");
    world.ok("merge");
    assert_eq!(world.read("built"), "x\nx\n");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn cross_check_converges_for_two_rounds_and_reports() {
    let world = from_template("cross-check");
    let say = |fail: bool| format!("TOOL: done {}", json!({"text": "view", "fail": fail}));
    steer(&world, "Work on this alone", &say(false));
    steer(&world, "Check the others", &say(true));
    steer(&world, "Give one report", &say(false));
    world.ok("run --timeout 200s").says("writer: done");
    assert_eq!(phases(&world), ["analyse", "converge", "converge", "report"]);
    assert_eq!(crate::real::turns("claude", "third (failed): view").len(), 2);
}
