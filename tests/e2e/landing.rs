//! `merge`: what lands, behind which check, and what is left alone.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::repository::{repository, tree, up, workers};
use crate::support::{Ran, World, is_alive, signal, wait_until};

/// The checkout's files and index, and every ref.
fn state(world: &World) -> String {
    world.in_checkout("git status --porcelain --ignored; git show-ref; git worktree list")
}

#[test]
fn a_merge_that_would_replace_what_git_does_not_track_changes_nothing_and_names_it() {
    let world = up(&["ignored", "folder", "parent", "plain"], "");
    world.in_checkout("mkdir data out; echo mine | tee .env data/labels notes out/x; ln -s out link");
    world.finish("ignored", "echo x >.env; git add -f .env");
    world.finish("folder", "echo x >data");
    world.finish("parent", "mkdir link; echo x >link/x");
    world.finish("plain", "echo x >notes");
    let before = state(&world);
    let ran = world.run("merge --force").exits(1);
    [".env", "data/labels", "link", "notes"].iter().fold(ran, |ran, name| ran.says(&format!("would replace: {name}")));
    assert_eq!((state(&world), world.in_checkout("cat .env data/labels notes link/x | uniq")), (before, "mine".into()));
}

#[test]
fn of_two_branches_that_fail_together_the_first_lands() {
    let world = up(&["a", "b"], "[merge]\ncheck = 'if test -e a -a -e b; then echo both are here; exit 1; fi'");
    world.finish("a", "touch a");
    world.finish("b", "touch b");
    let ran = world.run("merge --json").exits(1).says("│ both are here").json();
    assert_eq!((&ran["merged"][0]["checked"], &ran["failed"][0]["output"]), (&json!(true), &json!("both are here\n")));
    assert_eq!(
        world.in_checkout("ls; git status --porcelain; git worktree list | wc -l | xargs"),
        "a\nshared\nteam.toml\n3"
    );
    assert_eq!(world.in_tree("b", "git status --porcelain"), "?? b");
    world.ok("merge --no-check");
    assert!(world.dir.join("b").exists());
}

#[test]
fn the_check_runs_in_a_tree_that_is_set_up_like_the_others() {
    let rules = "[worktree]\ncopy = '.env'\nsetup = 'mkdir node_modules'\n[merge]\ncheck = 'cat .env f later >$HOME/seen && rmdir node_modules && touch litter'";
    let world = repository(&(workers(&["a"]) + rules));
    world.write(".env", "env\n");
    world.ok("apply");
    world.finish("a", "echo work >f");
    world.in_checkout("echo later >later; git add later; git commit -qm later");
    world.ok("merge --dry-run");
    assert_eq!(world.read("../home/seen"), "");
    world.ok("merge");
    assert_eq!(world.read("../home/seen"), "env\nwork\nlater\n");
    assert!(!world.dir.join("litter").exists() && !tree(&world, "a").join("litter").exists());
}

#[test]
fn a_commit_that_is_made_during_the_check_is_kept_and_checked_too() {
    let commit =
        "cd $HOME/../app; test -e meanwhile || { touch meanwhile; git add meanwhile; git commit -qm meanwhile; }";
    let world = up(&["a"], &format!("[merge]\ncheck = 'echo $(ls) >>$HOME/checked; {commit}'"));
    world.finish("a", "touch f");
    world.ok("merge");
    assert_eq!(world.read("../home/checked"), "f shared team.toml\nf meanwhile shared team.toml\n");
    assert_eq!(world.in_checkout("git status --porcelain; git ls-files f meanwhile"), "f\nmeanwhile");
}

#[test]
fn a_check_that_hangs_is_ended_at_its_timeout_or_by_ctrl_c() {
    let world = up(&["a"], "[merge]\ncheck = 'sleep 1000 & echo $! >$HOME/job; wait'\ntimeout = '1h'");
    world.finish("a", "touch f");
    let (before, merge) = (state(&world), world.spawn("merge"));
    let job = world.pid_in("../home/job");
    signal(merge.id().cast_signed(), Signal::SIGINT);
    Ran::from(merge.wait_with_output().unwrap()).exits(130);
    assert!(!is_alive(job) && state(&world) == before);
    world.write("team.local.toml", "merge.timeout = '200ms'");
    world.run("merge").exits(1).says("timeout of 200ms");
    assert!(!world.dir.join("f").exists());
}

