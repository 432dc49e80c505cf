//! What comes with the program: its help, its manual page and its completions.

use crate::support::{ENSEMBLE, Ran, World, wait_until};

#[test]
fn the_help_has_groups_and_examples_and_the_manual_has_every_command() {
    let world = World::new();
    world.ok("--help").says("Daily commands:\n  init ");
    world.ok("help send").says("Example:\n  ensemble send lead");
    world.run("aply").exits(2).says("'apply'");
    world.ok("man").says(".TH ensemble 1").says("ENSEMBLE WEBHOOKS").says(r"\-\-resend");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn bash_zsh_and_fish_complete_commands_teams_and_agents() {
    let world = World::new();
    std::os::unix::fs::symlink(ENSEMBLE, world.base().join("bin/ensemble")).unwrap();
    world.write("other/team.toml", "agents.zebra.command = 'sleep 999'");
    // A server that ensemble starts would not have the test's state folder in its variables.
    world.tmux("new-session -d sleep 999");
    world.ok("apply other/team.toml");
    world.manifest("agents.worker.command = 'sleep 999'");
    let cases = [
        ("ensemble redel", "redeliver"),
        ("ensemble logs wor", "worker"),
        ("ensemble feed --team ot", "other"),
        ("ensemble stop --team other ze", "zebra"),
    ];
    for (shell, load) in [
        ("bash --norc", "source <(ensemble completions bash)"),
        ("zsh -f", "autoload compinit; compinit -u; source <(ensemble completions zsh)"),
    ] {
        let pane = world.tmux(&format!("new-session -d -P -F '#{{pane_id}}' -x 150 {shell}"));
        world.tmux(&format!("send-keys -t {pane} '{load}; echo loaded$?' Enter"));
        wait_until("it is loaded", || world.screen(&pane).contains("loaded0"));
        for (typed, word) in cases {
            world.tmux(&format!("send-keys -t {pane} C-u '{typed}' Tab"));
            wait_until(&format!("{shell} completes {word}"), || world.screen(&pane).trim_end().ends_with(word));
        }
    }
    for (typed, word) in cases {
        let fish = world
            .command("fish")
            .args(["-c", &format!("ensemble completions fish | source; complete -C '{typed}'")])
            .output();
        Ran::from(fish.unwrap()).exits(0).says(word);
    }
}
