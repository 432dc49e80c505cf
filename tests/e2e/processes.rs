//! Starting, failing, and promise 6: nothing left behind.

use nix::sys::signal::Signal;

use crate::support::{ENSEMBLE, World, files_under, is_alive, signal, wait_until};

/// Each child writes its pid into a file of its name.
fn escapers(children: &[(&str, &str)]) -> World {
    let world = World::new();
    let lines: String = children
        .iter()
        .map(|(name, how)| format!("({how} sh -c 'trap \"\" HUP TERM; echo $$ >{name}; exec sleep 1000' &)\n"))
        .collect();
    world.write("run.sh", format!("{lines}trap '' HUP TERM\necho $$ >root\nwhile :; do sleep 1; done"));
    world.manifest("[agents.a]\ncommand = ['sh', 'run.sh']\nstop_timeout = '200ms'");
    world.ok("apply");
    world
}

const SETSID: &str = "perl -MPOSIX -e 'setsid; exec @ARGV'";

#[test]
fn down_ends_children_under_nohup_and_setsid_and_those_that_ignore_term() {
    let hidden = "env -i perl -MPOSIX -e 'setsid; POSIX::close($_) for 3..255; exec @ARGV'";
    let mut children = vec![("nohup", "nohup"), ("setsid", SETSID)];
    // Only a subreaper can find this one.
    children.extend(cfg!(target_os = "linux").then_some(("hidden", hidden)));
    let world = escapers(&children);
    let pids: Vec<i32> = children.iter().map(|child| child.0).chain(["root"]).map(|name| world.pid_in(name)).collect();
    let mut bystander = world.command("sleep").arg("1000").spawn().unwrap();
    world.ok("down");
    assert!(!pids.into_iter().any(is_alive) && world.panes().is_empty());
    assert!(bystander.try_wait().unwrap().is_none());
    bystander.kill().and_then(|()| bystander.wait()).unwrap();
}

#[test]
fn what_a_crashed_agent_or_a_closed_pane_left_is_ended_too() {
    // With no parent, session or readable variables, as a detached system program on macOS.
    let unreadable = format!("env -i {SETSID}");
    let world = escapers(&[("bare", "env -i"), ("setsid", SETSID), ("unreadable", &unreadable)]);
    let take_pids =
        || ["bare", "setsid", "root", "unreadable"].map(|name| (world.pid_in(name), world.write(name, "")).0);
    let first = take_pids();
    signal(first[2], Signal::SIGKILL);
    world.await_state("a", "exited");
    world.ok("apply").says("restart").says("signal 9");
    assert!(!first.into_iter().any(is_alive));

    let second = take_pids();
    let marker = files_under(&world.state().join("teams/app/transit/markers")).pop().unwrap();
    let mut reader = world.command("sleep").arg("1000").stdin(std::fs::File::open(marker).unwrap()).spawn().unwrap();
    world.tmux("kill-pane -t %0");
    world.ok("down");
    assert!(!second.into_iter().any(is_alive) && reader.try_wait().unwrap().is_none());
    reader.kill().and_then(|()| reader.wait()).unwrap();
}

#[test]
fn term_comes_before_kill() {
    let world = World::new();
    world.manifest("[agents.a]\ncommand = 'trap \"echo bye >farewell; exit\" TERM; echo up; while :; do sleep 1; done'\nready = '^up$'\nstop_timeout = '30s'");
    world.ok("apply");
    world.ok("down");
    assert_eq!(world.read("farewell"), "bye\n");
}

#[test]
fn down_from_inside_the_team_finishes_the_job() {
    let world = World::new();
    world.manifest(&format!("[agents.a]\ncommand = 'until [ -e go ]; do sleep 0.02; done; {ENSEMBLE} down; sleep 1000'\n[agents.b]\ncommand = 'sleep 1000'"));
    world.ok("apply");
    world.write("go", "");
    wait_until("the team is down", || world.run("status").out.contains("app is not running"));
    assert!(world.panes().is_empty());
}

#[test]
fn a_process_that_dies_at_start_fails_the_apply_and_stops_no_other() {
    let world = World::new();
    world.manifest(
        "[agents.bad]\ncommand = 'echo started >>starts; echo port in use; exit 7'\nsettle = '30s'\n[agents.next]\ncommand = 'sleep 1000'\nafter = 'bad'\n\
         [agents.good]\nkind = 'bot'\nprompt = 'hello'",
    );
    world.run("apply").exits(1).says("status 7").says("│ port in use").says("it comes after bad, which failed");
    assert_eq!((world.prompts("good").len(), world.read("starts").lines().count(), world.panes().len()), (1, 1, 2));
    world.edit("exit 7'\nsettle = '30s'", "sleep 1000'");
    world.ok("apply");
    assert_eq!(world.agent("next")["state"], "working");
}