#[test]
fn a_checks_output_shows_no_secret() {
    let mut world = up(&["a"], "[merge]\ncheck = 'echo key $API_KEY; false'");
    world.finish("a", "touch f");
    world.set("API_KEY", "hunter2-hunter2");
    world.run("merge").exits(1).says("key [secret]");
}

#[test]
fn a_manifest_that_cannot_be_read_does_not_turn_the_check_off() {
    let world = up(&["a"], "");
    world.finish("a", "touch f");
    world.write("team.local.toml", "[merge]\nchek = 'false'");
    world.run("merge").exits(2).says("unknown key `chek`");
    world.write("team.local.toml", "[layout]\nbroken");
    world.ok("merge");
}

#[test]
fn a_commit_has_the_message_of_its_done_or_of_the_flag() {
    let world = up(&["a", "b", "c"], "");
    world.finish("a", "touch a");
    world.finish("b", "touch b; git add b; git commit -qm own");
    world.finish("c", "touch c; git add c; git commit -qm own");
    let last = || world.in_checkout("git log -1 --format=%s");
    world.ok("merge a");
    assert_eq!(last(), "Work of a");
    world.ok("merge b --message '$(x) as asked'");
    assert_eq!(last(), "$(x) as asked");
    world.ok("down");
    world.ok("merge c");
    assert_eq!(last(), "Work of c");
}

#[test]
fn a_squash_is_one_commit_and_is_not_merged_twice() {
    let world = up(&["a"], "[merge]\nstrategy = 'squash'");
    world.finish("a", "for n in 1 2; do echo $n >f; git add f; git commit -qm $n; done");
    world.ok("merge");
    world.ok("merge").says("has all its commits");
    world.finish("a", "echo 3 >f");
    world.ok("merge");
    assert_eq!(world.in_checkout("git log --format=%s; cat f"), "Work of a\nWork of a\nfirst\n3");
    world.ok("down").says("are removed");
}

#[test]
fn an_undo_of_what_was_squashed_lands() {
    let world = up(&["a"], "[merge]\nstrategy = 'squash'");
    world.finish("a", "touch f; git add f; git commit -qm f");
    world.ok("merge");
    world.finish("a", "git revert --no-edit HEAD");
    world.ok("merge");
    assert!(!world.dir.join("f").exists());
    world.ok("down").says("are removed");
}

#[test]
fn another_target_moves_without_a_touch_of_the_checkout() {
    let world = up(&["a"], "[merge]\ninto = 'next'");
    world.finish("a", "touch f");
    world.run("merge").exits(2).says("has no branch next");
    world.in_checkout("git branch next; git branch other; echo dirty >shared");
    world.ok("merge --into other");
    world.ok("merge");
    assert_eq!(
        world.in_checkout("git branch --contains ensemble/app/a --format='%(refname:short)'; git status -s"),
        "ensemble/app/a\nnext\nother\n M shared"
    );
    world.ok("down").says("are removed");
}

#[test]
fn on_landed_is_told_of_each_landing_and_its_failure_is_reported() {
    let world = up(&["a"], "[merge]\non_landed = 'cat >>../home/landed; test ! -e g'");
    world.finish("a", "touch f");
    world.ok("merge");
    world.ok("merge");
    let (told, commit): (Value, _) =
        (serde_json::from_str(&world.read("../home/landed")).unwrap(), world.in_checkout("git rev-parse HEAD"));
    assert_eq!(
        told,
        json!({"format": 1, "team": "app", "branch": "ensemble/app/a", "into": "main", "commit": commit, "agent": "a", "task": null})
    );
    world.finish("a", "touch g");
    world.run("merge").exits(1).says("has landed, but");
}

#[test]
fn work_whose_review_failed_needs_force() {
    for verdict in ["prompt = 'EXEC ensemble done --fail'", "prompt = 'EXEC ensemble done'\ncheck = 'false'"] {
        let phases = "[[phases]]\nname = 'build'\nagents = 'a'\nprompt = 'EXEC touch f; ensemble done'\n[[phases]]\nname = 'review'\nagents = 'critic'\n";
        let world = repository(&format!("{}[agents.critic]\nkind = 'bot'\n{phases}{verdict}", workers(&["a"])));
        let ran = world.run("run").exits(1).says("is not to be merged");
        assert!(!ran.err.contains("takes it"));
        world.run("merge").exits(3).says("phase review failed");
        world.run("merge a").exits(3);
        assert!(!world.dir.join("f").exists());
        world.ok("merge --force");
        assert!(world.dir.join("f").exists());
    }
}

