//! Names, states and flags in tmux, as an attached terminal shows them.

use crate::support::{ENSEMBLE, World, wait_until};
use crate::terminal::{at_terminal, terminal};

#[track_caller]
fn shows(world: &World, words: &str) {
    wait_until(&format!("the terminal shows {words:?}"), || terminal(world).contains(words));
}

#[test]
fn borders_follow_states_and_a_window_with_an_item_is_flagged_with_no_global_option() {
    let world = World::new();
    world.tmux("new-session -d -s mine sleep 1000 ; set -g window-status-current-format '[#W]' ; set -g pane-border-format mine");
    let globals = || world.tmux("show -g ; show -gw ; show -w -t mine");
    let before = globals();
    world.manifest("[agents.lead_1]\nkind = 'bot'\n[agents.job]\ncommand = 'sleep 1000'\n[layout]\nsize = '120x30'");
    world.ok("apply");
    at_terminal(&world, "-x 120 -y 31", &format!("{ENSEMBLE} attach"));
    shows(&world, " lead_1 idle ");
    shows(&world, " job running ");
    world.tmux(&format!("send-keys -t {} WORK Enter", world.pane("lead_1").id));
    shows(&world, " lead_1 working ");
    world.release("lead_1");
    world.ok("send lead_1 'NEED ls'");
    shows(&world, " lead_1 blocked ! ");
    shows(&world, "![agents]");
    world.ok(&format!("answer {} --allow", world.await_item("lead_1", "$ ls").0));
    shows(&world, " lead_1 waiting ");
    wait_until("the flag has gone", || terminal(&world).contains(" [agents]"));
    assert_eq!(globals(), before);

    let own = world.tmux("split-window -d -t app -P -F '#{pane_id}' sleep 1000");
    shows(&world, "─mine─");
    let options = || world.tmux(&format!("show -w -t {own}"));
    world.edit("[layout]", "[layout]\nlabels = false");
    assert!(world.ok("apply --json").actions().contains(&"update layout.labels".to_owned()));
    assert!(!options().contains("border"), "{}", options());
    world.edit("labels = false", "");
    world.ok("apply");
    world.ok("send lead_1 'NEED ls'");
    shows(&world, "![agents]");
    world.ok("down --force");
    assert!(!options().contains("border") && !options().contains("status"), "{}", options());
}
