//! `monitor`, at a terminal of 80x24.

use nix::sys::signal::Signal;

use crate::support::{ENSEMBLE, World, signal, wait_until};
use crate::terminal::{at_terminal, terminal};

fn team(tables: &str) -> World {
    let world = World::new();
    world.manifest(&format!(
        "[agents.server]\ncommand = 'echo serving; sleep 1000'\n[agents.lead]\nkind = 'bot'\nprompt = 'hello'\n{tables}"
    ));
    world.ok("apply");
    world
}

#[track_caller]
fn shows(world: &World, words: &str) {
    wait_until(&format!("the monitor shows {words:?}"), || {
        terminal(world).split_whitespace().collect::<Vec<_>>().join(" ").contains(words)
    });
}

#[test]
fn it_shows_states_and_screens_and_its_keys_act() {
    let world = team("");
    at_terminal(&world, "-x 80 -y 24", &format!("{ENSEMBLE} monitor"));
    let press = |keys: &str| drop(world.tmux(&format!("-L terminal send-keys {keys}")));
    shows(&world, "serving");
    press("Down");
    shows(&world, "GOT 1");
    press("r n r y");
    shows(&world, "redeliver lead: has its brief");
    assert_eq!(world.prompts("lead").len(), 2);
    press("x y");
    shows(&world, "lead bot stopped");
    press("s");
    shows(&world, "start lead: has its brief");
    shows(&world, "lead bot idle");

    press("Enter");
    wait_until("a client is at the pane", || world.tmux("list-clients -F '#{pane_id}'") == world.pane("lead").id);
    world.tmux("detach-client -s app");
    shows(&world, "Team app");
    for (size, line) in [("-x 3 -y 2", None), ("-x 120 -y 40", Some(39)), ("-x 30 -y 8", Some(7))] {
        world.tmux(&format!("-L terminal resize-window {size}"));
        wait_until("it has redrawn", || {
            line.is_none_or(|line| terminal(&world).lines().nth(line).is_some_and(|line| line.ends_with("q quit")))
        });
    }
    world.run("monitor").exits(2).says("needs a terminal");
}

#[test]
fn the_selection_outlasts_an_observation_that_fails() {
    let world = team("");
    at_terminal(&world, "-x 80 -y 24", &format!("{ENSEMBLE} monitor"));
    shows(&world, "serving");
    world.tmux("-L terminal send-keys Down");
    shows(&world, "GOT 1");
    let ledger = rusqlite::Connection::open(world.state().join("teams/app/ledger.db")).unwrap();
    let format: u32 = ledger.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap();
    ledger.pragma_update(None, "user_version", 999).unwrap();
    shows(&world, "newer ensemble");
    ledger.pragma_update(None, "user_version", format).unwrap();
    shows(&world, "GOT 1");
}

#[test]
fn the_terminal_is_restored_however_it_ends() {
    let world = team("");
    let once = format!(
        "sh -c \"echo \\$\\$ >pid; exec {ENSEMBLE} monitor\"; stty -g >>modes; until rm next 2>/dev/null; do sleep 0.02; done"
    );
    at_terminal(&world, "-x 80 -y 24", &format!("stty -g >modes; while :; do {once}; done"));
    let endings: [&dyn Fn(); 3] =
        [&|| drop(world.tmux("-L terminal send-keys q")), &|| drop(world.tmux("-L terminal send-keys C-c")), &|| {
            signal(world.pid_in("pid"), Signal::SIGTERM)
        }];
    for (round, end) in endings.into_iter().enumerate() {
        shows(&world, "serving");
        end();
        wait_until("it has ended and left its screen", || {
            world.read("modes").lines().count() == round + 2
                && world.tmux("-L terminal display -p '#{alternate_on}#{cursor_flag}'") == "01"
        });
        world.write("next", "");
    }
    assert_eq!(world.read("modes").lines().collect::<std::collections::HashSet<_>>().len(), 1);
}

#[test]
fn the_layout_can_give_it_a_pane() {
    let world = team("[layout]\nmonitor = true");
    let pane = world.pane("monitor");
    wait_until("it shows the team", || world.screen(&pane.id).contains("lead"));
    assert!(pane.session == "app" && world.plan().is_empty());
    world.ok("status --format tmux").says("1 working");
    world.tmux(&format!("send-keys -t {} q", pane.id));
    world.await_state("monitor", "exited");
    world.ok("apply");
    let pane = world.pane("monitor");
    assert!(crate::support::is_alive(pane.pid));
    world.edit("monitor = true", "monitor = false");
    assert_eq!(world.ok("apply --json").actions(), ["kill monitor", "arrange agents"]);
    assert!(!crate::support::is_alive(pane.pid));
}

#[test]
fn it_shows_the_feed_and_sends() {
    let world = team("");
    world.run_as("lead", "send user 'a question'").exits(0);
    at_terminal(&world, "-x 80 -y 24", &format!("{ENSEMBLE} monitor"));
    shows(&world, "lead -> user: a question");
    world
        .tmux("-L terminal send-keys End m 'an answerx' BSpace ; set-buffer '\nq' ; paste-buffer -p ; send-keys Enter");
    shows(&world, "user -> lead (confirmed): an answer q");
    assert_eq!(world.prompts("lead").last().unwrap(), "an answer\nq");
}

#[test]
fn the_inbox_comes_first_and_a_key_answers_only_the_item_that_was_read() {
    let world = team("");
    world.ok("send lead 'NEED ls\nNEED rm -rf build\nNEED make'");
    at_terminal(&world, "-x 80 -y 24", &format!("{ENSEMBLE} monitor"));
    shows(&world, "Team app · 1 needs input INBOX TYPE AGE > lead permission");
    shows(&world, "$ ls Allow this? [y/n] 1. allow 2. deny");
    let answers = || world.logged("lead", "answer");
    world.tmux("-L terminal send-keys y y y");
    shows(&world, "$ rm -rf build Allow");
    assert_eq!(answers(), ["ls: y"]);
    world.tmux("-L terminal send-keys Home m 'not that' Enter");
    shows(&world, "$ make Allow");
    world.tmux("-L terminal send-keys Home 1");
    shows(&world, "Team app · 1 reply");
    assert_eq!(answers(), ["ls: y", "rm -rf build: n", "make: y"]);
    wait_until("it has the reason", || world.prompts("lead").last().unwrap().ends_with("not that"));
}