#[test]
fn a_plain_process_in_the_tree_holds_nothing_back() {
    let world = up(&["a"], "[agents.dev]\ncommand = 'cat'\nworktree = 'a'");
    world.finish("a", "touch f");
    world.ok("merge");
    assert!(world.dir.join("f").exists());
}

#[test]
fn with_the_ledger_or_the_card_lost_a_working_agents_tree_is_not_taken() {
    for lost in ["ledger.db*", "ledger.db* team.json", "ledger.db* team.json worktrees/a.json"] {
        let world = up(&["a"], "");
        world.ok("send a WORK");
        world.in_tree("a", "touch half");
        world.shell(&world.state().join("teams/app"), &format!("rm {lost}"));
        world.ok("merge").says("left, since");
        world.run("merge a --force").exits(3);
        world.ok("down --force");
        world.ok("merge").says("in the middle of a turn");
        assert!(!world.dir.join("half").exists());
    }
}

#[test]
fn the_files_of_a_turn_that_was_cut_short_land_only_by_name() {
    let world = up(&["a"], "");
    world.finish("a", "touch whole");
    world.ok("send a WORK");
    world.in_tree("a", "touch half");
    world.ok("down --force");
    world.ok("merge").says("only its commits are taken, since a was ended in the middle of a turn");
    assert!(!world.dir.join("half").exists());
    world.ok("merge a");
    assert!(world.dir.join("half").exists());
}

#[test]
fn a_turn_stays_cut_short_over_a_restart_until_another_ends() {
    let world = up(&["a"], "");
    world.finish("a", "touch whole");
    world.ok("send a WORK");
    world.in_tree("a", "touch half");
    world.ok("restart a --force");
    world.ok("merge").says("its last turn was cut short");
    world.ok("down");
    world.ok("merge").says("only its commits are taken");
    assert!(!world.dir.join("half").exists());
    world.ok("apply --resume");
    world.finish("a", "true");
    world.ok("merge");
    assert!(world.dir.join("half").exists());
}

#[test]
fn a_crash_in_a_turn_that_nobody_saw_begin_lands_nothing() {
    let world = up(&["a"], "[layout]\nlabels = false");
    world.finish("a", "touch half");
    wait_until("nobody watches", || world.ok("status --json").json()["supervisor"]["running"] == false);
    let pane = world.pane("a");
    world.tmux(&format!("send-keys -t {} WORK Enter", pane.id));
    wait_until("it works", || world.screen(&pane.id).contains("thinking"));
    signal(pane.pid, Signal::SIGKILL);
    wait_until("it has ended", || !is_alive(pane.pid));
    world.ok("merge").says("left, since");
    world.ok("down");
    world.ok("merge").says("only its commits are taken");
}

#[test]
fn a_failure_holds_its_tree_back_in_a_resumed_team_until_that_is_discarded() {
    let world = repository(&workers(&["a"]));
    world.ok("apply");
    world.in_tree("a", "touch bad");
    world.run_as("a", "done --fail").exits(0);
    for line in ["down", "apply --resume", "down"] {
        world.ok(line);
    }
    world.ok("merge").says("left, since a has failed");
    world.ok("discard a");
    world.in_tree("a", "touch good");
    assert_eq!(world.ok("merge --json").json()["merged"][0]["files"], json!(["good"]));
}

#[test]
fn a_result_that_is_taken_back_during_the_check_does_not_land() {
    let world = up(&["a"], "[merge]\ncheck = 'touch $HOME/began; until test -e $HOME/go; do sleep 0.05; done'");
    world.finish("a", "touch f");
    let merge = world.spawn("merge");
    wait_until("the check runs", || world.home.join("began").exists());
    world.run_as("a", "done --fail").exits(0);
    world.write(world.home.join("go"), "");
    Ran::from(merge.wait_with_output().unwrap()).exits(0).says("left, since a has failed");
    assert!(!world.dir.join("f").exists());
}

#[test]
fn work_waits_for_its_phases_check_which_runs_again_if_a_new_file_changes() {
    let check = "grep good f; result=$?; touch $HOME/began; until test -e $HOME/go; do sleep 0.05; done; exit $result";
    let phase = format!(
        "[[phases]]\nname = 'build'\nagents = 'a'\nprompt = 'EXEC echo good >f; ensemble done'\ncheck = '{check}'"
    );
    let world = up(&["a"], &phase);
    wait_until("the check runs", || world.home.join("began").exists());
    world.ok("merge").says("left, since the check of phase build has not ended");
    world.ok("merge a --dry-run").says("phase build has not passed it yet");
    world.in_tree("a", "echo bad >f; touch $HOME/go");
    wait_until("the phase has ended", || world.run("phase --json").json()["state"] == "stopped");
    world.run("merge").exits(3).says("phase build failed");
}

