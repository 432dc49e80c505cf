//! Teams that span machines, with hosts that are reached by a local prefix.

use serde_json::json;

use crate::support::host::Host;
use crate::support::{World, files_under, is_alive, wait_until};

/// The host comes first, so that it is dropped last.
fn pair(agents: &str) -> (Host, World) {
    let mut there = World::new();
    there.set("THERE", "only-on-the-host");
    let (host, world) = (Host::by_exec("far", there), World::new());
    world.manifest(&format!("{agents}\n{}", host.table));
    (host, world)
}

const TWO: &str = "[agents.near]\nkind = 'bot'\n[agents.a]\nkind = 'bot'\nhost = 'far'\nprompt = 'brief'";

/// Runs a command as the agent on the host does.
pub fn run_there(host: &Host, agent: &str, line: &str) -> crate::support::Ran {
    let folder = host.world.state().join("guests").read_dir().unwrap().next().unwrap().unwrap().path();
    let mut command = host.world.command(crate::support::ENSEMBLE);
    command
        .args(shlex::split(line).unwrap())
        .env("ENSEMBLE_STATE_DIR", folder)
        .env("ENSEMBLE_TEAM", "app")
        .env("ENSEMBLE_AGENT", agent);
    command.output().unwrap().into()
}

#[test]
fn an_agent_on_a_host_lives_as_one_here_does() {
    let (host, mut world) = pair(&format!(
        "{TWO}\n[agents.job]\nhost = 'far'\ncwd = 'work'\nenv.KEY = '{{{{ env.KEY }}}}'\nready = 'up'\n\
         command = 'env >env; setsid sleep 999 & echo $! >stray; echo up $THERE; sleep 999'"
    ));
    let there = &host.world;
    std::fs::create_dir(there.home.join("work")).unwrap();
    world.set("KEY", "declared-secret");
    world.set("HERE", "only-at-home");
    world.ok("plan").says("bot, in window agents on far");
    assert!(!there.state().exists() && there.panes().is_empty());
    world.ok("apply");
    assert_eq!((world.panes().len(), there.panes().len(), world.plan()), (1, 2, Vec::new()));
    assert_eq!((&world.agent("a")["host"], &world.agent("a")["delivery"]), (&json!("far"), &json!("confirmed")));
    let env = there.read("../home/work/env");
    assert!(env.contains("KEY=declared-secret") && env.contains("THERE=") && !env.contains("only-at-home"), "{env}");
    // A file may be gone by the time that it is read, since the host is at work.
    let stored: Vec<Vec<u8>> = files_under(&there.state()).iter().filter_map(|file| std::fs::read(file).ok()).collect();
    assert!(
        !stored.is_empty() && !stored.iter().any(|bytes| String::from_utf8_lossy(bytes).contains("declared-secret"))
    );
    there.ok("status").says("No team is running");

    world.ok("send a 'EXEC ensemble send near hello; ensemble done result'");
    world.ok("wait a --for done --timeout 30s").says("result");
    wait_until("its message is here", || world.prompts("near") == ["hello"]);
    world.ok("send a --reply 'EXEC echo answer'").says("answer");
    world.ok("logs job").says("up [secret]");
    run_there(&host, "a", "feed").exits(2).says("run from another machine");

    world.edit("prompt = 'brief'", "prompt = 'brief'\nargs = ['--model', 'new']");
    world.ok("apply").says("resumes its conversation");
    assert_eq!(there.logged("a", "start")[1][2], "--resume");
    let stray = there.pid_in("../home/work/stray");
    world.ok("down");
    assert!(there.panes().is_empty() && !is_alive(stray) && files_under(&there.state()).is_empty());
    world.ok("logs job").says("up [secret]");
    world.ok("apply --resume");
    assert_eq!(there.prompts("a").iter().filter(|prompt| *prompt == "brief").count(), 1);
}

