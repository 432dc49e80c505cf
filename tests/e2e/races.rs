//! Commands that overlap, are interrupted or fail: none waits for another, and nothing is left with nobody to do it.

use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::supervision::{await_no_supervisor, supervisor};
use crate::support::host::Host;
use crate::support::repository::repository;
use crate::support::{ENSEMBLE, Ran, World, is_alive, signal, wait_until};

const BOT: &str = "[agents.a]\nkind = 'bot'\n";
/// It notes TERM in the file `termed`, and ends only once there is a file `end`.
const STUBBORN: &str = "[agents.stubborn]\nready = 'up'\nstop_timeout = '60s'\n\
    command = '''trap 'echo >termed' TERM; echo up; until [ -e end ]; do sleep 0.02; done'''\n";

fn team(manifest: &str) -> World {
    let world = World::new();
    world.manifest(manifest);
    world.ok("apply");
    world
}

fn finish(command: Child) -> Ran {
    command.wait_with_output().unwrap().into()
}

#[track_caller]
fn await_file(world: &World, name: &str) {
    wait_until(&format!("there is a file {name}"), || world.dir.join(name).exists());
}

#[track_caller]
fn await_prompts(world: &World, agent: &str, prompts: &[&str]) {
    wait_until(&format!("{agent} has had {prompts:?}"), || world.prompts(agent) == prompts);
}

/// Puts a script in tmux's place. `$tmux` is the real one, and `$app` the team's folder.
fn wrap_tmux(world: &World, script: &str) {
    // A supervisor keeps the tmux that it was started with, and may get to any step first.
    await_no_supervisor(world);
    let tmux = world.in_checkout("command -v tmux");
    world.program("tmux", &format!("tmux={tmux} app={}\n{script}", world.dir.display()));
}

/// A message to `a` is delivered while `other` is still at work.
#[track_caller]
fn assert_send_overtakes(world: &World, other: &mut Child) {
    world.ok("send a hello");
    assert_eq!((world.prompts("a"), other.try_wait().unwrap()), (vec!["hello".into()], None));
}

#[test]
fn a_waiting_force_does_not_cover_another_applys_change() {
    let world = team(&format!("{BOT}prompt = 'WORK'\nmodel = 'one'\n"));
    let busy = world.pane("a");
    let slow =
        "[agents.slow]\nready = 'up'\ncommand = 'echo >started; until [ -e go ]; do sleep 0.02; done; echo up; cat'";
    world.edit("[agents.a]", &format!("{slow}\n[agents.a]"));
    let forcing = world.spawn("apply --force");
    await_file(&world, "started");
    world.edit("'one'", "'two'");
    world.run("apply --no-wait").exits(3).says("in a turn");
    world.write("go", "");
    finish(forcing).exits(3).says("in a turn");
    assert_eq!((world.pane("a").pid, world.logged("a", "start").len()), (busy.pid, 1));
}

#[test]
fn send_does_not_wait_for_a_process_that_ignores_term() {
    let world = team(&format!("{BOT}{STUBBORN}"));
    let mut stopping = world.spawn("stop stubborn");
    await_file(&world, "termed");
    assert_send_overtakes(&world, &mut stopping);
    world.write("end", "");
    finish(stopping).exits(0);
}

/// `hold` gets a shell line that lasts until the test ends it, and has that run for the worktree of `b`.
fn assert_send_overtakes_worktree(hold: impl Fn(&World, &str)) {
    let world = repository(BOT);
    world.ok("apply");
    world.edit("[agents.a]", "[agents.b]\nkind = 'bot'\nworktree = true\n[agents.a]");
    hold(&world, &format!("cd {}; echo >held; until [ -e go ]; do sleep 0.02; done", world.dir.display()));
    let mut applying = world.spawn("apply");
    await_file(&world, "held");
    assert_send_overtakes(&world, &mut applying);
    world.write("go", "");
    finish(applying).exits(0);
}

#[test]
fn send_does_not_wait_for_a_worktrees_setup() {
    assert_send_overtakes_worktree(|world, line| {
        world.edit("[agents.b]", &format!("[worktree]\nsetup = '{line}'\n[agents.b]"))
    });
}

