//! A team in a tmux that others use too: small terminals, and plugins that add sidebars or restore sessions.

use crate::support::host::Host;
use crate::support::{World, wait_until};
use crate::terminal::at_terminal;

const COLUMNS: &str = "[windows.main]\ncolumns = ['a', 'b']\nwidths = [70, 30]";

fn sleepers(tables: &str) -> String {
    format!("[defaults]\ncommand = ['sleep', '1000']\nsettle = '0ms'\n[agents.a]\n[agents.b]\n{tables}")
}

fn configure(world: &World, configuration: &str) {
    std::fs::write(world.home.join(".tmux.conf"), configuration).unwrap();
}

/// Has tmux split every new window with these flags, as a sidebar plugin does.
fn sidebar(flags: &str) -> String {
    ["session", "window"]
        .map(|new| format!("set-hook -g after-new-{new} 'split-window -d {flags} sleep 999'\n"))
        .concat()
}

fn sidebars(world: &World) -> Vec<[u32; 4]> {
    let ids = world.tmux("list-panes -aF '#{pane_id}' -f '#{m:*999,#{pane_start_command}}'");
    world.panes().iter().filter(|pane| ids.lines().any(|id| id == pane.id)).map(|pane| pane.rect).collect()
}

fn attach_a_phone(world: &World) {
    // The terminal is a tmux server too.
    configure(world, "");
    at_terminal(world, "-x 40 -y 10", "tmux attach -t app");
    wait_until("the window has shrunk", || world.tmux("display -p -t app: '#{window_width}'") == "40");
}

fn reboot(world: &World) {
    let server = world.tmux("display -p '#{pid}'").parse().unwrap();
    world.tmux("kill-server");
    wait_until("the server has gone", || !crate::support::is_alive(server));
}

#[test]
fn the_size_comes_back_after_a_small_terminal_with_no_command_running() {
    let world = World::new();
    configure(&world, &format!("{}set-hook -g client-detached 'set -g @left yes'", sidebar("-hb -l 30")));
    world.manifest(&sleepers(COLUMNS));
    world.ok("apply");
    world.ok("status").says("no supervisor needed");
    world.tmux("set -w -t app: window-size smallest ; new-session -d -s mine sleep 1000");
    let team = || world.panes().into_iter().filter(|pane| pane.session == "app").collect::<Vec<_>>();
    let before = team();

    attach_a_phone(&world);
    world.tmux(&format!("switch-client -c {} -t mine", world.tmux("list-clients -F '#{client_name}'")));
    wait_until("a switch brings the layout back", || team() == before);
    world.tmux(&format!("switch-client -c {} -t app", world.tmux("list-clients -F '#{client_name}'")));
    wait_until("the window has shrunk again", || team() != before);
    world.tmux("-L terminal kill-server");
    wait_until("a detach brings the layout back", || team() == before);
    assert!(world.plan().is_empty());
    assert_eq!(world.tmux("show -gv @left ; show -wv -t app: window-size"), "yes\nsmallest");
    world.ok("down");
    let hooks = world.tmux("show-hooks -g");
    assert!(hooks.contains("@left") && !hooks.contains("ensemble"), "{hooks}");
}

#[test]
fn a_small_terminal_is_named_as_the_cause_and_the_message_follows_once_it_has_gone() {
    let world = World::new();
    world.manifest("[defaults]\nkind = 'bot'\n[agents.a]\n[agents.b]");
    world.ok("apply");
    world.ok("send a ASK");
    attach_a_phone(&world);
    const CAUSE: &str = "its pane is too small (40x3), since an attached terminal has shrunk its window to 40x9";
    world.ok("status").says(CAUSE);
    world.ok("apply").says(CAUSE);
    world.run("send a hello --timeout 100ms").exits(3).says(CAUSE);
    world.tmux("-L terminal kill-server");
    world.release("a");
    wait_until("it has the message and its size", || world.prompts("a").len() == 2 && world.pane("a").rect[2] == 200);
    assert!(!world.ok("status").out.contains("too small"));
}