#[test]
fn a_host_that_is_away_is_unknown_and_nothing_is_lost_or_doubled() {
    let (host, world) = pair(TWO);
    world.ok("apply");
    let panes = host.world.panes();
    host.cut();
    let status = world.run("status --json").exits(3).says("no route").json();
    assert_eq!(status["agents"][1]["state"], "unknown");
    world.run("send a 'to there'").exits(3).says("waits until its host");
    run_there(&host, "a", "send near 'to here'").exits(0);
    run_there(&host, "a", "done").exits(0);
    world.ok("send near 'the rest goes on'");
    world.edit("[agents.near]", "[agents.new]\nkind = 'bot'\n[agents.near]");
    world.edit("host = 'far'\n", "");
    assert_eq!(world.run("plan --json").exits(3).actions(), ["create new", "arrange agents", "update a"]);
    world.run("apply").exits(3).says("host far");
    assert_eq!((world.panes().len(), host.world.panes()), (2, panes.clone()));
    ["logs a", "redeliver a", "stop a"].iter().for_each(|line| drop(world.run(line).exits(3)));

    host.mend();
    wait_until("both have arrived", || world.prompts("near").len() == 2 && host.world.prompts("a").len() == 2);
    assert_eq!(
        (world.prompts("near"), host.world.prompts("a")),
        (vec!["the rest goes on".into(), "to here".into()], vec!["brief".into(), "to there".into()])
    );
    assert_eq!((world.feed().len(), host.world.panes()), (4, panes));

    world.ok("apply").says("host: far -> (unset); fresh");
    assert_eq!(
        (world.prompts("a"), host.world.panes(), files_under(&host.world.state())),
        (vec!["brief".into()], Vec::new(), Vec::new())
    );
}

#[test]
fn a_done_that_is_fetched_late_keeps_its_time() {
    let (host, world) = pair(TWO);
    world.ok("apply");
    host.cut();
    run_there(&host, "a", "done").exits(0);
    // The feed's times are whole seconds.
    std::thread::sleep(std::time::Duration::from_secs(3));
    world.ok("send near 'later'");
    host.mend();
    wait_until("the done has arrived", || world.feed().len() == 2);
    let feed = world.feed();
    assert_eq!(feed[0]["text"], "later");
    assert!(feed[1]["time"].as_str().unwrap() < feed[0]["time"].as_str().unwrap(), "{feed:?}");
}

#[test]
fn a_cut_at_any_step_doubles_nothing() {
    for word in ["new-session", "remain-on-exit", "load-buffer", "set-buffer"] {
        let (host, world) = pair(TWO);
        host.cut_after(word);
        world.run("apply").exits(3);
        host.mend();
        world.ok("apply");
        assert_eq!((host.world.prompts("a"), host.world.panes().len()), (vec!["brief".into()], 1), "{word}");
    }
}

#[test]
fn a_down_that_missed_a_host_finishes_later_or_gives_it_up() {
    let (host, world) = pair(TWO);
    world.ok("apply");
    host.cut();
    world.run("down").exits(3).says("host far").says("--abandon far");
    assert_eq!((world.panes().len(), host.world.panes().len()), (0, 1));
    world.ok("gc --force").says("nothing");
    // More than one look fetches.
    let long = format!("send user --no-wait {}", "x".repeat(100_000));
    (0..45).for_each(|_| drop(run_there(&host, "a", &long).exits(0)));
    run_there(&host, "a", "done").exits(0);
    host.mend();
    world.ok("down").says("is down");
    assert_eq!((world.feed().len(), &world.ok("report --json").json()["agents"][1]["outcome"]), (46, &json!("done")));
    assert_eq!(host.world.panes(), []);

    world.ok("apply");
    host.cut();
    world.run("down --abandon fra").exits(2).says("did you mean `far`");
    world.ok("down --abandon far").says("left running");
    // A host on which nothing was ever started does not hold up a down.
    world.run("apply").exits(3);
    world.ok("down");
    host.mend();
    let panes = host.world.panes();
    world.ok("apply");
    assert_eq!((host.world.panes(), &world.agent("a")["notes"]), (panes, &json!([])));
}

#[test]
fn a_lost_state_folder_or_a_new_address_starts_nobody_again() {
    let (host, world) = pair("[agents.a]\nkind = 'bot'\nhost = 'far'\nprompt = 'EXEC ensemble send user once'");
    world.ok("apply");
    // With no pane here there is no tmux server, and the supervisor runs all the same.
    wait_until("it is fetched", || world.feed().len() == 1);
    world.ok("status");
    let panes = host.world.panes();
    std::fs::rename(world.state(), world.base().join("lost")).unwrap();
    world.ok("apply");
    world.edit("exec = [", "exec = ['env', ");
    assert_eq!(world.ok("apply --json").actions(), ["update hosts.far.exec"]);
    assert_eq!((host.world.panes(), host.world.prompts("a").len(), world.feed().len()), (panes, 1, 0));

    let other = Host::by_exec("far", World::new());
    world.manifest(&format!("[agents.a]\nkind = 'bot'\nhost = 'far'\n{}", other.table));
    world.run("apply").exits(2).says("does not have the team's agents");
    assert_eq!(other.world.panes(), []);
    world.ok("down");
}