#[test]
fn an_agent_that_exited_0_or_by_ctrl_c_is_finished() {
    let world = World::new();
    world.manifest(
        "[agents.once]\ncommand = 'echo ran >>runs'\n[agents.next]\ncommand = ['sleep', '1000']\nafter = ['once']",
    );
    world.ok("apply");
    world.tmux(&format!("send-keys -t {} C-c", world.pane("next").id));
    world.await_state("next", "exited");
    world.await_state("once", "exited");
    world.ok("apply").says("No changes").says("ensemble start next");
    assert_eq!(world.read("runs"), "ran\n");
}

/// Each of the two is ready only once the other has started.
#[test]
fn agents_start_together_and_after_waits_for_ready() {
    let world = World::new();
    world.manifest(
        "[agents.pair]\ncount = 2\nready = 'listening'\n\
         command = 'touch up{{ index }}; until [ -e up1 -a -e up2 -a -e go ]; do sleep 0.02; done; echo listening; seq 200; sleep 1000'\n\
         [agents.client]\ncommand = 'sleep 1000'\nafter = ['pair']",
    );
    world.run("apply --timeout 500ms").exits(3).says("waits for pair-1");
    assert_eq!(world.panes().len(), 2);
    world.write("go", "");
    world.ok("apply");
    assert_eq!(world.panes().len(), 3);
}

#[test]
fn no_wait_returns_once_the_panes_exist() {
    let world = World::new();
    world.manifest("[agents.a]\ncommand = 'sleep 1000'\nready = 'never'");
    world.ok("apply --no-wait").says("Nothing is proven");
    assert_eq!((world.panes().len(), world.agent("a")["state"].as_str()), (1, Some("starting")));
}

/// The `ready` line is followed at once by more than tmux's history holds.
const FLOOD: &str = "[agents.a]\ncommand = ['perl', '-e', 'print join qq(\\n), q(up: 100% #{ok}), 1..100000, q(); sleep 1000']\n\
                     ready = '^up: 100% #\\{ok\\}$'";

/// The pids of the processes that watch this world's panes for `ready` lines.
fn watchers(world: &World) -> Vec<i32> {
    let server = world.tmux("display-message -p '#{pid}'");
    let listed = world.command("pgrep").args(["-P", server.trim(), "-f", " __ready "]).output().unwrap();
    String::from_utf8(listed.stdout).unwrap().lines().map(|pid| pid.parse().unwrap()).collect()
}

#[test]
fn a_ready_line_is_seen_however_much_output_follows() {
    let mut world = World::new();
    world.set("ENSEMBLE_STATE_DIR", world.state().join("%s #{pid} 'a b'").to_str().unwrap());
    world.manifest(FLOOD);
    // The first look then comes after the flood, however fast this machine is.
    let await_flood = || wait_until("the flood has ended", || world.tmux("capture-pane -p").contains("100000"));
    for command in ["apply", "restart a"] {
        world.ok(&format!("{command} --no-wait"));
        await_flood();
        world.ok("wait a --timeout 10s");
        wait_until("the watcher has ended", || watchers(&world).is_empty());
    }
}

#[test]
fn a_watcher_that_finds_no_ready_line_ends_with_its_launch() {
    let world = World::new();
    world.tmux("new-session -d -s other sleep 1000");
    world.manifest("[agents.a]\ncommand = 'sleep 1000'\nready = 'never'");
    let watcher_after = |command: &str| {
        world.ok(command);
        wait_until("one watcher runs", || watchers(&world).len() == 1);
        watchers(&world)[0]
    };
    let first = watcher_after("apply --no-wait");
    assert_ne!(watcher_after("restart a --no-wait"), first);
    signal(world.pane("a").pid, Signal::SIGKILL);
    wait_until("a has died", || world.agent("a")["state"] != "starting");
    let before = watchers(&world);
    let last = watcher_after("apply --no-wait");
    assert!(!before.contains(&last));
    world.ok("down");
    assert!(!is_alive(last) && !world.state().join("teams/app/transit").exists());
}

#[test]
fn a_line_that_matches_only_an_earlier_ready_regex_does_not_count() {
    let world = World::new();
    world.manifest("[agents.a]\ncommand = 'cat'\nready = 'old'");
    world.ok("apply --no-wait");
    wait_until("the watcher runs", || !watchers(&world).is_empty());
    world.edit("'old'", "'new'");
    world.ok("apply --no-wait");
    world.tmux("send-keys old Enter");
    wait_until("the watcher has ended", || watchers(&world).is_empty());
    assert_eq!(world.agent("a")["state"], "starting");
}

#[test]
fn a_pipe_that_the_user_has_on_a_pane_stays() {
    let world = World::new();
    let hook = format!("set-hook -g after-new-session \"pipe-pane 'cat >{}/log'\"", world.dir.display());
    world.write(world.home.join(".tmux.conf"), hook);
    world.manifest("[agents.a]\ncommand = 'echo up; sleep 1000'\nready = '^up$'");
    world.ok("apply");
    wait_until("the user's log has the line", || world.read("log").contains("up"));
}
