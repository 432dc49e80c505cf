//! Worktrees and `merge`.

use std::path::{Path, PathBuf};

use crate::support::{Ran, World};

#[track_caller]
pub fn git(world: &World, folder: &Path, line: &str) -> String {
    let mut git = world.command("git");
    git.args(["-c", "user.name=t", "-c", "user.email=t@example.com"])
        .args(shlex::split(line).unwrap())
        .current_dir(folder);
    Ran::from(git.output().unwrap()).exits(0).out.trim().to_owned()
}

fn repository(manifest: &str) -> World {
    let world = World::new();
    world.manifest(manifest);
    world.write("shared", "1\n2\n3\n");
    world.write(".gitignore", ".env\n");
    ["init -q -b main", "add .", "commit -qm first"].iter().for_each(|line| drop(git(&world, &world.dir, line)));
    world
}

fn tree(world: &World, name: &str) -> PathBuf {
    world.state().join("teams/app/worktrees").join(name)
}

fn commit(world: &World, name: &str, file: &str, text: &str) {
    world.write(tree(world, name).join(file), text);
    ["add .", "commit -qm work"].iter().for_each(|line| drop(git(world, &tree(world, name), line)));
}

const TWO: &str = "[agents.a]\nkind = 'bot'\nworktree = true\n[agents.b]\nkind = 'bot'\nworktree = true\n";

#[test]
fn a_tree_is_made_ready_once_shared_by_name_and_removed_when_it_holds_nothing() {
    let world = repository(
        "[defaults]\nworktree = 'both'\ncommand = 'echo $PWD $(cat $T/.env $T/notes); cat'\nready = 'key notes'\nenv.T = '.'\n[agents.a]\n[agents.b]\ncwd = 'sub'\nenv.T = '..'\n\
         [worktree]\nbase = 'old'\ncopy = ['.env', 'not*', 'absent']\nsetup = 'echo once >>$HOME/setups'",
    );
    ["branch old", "commit -q --allow-empty -m later"].iter().for_each(|line| drop(git(&world, &world.dir, line)));
    [(".env", "key"), ("notes", " notes"), ("sub/x", "")].iter().for_each(|(file, text)| drop(world.write(file, text)));
    let before = git(&world, &world.dir, "status --porcelain");
    world.ok("plan").says("ensemble/app/both from old");
    assert!(!tree(&world, "both").exists());
    world.ok("apply");
    world.ok("restart a");
    assert!(
        world.screen(&world.pane("b").id).contains("worktrees/both/sub")
            && world.agent("a")["branch"] == "ensemble/app/both"
    );
    assert_eq!(git(&world, &tree(&world, "both"), "log --format=%s"), "first");
    assert_eq!(
        (std::fs::read_to_string(world.home.join("setups")).unwrap(), git(&world, &world.dir, "status --porcelain")),
        ("once\n".into(), before)
    );
    world.ok("down").says("removed");
    assert!(!tree(&world, "both").exists() && git(&world, &world.dir, "branch --list 'ensemble/*'").is_empty());
}

#[test]
fn a_failed_setup_fails_the_apply_and_is_tried_again() {
    let world =
        repository("[agents.a]\ncommand = 'cat'\nworktree = true\n[worktree]\nsetup = 'sleep 0.3; cat $HOME/needed'");
    world.run("apply").exits(1).says("setup failed").says("needed");
    world.write(world.home.join("needed"), "");
    world.ok("apply");
}

#[test]
fn no_repository_or_no_commit_is_refused_before_anything_starts() {
    let world = World::new();
    world.manifest(TWO);
    world.run("apply").exits(2).says("needs a git repository").says("team.toml:3");
    git(&world, &world.dir, "init -q");
    world.run("apply").exits(2).says("has none");
    assert!(world.panes().is_empty());
}

#[test]
fn merge_takes_finished_branches_with_their_uncommitted_work_and_never_the_copies() {
    let world = repository(&format!("{TWO}[worktree]\ncopy = 'local'"));
    world.write("local", "mine");
    world.ok("apply");
    commit(&world, "b", "of-b", "b");
    git(&world, &tree(&world, "b"), "rm -q --cached local");
    git(&world, &tree(&world, "b"), "commit -q --amend -m work");
    world.write(tree(&world, "a").join("new file"), "a");
    world.write(tree(&world, "a").join("local"), "edited");
    world.run_as("a", "done").exits(0);
    world.ok("merge --dry-run").says("new file").says("b is not finished");
    assert!(!world.dir.join("new file").exists() && git(&world, &tree(&world, "a"), "log --format=%s") == "first");
    world.ok("merge");
    assert!(world.read("new file") == "a" && world.read("local") == "mine" && !world.dir.join("of-b").exists());
    world.ok("send b WORK");
    world.run("merge b").exits(3);
    world.ok("down --force").says("unmerged commits").says("uncommitted changes in 1 file: local");
    world.ok("merge");
    assert!(world.read("of-b") == "b" && git(&world, &world.dir, "status --porcelain") == "?? local");
}