#[test]
fn the_layout_fills_the_space_beside_a_sidebar() {
    for (flags, bar, a, b) in [
        ("-hb -l 30", [0, 0, 30, 50], [31, 0, 118, 50], [150, 0, 50, 50]),
        ("-hf -l 30", [170, 0, 30, 50], [0, 0, 118, 50], [119, 0, 50, 50]),
        ("-vb -l 5", [0, 0, 200, 5], [0, 6, 140, 44], [141, 6, 59, 44]),
        ("-v -l 5", [0, 45, 200, 5], [0, 0, 140, 44], [141, 0, 59, 44]),
    ] {
        let world = World::new();
        configure(&world, &sidebar(flags));
        world.manifest(&sleepers(COLUMNS));
        world.ok("apply");
        assert_eq!((sidebars(&world), world.pane("a").rect, world.pane("b").rect), (vec![bar], a, b), "{flags}");
        assert!(world.plan().is_empty());
    }
}

#[test]
fn sidebars_keep_their_size_through_edits_and_do_not_take_the_name() {
    const BAR: [u32; 4] = [0, 0, 30, 50];
    let world = World::new();
    configure(&world, &sidebar("-hb -l 30"));
    world.manifest(&sleepers(&format!("{COLUMNS}\n[agents.c]")));
    world.ok("apply");
    // The pane next to a sidebar leaves, which tmux gives to the sidebar.
    world.manifest(&sleepers(
        "[agents.c]\n[windows]\nmain.panes = ['b']\nagents = { panes = ['a', 'c'], layout = 'even-horizontal' }",
    ));
    world.ok("apply");
    let rects = ["a", "c", "b"].map(|name| world.pane(name).rect);
    assert_eq!((sidebars(&world), rects), (vec![BAR; 2], [[31, 0, 84, 50], [116, 0, 84, 50], [31, 0, 169, 50]]));
    world.ok("stop a");
    assert_eq!((sidebars(&world), world.pane("c").rect, world.plan()), (vec![BAR; 2], [31, 0, 169, 50], Vec::new()));

    world.ok("down");
    let left = world.panes();
    world.ok("apply").says("goes back into its tmux session app");
    assert!(left.len() == 2 && left.iter().all(|pane| world.panes().contains(pane)));
    assert_eq!((world.pane("b").session.as_str(), world.pane("b").rect), ("app", [31, 0, 169, 50]));
    assert_eq!(world.tmux("display -p -t app: '#{pane_id}'"), world.pane("b").id);
}

#[test]
fn sessions_that_a_plugin_restores_do_not_take_the_name() {
    let (host, world) = (Host::by_exec("far", World::new()), World::new());
    world.manifest(&sleepers(&format!("host = 'far'\n{}", host.table)));
    world.ok("apply");
    let sessions = |world: &World| world.tmux("list-sessions -F '#{session_name}'");
    for is_restored_by_the_teams_own_start in [false, true] {
        for machine in [&world, &host.world] {
            reboot(machine);
            configure(machine, "new-session -d -s app -n shell 'cat >>typed'");
            if !is_restored_by_the_teams_own_start {
                machine.tmux("start-server");
            }
        }
        world.ok("apply");
        assert_eq!((sessions(&world), sessions(&host.world), world.plan()), ("app".into(), "app".into(), Vec::new()));
    }
    world.ok("down");
    assert!(world.panes().len() == 1 && host.world.panes().len() == 1 && world.read("typed").is_empty());

    // Once the team is down, only a window's name tells its restored session from one of the user's own.
    reboot(&world);
    configure(&world, "");
    world.tmux("new-session -d -s app -n agents sleep 1000");
    world.ok("apply --dry-run").says("goes back into");
    world.tmux("rename-window -t app: mine");
    world.ok("apply --dry-run").says("the team takes app-2");
}
