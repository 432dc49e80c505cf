//! How worktrees are made, kept and removed.

use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::repository::{git, repository, tree, up, workers};
use crate::support::{World, signal, wait_until};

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
    world.run("merge --dry-run").exits(1).says("conflicts").says("shared");
    assert_eq!(state(), before);
    world.write(".gitignore", "edited");
    let before = state();
    world.run("merge a").exits(1).says("uncommitted changes: .gitignore");
    assert_eq!(state(), before);
    world.in_checkout("git checkout -q .gitignore");
    world.ok("merge a");
    let before = state();
    world.run("merge").exits(1).says("conflicts").says("shared");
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
    world.run("merge nested").exits(1).says("repository of its own: lib");
    world.run("merge stashed").exits(1).says("unresolved conflicts: shared");
    world.run("merge linked").exits(1).says("no such submodule");
    world.ok("merge forced");
    world.ok("gc --force");
    assert_eq!(agents.map(|name| tree(&world, name).exists()), [true, true, true, false, true, true]);
    assert_eq!(world.read("sub/.env"), "wanted");
    std::fs::remove_dir_all(tree(&world, "nested").join("lib")).unwrap();
    within(tree(&world, "stashed"), &["reset -q --hard HEAD~"]);
    world.write(tree(&world, "spaces").join("p.py"), world.read("p.py"));
    world.run("merge").says("failed has failed");
    assert!(!world.dir.join("bad").exists());
}

fn saved(world: &World, file: &str) -> String {
    std::fs::read_to_string(world.state().join("teams/app/saved").join(file)).unwrap()
}

fn saved_text(world: &World, file: &str) -> String {
    world.in_checkout(&format!(
        "for ref in $(git for-each-ref --format='%(refname)' refs/ensemble/saved); do git show $ref:{file} || :; done"
    ))
}

#[test]
fn ignored_files_and_commits_on_no_branch_are_saved_as_the_dry_run_says() {
    let world = up(&["a"], "");
    world.in_tree("a", "mkdir out; echo report >out/r.md");
    world.in_tree("a", "git checkout -q --detach; echo aside >f; git add f; git commit -qm aside; git checkout -q -");
    let foreseen = world.ok("down --dry-run --json").json()["worktrees"].clone();
    world.ok("down --dry-run").says("would be saved: out/r.md in").says("refs/ensemble/saved/app/a/");
    assert_eq!(world.ok("down --json").json()["worktrees"], foreseen);
    assert!(!tree(&world, "a").exists());
    assert_eq!((saved(&world, "a.1/out/r.md"), saved_text(&world, "f")), ("report\n".into(), "aside".into()));
}

#[test]
fn a_tree_on_a_detached_commit_is_kept_and_merged_from_there() {
    let world = up(&["a"], "");
    world.finish("a", "git checkout -q --detach; echo work >f; git add f; git commit -qm work");
    world.ok("down").says("is kept");
    world.ok("merge");
    assert_eq!(world.read("f"), "work\n");
}

#[test]
fn work_that_git_status_does_not_show_outlives_down() {
    let cases = [
        ("reset", "echo reset >f; git add f; git commit -qm x; git reset -q --hard HEAD~"),
        ("assumed", "git update-index --assume-unchanged shared; echo assumed >shared"),
        ("skipped", "git update-index --skip-worktree shared; echo skipped >shared"),
        ("excluded", "echo note >>$(git rev-parse --git-path info/exclude); echo excluded >note"),
        (
            "own-ref",
            "echo own-ref >f; git add f; git update-ref refs/worktree/x $(git commit-tree -m x $(git write-tree)); git reset -q --hard",
        ),
        ("inner", "git init -q out/x; cd out/x; echo inner >f; git add f; git commit -qm x; rm f"),
    ];
    let world = up(&cases.map(|(name, _)| name), "");
    for (name, script) in cases {
        world.in_tree(name, script);
        assert_eq!(world.in_tree(name, "git status --porcelain"), "");
    }
    world.ok("down");
    assert_eq!(saved_text(&world, "f"), "own-ref\nreset");
    assert_eq!(
        ["assumed.1/shared", "skipped.1/shared", "excluded.1/note"].map(|file| saved(&world, file)),
        ["assumed\n", "skipped\n", "excluded\n"]
    );
    assert_eq!(world.shell(&world.state().join("teams/app/saved/inner.1/out/x"), "git show HEAD:f"), "inner");
}

