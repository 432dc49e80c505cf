//! What a person at a terminal sees. The terminal is a pane of a second tmux server.

use crate::support::{ENSEMBLE, World, wait_until};

pub fn at_terminal(world: &World, size: &str, command: &str) {
    world.tmux(&format!("-L terminal new-session -d 'until [ -e sized ]; do sleep 0.01; done; unset TMUX TMUX_PANE; {command}; sleep 1000'"));
    world.tmux(&format!("-L terminal resize-window {size}"));
    wait_until("the terminal has its size", || {
        let tty = std::fs::File::open(world.tmux("-L terminal display -p '#{pane_tty}'")).unwrap();
        terminal_size::terminal_size_of(tty)
            .is_some_and(|(width, height)| size == format!("-x {} -y {}", width.0, height.0))
    });
    world.write("sized", "");
}

pub fn terminal(world: &World) -> String {
    world.tmux("-L terminal capture-pane -p")
}

#[test]
fn a_terminal_gets_live_lines_and_gives_the_team_its_size() {
    let world = World::new();
    world
        .manifest("[agents.slow]\ncommand = 'until [ -e go ]; do sleep 0.02; done; echo up; sleep 1000'\nready = 'up'");
    at_terminal(&world, "-x 90 -y 30", &format!("{ENSEMBLE} apply"));
    wait_until("progress shows", || terminal(&world).contains("slow  starting"));
    world.write("go", "");
    wait_until("the result shows", || terminal(&world).contains("is up"));
    assert!(
        terminal(&world).contains("✓  slow  running") && !terminal(&world).contains("starting"),
        "{}",
        terminal(&world)
    );
    assert_eq!(world.pane("slow").rect, [0, 0, 90, 30]);
}

#[test]
fn a_pipe_gets_plain_lines() {
    let world = World::new();
    world.manifest("[agents.a]\nkind = 'bot'\nprompt = 'hello'");
    let ran = world.ok("apply");
    assert!(ran.err.contains("a: has its brief\n") && !format!("{}{}", ran.out, ran.err).contains('\x1b'), "{ran:?}");
}

#[test]
fn attach_attaches_outside_tmux_and_switches_inside() {
    let world = World::new();
    world.manifest(
        "[agents.a]\ncommand = 'sleep 1000'\n[agents.b]\ncommand = 'sleep 1000'\n[windows.first]\npanes = ['a']",
    );
    world.ok("apply");
    world.run("attach").exits(2).says("needs a terminal");
    world.run("attach bb").exits(2).says("did you mean `b`?");
    at_terminal(&world, "-x 100 -y 40", &format!("{ENSEMBLE} attach b"));
    let client = || world.tmux("list-clients -F '#{session_name} #{pane_id}'");
    wait_until("the client shows b", || client() == format!("app {}", world.pane("b").id));

    world.tmux(&format!("new-session -d -s mine 'until [ -e go ]; do sleep 0.02; done; {ENSEMBLE} attach a; sleep 1000' ; switch-client -t mine"));
    world.write("go", "");
    wait_until("the one client shows a", || client() == format!("app {}", world.pane("a").id));
}
