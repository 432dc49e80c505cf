//! Each task lands exactly once, whatever is killed or lost, and wherever its worker is.

use std::fs;

use nix::sys::signal::Signal;

use crate::support::backlog::{TARGET, backlog, tasks};
use crate::support::host::Host;
use crate::support::{Ran, World, bot_program, files_under, is_alive, setting, signal, wait_until};

const RUN: &str = "run --timeout 100s";

#[test]
fn what_has_landed_runs_no_more_without_the_state_folder_after_a_squash_or_in_a_clone() {
    let world = backlog(1, &format!("[merge]\nstrategy = 'squash'\n{}", tasks("a b")), "");
    world.ok(RUN);
    let is_all_landed = |world: &World| assert_eq!(world.plan(), ["create worker-1"]);
    fs::remove_dir_all(world.state()).unwrap();
    is_all_landed(&world);
    let clone = World::new();
    clone.in_checkout(&format!("git clone -q {} .", world.dir.display()));
    is_all_landed(&clone);
    world.ok(RUN);
    world.ok("merge");
    assert_eq!(world.in_checkout("git rev-list --count main"), "2");
    world.in_checkout(&format!("git branch -D {TARGET}"));
    fs::remove_dir_all(world.state()).unwrap();
    is_all_landed(&world);
    assert_eq!(world.ok("plan --name other --json").actions(), ["create worker-1"], "ids belong to the repository");
    assert_eq!(world.task_prompts("a").len(), 1);
}

#[test]
fn a_clone_in_a_folder_of_another_name_asks_for_the_teams_name_before_it_runs_a_landed_task() {
    let world = backlog(1, &tasks("a b"), "");
    world.ok(RUN);
    let mut clone = World::new();
    clone.in_checkout(&format!("git clone -q {} ../copy", world.dir.display()));
    clone.dir.set_file_name("copy");
    for command in ["plan", "apply", RUN] {
        clone.run(command).exits(2).says(&format!("origin/{TARGET} has already landed 2 tasks")).says("--name app");
    }
    assert_eq!(clone.ok("plan --name app --json").actions(), ["create worker-1"]);
    assert_eq!(clone.ok("plan --name copy --json").actions().len(), 3);
    clone.edit("id = 'a'", "id = 'c'");
    clone.edit("id = 'b'", "id = 'd'");
    assert_eq!(clone.plan().len(), 3, "other tasks are another backlog");
}

#[test]
fn run_goes_on_after_a_reboot_or_the_loss_of_the_state_folder() {
    let reboot = |world: &World| drop(world.tmux("kill-server"));
    let lose_state = |world: &World| wait_until("it is gone", || fs::remove_dir_all(world.state()).is_ok());
    for fault in [&reboot as &dyn Fn(&World), &lose_state] {
        let world = backlog(1, &tasks("a b<a c<b"), "b:1) echo half >half;;");
        let mut run = world.spawn(RUN);
        world.await_prompts("b", 1);
        world.await_state("worker-1", "waiting");
        run.kill().and_then(|()| run.wait()).unwrap();
        fault(&world);
        world.ok(RUN);
        assert_eq!(
            (world.landed_on(TARGET), world.task_prompts("a").len()),
            (vec!["a".into(), "b".into(), "c".into()], 1)
        );
    }
}

#[test]
fn a_supervisor_whose_folder_was_made_anew_gives_way_to_the_new_one() {
    let world = backlog(1, &tasks("a"), "a:*) ;;");
    world.ok("apply");
    world.await_prompts("a", 1);
    let old = world.ok("status --json").json()["supervisor"]["pid"].as_i64().unwrap() as i32;
    signal(old, Signal::SIGSTOP);
    wait_until("it is gone", || fs::remove_dir_all(world.state()).is_ok());
    world.ok("apply --force");
    world.await_prompts("a", 2);
    signal(old, Signal::SIGCONT);
    wait_until("it has ended", || !is_alive(old));
}