#[test]
fn what_the_setup_made_goes_unless_somebody_changed_it() {
    let setup = "[worktree]\nsetup = 'mkdir -p node_modules/x; echo made | tee node_modules/x/lib node_modules/x/other built; chmod a-w node_modules/x'";
    let world = up(&["a", "b"], setup);
    world.in_tree("b", "echo patched >node_modules/x/lib");
    world.ok("down").says("ensemble/app/a and its worktree are removed: they hold no work");
    assert!(!tree(&world, "a").exists() && !tree(&world, "b").exists());
    assert_eq!(crate::support::files_under(&world.state().join("teams/app/saved")).len(), 1);
    assert_eq!(saved(&world, "b.1/node_modules/x/lib"), "patched\n");
}

#[test]
fn gc_lists_saved_files_and_never_deletes_them() {
    let world = up(&["a"], "");
    world.in_tree("a", "mkdir out; echo report >out/r.md");
    world.ok("down");
    world.shell(&world.state().join("teams/app"), "touch -t 200001010000 team.json ledger.db lock");
    world.ok("gc --force").says("saved files in");
    assert_eq!(saved(&world, "a.1/out/r.md"), "report\n");
}

#[test]
fn a_tree_whose_hook_failed_is_made_anew_before_an_agent_starts_in_it() {
    let world = repository(&workers(&["a"]));
    world.in_checkout(
        "printf '#!/bin/sh\\nrm shared; exit 1\\n' >.git/hooks/post-checkout; chmod +x .git/hooks/post-checkout",
    );
    world.run("apply").exits(1).says("cannot make its worktree: its post-checkout hook failed");
    world.run("apply").exits(1);
    assert!(world.logged("a", "start").is_empty());
    world.ok("merge");
    world.in_checkout("test -e shared; rm .git/hooks/post-checkout");
    world.ok("apply").says("left half made");
    assert_eq!(world.in_tree("a", "git status --porcelain"), "");
}

#[test]
fn a_tree_whose_checkout_was_killed_is_made_anew() {
    let world = repository(&workers(&["a"]));
    world.in_checkout("echo 'shared filter=slow' >.gitattributes; echo z >z; git add .; git commit -qm more");
    world.in_checkout(&format!(
        "git config filter.slow.smudge 'echo $$ >{}/../stuck; exec sleep 100'",
        world.dir.display()
    ));
    let mut apply = world.spawn("apply");
    let filter = world.pid_in("../stuck");
    signal(apply.id().cast_signed(), Signal::SIGKILL);
    apply.wait().unwrap();
    world.in_checkout("git config --unset filter.slow.smudge");
    world.ok("apply");
    assert_eq!(world.in_tree("a", "git status --porcelain; cat z"), "z");
    assert!(!crate::support::is_alive(filter));
}

#[test]
fn a_hooks_background_job_does_not_hold_up_apply() {
    let world = repository(&workers(&["a"]));
    world.write(".git/hooks/post-checkout", "#!/bin/sh\nsleep 1000 &\necho $! >$HOME/job\n");
    world.in_checkout("chmod +x .git/hooks/post-checkout");
    world.ok("apply");
    let job = world.pid_in("../home/job");
    assert!(crate::support::is_alive(job));
    world.ok("down");
    assert!(!crate::support::is_alive(job));
}

