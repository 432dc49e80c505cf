//! A task's way from the queue to the target.

use crate::support::backlog::{TARGET, backlog, critic, tasks};
use crate::support::repository::repository;

const RUN: &str = "run --timeout 100s";

#[test]
fn the_template_lands_its_tasks_with_no_account() {
    let world = repository("");
    world.program("claude", "exit 1");
    world.in_checkout("git rm -q team.toml");
    world.ok("init --template backlog");
    world.ok(RUN).says("3 tasks: 3 landed").says("`ensemble merge`");
    assert_eq!(
        world.in_checkout(&format!("git show {TARGET}:notes/index.txt")),
        "This is index.\nfarewell.txt\ngreeting.txt"
    );
}

#[test]
fn tasks_land_in_their_order_as_one_commit_each_and_leave_the_checkout_alone() {
    let last = "[[tasks]]\nid = 'urgent'\nprompt = 'Hurry'\npriority = 5\n[[tasks]]\nid = 'look'\nprompt = 'Look'\nexpect_changes = false\n";
    let cases =
        "a:*) echo 1 >one; git add one; git commit -qm mine; finish;;\nlook:*) ensemble done 'Nothing to mend';;";
    let world = backlog(1, &(tasks("b<a a") + last), cases);
    world.write("shared", "my own edit");
    assert_eq!(world.plan(), ["create worker-1", "assign b", "assign a", "assign urgent", "assign look"]);
    let ran = world.ok(&format!("{RUN} --json")).json();
    assert_eq!(world.landed_on(TARGET), ["urgent", "a", "b", "look"]);
    assert_eq!(world.in_checkout(&format!("git log --format=%s {TARGET}")), "Look\nDo b\nDo a\nHurry\nfirst");
    assert_eq!(ran["tasks"][3]["commit"], world.in_checkout(&format!("git rev-parse {TARGET}")));
    assert_eq!(
        world.in_checkout("git status --short; git log --format=%s; git branch --list '*/task/*'"),
        "M shared\nfirst"
    );
    assert_eq!(world.logged("worker-1", "start").len(), 4, "each task has a conversation of its own");
    assert_eq!(world.plan(), ["create worker-1"]);
    world.ok("report").says("| urgent | landed | worker-1 | 1 |");
}

#[test]
fn a_rejection_goes_back_to_the_worker_and_what_lands_is_what_was_reviewed() {
    let cases = "a:1) echo draft >a.txt; ensemble done;;\nreview:1) ensemble done --fail 'Too drafty';;\n\
                 review:2) git rev-parse HEAD >$HOME/reviewed; echo mine >stray; echo late >../worker-1/a.txt; ensemble done;;";
    let world = backlog(1, &format!("reviewer = 'critic'\n{}{}", critic(), tasks("a")), cases);
    world.ok(RUN);
    assert!(world.task_prompts("a")[1].contains("critic rejected it: Too drafty"));
    let reviews = world.task_prompts("review");
    assert!(reviews[0].contains("Do a") && reviews[0].contains("+draft") && reviews[1].contains("+a"), "{reviews:?}");
    assert_eq!((world.logged("worker-1", "start").len(), world.logged("critic", "start").len()), (1, 2));
    assert_eq!(world.task("a")["commit"], world.read("../home/reviewed").trim());
    assert_eq!(world.in_checkout(&format!("git show {TARGET}:a.txt")), "a");
    assert_eq!(world.task_states(), ["a landed 2"]);
}

#[test]
fn a_failed_check_and_a_conflict_go_back_to_the_worker() {
    let check = "[merge]\ncheck = '! grep -H broken *.txt shared'\n";
    let cases = "a:1) echo broken >a.txt; ensemble done;;\na:2) echo by a >shared; finish;;\n\
                 b:1) await go; echo by b >shared; finish;;\nb:2) cp shared $HOME/conflict; echo by both >shared; finish;;";
    let world = backlog(2, &(check.to_owned() + &tasks("a b")), cases);
    world.ok("apply");
    world.await_task("a", "landed");
    world.open_gate("go");
    world.await_task("b", "landed");
    assert!(world.task_prompts("a")[1].contains("a.txt:broken"));
    assert!(world.task_prompts("b")[1].contains(&format!("conflicts with {TARGET} in shared")));
    assert!(world.read("../home/conflict").contains("<<<<<<<"));
    assert_eq!(world.in_checkout(&format!("git show {TARGET}:shared; git rev-list --count {TARGET}")), "by both\n3");
}

