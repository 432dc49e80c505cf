//! The grid, declared windows, and moving live panes.

use crate::support::World;

fn sleepers(names: &str, tables: &str) -> World {
    let world = World::new();
    let agents: String = names.chars().map(|name| format!("[agents.{name}]\n")).collect();
    world.manifest(&format!("[defaults]\ncommand = ['sleep', '1000']\nsettle = '0ms'\n{agents}{tables}"));
    world
}

/// Each agent's window and corner, as `window:left,top`.
fn places(world: &World, names: &str) -> String {
    let place = |name: char| {
        let pane = world.pane(&name.to_string());
        format!("{}:{},{}", pane.window, pane.rect[0], pane.rect[1])
    };
    names.chars().map(place).collect::<Vec<_>>().join(" ")
}

fn pids(world: &World) -> Vec<i32> {
    let mut pids: Vec<i32> = world.panes().iter().map(|pane| pane.pid).collect();
    pids.sort();
    pids
}

#[test]
fn the_grid_at_50x30_follows_flags_variables_and_the_manifest() {
    const APART: &str = "agents:0,0 agents-2:0,0";
    const SIDE_BY_SIDE: &str = "agents:0,0 agents:26,0";
    const STACKED: &str = "agents:0,0 agents:0,16";
    let mut world = sleepers("ab", "[layout]\nsize = '50x30'");
    world.ok("apply");
    let before = pids(&world);
    assert_eq!((places(&world, "ab").as_str(), world.pane("b").rect), (APART, [0, 0, 50, 30]));
    for (flags, expected) in
        [("--min-cols 25", SIDE_BY_SIDE), ("--min-cols 0", SIDE_BY_SIDE), ("--min-rows 0", STACKED), ("", APART)]
    {
        world.ok(&format!("apply --reset {flags}"));
        assert_eq!(places(&world, "ab"), expected, "{flags}");
    }
    world.set("ENSEMBLE_MIN_ROWS", "0");
    world.ok("apply --reset");
    assert_eq!(places(&world, "ab"), STACKED);
    world.ok("apply --reset --min-rows 20");
    assert_eq!(places(&world, "ab"), APART);

    world.unset("ENSEMBLE_MIN_ROWS");
    world.set("ENSEMBLE_MIN_COLS", "wide");
    world.edit("[layout]", "[layout]\nmin_cols = 25");
    world.ok("apply --reset").says("warning: ENSEMBLE_MIN_COLS");
    assert_eq!((places(&world, "ab").as_str(), pids(&world)), (SIDE_BY_SIDE, before));
}

#[test]
fn the_fifth_agent_opens_a_window_and_the_sixth_sits_under_it() {
    let world = sleepers("abcdef", "[layout]\nmax_columns = 2");
    world.ok("apply");
    assert_eq!(
        places(&world, "abcdef"),
        "agents:0,0 agents:0,26 agents:101,0 agents:101,26 agents-2:0,0 agents-2:0,26"
    );
}

#[test]
fn a_layout_edit_moves_live_panes() {
    let world = sleepers(
        "abcd",
        "[layout]\nlabels = false\n[windows.one]\ncolumns = [['a'], ['b', 'c']]\nwidths = [60, 40]\n[windows.two]\npanes = ['d']",
    );
    world.ok("apply");
    let before = pids(&world);
    assert_eq!(places(&world, "abcd"), "one:0,0 one:121,0 one:121,26 two:0,0");
    let head = world.read("team.toml").split("[windows").next().unwrap().to_owned();
    for (windows, expected) in [
        (
            "one = { columns = ['a', ['b', 'c']], widths = [25, 75] }\ntwo.panes = ['d']",
            "one:0,0 one:51,0 one:51,26 two:0,0",
        ),
        (
            "one.panes = ['d']\ntwo = { rows = [['c', 'b'], 'a'], heights = [20, 80] }",
            "two:0,11 two:101,0 two:0,0 one:0,0",
        ),
        // Three panes divide the rows exactly. tmux versions differ in who gets a remainder.
        ("all = { panes = ['d', 'c', 'b'], layout = 'even-vertical' }", "agents:0,0 all:0,34 all:0,17 all:0,0"),
        ("x.panes = ['a']\ny.panes = ['b']", "x:0,0 y:0,0 agents:0,0 agents:0,26"),
        ("x.panes = ['b']\ny.panes = ['a']", "y:0,0 x:0,0 agents:0,0 agents:0,26"),
    ] {
        world.manifest(&format!("{head}[windows]\n{windows}"));
        let actions = world.ok("apply --json").actions();
        assert!(!actions.is_empty() && actions.iter().all(|action| action.starts_with("arrange")), "{actions:?}");
        assert_eq!((places(&world, "abcd").as_str(), pids(&world)), (expected, before.clone()));
        assert!(world.plan().is_empty());
    }
}

#[test]
fn resizing_zoom_and_focus_are_no_drift_but_a_moved_pane_is() {
    let world = sleepers("abc", "");
    world.ok("apply");
    let tidy = places(&world, "abc");
    world.tmux("resize-pane -t %0 -x 30 ; select-pane -t %1 ; resize-pane -Z -t %1 ; rename-window -t %0 mine ; rename-session -t %0 mine");
    assert!(world.plan().is_empty());
    world.tmux("rename-window -t %0 agents");
    for drift in
        ["swap-pane -s %0 -t %2", "break-pane -d -s %1", "new-session -d -s away sleep 1000 ; join-pane -s %2 -t away:"]
    {
        world.tmux(drift);
        let focus = world.tmux("display -p -t mine:agents '#{pane_id}'");
        assert_eq!(world.ok("apply --json").actions(), ["arrange agents"], "{drift}");
        assert_eq!(
            (places(&world, "abc"), world.tmux("display -p -t mine:agents '#{pane_id}'")),
            (tidy.clone(), focus),
            "{drift}"
        );
    }
}

#[test]
fn the_only_agent_can_be_replaced_and_a_team_comes_back_from_another_session() {
    let world = sleepers("a", "");
    world.ok("apply");
    world.edit("[agents.a]", "[agents.b]");
    world.ok("apply");
    assert_eq!(world.panes(), [world.pane("b")]);

    let pane = world.pane("b");
    world.tmux(&format!("new-session -d -s away sleep 1000 ; join-pane -s {} -t away:", pane.id));
    world.ok("apply");
    assert_eq!((world.pane("b"), world.panes().len()), (pane, 2));
}

#[test]
fn many_panes_fit_one_window() {
    let world = sleepers("a", "count = 40\n[layout]\nmin_cols = 0");
    world.ok("apply");
    let panes = world.panes();
    assert!(panes.len() == 40 && panes.iter().all(|pane| pane.window == "agents" && pane.rect[2] >= 9));
}