#[test]
fn a_supervisor_that_dies_right_after_the_swap_lands_nothing_twice() {
    let world = backlog(1, &tasks("a b"), "a:*) await go; finish;;");
    world.ok("apply");
    world.await_prompts("a", 1);
    let supervisor = &world.ok("status --json").json()["supervisor"]["pid"];
    let hook = format!("[ $1 = committed ] && grep -q {TARGET} && rm $0 && kill -9 {supervisor}; exit 0");
    fs::rename(world.program("hook", &hook), world.dir.join(".git/hooks/reference-transaction")).unwrap();
    world.open_gate("go");
    world.await_task("b", "landed");
    assert!(!world.dir.join(".git/hooks/reference-transaction").exists(), "it was killed");
    assert_eq!((world.landed_on(TARGET), world.task_prompts("a").len()), (vec!["a".into(), "b".into()], 1));
}

#[test]
fn a_target_that_moves_during_the_check_is_checked_again() {
    let moves = format!("git update-ref refs/heads/{TARGET} $(git commit-tree -p {TARGET} -m Other {TARGET}^{{tree}})");
    let check = format!("[merge]\ncheck = 'test -e $HOME/checked || {moves}; git rev-parse HEAD >>$HOME/checked'\n");
    let world = backlog(1, &(check + &tasks("a")), "");
    world.ok(RUN);
    assert_eq!(world.in_checkout(&format!("git log --format=%s {TARGET}")), "Do a\nOther\nfirst");
    assert_eq!(world.task("a")["commit"], world.read("../home/checked").lines().last().unwrap());
}

#[test]
fn a_worker_on_a_host_lands_tasks_and_its_failed_work_comes_home() {
    let host = Host::by_exec("far", World::new());
    let world = backlog(1, &format!("attempts = 1\n{}{}", host.table, tasks("a b<a c<b")), "");
    world.edit("count = 1", "count = 1\nhost = 'far'");
    host.world.work_like("b:*) await go; cp a.txt copy; finish;;\nc:*) echo half >half; ensemble done --fail;;");
    world.ok("apply");
    host.world.await_prompts("b", 1);
    host.cut();
    host.world.open_gate("go");
    host.mend();
    world.await_task("c", "failed");
    world.ok("down --timeout 30s");
    assert_eq!(world.landed_on(TARGET), ["a", "b"]);
    assert_eq!(world.in_checkout(&format!("git show {TARGET}:copy ensemble/app/task/c:half")), "a\nhalf");
}

#[test]
fn a_task_that_lands_while_its_host_is_away_leaves_nothing_there() {
    let host = Host::by_exec("far", World::new());
    let check = "[merge]\ncheck = 'echo $$ >$HOME/check; until test -e $HOME/go; do sleep 0.02; done'\n";
    let world = backlog(1, &format!("{check}{}{}", host.table, tasks("a b<a")), "");
    world.edit("count = 1", "count = 1\nhost = 'far'");
    host.world.work_like("");
    let run = world.spawn(RUN);
    world.pid_in("../home/check");
    host.cut();
    world.open_gate("go");
    world.await_task("a", "landed");
    world.run("status").exits(3);
    host.mend();
    Ran::from(run.wait_with_output().unwrap()).exits(0);
    assert_eq!((world.landed_on(TARGET).len(), files_under(&host.world.state())), (2, Vec::new()));
}

#[test]
fn a_branch_that_is_left_on_a_host_stays_only_if_it_has_a_commit_of_its_own() {
    let own = "$(git -c user.name=a -c user.email=a@localhost commit-tree -m own $sent^{tree} -p $sent)";
    for (tip, stays) in [("$sent", false), (own, true)] {
        let host = Host::by_exec("far", World::new());
        let world = backlog(1, &format!("{}{}", host.table, tasks("a")), "");
        world.edit("count = 1", "count = 1\nhost = 'far'");
        host.world.work_like("");
        world.ok("apply");
        world.await_task("a", "landed");
        let script =
            format!("cd guests/*/teams/app/repository; sent=refs/ensemble/received/app; git branch left {tip}");
        host.world.shell(&host.world.state(), &script);
        world.ok("down --timeout 30s");
        assert_eq!(!files_under(&host.world.state()).is_empty(), stays, "{tip}");
    }
}