#[test]
fn a_failed_task_holds_back_only_those_after_it_and_keeps_its_branch() {
    let cases = "a:1) ensemble done;;\na:2) echo half >half; ensemble done --fail 'No idea';;";
    let world = backlog(1, &format!("attempts = 2\n{}", tasks("a b<a c")), cases);
    world.run(&format!("{RUN} --keep")).exits(1).says("No idea").says("waits for a (failed)");
    assert!(world.task_prompts("a")[1].contains("no file has changed"));
    assert_eq!(world.task_states(), ["a failed 2", "b waiting 0", "c landed 1"]);
    assert_eq!(world.in_checkout("git show ensemble/app/task/a:half"), "half");
    let (id, item) = world.await_item("worker-1", "task a has failed");
    assert_eq!(item["choices"], serde_json::json!(["retry", "cancel"]));
    assert_eq!(world.items().len(), 1);
    world.ok(&format!("answer {id} --choice 1"));
    world.await_task("b", "landed");
    assert_eq!(world.landed_on(TARGET), ["c", "a", "b"]);
    assert_eq!(
        world.in_checkout("git show $(git for-each-ref --format='%(refname)' refs/ensemble/saved):half"),
        "half"
    );
}

#[test]
fn a_check_that_fails_on_the_target_is_told_once_and_uses_up_no_attempt() {
    let world = backlog(2, &format!("attempts = 1\n[merge]\ncheck = 'test -e mended'\n{}", tasks("a b")), "");
    world.run(&format!("{RUN} --keep")).exits(1).says("the check fails on the target itself");
    assert_eq!(world.task_states(), ["a landing 1", "b landing 1"]);
    assert_eq!(world.items().len(), 1);
    world.in_checkout("touch mended; git add mended; git commit -qm Mend");
    ["a", "b"].iter().for_each(|id| world.await_task(id, "landed"));
    assert_eq!((world.task_prompts("a").len(), world.items().len()), (1, 0));
}

#[test]
fn a_timeout_uses_up_an_attempt_and_the_last_one_frees_the_worker() {
    let world = backlog(1, &format!("attempts = 1\ntimeout = '4s'\n{}", tasks("a")), "a:*) touch begun; await never;;");
    world.run(&format!("{RUN} --keep")).exits(1).says("timeout of 4s");
    world.edit("'4s'", "'1m'");
    world.ok("apply");
    world.ok("tasks add Next --id b");
    world.await_task("b", "landed");
    assert_eq!(
        world.in_checkout(&format!("git ls-tree --name-only ensemble/app/task/a begun; git ls-tree {TARGET} begun")),
        "begun"
    );
}

#[test]
fn a_reviewer_that_hangs_on_a_cancelled_task_is_ended_at_its_timeout() {
    let more = format!("reviewer = 'critic'\ntimeout = '8s'\n{}stop_timeout = '200ms'\n{}", critic(), tasks("a b"));
    let world = backlog(1, &more, "review:1) await never;;");
    world.ok("apply");
    world.await_prompts("review", 1);
    world.ok("tasks cancel a");
    world.await_task("b", "landed");
}

#[test]
fn setup_is_reused_and_nothing_of_a_task_reaches_the_next() {
    let setup = "[worktree]\nsetup = 'echo x >>$HOME/setups; mkdir -p node_modules; touch node_modules/made'\n";
    let cases = "a:*) mkdir out; touch out/junk loose; echo edit >shared; (setsid sleep 300 </dev/null >/dev/null 2>&1 & echo $! >$HOME/job); \
                 ensemble done --fail;;\nb:*) git status --short --ignored >$HOME/seen; finish;;";
    let world = backlog(1, &format!("attempts = 1\n{setup}{}", tasks("a b")), cases);
    world.run(&format!("{RUN} --keep")).exits(1);
    assert_eq!(world.read("../home/seen"), "!! node_modules/\n");
    assert_eq!(world.read("../home/setups"), "x\n");
    assert!(!crate::support::is_alive(world.read("../home/job").trim().parse().unwrap()));
    assert!(crate::support::files_under(&world.state()).iter().any(|file| file.ends_with("out/junk")), "it is kept");
}

