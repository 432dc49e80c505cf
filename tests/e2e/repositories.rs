//! Repositories as people have them: submodules, a bare layout, a sparse checkout, and git's settings.

use crate::support::World;
use crate::support::repository::{repository, tree, up, workers};

/// `lib` is checked out, and `unused` is not.
fn with_submodules() -> World {
    let world = repository(&workers(&["a"]));
    world.shell(&world.home, "git init -q lib; cd lib; echo 1 >code; git add .; git commit -qm lib");
    world.in_checkout(
        "for name in lib unused; do git -c protocol.file.allow=always submodule -q add $HOME/lib $name; done
         git commit -qm submodules; git submodule -q deinit unused",
    );
    world.ok("apply");
    world
}

#[test]
fn a_tree_has_the_submodules_that_the_checkout_has() {
    let world = with_submodules();
    assert_eq!(world.in_tree("a", "cat lib/code; ls -A unused; git status --porcelain"), "1");
    world.ok("down").says("hold no work");
    assert_eq!(world.in_checkout("git -C lib status --porcelain; cat lib/code"), "1");
}

#[test]
fn a_landed_pointers_commit_and_tag_are_in_the_checkouts_submodule() {
    let world = with_submodules();
    world.finish("a", "cd lib; echo 2 >code; git commit -qam two; git tag v2");
    world.ok("merge");
    world.ok("down").says("are removed");
    assert_eq!(world.in_checkout("git status --porcelain; cat lib/code; git -C lib show v2:code"), "2\n2");
}

#[test]
fn a_pointer_is_not_landed_if_the_checkout_cannot_hold_its_commit() {
    let world = with_submodules();
    world.finish("a", "git -c protocol.file.allow=always submodule -q update --init unused; cd unused; echo 2 >code; git commit -qam two");
    world.run("merge").exits(1).says("no such submodule");
    world.ok("down").says("is kept");
}

#[test]
fn a_commit_in_a_submodule_that_no_pointer_names_is_saved() {
    let world = with_submodules();
    world.in_tree("a", "cd lib; git checkout -qb aside; echo 2 >code; git commit -qam two; git checkout -q HEAD~");
    world.ok("down").says("modules/lib.git");
    assert_eq!(world.shell(&world.state().join("teams/app/saved/a.1/modules/lib.git"), "git show aside:code"), "2");
}

#[test]
fn a_file_in_a_submodules_folder_is_neither_left_out_nor_deleted() {
    let world = with_submodules();
    world.finish("a", "touch f; echo mine | tee unused/new lib/new");
    world.run("merge").exits(1).says("lib/new, unused/new");
    world.ok("down").says("is kept");
    assert_eq!(world.in_tree("a", "cat unused/new lib/new"), "mine\nmine");
}

#[test]
fn a_submodule_is_taken_back_only_if_its_agent_did_that() {
    let world = with_submodules();
    world.in_checkout("cd lib; echo 2 >code; git commit -qam two; cd ..; git commit -qam two");
    world.finish("a", "git merge -q main; git -C lib fetch -q $HOME/../app/lib main:later; touch f");
    world.ok("merge");
    assert_eq!(world.read("lib/code"), "2\n");
    world.finish("a", "git submodule -q update lib; git -C lib checkout -q HEAD~");
    world.run("merge").exits(1).says("behind its pointer: lib");
    world.in_tree("a", "git add lib");
    world.ok("merge");
    assert_eq!(world.read("lib/code"), "1\n");
}

#[test]
fn sync_brings_a_new_submodule_and_the_commit_that_a_pointer_conflicts_with() {
    let world = with_submodules();
    world.finish("a", "cd lib; echo a >code; git commit -qam a; cd ..; git commit -qam a");
    let theirs = world.in_checkout(
        "git -c protocol.file.allow=always submodule -q add $HOME/lib new
         cd lib; echo 2 >code; git commit -qam two; cd ..; git commit -qam two; git rev-parse HEAD:lib",
    );
    world.ok("sync").says("conflicts with main in lib");
    assert_eq!(world.in_tree("a", &format!("cat new/code; git -C lib show {theirs}:code")), "1\n2");
}

#[test]
fn a_moved_submodule_lands_once_the_checkout_has_moved_it_too() {
    let world = with_submodules();
    world.finish("a", "git mv lib moved; git commit -qm moved; touch f");
    world.run("merge").exits(1).says("`git mv`");
    world.in_checkout("git mv lib moved; git commit -qm 'moved here'");
    world.ok("merge");
    assert_eq!(world.in_checkout("ls f; cat moved/code"), "f\n1");
}

#[test]
fn a_discard_says_how_to_bring_a_submodules_commits_back() {
    let world = with_submodules();
    world.in_tree("a", "cd lib; echo 2 >code; git commit -qam two");
    let said = world.ok("discard a").out;
    let fetch = said.split('`').find(|part| part.starts_with("git fetch")).unwrap();
    assert_eq!(world.in_checkout(&format!("cd lib; {fetch}; git show FETCH_HEAD:code")), "2");
}

