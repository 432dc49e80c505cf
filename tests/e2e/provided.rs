//! What `copy` and `setup` put into a tree is not the agent's work, and the agent's work is not theirs.

use serde_json::json;

use crate::support::repository::{repository, tree, up, workers};
use crate::support::{Ran, wait_until};

#[test]
fn a_link_that_the_setup_made_is_not_landed() {
    let world = repository(&(workers(&["a"]) + "[worktree]\nsetup = 'ln -s $HOME/../app/data data; echo 4 >>shared'"));
    world.write("data/labels", "only copy");
    world.ok("apply");
    world.finish("a", "echo work >f");
    assert_eq!(world.ok("merge --json").json()["merged"][0]["files"], json!(["f"]));
    world.ok("down").says("hold no work");
    assert_eq!((world.read("data/labels"), world.read("shared")), ("only copy".into(), "1\n2\n3\n".into()));
}

#[test]
fn a_committed_link_or_copy_is_refused() {
    let world =
        repository(&(workers(&["a", "b"]) + "[worktree]\ncopy = '.env'\nsetup = 'ln -s $HOME/../app/data data'"));
    world.in_checkout("mkdir data; echo only >data/labels; echo secret >.env");
    world.ok("apply");
    world.finish("a", "git add -A; git commit -qm all");
    world.finish("b", "git add -f .env; git commit -qm env");
    world.run("merge --force").exits(1).says("checkout's own: data").says("checkout's own: .env");
    assert_eq!(world.in_checkout("git rev-list --count main; cat data/labels .env"), "1\nonly\nsecret");
}

#[test]
fn a_copy_that_was_committed_and_taken_out_again_reaches_no_history() {
    let world = repository(&(workers(&["a"]) + "[worktree]\ncopy = '.env'"));
    world.write(".env", "secret");
    world.ok("apply");
    world.finish("a", "touch f; git add -f .env f; git commit -qm one; touch g; git add g; git commit -qm two");
    world.run("merge").exits(1).says("`git rm --cached`");
    world.finish("a", "git rm -q --cached .env; git commit -qm three");
    world.ok("merge").says("its commits are replaced by one").says("saved under refs/ensemble/saved/app/a/");
    assert_eq!(world.in_checkout("git log --glob=refs/ensemble --format=%s"), "three\ntwo\none\nfirst");
    world.finish("a", "touch h; git add h; git commit -qm four");
    world.ok("merge");
    assert_eq!(world.in_checkout("git log --format= --name-only main -- .env f g h; cat .env"), "h\nf\ng\nsecret");
}

#[test]
fn what_the_setup_made_changed_or_deleted_is_left_out_though_it_was_committed() {
    let world = up(&["a"], "[worktree]\nsetup = 'echo $((6 * 7)) | tee .npmrc >>shared; rm .gitignore'");
    world.finish("a", "echo work >f; git add -A; git commit -qm all");
    world.ok("diff").says(".gitignore, .npmrc, shared");
    assert_eq!(world.ok("merge --json").json()["merged"][0]["files"], json!(["f"]));
    assert_eq!(world.in_checkout("git log --format=%s -S42 main; git log --format=%s main"), "Work of a\nfirst");
    world.ok("down").says("are removed");
}

#[test]
fn an_agent_that_commits_everything_lands_only_its_own_work_round_after_round() {
    for strategy in ["merge", "squash"] {
        let setup = "[worktree]\nsetup = 'echo $((6 * 7)) | tee lock >>shared'";
        let world = up(&["a"], &format!("{setup}\n[merge]\nstrategy = '{strategy}'"));
        let undone = "cp shared ../kept; echo off >>shared; git add -A; git commit -qm off; mv ../kept shared";
        for work in [undone, "touch g", "touch h"] {
            world.finish("a", &format!("{work}; echo x >>f; git add -A; git commit -qm all"));
            world.in_checkout("git commit -q --allow-empty -m later");
            world.ok("merge");
            world.ok("sync");
            assert_eq!(world.in_tree("a", "cat lock; tail -1 shared"), "42\n42");
        }
        assert_eq!(
            world.in_checkout("git log --format=%s -G42 main -- lock shared; cat shared; echo $(ls)"),
            "1\n2\n3\nf g h shared team.toml"
        );
        world.finish("a", "echo mine >lock");
        world.ok("merge").says("main: lock");
        world.ok("sync");
        world.ok("down").says("are removed");
    }
}