#[test]
fn send_does_not_wait_for_git_to_make_a_worktree() {
    assert_send_overtakes_worktree(|world, line| {
        let git = world.in_checkout("command -v git");
        world.program("git", &format!("case \"$*\" in *'worktree add'*) ({line});; esac; exec {git} \"$@\""));
    });
}

#[test]
fn send_does_not_wait_for_a_dead_host() {
    let host = Host::by_exec("far", World::new());
    let world = team(&format!("{BOT}[agents.b]\nkind = 'bot'\nhost = 'far'\n{}", host.table));
    let link = std::fs::read_to_string(host.world.base().join("bin/link")).unwrap();
    let supervisor = supervisor(&world).unwrap();
    host.cut();
    let app = world.dir.display();
    host.world.program("link", &format!("echo >{app}/asked.$PPID; until [ -e {app}/go ]; do sleep 0.02; done; exit 1"));
    let mut stopping = world.spawn("stop b");
    await_file(&world, &format!("asked.{}", stopping.id()));
    await_file(&world, &format!("asked.{supervisor}"));
    assert_send_overtakes(&world, &mut stopping);
    world.write("go", "");
    finish(stopping).exits(3);
    host.world.program("link", &link);
    host.mend();
}

#[test]
fn a_killed_supervisor_is_back_within_five_seconds_and_restarts_an_agent() {
    let world = team(&format!("{BOT}restart = 'always'"));
    let (first, agent) = (supervisor(&world).unwrap(), world.pane("a").pid);
    let killed = Instant::now();
    signal(first, Signal::SIGKILL);
    signal(agent, Signal::SIGKILL);
    // No command runs meanwhile, since one might start a supervisor.
    wait_until("the agent runs again", || world.logged("a", "start").len() == 2);
    assert!(killed.elapsed() < Duration::from_secs(5), "{:?}", killed.elapsed());
    assert!(supervisor(&world).is_some_and(|second| second != first));
}

#[test]
fn enter_is_not_pressed_on_what_a_person_typed_after_the_paste() {
    for input in ["", "\ninput = 'READY> (.*)'"] {
        let world = World::new();
        world.manifest(BOT);
        world.edit("[kinds.bot]", &format!("[kinds.bot]{input}"));
        wrap_tmux(
            &world,
            r#"case "$*" in *source-file*) ;; *) exec $tmux "$@";; esac
            script=$(cat); printf '%s\n' "$script" | $tmux "$@"; status=$?
            case "$script" in *load-buffer*)
                $tmux send-keys -t %0 mine; until $tmux capture-pane -p -t %0 | grep -q mine; do sleep 0.01; done
            esac; exit $status"#,
        );
        world.ok("apply");
        world.run("send a 'a message from the user' --timeout 1500ms").exits(3);
        assert!(world.screen("%0").contains("the user mine"), "{input}");
        assert_eq!((world.logged("a", "paste").len(), world.logged("a", "enter").len()), (1, 0), "{input}");
    }
}

#[test]
fn the_inbox_does_not_take_an_enter_between_its_reads_for_a_lost_paste() {
    let world = team(&format!("{}{BOT}", crate::support::NO_LABELS));
    // The sender is held before its Enter and after it. That Enter comes between the reader's first two calls.
    wrap_tmux(
        &world,
        r#"await() { until [ -e $app/$1 ]; do sleep 0.02; done; }
        if [ "$IS_READER" ]; then
            mkdir $app/listed 2>/dev/null || { echo >$app/enter; await taken; }
            exec $tmux "$@"
        fi
        case "$*" in *source-file*) ;; *) exec $tmux "$@";; esac
        script=$(cat)
        case "$script" in *set-buffer*) echo >$app/pasted; await enter; hold=read;; esac
        printf '%s\n' "$script" | $tmux "$@"; status=$?
        [ -z "$hold" ] || await $hold; exit $status"#,
    );
    let sending = world.spawn("send a hello");
    await_file(&world, "pasted");
    let mut reader = world.command(ENSEMBLE);
    let reading = reader.arg("inbox").env("IS_READER", "1").stdout(Stdio::piped()).spawn().unwrap();
    wait_until("it has taken the message", || world.screen("%0").contains("GOT 1"));
    world.write("taken", "");
    let inbox = finish(reading);
    world.write("read", "");
    finish(sending).exits(0);
    assert_eq!(inbox.exits(0).out.lines().last(), Some("1 reply."));
}