/// `BACKLOG_TASKS` and `BACKLOG_SEED` vary it.
#[test]
fn tasks_land_once_each_under_random_kills() {
    let (count, mut random) = (setting("BACKLOG_TASKS", 30), fastrand::Rng::with_seed(setting("BACKLOG_SEED", 1)));
    let id = |number: u64| if number % 5 == 4 { format!("t{number}<t{}", number - 1) } else { format!("t{number}") };
    let ids: Vec<String> = (0..count).map(id).collect();
    // Running a task that has landed, or one without what it waited for, leaves a mark.
    let cases = format!(
        "t*) git cat-file -e {TARGET}:$task.txt && ! echo \"$PROMPT\" | grep -q restarted && touch $HOME/again.$task\n\
         n=${{task#t}}; [ $((n % 5)) != 4 ] || [ -e t$((n - 1)).txt ] || touch $HOME/again.early\nfinish;;"
    );
    let world = backlog(4, &format!("[merge]\ncheck = 'test -e shared'\n{}", tasks(&ids.join(" "))), &cases);
    let (mut run, mut kills, mut progress) = (world.spawn("run"), 0, (0, std::time::Instant::now()));
    loop {
        std::thread::sleep(std::time::Duration::from_millis(random.u64(50..600)));
        let status = world.run("status --json");
        let status = serde_json::from_str::<serde_json::Value>(&status.out).unwrap_or_default();
        let landed = status["task_counts"]["landed"].as_u64().unwrap_or(progress.0);
        progress = if landed > progress.0 { (landed, std::time::Instant::now()) } else { progress };
        assert!(progress.1.elapsed().as_secs() < 90, "nothing lands: {}", world.run("status").out);
        match run.try_wait().unwrap() {
            Some(exit) if exit.success() => break,
            Some(_) => run = world.spawn("run"),
            None if landed + 8 > count => {}
            None => {
                let victim = match random.u8(0..10) {
                    0 => Some(run.id().into()),
                    1..4 => status["agents"][random.usize(0..4)]["pid"].as_i64(),
                    _ => status["supervisor"]["pid"].as_i64(),
                };
                let kill = |pid| nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid as i32), Signal::SIGKILL);
                kills += u64::from(victim.is_some_and(|pid| kill(pid).is_ok()));
            }
        }
    }
    let mut landed = world.landed_on(TARGET);
    landed.sort_by_key(|id| id[1..].parse::<u64>().unwrap());
    assert_eq!(landed, (0..count).map(|number| format!("t{number}")).collect::<Vec<_>>());
    assert_eq!(
        world.in_checkout(&format!("git log --format= --name-only main..{TARGET}")).lines().count() as u64,
        count
    );
    assert_eq!(world.shell(&world.home, "ls | grep again || true"), "");
    assert!(kills > 0, "only {kills} kills");
    println!("{count} tasks, {kills} kills");
}

#[test]
fn run_ends_with_the_cause_when_a_workers_program_stays_missing_and_apply_goes_on() {
    let world = backlog(1, &tasks("a b<a"), "a:*) mv $HOME/program $HOME/moved; finish;;");
    let program = world.home.join("program");
    std::os::unix::fs::symlink(bot_program(), &program).unwrap();
    world.edit(bot_program().to_str().unwrap(), program.to_str().unwrap());
    world.run(&format!("{RUN} --keep")).exits(1).says("worker-1 could not be started");
    world.run("inbox").says("it could not be started: its program");
    fs::rename(world.home.join("moved"), program).unwrap();
    world.ok("apply");
    world.await_task("b", "landed");
}