#[test]
fn a_run_goes_through_phases_on_two_machines_that_share_a_tmux_server() {
    let world = World::new();
    world.manifest(&format!(
        "[hosts.far]\nexec = ['sh', 'pass-on']\nensemble = {:?}\n[agents.a]\nkind = 'bot'\nhost = 'far'\n[agents.b]\nkind = 'bot'\n[agents.job]\ncommand = 'sleep 999'\n\
         [[phases]]\nname = 'one'\nagents = 'a'\nprompt = 'EXEC ensemble done first'\n\
         [[phases]]\nname = 'two'\nagents = 'b'\nprompt = 'EXEC ensemble done \"after {{{{ results }}}}\"'",
        crate::support::ENSEMBLE
    ));
    world.write("pass-on", "exec \"$@\"");
    world.ok("run --timeout 60s").says("after a: first");
    assert_eq!(world.panes(), []);
}

#[test]
fn a_restart_policy_holds_on_a_host() {
    let (host, world) = pair("[agents.a]\nkind = 'bot'\nhost = 'far'\nrestart = 'always'");
    world.ok("apply");
    crate::support::signal(host.world.panes()[0].pid, nix::sys::signal::Signal::SIGKILL);
    wait_until("it runs again", || host.world.logged("a", "start").len() == 2);
}

#[test]
fn what_is_wrong_with_a_host_is_named() {
    let (host, world) = pair(&format!("{TWO}\ncwd = 'missing'"));
    world.run("doctor").exits(1).says("host far").says("where a runs, does not exist");
    let fault = |script: &str, words: &str| {
        std::fs::remove_file(host.world.base().join("bin/ensemble")).unwrap();
        host.world.program("ensemble", script);
        world.run("plan").exits(3).says(words);
        world.run("doctor").exits(1).says(words);
    };
    fault("exec ensemble-is-not-here", "ensemble cannot be run there");
    fault(r#"echo '@ensemble-host {"protocol": 9, "version": "9.0.0"}'; cat"#, "it has ensemble 9.0.0");
    fault(&format!("PATH=/none exec {} \"$@\"", crate::support::ENSEMBLE), "tmux was not found");

    world.manifest("hosts.x = { ssh = '-oProxyCommand=x' }\nhosts.y = {}\n[agents.a]\ncommand = 'x'\nhost = 'z'\n[agents.b]\ncommand = 'x'\nhost = 'x'\nworktree = true");
    world
        .run("validate")
        .exits(2)
        .says("one destination")
        .says("exactly one of")
        .says("unknown host `z`")
        .says("only the queue's agents have a worktree on a host");
}

#[test]
fn the_monitor_shows_a_remote_screen_and_attach_goes_there() {
    let (host, world) = pair("[agents.job]\nhost = 'far'\ncommand = 'echo words on the far screen; sleep 999'");
    world.ok("apply");
    for command in ["monitor", "attach job"] {
        let pane = world
            .tmux(&format!("new-session -d -P -F '#{{pane_id}}' -x 120 -y 40 {} {command}", crate::support::ENSEMBLE));
        wait_until(command, || world.screen(&pane).contains("words on the far screen"));
    }
    assert_eq!(host.world.tmux("list-clients").lines().count(), 1);
    let monitor = world.panes().remove(0);
    world.tmux(&format!("kill-pane -t {}", monitor.id));
    wait_until("the monitor has ended with its terminal", || !is_alive(monitor.pid));
}

#[test]
fn what_a_launch_has_left_on_a_host_is_ended_though_its_reply_and_its_pane_were_lost() {
    let (host, world) = (Host::by_exec("far", World::new()), World::new());
    let command = "nohup sleep 9999 >/dev/null 2>&1 & echo $! >$HOME/stray; exec sleep 9999";
    world.manifest(&format!("[agents.a]\nhost = 'far'\ncommand = '{command}'\n{}", host.table));
    world.ok("apply");
    let stray = host.world.pid_in("../home/stray");
    host.cut();
    world.run("status").exits(3);
    host.world.tmux("kill-server");
    let ledger = rusqlite::Connection::open(world.state().join("teams/app/ledger.db")).unwrap();
    let lock = std::fs::File::open(world.state().join("teams/app/lock")).unwrap();
    lock.lock().unwrap();
    ledger.execute("UPDATE agents SET record = json_set(record, '$.launch.process', NULL)", []).unwrap();
    drop(lock);
    assert!(is_alive(stray));
    host.mend();
    world.ok("apply");
    assert!(!is_alive(stray) && host.world.panes().len() == 1);
}
