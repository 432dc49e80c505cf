//! Promise 1: only its own.

use crate::support::{World, is_alive};

#[test]
fn web_and_web_two_and_a_users_pane_never_affect_each_other() {
    let world = World::new();
    let agents = "[agents.a]\ncommand = 'sleep 1000'\n[agents.b]\ncommand = 'sleep 1000'";
    world.write("two.toml", format!("name = 'web-two'\n{agents}"));
    world.manifest(&format!("name = 'web'\n{agents}"));
    world.ok("apply two.toml");
    let others = world.panes();
    world.ok("apply");
    let foreign =
        world.tmux(&format!("split-window -d -h -P -F '#{{pane_id}}' -t {} 'cat >typed'", world.pane("a").id));
    // Names, titles and inherited options prove nothing.
    let mark = world.tmux(&format!("show -pv -t {} @ensemble", world.pane("a").id));
    world.tmux(&format!("select-pane -t {foreign} -T b ; set -w -t {foreign} @ensemble '{mark}'"));
    let foreign = world.panes().into_iter().find(|pane| pane.id == foreign).unwrap();
    assert!(world.plan().is_empty());

    world.manifest(&format!("name = 'web'\n{agents}\n[agents.c]\nkind = 'bot'\nprompt = 'hello'"));
    world.ok("apply").says("not re-tiled");
    assert!(world.panes().contains(&foreign) && world.pane("c").window == foreign.window && world.plan().is_empty());

    world.ok("down web");
    let left = world.panes();
    assert!(
        left.len() == 3 && others.iter().all(|pane| left.contains(pane) && is_alive(pane.pid)) && is_alive(foreign.pid)
    );
    assert_eq!(world.read("typed"), "");
    world.ok("down web");
    world.ok("apply two.toml").says("No changes");
}

#[test]
fn a_foreign_session_with_the_teams_name_is_left_alone() {
    let world = World::new();
    world.tmux("new-session -d -s app -n agents sleep 1000");
    let foreign = world.panes();
    world.manifest("[agents.a]\ncommand = 'sleep 1000'");
    world.ok("apply").says("the team takes app-2");
    assert_eq!(world.pane("a").session, "app-2");
    world.ok("down");
    assert_eq!(world.panes(), foreign);
}

#[test]
fn a_pane_that_the_user_has_respawned_is_theirs() {
    let world = World::new();
    world.manifest("[agents.a]\nkind = 'bot'\nprompt = 'hello'");
    world.ok("apply");
    world.tmux("respawn-pane -k -t %0 'printf \"READY> \"; cat >typed'");
    let theirs = world.panes().remove(0);
    world.edit("hello", "again");
    world.ok("apply");
    world.ok("down");
    assert!(world.panes() == [theirs] && world.read("typed").is_empty());
}

#[test]
fn the_same_name_from_another_manifest_is_a_conflict_unless_the_old_file_is_gone() {
    let mut world = World::new();
    let manifest = "name = 'web'\n[agents.a]\ncommand = 'sleep 1000'";
    let (first, second) = (world.write("x/team.toml", manifest), world.write("y/team.toml", manifest));
    world.ok("apply x");
    let panes = world.panes();
    world.run("apply y").exits(2).says(first.to_str().unwrap()).says(second.to_str().unwrap()).says("--name");
    world.ok("down y/team.toml").says("not running");

    let state = world.state();
    world.set("ENSEMBLE_STATE_DIR", state.with_file_name("elsewhere").to_str().unwrap());
    world.run("apply y").exits(2).says("--name");
    world.set("ENSEMBLE_STATE_DIR", state.to_str().unwrap());

    std::fs::remove_file(first).unwrap();
    assert_eq!(world.ok("apply y --json").actions(), ["update manifest"]);
    assert_eq!(world.panes(), panes);
}

#[test]
fn a_team_stays_on_its_private_server() {
    let world = World::new();
    world.manifest("[agents.a]\ncommand = 'sleep 1000'\n[tmux]\nsocket = 'private'");
    world.ok("apply");
    world.edit("'private'", "'other'");
    world.ok("apply").says("stays on the tmux server");
    assert!(world.panes().is_empty() && world.tmux("-L private list-panes -a").lines().count() == 1);
    world.ok("down");
    world.try_tmux("-L private list-panes -a").exits(1);
}