#[test]
fn a_folder_with_a_tracked_file_is_copied_too() {
    let world = repository(&(workers(&["a"]) + "[worktree]\ncopy = ['.claude']"));
    world.in_checkout("mkdir .claude; echo 1 >.claude/tracked; git add .; git commit -qm x; echo 2 >.claude/tracked; echo mine >.claude/local");
    world.ok("apply");
    assert_eq!(world.in_tree("a", "cat .claude/local .claude/tracked"), "mine\n1");
}

#[test]
fn an_edit_of_a_copied_file_reaches_the_trees_whose_copy_is_unchanged() {
    let world = repository(&(workers(&["a", "b"]) + "[worktree]\ncopy = '.env'"));
    world.write(".env", "old");
    world.ok("apply");
    world.in_tree("b", "echo own >.env");
    world.write(".env", "newer");
    assert_eq!(world.plan(), ["update worktree.copy"]);
    assert_eq!(world.in_tree("a", "cat .env"), "old");
    world.ok("apply").says(".env into a");
    assert_eq!(["a", "b"].map(|name| world.in_tree(name, "cat .env")), ["newer", "own"]);
    assert!(world.plan().is_empty());
}

#[test]
fn a_plan_that_makes_trees_names_the_changes_that_they_will_lack() {
    let world = repository(&workers(&["a"]));
    assert!(!world.ok("plan").out.contains("uncommitted"));
    world.in_checkout("echo 4 >>shared; touch new");
    world.ok("plan").says("new worktrees will lack: shared, new");
    world.ok("apply");
    assert!(!world.ok("plan").out.contains("uncommitted"));
}

#[test]
fn text_can_name_an_agents_branch_and_tree() {
    let world = up(
        &["w"],
        "prompt = 'on {{ branch }}'\n[agents.critic]\nkind = 'bot'\nprompt = 'see {{ agents.w.tree }}'\n\
         [[phases]]\nname = 'one'\nagents = ['w', 'critic']\nprompt = '{{ agents.w.branch }} {{ tree }}'",
    );
    let path = tree(&world, "w").display().to_string();
    wait_until("the phase's prompts are there", || world.prompts("w").len() + world.prompts("critic").len() == 4);
    assert_eq!(world.prompts("w"), ["on ensemble/app/w".to_owned(), format!("ensemble/app/w {path}")]);
    assert_eq!(world.prompts("critic"), [format!("see {path}"), "ensemble/app/w {{ tree }}".to_owned()]);
    world.ok("validate").says("`critic` has no worktree");
    world.edit("agents.w.tree", "agents.x.tree");
    world.run("validate").exits(2).says("unknown agent `x`");
}

#[test]
fn gc_leaves_a_live_team_whose_card_is_damaged() {
    let world = up(&["a"], "[tmux]\nsocket = 'own'");
    let card = world.state().join("teams/app/team.json");
    let whole = std::fs::read(&card).unwrap();
    world.write(&card, "{");
    std::fs::rename(card.with_file_name("ledger.db"), card.with_file_name("aside")).unwrap();
    world.ok("gc --force");
    assert!(tree(&world, "a").join("shared").exists() && card.with_file_name("environment.json").exists());
    world.write(&card, whole);
}

#[test]
fn a_team_goes_on_after_its_folder_is_renamed() {
    for name in ["name = 'app'\n", ""] {
        let mut world = repository(&(name.to_owned() + &workers(&["a"])));
        world.ok("apply");
        world.finish("a", "echo work >f; git add f; git commit -qm work; echo draft >g");
        let moved = world.base().join("renamed");
        std::fs::rename(&world.dir, &moved).unwrap();
        world.dir = moved;
        world.ok("diff").says("+draft");
        world.ok("apply").says("after a move");
        assert_eq!(
            (world.in_tree("a", "git status --porcelain"), world.logged("a", "start").len()),
            ("?? g".into(), 1)
        );
        world.ok("merge");
        assert_eq!(world.in_checkout("cat f g"), "work\ndraft");
        world.ok("down").says("are removed");
    }
}