#[test]
fn a_bare_layout_works_from_its_top_and_from_a_worktree() {
    for folder in ["app", "app/main"] {
        let mut world = repository(&format!("name = 'app'\n{}", workers(&["a"])));
        world.in_checkout("mv .git .bare; echo 'gitdir: ./.bare' >.git; git config core.bare true; rm .bare/index shared .gitignore; git worktree add -q main");
        world.dir = world.base().join(folder);
        world.ok("apply");
        world.finish("a", "echo work >f");
        world.ok("merge");
        world.ok("down").says("are removed");
        assert_eq!(world.shell(&world.base().join("app/main"), "git status --porcelain; cat f"), "work");
    }
}

#[test]
fn a_new_file_outside_a_sparse_checkouts_cone_lands() {
    let world = repository(&workers(&["a"]));
    world.in_checkout("mkdir in away; touch in/x away/x; git add .; git commit -qm more; git sparse-checkout set in");
    world.ok("apply");
    world.finish("a", "mkdir docs; echo new >docs/new");
    world.ok("merge");
    assert_eq!(
        world.in_checkout("git status --porcelain; git show HEAD:docs/new; git ls-tree --name-only HEAD away"),
        "new\naway"
    );
    world.ok("down").says("are removed");
}

#[test]
fn a_branch_named_ensemble_blocks_no_tree() {
    let world = repository(&(workers(&["a"]) + "prompt = '{{ branch }}'"));
    world.in_checkout("git branch ensemble");
    world.ok("apply").says("on ensemble-app/a");
    assert_eq!(world.prompts("a"), ["ensemble-app/a"]);
    world.finish("a", "touch f");
    world.ok("merge");
    world.ok("down").says("are removed");
    assert_eq!(world.in_checkout("git branch --format='%(refname:short)'; ls f"), "ensemble\nmain\nf");
}

#[test]
fn commits_are_signed_as_git_is_set_up_to() {
    let world = up(&["a"], "");
    world.finish("a", "touch f");
    world.in_checkout(
        "git commit -q --allow-empty -m later; git config commit.gpgSign true; git config gpg.program false",
    );
    world.ok("diff");
    world.run("merge").exits(1).says("commit.gpgSign");
    let signs = "cat >/dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; printf -- '-----BEGIN PGP SIGNATURE-----\\nx\\n-----END PGP SIGNATURE-----\\n'";
    world.in_checkout(&format!("git config gpg.program {}", world.program("signer", signs).display()));
    world.ok("merge");
    assert_eq!(
        world.in_checkout("for commit in HEAD HEAD^2; do git cat-file commit $commit | grep -c ^gpgsig; done"),
        "1\n1"
    );
}

#[test]
fn a_branchs_merge_options_do_not_keep_it_from_moving() {
    let world = up(&["a"], "");
    world.in_checkout("git config branch.main.mergeoptions --squash");
    world.finish("a", "touch f");
    world.ok("merge");
    assert_eq!(world.in_checkout("git status --porcelain; git ls-tree --name-only main f"), "f");
}

#[test]
fn agents_inherit_none_of_the_variables_that_tie_git_to_one_repository() {
    let mut world = repository(
        &(workers(&["a"]) + "prompt = 'EXEC env >$HOME/env; touch f; git add f; git commit -qm f; ensemble done'"),
    );
    let (names, folder) = (world.in_checkout("git rev-parse --local-env-vars"), world.dir.display().to_string());
    let clean = world.env.clone();
    names.lines().for_each(|name| world.set(name, ""));
    world.set("GIT_DIR", &format!("{folder}/.git"));
    world.set("GIT_WORK_TREE", &folder);
    world.set("GIT_INDEX_FILE", &format!("{folder}/.git/index"));
    world.ok("apply");
    world.env = clean;
    world.ok("wait a --for done --timeout 50s");
    assert!(
        !world.read("../home/env").lines().any(|line| names.lines().any(|name| line.starts_with(&format!("{name}="))))
    );
    assert_eq!(world.in_checkout("git rev-list --count main; git rev-list --count ensemble/app/a"), "1\n2");
    assert!(tree(&world, "a").join("f").exists());
}

#[test]
#[cfg(target_os = "linux")]
fn a_repository_folder_whose_name_is_not_utf8() {
    use std::os::unix::ffi::OsStrExt;

    let mut world = repository(&format!(
        "name = 'app'\n{}[worktree]\ncopy = ['.env', 'data/*.bin']\n[merge]\ncheck = 'test -f .env -a -f lib/file'",
        workers(&["a"])
    ));
    world.in_checkout(
        "git init -q ../lib; touch ../lib/file; git -C ../lib add .; git -C ../lib commit -qm first
         git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm lib; rm -rf ../lib
         echo key >.env; mkdir data; echo rows >data/$(printf '\\376').bin",
    );
    let renamed = world.base().join(std::ffi::OsStr::from_bytes(b"caf\xe9 [1]"));
    std::fs::rename(&world.dir, &renamed).unwrap();
    world.dir = renamed;

    world.ok("apply");
    assert_eq!(world.in_tree("a", "cat .env data/*.bin; ls lib"), "key\nrows\nfile");
    world.finish("a", "echo work >new");
    world.ok("diff").says("+work");
    world.ok("merge");
    assert_eq!(world.read("new"), "work\n");
    world.ok("down");
    assert!(!tree(&world, "a").exists());
}