#[test]
fn a_conflict_or_a_dirty_target_leaves_everything_as_it_was() {
    let world = repository(TWO);
    world.ok("apply");
    commit(&world, "a", "shared", "a\n2\n3\n");
    world.write(tree(&world, "b").join("shared"), "b\n2\n3\n");
    world.ok("stop all");
    let state = || {
        [world.dir.clone(), tree(&world, "b")]
            .map(|folder| git(&world, &folder, "status --porcelain") + &git(&world, &folder, "show-ref"))
    };
    let before = state();
    world.run("merge").exits(1).says("conflicts").says("shared");
    assert_eq!(state(), before);
    world.write(".gitignore", "edited");
    let before = state();
    world.run("merge a").exits(1).says("uncommitted changes: .gitignore");
    assert_eq!(state(), before);
}

#[test]
fn unmerged_work_outlives_down_and_gc_and_a_fresh_team_asks_before_it_builds_on_it() {
    let world = repository(TWO);
    world.ok("apply");
    commit(&world, "a", "shared", "a\n2\n3\n");
    commit(&world, "a", "more", "a");
    world.ok("down --dry-run").says("would be removed");
    world.ok("down --force").says("ensemble/app/a is kept");
    let long_ago = std::time::SystemTime::now() - std::time::Duration::from_secs(99 * 86_400);
    for file in ["team.json", "ledger.db", "lock"] {
        std::fs::File::open(world.state().join("teams/app").join(file)).unwrap().set_modified(long_ago).unwrap();
    }
    world.ok("gc --force").says("unmerged commits");
    assert!(tree(&world, "a").join("more").exists() && !tree(&world, "b").exists());
    world.run("apply").exits(2).says("--resume");
    world.ok("apply --resume");
    world.ok("apply");
    world.ok("down");
    ["merge -q --squash ensemble/app/a", "commit -qm squash"]
        .iter()
        .for_each(|line| drop(git(&world, &world.dir, line)));
    world.write("shared", "later\n2\n3\n");
    git(&world, &world.dir, "commit -qam later");
    world.ok("gc --force").says("removed");
    assert!(!tree(&world, "a").exists());
}

#[test]
fn a_check_runs_in_the_tree_that_its_agents_share() {
    let world = repository(
        "[agents.a]\nkind = 'bot'\nworktree = true\n[agents.b]\nkind = 'bot'\n[[phases]]\nname = 'one'\nagents = ['a']\nprompt = 'EXEC touch made; ensemble done'\ncheck = 'test -e made'\n\
         [[phases]]\nname = 'two'\nagents = ['b']\nprompt = 'EXEC ensemble done'\ncheck = 'test -e made'\ncheck_in = 'a'",
    );
    world.ok("run").says("ensemble/app/a is kept");
    assert!(!world.dir.join("made").exists());
}

#[test]
fn work_that_is_easy_to_overlook_is_kept() {
    let agents = ["nested", "linked", "spaces", "forced", "stashed", "failed"];
    let world = repository(&agents.map(|name| format!("[agents.{name}]\nkind = 'bot'\nworktree = true\n")).concat());
    world.ok("apply");
    let within = |folder: PathBuf, lines: &[&str]| lines.iter().for_each(|line| drop(git(&world, &folder, line)));
    for name in ["nested", "linked"] {
        world.write(tree(&world, name).join("lib/x"), "precious");
        within(tree(&world, name).join("lib"), &["init -q", "add x", "commit -qm x"]);
    }
    within(tree(&world, "linked"), &["add lib", "commit -qm link"]);
    commit(&world, "spaces", "p.py", "if a:\n    b()\n    c()\n");
    within(world.dir.clone(), &["merge -q --squash ensemble/app/spaces", "commit -qm squash"]);
    commit(&world, "spaces", "p.py", "if a:\n    b()\nc()\n");
    world.write(tree(&world, "forced").join("sub/.env"), "wanted");
    within(tree(&world, "forced"), &["add -f sub/.env"]);
    world.write(tree(&world, "stashed").join("shared"), "one");
    within(tree(&world, "stashed"), &["stash -q"]);
    commit(&world, "stashed", "shared", "two");
    assert!(
        !world
            .command("git")
            .args(["stash", "pop"])
            .current_dir(tree(&world, "stashed"))
            .output()
            .unwrap()
            .status
            .success()
    );
    commit(&world, "failed", "bad", "");
    world.run_as("failed", "done --fail").exits(0);

    git(&world, &world.dir, "checkout -q --detach ensemble/app/failed");
    world.ok("down");
    world.run("merge failed").exits(1).says("no branch");
    git(&world, &world.dir, "checkout -q main");
    world.run("merge nested").exits(1).says("repository of its own: lib/");
    world.run("merge stashed").exits(1).says("unresolved conflicts: shared");
    ["forced", "linked"].iter().for_each(|name| drop(world.ok(&format!("merge {name}"))));
    world.ok("gc --force");
    assert_eq!(agents.map(|name| tree(&world, name).exists()), [true, true, true, false, true, true]);
    assert_eq!(world.read("sub/.env"), "wanted");
    std::fs::remove_dir_all(tree(&world, "nested").join("lib")).unwrap();
    within(tree(&world, "stashed"), &["reset -q --hard HEAD~"]);
    world.write(tree(&world, "spaces").join("p.py"), world.read("p.py"));
    world.ok("merge").says("failed is not finished");
}
