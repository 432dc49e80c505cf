//! The real Claude with a teammate in a pane, and in a window that a small terminal has shrunk.

use serde_json::json;

use crate::real::turns;
use crate::support::lab::lab;
use crate::support::{is_alive, wait_until};
use crate::terminal::at_terminal;

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn claude_works_after_a_small_terminal_and_its_teammate_is_logged_in_and_ends_with_it() {
    let world = lab();
    world.manifest(
        "[agents.lead]\nkind = 'claude'\ntrust = true\npermissions = 'ask'\nstop_timeout = '1s'\n\
         args = ['--teammate-mode', 'tmux']\nenv.CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS = '1'\n\
         [agents.job]\ncommand = 'sleep 1000'\ncount = 3",
    );
    world.ok("apply");
    let before = world.panes();
    at_terminal(&world, "-x 40 -y 10", "tmux attach -t app");
    wait_until("the cause is named", || world.ok("status").out.contains("its pane is too small (20x3)"));
    world.tmux("-L terminal kill-server");
    wait_until("the size is back", || world.panes() == before);

    let call = json!({"description": "help", "prompt": "word-for-the-teammate", "name": "mate", "team_name": "crew"});
    world.ok(&format!("send lead --timeout 60s {}", shlex::try_quote(&format!("TOOL: Agent {call}")).unwrap()));
    let is_from_teammate = |turn: &_| !format!("{turn:?}").contains("TOOL: Agent");
    wait_until("the teammate reaches the model", || {
        turns("claude", "word-for-the-teammate").iter().any(is_from_teammate)
    });
    let mate = world.panes().into_iter().find(|pane| before.iter().all(|old| old.id != pane.id)).unwrap();
    assert!(world.plan().is_empty());
    world.await_state("lead", "waiting");

    let call = json!({"to": "mate", "summary": "more", "message": "more\nSLOW: 600"});
    let prompt = format!("TOOL: SendMessage {call}");
    world.ok(&format!("send lead --reply --timeout 60s {}", shlex::try_quote(&prompt).unwrap()));
    world.run("stop lead").exits(3).says("in the background");
    world.ok("down --force");
    assert!(!is_alive(mate.pid) && world.panes().is_empty());
}
