//! Recovery: nothing foreign is touched, and no live agent is killed or briefed again.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::supervision::{await_no_supervisor, supervisor};
use crate::support::{ENSEMBLE, Ran, World, is_alive, signal, wait_until};

const TEAM: &str = "[defaults]\nprompt = 'hello'\n[agents.a]\nkind = 'bot'\nmodel = 'one'\n[agents.b]\nkind = 'bot'\nafter = 'c'\n\
    [agents.c]\ncommand = 'sleep 1000'\nsettle = '0ms'\n";

/// Shows that the calls of tmux are counted at all. How many there are beyond these depends on how often `apply` polls.
const FEWEST_STEPS: u32 = 8;

fn team() -> World {
    let world = World::new();
    world.manifest(TEAM);
    world
}

#[track_caller]
fn assert_converged(world: &World, briefs: [&[&str]; 2], when: &str) {
    let ran = world.run("apply");
    assert!(ran.code == 0 && world.plan().is_empty(), "{when}: {ran:?}");
    assert_eq!(
        (world.panes().len(), [world.prompts("a"), world.prompts("b")]),
        (3, briefs.map(|briefs| briefs.iter().map(|brief| brief.to_string()).collect())),
        "{when}"
    );
}

/// Kills `apply` at the `step`th boundary: each call of tmux has one before it and one after. False if it had fewer.
fn killed_at(world: &World, step: u32) -> bool {
    let tmux = Ran::from(world.command("sh").args(["-c", "command -v tmux"]).output().unwrap()).out;
    let count = world.home.join("steps");
    fs::write(&count, "").unwrap();
    let boundary = format!("echo >>{0}; [ $(wc -l <{0}) -ne {step} ] || {{ kill -9 $PPID; exit 1; }}", count.display());
    let wrapper =
        world.program("tmux", &format!("{boundary}\n{} \"$@\"; status=$?\n{boundary}\nexit $status", tmux.trim()));
    let status = world.command(ENSEMBLE).arg("apply").output().unwrap().status;
    fs::remove_file(wrapper).unwrap();
    status.signal() == Some(9)
}

#[test]
fn a_first_apply_killed_at_every_step() {
    for step in 1.. {
        let world = team();
        let was_killed = killed_at(&world, step);
        assert_converged(&world, [&["hello"], &["hello"]], &format!("step {step}"));
        if !was_killed {
            return assert!(step > FEWEST_STEPS);
        }
    }
}

#[test]
fn an_edit_killed_at_every_step() {
    for step in 1.. {
        let world = team();
        world.ok("apply");
        let (b, c) = (world.pane("b").pid, world.pane("c").pid);
        world.edit("'one'", "'two'");
        world.edit("hello", "again");
        world.edit("'c'\n[agents.c]", "'d'\n[windows.w]\npanes = ['d', 'a']\n[agents.d]");
        let was_killed = killed_at(&world, step);
        assert_converged(&world, [&["hello", "again"], &["hello", "again"]], &format!("step {step}"));
        assert!(
            world.pane("b").pid == b && !is_alive(c) && world.logged("a", "start").pop().unwrap()[1] == "two",
            "step {step}"
        );
        if !was_killed {
            return assert!(step > FEWEST_STEPS);
        }
    }
}

#[test]
fn an_apply_killed_at_random_times() {
    for round in 0..12_u64 {
        let world = team();
        for kill in 0..3 {
            let mut applying = world.spawn("apply");
            // The pause is the fault itself, not a wait for anything.
            std::thread::sleep(Duration::from_micros((round * 3 + kill) * 104_729 % 150_000));
            applying.kill().and_then(|()| applying.wait()).unwrap();
        }
        assert_converged(&world, [&["hello"], &["hello"]], &format!("round {round}"));
    }
}

#[test]
fn eight_applies_at_once() {
    let world = team();
    let applies: Vec<_> = (0..8).map(|_| world.spawn("apply")).collect();
    applies.into_iter().for_each(|applying| drop(Ran::from(applying.wait_with_output().unwrap()).exits(0)));
    assert_converged(&world, [&["hello"], &["hello"]], "afterwards");
    assert_eq!((world.logged("a", "start").len(), world.logged("b", "start").len()), (1, 1));
}

#[test]
fn an_agent_lost_in_the_middle_of_a_delivery_is_uncertain_and_not_briefed_again() {
    let world = World::new();
    world.manifest("[agents.a]\nkind = 'bot'\nprompt = 'hello'\nargs = ['--die-on-paste']");
    world.run("apply").exits(1).says("status 9");
    world.run("apply").exits(3).says("uncertain");
    assert_eq!(world.logged("a", "paste").len(), 1);
}