#[test]
fn a_check_that_writes_to_its_own_file_runs_once_in_each_round() {
    let world = repository(
        &(workers(&["a"])
            + "[[phases]]\nname = 'build'\nagents = 'a'\nprompt = 'EXEC touch f; ensemble done'\non_fail = 'build'\n\
               check = 'echo x >>\"the log\"; test $(wc -l <\"the log\") = 3'"),
    );
    world.ok("run").says("phase build, round 3: complete");
    assert_eq!(world.in_tree("a", "echo $(cat 'the log')"), "x x x");
}

#[test]
fn a_run_does_not_advise_to_merge_what_is_not_done() {
    let world = repository(&(workers(&["a"]) + "prompt = 'EXEC touch f'"));
    let run = world.spawn("run");
    wait_until("it has written", || tree(&world, "a").join("f").exists());
    world.ok("wait a");
    signal(run.id().cast_signed(), Signal::SIGINT);
    Ran::from(run.wait_with_output().unwrap()).exits(130).says("a has not said `done`");
}

#[test]
fn an_agent_is_followed_to_another_branch_and_one_trees_trouble_blocks_no_other() {
    let world = up(&["a-broken", "b-renamed", "c-switched"], "");
    world.finish("a-broken", "touch a; echo junk >$(git rev-parse --git-path index)");
    world.finish("b-renamed", "git branch -m feature; touch b; git add b; git commit -qm b");
    world.finish("c-switched", "git checkout -qb fix; touch c; git add c; git commit -qm c; touch d");
    world.run("merge").exits(1).says("ensemble/app/a-broken is not merged").says("feature: merged").says("fix: merged");
    assert_eq!(world.in_checkout("echo $(ls)"), "b c d shared team.toml");
    world.ok("down").says("unknown state");
    assert!(tree(&world, "a-broken").join("a").exists());
}

#[test]
fn the_trees_of_a_run_under_another_name_are_found() {
    let world = repository(&(workers(&["a"]) + "prompt = 'EXEC touch f; ensemble done'"));
    world.ok("run --name night").says("takes it");
    world.ok("merge").says("team night");
    assert!(world.dir.join("f").exists());
}

#[test]
fn a_change_that_git_does_not_show_is_not_replaced() {
    let filter = "git config filter.strip.clean 'grep -v output'; echo 'shared filter=strip' >.git/info/attributes";
    for hide in [filter, "git update-index --assume-unchanged shared", "git update-index --skip-worktree shared"] {
        let world = up(&["a", "b"], "");
        let edit = format!("{}; echo output >>shared; git add -u", hide.replace(".git/", "$HOME/../app/.git/"));
        world.finish("a", "echo 4 >>shared");
        world.in_checkout(&edit);
        world.run("merge a").exits(1).says("changes that git does not show").says("--ignore-skip-worktree-bits");
        world.in_checkout("mv shared mine; grep output mine; git restore --ignore-skip-worktree-bits shared");
        world.ok("merge a");
        world.in_tree("b", &edit);
        world.run("sync b").exits(1).says("changes that git does not show: shared");
        world.in_tree("b", "grep output shared");
    }
}

#[test]
fn a_reviewers_stray_file_does_not_land_the_commits_that_it_only_looked_at() {
    let world = up(&["coder", "critic"], "");
    world.in_tree("coder", "touch broken; git add broken; git commit -qm broken");
    world.run_as("coder", "done --fail").exits(0);
    world.finish("critic", "git checkout -q --detach ensemble/app/coder; touch notes");
    world.run("merge").exits(1).says("has only checked out commit");
    world.in_tree("critic", "git switch -q ensemble/app/critic");
    assert_eq!(world.ok("merge critic --json").json()["merged"][0]["files"], json!(["notes"]));
}

#[test]
fn a_branch_with_no_history_in_common_is_named_and_can_be_discarded() {
    let world = up(&["a", "b"], "");
    world.finish("a", "git checkout -q --orphan pages; touch f");
    world.finish("b", "git checkout -q --orphan site; touch f; git add f; git commit -qm f");
    world.run("merge").exits(1).says("a branch with no commit").says("no commit in common with main");
    world.ok("discard a").says("is saved");
    world.ok("discard b").says("is saved");
}
