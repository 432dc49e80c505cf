//! `diff`, `sync` and `discard`.

use serde_json::json;

use crate::support::repository::{repository, tree, up, workers};
use crate::support::{ENSEMBLE, World, wait_until};

fn conflicting(more: &str) -> World {
    let world = up(&["a"], more);
    world.finish("a", "printf 'a\\n2\\n3\\n' >shared");
    world.in_checkout("printf 'main\\n2\\n3\\n' >shared; git commit -qam main");
    world
}

#[test]
fn diff_shows_what_merge_would_bring_and_changes_nothing() {
    let world = up(&["a", "b"], "[worktree]\nsetup = 'touch built'");
    world.in_tree("a", "echo committed >f; git add f; git commit -qm f; echo loose >g");
    world.in_checkout("echo later >later; git add later; git commit -qm later");
    world.ok("send a WORK");
    let state = || world.in_tree("a", "git status --porcelain; git show-ref");
    let before = state();
    let shown = world.ok("diff").says("+committed").says("+loose").says("ensemble/app/b: main has all its work").out;
    assert!(!shown.contains("later") && !shown.contains("built") && !shown.contains('\x1b'), "{shown}");
    assert!(!world.ok("diff a --stat").says("2 files changed").out.contains("+loose"));
    let entry = &world.ok("diff a --json").json()["worktrees"][0];
    assert_eq!((&entry["files"], &entry["uncommitted"]), (&json!(["f", "g"]), &json!(["g"])));
    assert_eq!(state(), before);
}

#[test]
fn on_a_terminal_diff_goes_through_gits_pager_with_its_colours() {
    let world = up(&["a", "b"], "");
    world.in_tree("a", "echo one >f");
    world.in_tree("b", "echo two >g");
    world.in_checkout(
        "git config core.pager 'cat >$HOME/part; mv $HOME/part $HOME/paged'; git config color.diff.new blue",
    );
    world.tmux(&format!("-L terminal new-session -d -c {} '{ENSEMBLE} diff'", world.dir.display()));
    wait_until("the pager has ended", || world.home.join("paged").exists());
    let paged = world.read("../home/paged");
    assert!(paged.contains("\x1b[34mone") && paged.contains("\x1b[34mtwo"), "{paged:?}");
}

#[test]
fn diff_shows_work_that_conflicts() {
    conflicting("").ok("diff").says("conflicts in shared").says("-1\n+a");
}

#[test]
fn sync_reaches_the_trees_at_rest_and_leaves_their_changes_uncommitted() {
    let world = up(&["a", "busy"], "");
    world.in_tree("a", "touch draft");
    world.in_checkout("touch later; git add later; git commit -qm later");
    world.ok("send busy WORK");
    world.ok("sync --dry-run").says("would be merged in: later");
    assert!(!tree(&world, "a").join("later").exists());
    world.ok("sync").says("busy is still at work");
    world.run("sync busy").exits(3);
    assert_eq!(world.in_tree("a", "git status --porcelain; ls later"), "?? draft\nlater");
    assert!(!tree(&world, "busy").join("later").exists());
}

#[test]
fn sync_does_not_replace_an_ignored_file() {
    let world = up(&["a"], "");
    world.in_tree("a", "echo own >.env");
    world.in_checkout("echo main >.env; git add -f .env; git commit -qm env");
    world.run("sync").exits(1).says(".env");
    assert_eq!(world.in_tree("a", "cat .env"), "own");
}

#[test]
fn a_conflict_goes_to_the_agent_and_lands_once_it_is_resolved_though_not_committed() {
    let world = conflicting("");
    world.run("merge").exits(1).says("`ensemble sync a`");
    world.ok("sync a").says("a is asked to resolve");
    wait_until("the agent is told", || world.prompts("a").iter().any(|prompt| prompt.contains("conflict: shared")));
    world.ok("merge").says("left, since");
    world.ok("wait a");
    world.run("merge a").exits(1).says("in the middle of a merge");
    world.finish("a", "grep -q '<<<<' shared");
    world.run("merge").exits(1).says("unresolved conflicts: shared");
    world.finish("a", "printf 'both\\n2\\n3\\n' >shared");
    world.ok("merge");
    assert_eq!(world.read("shared"), "both\n2\n3\n");
    world.ok("down").says("hold no work");
}