#[test]
fn an_edit_reaches_a_task_in_work_and_is_only_reported_for_a_landed_one() {
    let world = backlog(2, &tasks("a b c"), "b:1|c:1) echo begun >$task.part;;\nc:*) ;;");
    world.ok("apply");
    world.await_task("a", "landed");
    ["b", "c"].iter().for_each(|id| world.await_prompts(id, 1));
    world.edit("Do a", "Do a well");
    world.edit("Do b", "Do b well");
    world.edit(&tasks("c"), "");
    assert_eq!(world.plan(), ["update a", "deliver b", "cancel c"]);
    world.ok("apply").says("is not run again");
    world.await_task("b", "landed");
    assert!(world.task_prompts("b")[1].contains("Do b well"));
    assert_eq!(world.task_states(), ["a landed 1", "b landed 1", "c cancelled 1"]);
    assert_eq!(world.task_prompts("a").len(), 1);
    crate::support::wait_until("its work is on its branch", || {
        !world.in_checkout("git ls-tree ensemble/app/task/c c.part").is_empty()
    });
}

#[test]
fn tasks_are_added_cancelled_and_run_again_by_hand() {
    let world = backlog(1, "", "slow:1) ;;\nfirst:2) echo again >first.txt; ensemble done;;");
    world.ok("tasks add 'The first' --id first").says("`ensemble run` starts the team");
    world.run("tasks add Another --id first").exits(2).says("already");
    world.run("tasks add Another --after frist").exits(2).says("`first`");
    world.run("tasks add Another --id ../x").exits(2).says("no task's id");
    world.run("tasks add ' '").exits(2).says("no text");
    world.ok("apply");
    world.ok("tasks add Slow --id slow --after first");
    world.await_prompts("slow", 1);
    world.ok("status").says("2 tasks: 1 working, 1 landed");
    assert_eq!(
        (&world.agent("worker-1")["task"], world.ok("status --json").json()["drift"].to_string()),
        (&"slow".into(), "[]".into())
    );
    world.run("tasks retry slow").exits(2).says("in work");
    world.run("tasks cancel first").exits(2).says("too late");
    world.work_like("slow:*) ;;\nfirst:2) echo again >first.txt; ensemble done;;");
    world.ok("tasks cancel slow");
    world.ok("tasks retry first");
    world.await_task("first", "landed");
    assert_eq!(world.landed_on(TARGET), ["first", "first"]);
    assert_eq!(world.task("slow")["state"], "cancelled");
}

#[test]
fn a_target_that_is_checked_out_takes_tasks_by_the_rules_of_merge() {
    let world = backlog(1, &format!("into = 'main'\n{}", tasks("a b<a")), "");
    world.write("b.txt", "mine");
    world.ok("apply");
    world.await_task("a", "landed");
    crate::support::wait_until("b is held up", || {
        world.task("b")["reason"].as_str().is_some_and(|why| why.contains("b.txt"))
    });
    assert_eq!([world.read("a.txt"), world.read("b.txt")], ["a\n", "mine"]);
    world.in_checkout("rm b.txt");
    world.await_task("b", "landed");
    assert_eq!(world.task_states(), ["a landed 1", "b landed 1"]);
}

#[test]
fn an_idle_queue_sends_nothing() {
    let world = backlog(1, &format!("reviewer = 'critic'\n{}prompt = 'Be strict'\n", critic()), "");
    world.ok(RUN).says("no tasks");
    assert!(world.prompts("worker-1").is_empty() && world.prompts("critic").is_empty());
    world.ok("tasks add Something");
    world.ok(RUN);
    assert!(world.task_prompts("review")[0].contains("Be strict"));
}