#[test]
fn the_polite_exit_presses_no_enter_into_a_dialog() {
    let world = team(&format!("{BOT}args = ['--dialog-on-paste']"));
    let agent = world.pane("a").pid;
    world.ok("stop a");
    assert!(!is_alive(agent));
    assert_eq!(["paste", "enter", "dialog_keys"].map(|key| world.logged("a", key).len()), [1, 0, 0]);
}

/// `a` is in a turn and has a message queued. `b` is idle, and has had the prompt of the phase.
fn busy_in_a_phase() -> World {
    let world = team(&format!(
        "{BOT}[agents.b]\nkind = 'bot'\nprompt = 'brief'\nrestart = 'always'\n[[phases]]\nname = 'one'\nagents = ['b']\nprompt = 'phase'"
    ));
    world.ok("send a WORK");
    world.ok("send a queued").says("queued");
    world
}

#[track_caller]
fn assert_only_a_goes_on(world: &World) {
    world.release("a");
    // The passes that deliver it would have launched `b` too.
    await_prompts(world, "a", &["WORK", "queued"]);
    world.ok("send a later --no-wait");
    await_prompts(world, "a", &["WORK", "queued", "later"]);
    assert_eq!((world.panes().len(), world.logged("b", "start").len()), (1, 1));
    assert_eq!(world.prompts("b"), ["brief", "phase"]);
}

#[test]
fn a_down_that_is_held_back_relaunches_nobody_and_strands_no_message() {
    let world = busy_in_a_phase();
    world.run("down --timeout 0").exits(3).says("in a turn");
    assert_only_a_goes_on(&world);
}

#[test]
fn ctrl_c_in_down_relaunches_nobody_and_strands_no_message() {
    let world = busy_in_a_phase();
    let closing = world.spawn("down --timeout 60s");
    wait_until("b is closed", || world.panes().len() == 1);
    signal(closing.id() as i32, Signal::SIGINT);
    assert_ne!(finish(closing).code, 0);
    assert_only_a_goes_on(&world);
}