#[test]
fn with_the_state_folder_deleted_branches_are_found_from_git_and_trees_made_again() {
    let world = up(&["a"], "");
    world.finish("a", "echo work >f; git add f; git commit -qm work");
    // In one step, since the supervisor writes there.
    let deleted = world.base().join("deleted");
    std::fs::rename(world.state(), &deleted).unwrap();
    std::fs::remove_dir_all(deleted).unwrap();
    world.ok("diff").says("+work");
    world.ok("apply").says("worktree a is gone").says("restart");
    assert_eq!(world.in_tree("a", "cat f"), "work");
    world.ok("down");
    std::fs::remove_dir_all(world.state()).unwrap();
    world.ok("merge");
    assert_eq!(world.read("f"), "work\n");
}

#[test]
fn the_supervisor_gives_git_the_stored_variables_and_reports_a_tree_that_it_cannot_make() {
    let phases = "[[phases]]\nname = 'one'\nagents = 'a'\n[[phases]]\nname = 'two'\nagents = 'b'\n[[phases]]\nname = 'three'\nagents = 'c'";
    let mut world = repository(&(workers(&["a", "b", "c"]) + phases));
    world.write(
        ".git/hooks/post-checkout",
        "#!/bin/sh\ntest \"$NEEDED\" = yes && test ${PWD##*/} != c || { echo no access; exit 1; }\n",
    );
    world.in_checkout("chmod +x .git/hooks/post-checkout");
    world.tmux("new-session -d -s other");
    world.set("NEEDED", "yes");
    world.ok("apply");
    world.run_as("a", "done").exits(0);
    world.ok("wait b --timeout 50s");
    world.run_as("b", "done").exits(0);
    wait_until("the failure is in the feed", || world.ok("feed").out.contains("no access"));
    let log = std::fs::read_to_string(world.state().join("teams/app/supervisor.log")).unwrap();
    assert!(log.contains("could not start c") && !log.contains("started c"), "{log}");
}

#[test]
fn the_plan_lists_the_copies_and_the_setup_of_a_worktree_until_they_are_done() {
    let world = repository(&(workers(&["a"]) + "[worktree]\ncopy = ['.env', 'missing']\nsetup = 'test -e out/ok'"));
    world.write(".env", "key");
    let steps = || world.ok("plan --json").json()["worktrees"].clone();
    let with_copies =
        |copy: &[&str]| json!([{"name": "a", "removes_branch": null, "copy": copy, "setup": "test -e out/ok"}]);
    world.ok("apply --dry-run").says("worktree a: copy .env\n").says("worktree a: run its setup, test -e out/ok\n");
    world.ok("plan --format markdown").says("- **worktree** `a`: `copy .env`");
    assert_eq!(steps(), with_copies(&[".env"]));

    world.run("apply").exits(1).says("setup failed");
    assert_eq!(steps(), with_copies(&[]));
    world.write(tree(&world, "a").join("out/ok"), "");
    world.ok("apply");
    world.edit("kind = 'bot'", "kind = 'bot'\nenv.EDITED = 'yes'");
    assert_eq!((world.plan(), steps()), (vec!["restart a".to_owned()], json!(null)));
}

#[test]
fn the_plan_lists_the_removal_of_an_earlier_teams_branch() {
    let world = repository(&workers(&["a"]));
    world.ok("plan --out ../before.json");
    world.in_checkout("git branch ensemble/app/a");
    world.ok("plan --out ../after.json").says("worktree a: remove an earlier team's branch ensemble/app/a");
    assert_eq!(world.ok("plan --json").json()["worktrees"][0]["removes_branch"], "ensemble/app/a");
    assert_eq!(world.ok("plan --json --resume").json()["worktrees"], json!(null));
    world.run("apply --plan ../before.json").exits(2).says("it would also remove the branch ensemble/app/a");
    world.ok("apply --plan ../after.json");
}