#[test]
fn with_no_agent_to_take_it_a_conflict_is_left_for_the_user() {
    let world = conflicting("");
    world.ok("down");
    world.run("sync").exits(1).says("the merge is under way in");
    world.in_tree("a", "git checkout --theirs shared; echo 4 >>shared; git commit -qam resolved");
    world.ok("merge");
    assert_eq!(world.read("shared"), "main\n2\n3\n4\n");
}

#[test]
fn discard_saves_the_work_and_the_agent_goes_on_in_a_fresh_tree() {
    let world =
        repository(&(workers(&["a"]) + "cwd = 'sub'\n[worktree]\nsetup = 'mkdir node_modules; touch node_modules/x'"));
    world.in_checkout("mkdir sub; touch sub/x; git add .; git commit -qm sub");
    world.ok("apply");
    world.in_tree("a", "echo 1 >f; git add f; git commit -qm f; echo 2 >g; mkdir out; echo 3 >out/r");
    world.ok("discard a --dry-run").says("would be saved");
    assert!(tree(&world, "a").join("g").exists());
    let discarded = &world.ok("discard a --json").json()["discarded"][0];
    let (name, folder) = (discarded["ref"].as_str().unwrap(), discarded["saved"]["folder"].as_str().unwrap());
    assert_eq!(world.in_checkout(&format!("git show {name}:f {name}:g; cat {folder}/out/r")), "1\n2\n3");
    assert_eq!(world.in_tree("a", "git status --porcelain --ignored; git rev-list main..."), "!! node_modules/");
    assert!(world.plan().is_empty());
    world.ok("send a 'EXEC touch new'");
    wait_until("it writes into the tree", || tree(&world, "a").join("sub/new").exists());
}

#[test]
fn discard_leaves_a_tree_whose_agent_is_at_work() {
    let world = up(&["a"], "");
    world.ok("send a WORK");
    world.in_tree("a", "touch half");
    world.run("discard a").exits(3);
    assert!(tree(&world, "a").join("half").exists());
}

#[test]
fn an_interrupted_discard_says_where_it_has_saved_the_work_so_far() {
    let world = up(&["w"], "count = 2\n[worktree]\nsetup = 'test ! -e ~/interrupt || kill $PPID'");
    for name in ["w-1", "w-2"] {
        world.in_tree(name, "echo work >f");
    }
    world.write(world.home.join("interrupt"), "");
    world.run("discard w").exits(130).says("refs/ensemble/saved/app/w-1/").says("ensemble/app/w-2 is not discarded");
    assert_eq!(["w-1", "w-2"].map(|name| tree(&world, name).join("f").exists()), [false, true]);
}

#[test]
fn after_a_discard_a_new_team_starts_without_resume() {
    let world = conflicting("");
    world.ok("down");
    world.run("apply").exits(2).says("ensemble discard a");
    world.ok("discard a").says("refs/ensemble/saved/app/a/");
    world.ok("apply");
    assert_eq!(world.in_tree("a", "head -1 shared"), "main");
}

#[test]
fn the_unfinished_files_that_sync_committed_land_only_once_their_agent_is_done() {
    let world = up(&["a"], "");
    world.in_tree("a", "echo half >>shared");
    world.in_checkout("printf 'main\\n2\\n3\\n' >shared; git commit -qam main");
    world.ok("sync").says("committed first");
    world.run("merge a").exits(1).says("unfinished files");
    world.finish("a", "true");
    world.ok("merge");
    assert_eq!(world.read("shared"), "main\n2\n3\nhalf\n");
}
