//! The backlog beside what users and agents do with git.

use crate::support::backlog::{TARGET, backlog, critic, tasks};

const RUN: &str = "run --timeout 100s";

#[test]
fn a_rerun_stays_on_the_target_when_that_takes_in_its_base() {
    let world = backlog(1, &tasks("a"), "a:2) echo again >a.txt; ensemble done;;");
    for line in [RUN, "merge", "tasks retry a", RUN] {
        world.ok(line);
    }
    world.in_checkout("touch mine; git add mine; git commit -qm Mine");
    world.ok(RUN);
    assert_eq!(world.in_checkout(&format!("git show {TARGET}:a.txt {TARGET}:mine")), "again");
}

#[test]
fn picking_a_task_onto_the_base_takes_nothing_out_of_the_target() {
    let world = backlog(1, &format!("into = 'nightly'\n{}", tasks("a")), "");
    world.in_checkout("git switch -qc nightly; echo kept >mine; git add mine; git commit -qm Mine; git switch -q main");
    world.ok(RUN);
    world.in_checkout("git cherry-pick nightly");
    world.ok(RUN);
    assert_eq!(world.in_checkout("git merge-base --is-ancestor main nightly; git show nightly:mine"), "kept");
}

#[test]
fn what_the_base_has_dropped_leaves_the_target_and_its_tasks_stay() {
    for leave in ["git switch -q main", "git reset -q --hard main"] {
        let world = backlog(1, &tasks("a"), "");
        world.in_checkout("git switch -qc feature; touch key; git add key; git commit -qm Oops");
        world.ok(RUN);
        world.in_checkout(leave);
        world.ok("tasks add Next --id b");
        world.ok(RUN);
        assert_eq!(
            world.in_checkout(&format!("git log --format=%s {TARGET}; git ls-tree {TARGET} key")),
            "Next\nDo a\nfirst"
        );
        assert_eq!(world.task_prompts("a").len(), 1);
    }
}

#[test]
fn a_landing_that_is_repeated_after_a_kill_leaves_the_checkout_clean() {
    let hook =
        "[merge]\non_landed = 'if [ -e $HOME/pid ]; then pid=$(cat $HOME/pid); rm $HOME/pid; kill -9 $pid; fi'\n";
    let world = backlog(1, &format!("into = 'main'\n{hook}{}", tasks("a b")), "a:*) await go; finish;;");
    world.ok("apply");
    world.await_prompts("a", 1);
    world.write(world.home.join("pid"), world.ok("status --json").json()["supervisor"]["pid"].to_string());
    world.open_gate("go");
    world.await_task("b", "landed");
    assert!(!world.home.join("pid").exists(), "it was killed");
    assert_eq!(world.in_checkout("git status --short; cat a.txt"), "a");
}

#[test]
fn no_branch_that_a_worker_switches_to_is_moved() {
    let cases = format!(
        "a:*) git switch -q {TARGET}; finish;;\nb:*) git switch -q develop; finish;;\n\
         c:*) git checkout -q --orphan nowhere; finish;;\nd:*) git switch -qc own; finish;;"
    );
    let world = backlog(1, &format!("attempts = 1\n{}", tasks("a b c d")), &cases);
    world.in_checkout("git branch develop");
    world.run(RUN).exits(1).says("has left the task's branch");
    assert_eq!(world.task_states(), ["a landed 1", "b failed 1", "c failed 1", "d landed 1"]);
    assert_eq!(
        world.in_checkout(&format!("git log --format=%s {TARGET}; git log --format=%s develop")),
        "Do d\nDo a\nfirst\nfirst"
    );
}

#[test]
fn a_file_that_git_was_told_to_overlook_is_back_for_the_next_task() {
    let cases = "a:*) git update-index --skip-worktree shared; echo mine >shared; ensemble done --fail;;\nb:*) cp shared $HOME/seen; finish;;";
    let world = backlog(1, &format!("attempts = 1\n{}", tasks("a b")), cases);
    world.run(RUN).exits(1);
    assert_eq!(world.read("../home/seen"), "1\n2\n3\n");
}

#[test]
fn a_commit_in_a_submodule_is_reviewed_and_checked() {
    let cases = "a:*) echo new >lib/file; git -C lib commit -qam New; ensemble done;;\nreview:*) cp lib/file $HOME/seen; ensemble done;;";
    let more = format!("reviewer = 'critic'\n{}[merge]\ncheck = 'grep new lib/file'\n{}", critic(), tasks("a"));
    let world = backlog(1, &more, cases);
    world.in_checkout(
        "git init -q ../lib; echo old >../lib/file; git -C ../lib add .; git -C ../lib commit -qm Old\n\
         git -c protocol.file.allow=always submodule add -q ../lib lib; git commit -qm Lib",
    );
    world.ok(RUN);
    assert_eq!(world.read("../home/seen"), "new\n");
}

#[test]
fn a_long_secret_in_a_diff_reaches_no_reviewer() {
    let secret: String = (0..80).map(|number| format!("k{number:03}")).collect();
    let world = backlog(
        1,
        &format!("reviewer = 'critic'\n{}{}", critic(), tasks("a")),
        "a:*) echo $TOKEN >key; ensemble done;;",
    );
    world.write(".env", format!("TOKEN={secret}\n"));
    world.edit("count = 1", "count = 1\nenv_file = '.env'");
    world.ok(RUN);
    let review = &world.task_prompts("review")[0];
    assert!(review.contains("+++ b/key") && !review.contains(&secret[..20]), "{review}");
}