#[test]
fn the_message_of_a_send_that_met_a_tmux_stall_is_delivered() {
    let world = team(&format!("{}{BOT}", crate::support::NO_LABELS));
    world.write("stall", "");
    wrap_tmux(&world, r#"while [ -e $app/stall ]; do sleep 0.05; done; exec $tmux "$@""#);
    world.run("send a hello").exits(1).says("needs no second `send`");
    std::fs::remove_file(world.dir.join("stall")).unwrap();
    await_prompts(&world, "a", &["hello"]);
}

/// The supervisor is to launch `b` once `a` is done, and by then its folder is gone.
fn with_a_launch_that_will_fail() -> World {
    let world = World::new();
    world.write("work/file", "");
    world.manifest(&format!(
        "{BOT}[agents.b]\nkind = 'bot'\ncwd = 'work'\n[[phases]]\nname = 'one'\nagents = ['a']\n\
         prompt = 'EXEC rm -r work; ensemble done'\n[[phases]]\nname = 'two'\nagents = ['b']\nprompt = 'second'"
    ));
    world
}

#[test]
fn status_shows_why_a_launch_failed_in_the_supervisor() {
    let world = with_a_launch_that_will_fail();
    world.ok("apply --no-wait");
    wait_until("the failure is stored", || world.ok("status").out.contains("could not be started"));
    world.ok("status").says("work does not exist");
    let log = || world.read("../state/teams/app/supervisor.log");
    wait_until("it is in the log", || log().contains("could not start b: its folder"));
    assert!(!log().contains("started b"), "{}", log());
}

#[test]
fn run_ends_with_the_cause_of_a_launch_that_failed_in_the_supervisor() {
    let ran = with_a_launch_that_will_fail().run("run --timeout 60s").exits(1);
    assert!(ran.out.contains("work does not exist"), "{ran:?}");
}

#[test]
fn restart_leaves_an_agent_running_that_it_cannot_launch_again() {
    let world = World::new();
    let program = world.program("server", "exec cat");
    world.write("work/file", "");
    world.manifest(&format!("{BOT}cwd = 'work'\n[agents.b]\ncommand = ['server']"));
    world.ok("apply");
    let panes = world.panes();
    std::fs::remove_dir_all(world.dir.join("work")).and(std::fs::remove_file(program)).unwrap();
    world.run("restart a").exits(1).says("work does not exist");
    world.run("restart b").exits(1).says("server was not found");
    assert!(world.panes() == panes && panes.iter().all(|pane| is_alive(pane.pid)));
    world.ok("send a hello");
}

#[test]
fn down_works_with_a_read_only_state_folder() {
    let world = World::new();
    world.manifest(&format!("{BOT}prompt = 'brief'\n[agents.b]\ncommand = 'sleep 1000'\nrestart = 'always'"));
    // Root writes to read-only files too, unless it gives that up.
    let as_user = if nix::unistd::getuid().is_root() {
        "setpriv --bounding-set=-dac_override --inh-caps=-dac_override"
    } else {
        ""
    };
    let run = |line: &str| Ran::from(world.command("sh").args(["-c", &format!("{as_user} {line}")]).output().unwrap());
    run(&format!("'{ENSEMBLE}' apply")).exits(0);
    let pids: Vec<i32> = world.panes().iter().map(|pane| pane.pid).chain(supervisor(&world)).collect();
    world.shell(&world.state(), "chmod -R a-w .");
    let could_write = run("touch ../state/teams/app/file").code == 0;
    let closed = run(&format!("'{ENSEMBLE}' down"));
    world.shell(&world.state(), "chmod -R u+w .");
    closed.exits(0).says("2 agents closed");
    assert!(!could_write && pids.len() == 3 && world.panes().is_empty() && !pids.into_iter().any(is_alive));
    world.ok("down");
    assert!(!world.state().join("teams/app/environment.json").exists());
}

#[test]
fn run_does_not_give_up_on_an_agent_that_starts_between_its_reads_of_the_ledger_and_the_panes() {
    let world = World::new();
    world.manifest(
        "[agents.gate]\nready = 'up'\ncommand = 'until [ -e held ]; do sleep 0.02; done; echo up; cat'\n\
         [agents.a]\nkind = 'slow'\nafter = 'gate'\n\
         [kinds.slow]\nready = 'READY'\n\
         command = ['sh', '-c', 'echo >started; until [ -e go ]; do sleep 0.02; done; $ENSEMBLE_BIN done; echo READY; cat']",
    );
    wrap_tmux(
        &world,
        r#"[ -e $app/hold.$PPID ] && case "$*" in
             *list-panes*) echo >>$app/held; until [ -e $app/started ]; do sleep 0.02; done;;
             *) [ -e $app/held ] && echo >>$app/held;;
           esac; exec $tmux "$@""#,
    );
    let running = world.spawn("run --timeout 60s");
    wait_until("it has handed over", || world.state().join("teams/app/supervisor.json").exists());
    world.write(format!("hold.{}", running.id()), "");
    wait_until("it has gone on from the look that was held", || world.read("held").lines().count() > 3);
    world.write("go", "");
    finish(running).exits(0).says("a: done");
}

#[test]
fn run_calls_tmux_less_and_less_while_nothing_happens() {
    let world = World::new();
    world.manifest(&format!("{BOT}prompt = 'WORK'"));
    wrap_tmux(&world, r#"echo $PPID >>$app/calls; exec $tmux "$@""#);
    let running = world.spawn("run");
    await_prompts(&world, "a", &["WORK"]);
    let calls = || world.read("calls").lines().count();
    // Load can only lower the rate.
    wait_until("it makes fewer than 5 calls a second", || {
        let (before, began) = (calls(), Instant::now());
        wait_until("it has made 10 more calls", || calls() >= before + 10);
        began.elapsed() > Duration::from_secs(2)
    });
    signal(running.id() as i32, Signal::SIGINT);
    finish(running).exits(130);
}
