//! `skill`: its manifests are written and its commands run, in its order.

use std::fs;

use crate::support::repository::{git, repository};
use crate::support::{World, bot_kind};

/// Whatever it is sent but a prompt to wait, it writes a new file and says `done`.
const WORK: &str =
    r#"case $PROMPT in *"Wait for your part"*) ;; *) echo work >"work-$$"; ensemble done Finished ;; esac"#;

/// A local file that puts the scripted agent in the place of the manifest's worker, which then takes no role keys.
fn scripted_workers() -> String {
    let keys = "kind = 'bot'\ninstructions = ''\nallow = []\ndeny = []";
    format!("[agents.worker]\n{keys}\nargs = ['--then', {WORK:?}]\n{}permissions.edits = []\n", bot_kind())
}

/// Each fenced block's language and text.
fn blocks(markdown: &str) -> impl Iterator<Item = (&str, &str)> {
    markdown.split("\n```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

#[test]
fn every_command_in_the_skill_runs() {
    let world = repository("");
    world.write("Makefile", "test:\n");
    world.program("make", "echo ran >>\"$HOME/checks\"");
    git(&world, &world.dir, "rm -q team.toml");
    git(&world, &world.dir, "commit -qm second");
    let skill = world.ok("skill").out;
    assert!(!skill.contains("`ensemble "), "a command outside the blocks would not be run");
    for (language, text) in blocks(&skill) {
        if language == "toml" {
            let name = text.lines().next().unwrap().strip_prefix("# ").unwrap();
            world.write(name, text);
            world.ok(&format!("validate {name}"));
            world.write(name.replace(".toml", ".local.toml"), scripted_workers());
            continue;
        }
        assert_eq!(language, "sh");
        for line in text.lines() {
            let ran = world.run(line.strip_prefix("ensemble ").unwrap());
            assert_eq!(ran.code, 0, "{line}\n{}{}", ran.out, ran.err);
        }
    }
    // Two workers' parts, and two tasks.
    assert_eq!(git(&world, &world.dir, "ls-files work-*").lines().count(), 4);
    assert!(fs::read_to_string(world.home.join("checks")).unwrap().lines().count() >= 4);
    assert!(world.panes().is_empty());
}

#[test]
fn the_skill_has_front_matter_and_comes_as_json_too() {
    let world = World::new();
    let (skill, json) = (world.ok("skill").out, world.ok("skill --json").json());
    let (front_matter, _) = skill.strip_prefix("---\n").unwrap().split_once("\n---\n").unwrap();
    let fields: serde_json::Value = serde_yaml::from_str(front_matter).unwrap();
    assert_eq!(fields, serde_json::json!({"name": "ensemble", "description": json["description"]}));
    assert_eq!((json["name"].as_str(), json["text"].as_str()), (Some("ensemble"), Some(skill.as_str())));
    world.ok("skill --team crew").says("crew");
}
