//! `[[phases]]`, `phase`, trace panes and `sweep`.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{ENSEMBLE, World, signal, wait_until};

const LOOP: &str = "[defaults]\nkind = 'bot'\n[agents.lead]\n[agents.worker]\nprompt = 'brief'\ntrace = 'logs/w.log'\n[agents.critic]\n\
    [[phases]]\nname = 'build'\nagents = ['worker']\nprompt = 'build <{{ results }}>'\n\
    [[phases]]\nname = 'review'\nagents = ['critic']\nprompt = '{{ agent }} reviews <{{ results.build }}>'\non_fail = 'build'\nmax_rounds = 2\n";

fn team(manifest: &str) -> World {
    let world = World::new();
    world.manifest(manifest);
    world.ok("apply");
    world
}

fn running(world: &World) -> Vec<String> {
    let status = world.ok("status --json").json();
    let with_pane = status["agents"].as_array().unwrap().iter().filter(|agent| !agent["pane"].is_null());
    with_pane.map(|agent| agent["name"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn reaches(world: &World, phase: &str, round: u32, state: &str) {
    wait_until(&format!("phase {phase} {round} is {state}"), || {
        let now = world.ok("phase --json").json();
        now["phase"] == phase && now["round"] == round && now["state"] == state
    });
}

/// Says `done` once the agent has taken this many prompts.
#[track_caller]
fn finish(world: &World, agent: &str, prompts: usize, words: &str) {
    wait_until(&format!("{agent} has {prompts} prompts"), || world.prompts(agent).len() == prompts);
    world.run_as(agent, &format!("done {words}")).exits(0);
}

#[test]
fn a_review_loop_closes_resumes_and_carries_results_until_its_rounds_are_used_up() {
    let world = team(LOOP);
    assert_eq!(running(&world), ["lead", "worker", "worker-trace"]);
    assert!(world.plan().is_empty() && world.prompts("worker") == ["brief", "build <>"]);
    let lead = world.pane("lead").pid;
    finish(&world, "worker", 2, "v1");
    finish(&world, "critic", 1, "--fail bad");
    finish(&world, "worker", 3, "v2");
    wait_until("only the critic is left", || running(&world) == ["lead", "critic"] && world.panes().len() == 2);
    finish(&world, "critic", 2, "--fail worse");
    reaches(&world, "review", 2, "stopped");
    assert_eq!(world.prompts("worker"), ["brief", "build <>", "build <critic (failed): bad>"]);
    assert_eq!(world.prompts("critic"), ["critic reviews <worker: v1>", "critic reviews <worker: v2>"]);
    assert_eq!(world.logged("worker", "start")[1][0], "--resume");
    assert!(world.pane("lead").pid == lead && world.plan().is_empty());
    world.ok("status").says("max_rounds");
    world.ok("feed").says("phase review, round 1 (build passed); closes worker, worker-trace");
}

#[test]
fn a_run_ends_after_the_last_phase_and_a_failed_check_goes_back_with_its_output() {
    let world = World::new();
    world.manifest(
        "[agents.a]\nkind = 'bot'\n[agents.job]\ncommand = 'echo ran >>job'\n[agents.idle]\nkind = 'bot'\n\
         [[phases]]\nname = 'one'\nagents = ['a']\nprompt = '''{{ results }}\nEXEC echo x >>tries; ensemble done'''\n\
         check = 'echo tries: $(wc -l <tries); test $(wc -l <tries) = {{ task }}'\non_fail = 'one'\nmax_rounds = 2\n\
         [[phases]]\nname = 'two'\nagents = ['job']",
    );
    world.ok("run --task 2").says("phase two, round 1: complete");
    assert!(world.prompts("a")[1].contains("tries: 1") && world.read("job") == "ran\n" && world.panes().is_empty());
    world.run("run --task 0").exits(1).says("max_rounds");
    world.edit("max_rounds = 2", "max_rounds = 2\non_exhausted = 'next'");
    world.ok("run --task 0");
    assert_eq!((world.read("tries").lines().count(), world.read("job").lines().count()), (6, 2));
}

#[test]
fn a_timeout_fails_a_phase_and_ends_its_check() {
    let world = team(
        "[agents.a]\nkind = 'bot'\n[agents.b]\nkind = 'bot'\n[[phases]]\nname = 'one'\nagents = ['a']\nprompt = 'WORK'\ntimeout = '1s'\non_fail = 'two'\n\
         [[phases]]\nname = 'two'\nagents = ['b']\nprompt = '''{{ results }}\nEXEC ensemble done'''\ncheck = 'echo $$ >pid; sleep 100'\ntimeout = '4s'",
    );
    let check = world.pid_in("pid");
    reaches(&world, "two", 1, "stopped");
    assert!(world.prompts("b")[0].contains("timeout of 1s"));
    wait_until("the check and a have ended", || !crate::support::is_alive(check) && running(&world) == ["b"]);
}

#[test]
fn phase_moves_by_hand_but_loses_no_work() {
    let world = team(LOOP);
    world.ok("phase").says("waiting for worker");
    let planned = world.ok("phase next --dry-run --json").actions();
    assert!(
        ["update phase", "create critic", "deliver critic", "kill worker", "kill worker-trace"]
            .iter()
            .all(|action| planned.contains(&action.to_string())),
        "{planned:?}"
    );
    world.run("phase reveiw").exits(2).says("did you mean `review`");
    world.run("start critic").exits(2).says("no place in phase build");
    world.ok("send worker WORK");
    world.run("phase next").exits(3).says("in a turn");
    assert_eq!(world.ok("status --json").json()["phase"], "build");
    world.ok("phase next --force");
    assert!(running(&world) == ["lead", "critic"] && world.prompts("critic").len() == 1);
    world.ok("phase next");
    reaches(&world, "review", 1, "complete");
    world.ok("phase build");
    assert_eq!(world.prompts("worker").len(), 4);
}

#[test]
fn an_edit_of_any_phase_shows_in_the_plan() {
    let world = team(LOOP);
    world.write("old.toml", world.read("team.toml"));
    assert!(world.ok("plan --against old.toml --json").actions().is_empty());
    world.edit("max_rounds = 2", "max_rounds = 2\ncheck = 'true'");
    world.edit("[agents.critic]", "[agents.critic]\nargs = ['-x']");
    world.edit("build <", "make <");
    let expected = ["deliver worker", "update critic", "update phases.build.prompt", "update phases.review.check"];
    assert_eq!(world.ok("plan --against old.toml --json").actions(), expected);
    assert_eq!(world.ok("apply --json").actions(), expected);
    assert_eq!(world.prompts("worker")[2], "make <>");
}

#[test]
fn a_lost_ledger_or_a_resume_keeps_the_phase() {
    let world = team(LOOP);
    world.ok("phase next");
    world.ok("down");
    world.ok("apply --resume");
    assert!(running(&world) == ["lead", "critic"] && world.prompts("critic").len() == 2);
    let panes = world.panes();
    for file in ["ledger.db", "ledger.db-wal", "ledger.db-shm"] {
        let _ = std::fs::remove_file(world.state().join("teams/app").join(file));
    }
    world.ok("apply");
    reaches(&world, "review", 1, "running");
    assert!(world.panes() == panes && world.prompts("critic").len() == 2);
}

#[test]
fn a_supervisor_killed_at_any_point_neither_skips_nor_repeats_a_phase() {
    const PHASES: usize = 24;
    let phase = |n: usize| {
        format!(
            "[[phases]]\nname = 'p{n}'\nagents = ['a{}']\nprompt = 'p{n}'\n{}",
            n % 2,
            if n.is_multiple_of(3) { "check = 'true'\n" } else { "" }
        )
    };
    let world = team(&format!(
        "[agents.a0]\nkind = 'bot'\n[agents.a1]\nkind = 'bot'\n{}",
        (0..PHASES).map(phase).collect::<String>()
    ));
    for n in 0..PHASES {
        let agent = format!("a{}", n % 2);
        wait_until("it has its prompt", || world.run("phase").code == 0 && world.prompts(&agent).len() > n / 2);
        let supervisor = world.ok("status --json").json()["supervisor"]["pid"].as_i64().unwrap();
        world.run_as(&agent, "done").exits(0);
        std::thread::sleep(std::time::Duration::from_millis((n * n) as u64 / 2));
        signal(supervisor as i32, Signal::SIGKILL);
    }
    reaches(&world, &format!("p{}", PHASES - 1), 1, "complete");
    for agent in 0..2 {
        assert_eq!(
            world.prompts(&format!("a{agent}")),
            (agent..PHASES).step_by(2).map(|n| format!("p{n}")).collect::<Vec<_>>()
        );
    }
    assert_eq!(world.panes().len(), 1);
}

#[test]
fn bad_phases_are_refused_with_their_places() {
    let world = World::new();
    world.manifest(
        &LOOP
            .replace("['critic']", "['crtic']")
            .replace("on_fail = 'build'", "on_fail = 'biuld'")
            .replace("results.build", "results.none"),
    );
    world
        .run("apply")
        .exits(2)
        .says("did you mean `critic`")
        .says("did you mean `build`")
        .says("unknown phase `none`")
        .says("team.toml:");
    assert!(world.panes().is_empty());
}

#[test]
fn a_trace_pane_follows_a_later_file_beside_its_agent_and_goes_with_it() {
    let world = team(
        "[agents.a]\nkind = 'bot'\ntrace = 'my logs/a.log'\n[agents.b]\ncommand = 'cat'\n[windows.w]\ncolumns = ['b', 'a']",
    );
    let (agent, trace) = (world.pane("a"), world.pane("a-trace"));
    assert!(agent.window == trace.window && agent.rect[0] == trace.rect[0]);
    world.write("my logs/a.log", "a late line\n");
    wait_until("it shows", || world.screen(&trace.id).contains("a late line"));
    world.ok("stop a");
    assert!(running(&world) == ["b"] && world.plan().is_empty());
    world.ok("start a");
    assert_eq!(running(&world), ["a", "a-trace", "b"]);
}

fn helper(world: &World, session: &str, title: &str) -> String {
    let pane = world.tmux(&format!("new-window -d -P -F '#{{pane_id}}' -t ={session}: cat"));
    world.tmux(&format!("select-pane -t {pane} -T '{title}'"));
    pane
}

#[test]
fn sweep_closes_only_matching_unowned_panes_of_the_callers_session() {
    let mut world = team("[agents.log-own]\ncommand = 'cat'");
    world.tmux("new-session -d -s other cat");
    let [own, doomed, _, _] = [("app", "log-me"), ("app", "log-a/b c"), ("app", "my log-"), ("other", "log-far")]
        .map(|(session, title)| helper(&world, session, title));
    let before = world.panes().len();
    assert_eq!(world.ok("sweep --title 'log-*'").out, "");
    let server = world.tmux("display -p '#{socket_path},#{pid},0'");
    world.set("TMUX", &server);
    world.set("TMUX_PANE", "%99");
    assert_eq!(world.ok("sweep --title '*'").out, "");
    world.set("TMUX_PANE", &own);
    assert_eq!(world.ok("sweep --title 'log-*' --list").out, format!("{doomed}\tlog-a/b c\n"));
    assert_eq!(world.panes().len(), before);
    world.ok("sweep --title 'log-*'");
    assert!(world.panes().len() == before - 1 && world.panes().iter().all(|pane| pane.id != doomed));
    world.run("sweep --title '[a'").exits(2);
}

#[test]
fn the_manifest_sweeps_at_a_change_of_phase_and_at_down() {
    let world = team(&format!("{LOOP}[sweep]\ntitles = ['tmp-*']"));
    let exists = |pane: &str| world.panes().iter().any(|own| own.id == pane);
    let (first, kept) = (helper(&world, "app", "tmp-1"), helper(&world, "app", "mine"));
    assert!(world.ok("apply --json").actions().is_empty() && exists(&first));
    world.ok("phase next --dry-run").says("titled tmp-1");
    finish(&world, "worker", 2, "");
    wait_until("it is swept", || !exists(&first));
    let second = helper(&world, "app", "tmp-2");
    assert!(
        world.ok("down --dry-run --json").json()["actions"]
            .as_array()
            .unwrap()
            .iter()
            .any(|action| action["key"] == json!("sweep.titles"))
    );
    world.ok("down --force");
    assert!(!exists(&second) && exists(&kept));
}

#[test]
fn down_from_inside_the_teams_own_pane_finishes_the_job() {
    let world = team(&format!(
        "[agents.a]\ncommand = 'until [ -e go ]; do sleep 0.02; done; {ENSEMBLE} down; cat'\n[agents.b]\ncommand = 'cat'"
    ));
    world.write("go", "");
    wait_until("it is down", || world.ok("status --json").json()["up"] == false && world.panes().is_empty());
}

#[test]
fn a_renamed_phase_goes_on_and_a_removed_one_gives_way_to_the_next() {
    let world = team(&format!("{LOOP}[[phases]]\nname = 'ship'\nagents = ['critic']\n"));
    world.ok("phase next");
    world.edit("'review'", "'inspect'");
    world.ok("apply");
    reaches(&world, "inspect", 1, "running");
    assert!(world.prompts("critic").len() == 1 && running(&world) == ["lead", "critic"]);
    let text = world.read("team.toml");
    world.edit(&text[text.find("name = 'inspect'").unwrap()..text.find("name = 'ship'").unwrap()], "");
    world.ok("apply");
    reaches(&world, "ship", 1, "running");
}

/// Each run of the check adds a line to `runs`, and ends once `go` exists.
fn checking() -> World {
    let check = "check = 'echo >>runs; until [ -e go ]; do sleep 0.02; done; test ! -e broken'";
    let world = team(&LOOP.replace("agents = ['worker']", &format!("agents = ['worker']\n{check}")));
    finish(&world, "worker", 2, "v1");
    wait_until("the check runs", || world.read("runs") == "\n");
    world
}

#[test]
fn a_check_does_not_count_if_a_turn_begins_during_it() {
    let world = checking();
    world.ok("send worker WORK");
    world.write("go", "");
    reaches(&world, "build", 1, "running");
    assert_eq!(world.agent("worker")["state"], "working");
    world.release("worker");
    wait_until("the critic has the result", || world.prompts("critic") == ["critic reviews <worker: v1>"]);
    assert_eq!(world.read("runs"), "\n\n");
}

#[test]
fn a_failure_that_is_said_during_the_check_fails_the_phase() {
    let world = checking();
    world.run_as("lead", "send worker 'EXEC ensemble done --fail broke; touch go'").exits(0);
    reaches(&world, "build", 1, "stopped");
    assert!(!world.ok("feed").out.contains("passed"));
}

#[test]
fn after_a_lost_ledger_an_old_checks_status_is_not_the_new_ones() {
    let world = team("[agents.a]\nkind = 'bot'\n[[phases]]\nname = 'one'\nagents = 'a'\ncheck = 'test ! -e broken'");
    finish(&world, "a", 0, "v1");
    reaches(&world, "one", 1, "complete");
    world.shell(&world.state().join("teams/app"), "rm ledger.db*");
    world.write("broken", "");
    world.ok("apply");
    finish(&world, "a", 0, "v2");
    reaches(&world, "one", 1, "stopped");
}

const JOBS: &str = "task = 'job one'\n[defaults]\nkind = 'bot'\n[agents.worker]\n[agents.critic]\n\
    [[phases]]\nname = 'build'\nagents = ['worker']\nprompt = 'do {{ task }} <{{ results }}>'\n\
    [[phases]]\nname = 'review'\nagents = ['critic']\nprompt = 'review {{ task }}'\n";

#[test]
fn a_new_task_begins_the_phases_again_once_they_are_complete() {
    let world = team(JOBS);
    finish(&world, "worker", 1, "v1");
    finish(&world, "critic", 1, "good");
    reaches(&world, "review", 1, "complete");
    world.ok("apply --task 'job one'").says("No changes");

    world.ok("plan --task 'job two'").says("phase build, round 1 (the task is new");
    world.ok("apply --task 'job two'");
    assert_eq!(world.prompts("worker"), ["do job one <>", "do job two <>"]);
    world.ok("apply --task 'job two'").says("No changes");
    finish(&world, "worker", 2, "v2");
    finish(&world, "critic", 2, "good");
    reaches(&world, "review", 1, "complete");
    world.ok("apply --task 'job two'").says("No changes");
    world.edit("review {{", "judge {{");
    world.ok("apply").says("`ensemble phase build` begins them again");
    assert_eq!(world.prompts("critic"), ["review job one", "review job two"]);
}

#[test]
fn a_task_edited_in_the_file_begins_stopped_phases_again_and_only_prompts_running_ones() {
    let world = team(JOBS);
    finish(&world, "worker", 1, "v1");
    wait_until("the critic has its prompt", || world.prompts("critic").len() == 1);
    world.edit("job one", "job 1");
    world.ok("apply");
    finish(&world, "critic", 2, "--fail bad");
    reaches(&world, "review", 1, "stopped");
    assert!(world.plan().is_empty());

    world.edit("job 1", "job two");
    world.ok("status").says("the task is new").says("critic");
    world.ok("apply");
    assert_eq!(world.prompts("worker"), ["do job one <>", "do job two <>"]);
}
