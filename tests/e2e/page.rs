//! The web page in Chromium. Each test makes a world for a script in tests/lab/page, which uses the page and checks
//! it. Screenshots are left in target/tmp.

use std::path::Path;

use crate::support::http::Server;
use crate::support::{ENSEMBLE, Ran, World, backlog, lab, repository};

const TWO_AGENTS: &str = "[agents.a]\nkind = 'bot'\n[agents.b]\nkind = 'bot'";

fn team(manifest: &str) -> World {
    let world = World::new();
    world.manifest(manifest);
    world.ok("apply");
    world
}

#[track_caller]
fn browse(world: &World, server_flags: &str, script: &str) {
    let server = Server::start(world, server_flags);
    // Chromium makes a socket two levels under its temporary folder, and the lab's is too long for that.
    let short = tempfile::tempdir_in("/tmp").unwrap();
    let mut node = world.command("node");
    node.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/lab/page").join(script));
    node.envs([("URL", &*server.url), ("TOKEN", &server.token), ("ENSEMBLE", ENSEMBLE)]);
    node.env("SCREENSHOTS", env!("CARGO_TARGET_TMPDIR")).env("STATE", world.state()).env("TMPDIR", short.path());
    node.envs(["LAB_NODE", "LAB_LOG"].map(|name| (name, std::env::var(name).unwrap())));
    Ran::from(node.output().unwrap()).exits(0);
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn it_works_by_keyboard_and_on_a_phone_and_text_stays_text() {
    let agents =
        "[agents.lead]\nkind = 'bot'\n[agents.worker]\nkind = 'bot'\ncount = 2\n[agents.web]\ncommand = 'sleep 999'";
    browse(&team(agents), "", "keyboard.mjs");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_draft_goes_once_to_its_own_team_and_not_into_a_dialog() {
    browse(&team(TWO_AGENTS), "", "drafts.mjs");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn it_is_true_or_says_that_it_is_out_of_date() {
    browse(&team("[agents.a]\nkind = 'bot'"), "--rate-limit 0", "truth.mjs");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn many_tabs_use_up_neither_the_connections_nor_the_rate_limit() {
    browse(&team("[agents.a]\nkind = 'bot'"), "--rate-limit 3", "tabs.mjs");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn everything_can_be_read_and_no_failure_is_hidden() {
    browse(&team(TWO_AGENTS), "", "reading.mjs");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn an_agent_is_watched_and_steered_and_the_shown_plan_is_applied() {
    browse(&repository::up(&["a"], ""), "", "steering.mjs");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn no_tap_lands_on_an_item_that_has_just_moved_in() {
    browse(&team(TWO_AGENTS), "", "taps.mjs");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn the_real_agents_dialogs_are_answered() {
    let world = lab::trio("");
    world.ok("apply");
    browse(&world, "", "real.mjs");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn tasks_are_shown_and_retried() {
    let more = format!("attempts = 1\n{}", backlog::tasks("a b<a"));
    let world = backlog::backlog(1, &more, "a:1) ensemble done --fail '<b>No idea</b>';;");
    world.ok("apply");
    browse(&world, "", "tasks.mjs");
}