#[test]
fn a_lost_or_damaged_ledger_restarts_and_briefs_nobody() {
    let world = team();
    world.manifest(&format!("{}{TEAM}", crate::support::NO_LABELS));
    world.edit("'hello'", "'{{ task }}'\nenv.KEY = 'value'");
    world.ok("apply --task hello");
    let (panes, conversation, folder) =
        (world.panes(), world.agent("a")["conversation"].clone(), world.state().join("teams/app"));
    let faults: [(&dyn Fn() -> std::io::Result<()>, &str); 4] = [
        (&|| fs::remove_file(folder.join("ledger.db")), "ledger is missing"),
        (&|| fs::write(folder.join("ledger.db"), "rubbish".repeat(1000)), "is damaged"),
        (&|| fs::File::options().write(true).open(folder.join("ledger.db"))?.set_len(5000), "is damaged"),
        (&|| fs::write(folder.join("team.json"), "{"), "No changes"),
    ];
    for (fault, cause) in faults {
        await_no_supervisor(&world);
        fault().unwrap();
        assert_eq!(world.agent("a")["delivery"], "confirmed", "{cause}");
        world.ok("apply").says("No changes").says(cause);
        assert_eq!(
            (world.panes(), world.prompts("a").len(), &world.agent("a")["conversation"]),
            (panes.clone(), 1, &conversation)
        );
    }
    fs::remove_dir_all(world.state()).unwrap();
    world.ok("apply").says("No changes");
    fs::remove_dir_all(world.state()).unwrap();
    fs::remove_file(world.dir.join("team.toml")).unwrap();
    world.ok("down app").says("3 agents closed");
    assert!(!panes.iter().any(|pane| is_alive(pane.pid)));
}

#[test]
fn a_ledger_of_a_newer_format_is_refused() {
    let world = team();
    world.ok("apply");
    let (panes, ledger) = (world.panes(), world.state().join("teams/app/ledger.db"));
    let set_format =
        |format: u32| rusqlite::Connection::open(&ledger).unwrap().pragma_update(None, "user_version", format).unwrap();
    set_format(999);
    for command in ["apply", "plan", "status", "stop a", "down"] {
        world.run(command).exits(1).says("newer ensemble");
    }
    set_format(1);
    assert_eq!(world.panes(), panes);
}

/// Only Linux lets a process go on running its removed file.
#[cfg(target_os = "linux")]
#[test]
fn the_program_is_removed_and_replaced_under_a_running_team() {
    let world = team();
    world.edit("[defaults]", "[defaults]\nrestart = 'on-failure'");
    let program = world.home.join("ensemble");
    let install = || assert!(world.command("cp").arg(ENSEMBLE).arg(&program).status().unwrap().success());
    let apply = || Ran::from(world.command(&program).arg("apply").output().unwrap()).exits(0);
    install();
    apply();
    let pid = world.pane("a").pid;
    // That ran another copy of ensemble, which the supervisor would follow once its own is gone.
    apply();
    fs::remove_file(&program).unwrap();
    signal(pid, Signal::SIGKILL);
    wait_until("it runs again", || world.logged("a", "start").len() == 2);

    install();
    let panes = world.panes();
    apply().says("No changes");
    wait_until("the supervisor runs the new program", || {
        supervisor(&world)
            .is_some_and(|pid| fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|path| path == program))
    });
    assert_eq!((world.panes(), world.prompts("a").len()), (panes, 1));
}

/// The ledger is made to name a stranger's pid, as it would after the system had reused the agent's.
#[test]
fn a_reused_pid_is_left_alone() {
    let world = World::new();
    world.manifest("[agents.a]\ncommand = 'sleep 1000'");
    world.ok("apply");
    world.tmux("new-session -d -s mine 'sleep 1000 & echo $! >child; wait'");
    let (child, stranger) =
        (world.pid_in("child"), world.panes().into_iter().find(|pane| pane.session == "mine").unwrap().pid);
    world.tmux("kill-session -t =app:");
    let ledger = rusqlite::Connection::open(world.state().join("teams/app/ledger.db")).unwrap();
    assert_eq!(
        ledger
            .execute("UPDATE agents SET record = json_replace(record, '$.launch.process.pid', ?)", [stranger])
            .unwrap(),
        1
    );
    drop(ledger);
    assert!(!world.ok("gc").out.contains("process"));
    world.ok("apply");
    world.ok("down");
    assert!(is_alive(stranger) && is_alive(child));
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_full_disk_is_named_and_kills_nobody_and_down_still_works() {
    let world = team();
    let root = |line: &str| Ran::from(world.command("sh").args(["-c", line]).output().unwrap());
    root("mkdir $ENSEMBLE_STATE_DIR && mount -t tmpfs -o size=2m none $ENSEMBLE_STATE_DIR").exits(0);
    world.ok("apply");
    let panes = world.panes();
    root("cat /dev/zero >$ENSEMBLE_STATE_DIR/filler").exits(1);
    world.edit("'one'", "'two'");
    world.edit("hello", "again");
    world.run("apply").exits(1).says("free some space");
    world.run("doctor").exits(1).says("is full");
    assert_eq!(
        (world.panes(), world.prompts("b").len(), world.agent("b")["delivery"].as_str()),
        (panes.clone(), 1, Some("confirmed"))
    );
    world.ok("down");
    assert!(!panes.iter().any(|pane| is_alive(pane.pid)));
    root("umount $ENSEMBLE_STATE_DIR").exits(0);
}

#[test]
fn a_send_that_is_killed_while_a_users_hook_holds_up_its_paste_is_delivered_once() {
    for scope in ["-g", "-t app"] {
        let world = World::new();
        world.manifest("[agents.a]\nkind = 'bot'");
        world.ok("apply");
        let hook = world.program("hook", "kill -9 $(cat ~/sender) && rm ~/sender && sleep 0.2; true");
        world.tmux(&format!("set-hook {scope} after-paste-buffer 'run-shell {}'", hook.display()));
        let send = format!("echo $$ >~/sender; exec {ENSEMBLE} send a hello");
        assert_eq!(world.command("sh").args(["-c", &send]).output().unwrap().status.signal(), Some(9));
        world.ok("send a later");
        assert_eq!(world.prompts("a"), ["hello", "later"], "{scope}");
    }
}