#[test]
fn a_file_of_the_setups_that_the_agent_changed_is_its_work() {
    let world = up(&["a"], "[worktree]\nsetup = 'echo made | tee lock >>shared'");
    world.finish("a", "echo more | tee -a lock >>shared; git add -A; git commit -qm all");
    assert_eq!(world.ok("merge --json").json()["merged"][0]["files"], json!(["lock", "shared"]));
    assert_eq!(world.in_checkout("git log -1 --format=%s"), "all");
}

#[test]
fn a_link_in_place_of_a_tracked_folder_deletes_nothing_from_the_checkout() {
    let world = repository(&(workers(&["a"]) + "[worktree]\nsetup = 'rm -r data; ln -s $HOME/../app/data data'"));
    world.in_checkout(
        "mkdir data; echo only | tee data/labels >data/README; git add -f data/README; git commit -qm data",
    );
    world.ok("apply");
    world.finish("a", "echo work >f");
    assert_eq!(world.ok("merge --json").json()["merged"][0]["files"], json!(["f"]));
    world.in_checkout("echo later >data/README; git commit -qam later");
    world.ok("sync").says("is replaced: data");
    world.ok("down").says("hold no work");
    assert_eq!(world.in_checkout("git status --porcelain; cat data/README data/labels"), "later\nonly");
}

#[test]
fn an_edited_copy_is_named_and_lands_once_the_target_tracks_the_file() {
    let world = repository(&(workers(&["a", "b"]) + "[worktree]\ncopy = 'notes'"));
    world.write("notes", "1\n");
    world.ok("apply");
    world.finish("a", "echo 2 >>notes");
    world.ok("merge a").says("left out, since they may be from `copy` or `setup`: notes");
    world.in_checkout("git add notes; git commit -qm notes");
    world.ok("sync b");
    world.finish("b", "echo 3 >>notes");
    world.ok("merge b");
    assert_eq!(world.read("notes"), "1\n3\n");
}

#[test]
fn a_copy_that_the_checkout_only_links_to_is_saved() {
    let world = repository(&(workers(&["a"]) + "[worktree]\ncopy = '.env'"));
    world.write(".env", "only");
    world.ok("apply");
    world.in_checkout(&format!("ln -sf {}/.env .env", tree(&world, "a").display()));
    world.ok("down").says("is saved: .env");
}

#[test]
fn a_look_into_a_repository_that_the_setup_cloned_keeps_no_tree() {
    let world = up(&["a"], "[worktree]\nsetup = 'git clone -q $HOME/../app dependency'");
    world.in_tree("a", "cd dependency; cp .git/index index; mv index .git/index; git status");
    world.ok("down").says("hold no work");
}

#[test]
fn what_is_written_after_a_failed_setup_is_work() {
    let world = repository(&(workers(&["a"]) + "[worktree]\nsetup = 'touch built; test -f fix'"));
    world.run("apply").exits(1);
    world.in_tree("a", "touch fix");
    world.ok("apply");
    world.finish("a", "true");
    assert_eq!(world.ok("merge --json").json()["merged"][0]["files"], json!(["fix"]));
}

#[test]
fn what_is_found_after_a_killed_setup_is_named_and_lands_if_it_is_staged() {
    let world = repository(&(workers(&["a"]) + "[worktree]\nsetup = 'touch built; test -f fix || kill -9 $PPID'"));
    world.run("apply").exits(1);
    world.ok("down");
    world.run("merge").exits(1).says("a setup that has not ended: built");
    world.in_tree("a", "touch fix");
    world.ok("apply --resume");
    world.finish("a", "true");
    world.ok("merge").says("may be from `copy` or `setup`: built, fix");
    world.in_tree("a", "git add fix");
    assert_eq!(world.ok("merge --json").json()["merged"][0]["files"], json!(["fix"]));
}

#[test]
fn what_an_agent_writes_during_the_setup_of_a_discard_is_work() {
    let world = up(&["a"], "[worktree]\nsetup = 'while test -f $HOME/hold; do touch $HOME/held; sleep 0.05; done'");
    world.write(world.home.join("hold"), "");
    let discard = world.spawn("discard a");
    wait_until("the setup runs", || world.home.join("held").exists());
    world.ok("send a 'EXEC echo work >f; ensemble done'");
    world.ok("wait a --for done --timeout 50s");
    world.in_checkout("rm $HOME/hold");
    Ran::from(discard.wait_with_output().unwrap()).exits(0).says("counts as its work");
    world.ok("merge");
    assert_eq!(world.read("f"), "work\n");
}
