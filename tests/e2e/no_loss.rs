//! Random trees and checkouts, and commands in any order that are killed at any step. No content is lost.

use std::path::{Path, PathBuf};

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::World;
use crate::support::repository::{repository, tree};

/// Each puts the text `$T` somewhere, mostly under the name `$F`. One that git refuses has no effect.
const ANYWHERE: [&str; 10] = [
    "put $F",
    "put $F; git add -f $F",
    "put $F; git add -f $F; git commit -qm x",
    "put $F; git add -f $F; echo $T-again >$F",
    "put $F; git add -f $F; rm $F",
    "put $F; git add -f $F; git stash -q",
    "put out/$T",
    "put data/$T",
    "ln -s $T $F",
    "git update-index --assume-unchanged shared; echo $T >>shared",
];
const IN_A_TREE: [&str; 10] = [
    "git checkout -q --detach; put $F; git add -f $F; git commit -qm x",
    "git checkout -q --detach; put $T; git add $T; git commit -qm x $T; git checkout -q -",
    "git checkout -qb $T; put $T; git add $T; git commit -qm x $T",
    "git branch -m $T",
    "put $T; git add $T; git commit -qm x $T; git reset -q --keep HEAD~",
    "put node_modules/$T",
    "echo $T >>node_modules/made",
    "git init -q out/$T; cd out/$T; put f; git add f; git commit -qm x; rm f",
    "cd lib; put $T; git add $T; git commit -qm x",
    "put lib/$T",
];
const NAMES: [&str; 7] = ["one", "two", "shared", ".env", "out/report", "data", "two/below"];
const COMMANDS: [&str; 9] = [
    "merge",
    "merge",
    "merge a --force",
    "down --force",
    "down --force",
    "gc --force",
    "sync",
    "discard b",
    "apply --resume",
];

/// Stands in for git. At the call that `$HOME/kill` numbers, it kills ensemble: before git, after it, or a moment later.
const KILLER: &str = r#"test -s $HOME/kill || exec $GIT "$@"
read left when <$HOME/kill; echo $((left - 1)) $when >$HOME/kill
test "$left" = 0 || exec $GIT "$@"
case $when in
  0) kill -9 $PPID;;
  1) $GIT "$@"; kill -9 $PPID;;
  *) (sleep 0.00$when; kill -9 $PPID) >/dev/null 2>&1 & exec $GIT "$@";;
esac"#;

fn pick<'a>(random: &mut TestRng, from: &[&'a str]) -> &'a str {
    from[random.random_range(0..from.len())]
}

/// Every text in a file or a link, and in whatever a ref, a reflog or an index of any repository reaches.
fn contents(world: &World) -> std::collections::BTreeSet<String> {
    let script = r#"
        find app state -name objects -prune -o -name .git -prune -o -name '*.git' -prune -o -type f -exec grep -ah ^text {} + -o -type l -exec readlink {} +
        for objects in $(find app state -name objects -type d -prune); do
            repository() { git --git-dir=${objects%/objects} --work-tree=. "$@"; }
            repository rev-list --all --reflog --indexed-objects --objects --no-object-names --filter=object:type=blob |
                repository cat-file --batch
        done"#;
    let found = world.command("sh").args(["-c", script]).current_dir(world.base()).output().unwrap().stdout;
    let pattern = regex::bytes::Regex::new(r"(?m)^text\d+(-again)?$").unwrap();
    pattern.find_iter(&found).map(|text| String::from_utf8_lossy(text.as_bytes()).into_owned()).collect()
}

fn change(world: &World, folder: &Path, script: &str, name: &str, number: usize) {
    let put = "put() { mkdir -p $(dirname $1); echo $T >>$1; }";
    let mut shell = world.command("sh");
    shell.args(["-ec", &format!("{put}; {script}")]).env("F", name).env("T", format!("text{number}"));
    shell.current_dir(folder).output().unwrap();
}

/// Returns how many commands were killed.
fn play(seed: u8) -> usize {
    let random = &mut TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
    let strategy = pick(random, &["merge", "squash"]);
    let mut world = repository(&format!(
        "[defaults]\ncommand = 'true'\nsettle = '0ms'\nworktree = true\n[agents.a]\n[agents.b]\n[merge]\nstrategy = '{strategy}'\n\
         [worktree]\ncopy = '.env'\nsetup = 'mkdir -p node_modules; echo made >node_modules/made; test -e data || ln -s $HOME/../app/data data'"
    ));
    world.shell(&world.home, "git init -q lib; cd lib; touch code; git add .; git commit -qm lib");
    world.in_checkout("git -c protocol.file.allow=always submodule -q add $HOME/lib; git commit -qm lib; mkdir data; echo text0 >.env");
    world.run("apply");
    world.run("stop all");
    world.set("GIT", &world.in_checkout("command -v git"));
    world.program("git", KILLER);
    let (mut log, mut killed, mut number) = (Vec::new(), 0, 0);
    for changes in [5, 0, 1, 0, 2, 0] {
        for _ in 0..changes {
            let place = pick(random, &["a", "a", "b", "b", "checkout"]);
            let folder: PathBuf = if place == "checkout" { world.dir.clone() } else { tree(&world, place) };
            let scripts = if place != "checkout" && random.random() { &IN_A_TREE } else { &ANYWHERE };
            let (script, name) = (pick(random, scripts), pick(random, &NAMES));
            number += 1;
            if folder.join(".git").exists() {
                change(&world, &folder, script, name, number);
                log.push(format!("in {place}, with T=text{number} F={name}: {script}"));
            }
        }
        let (before, command) = (contents(&world), pick(random, &COMMANDS));
        let kill = if random.random() {
            format!("{} {}\n", random.random_range(0..70), random.random_range(0..5))
        } else {
            String::new()
        };
        world.write(world.home.join("kill"), &kill);
        let ran = world.run(command);
        world.write(world.home.join("kill"), "");
        killed += usize::from(ran.code == -1);
        log.push(format!("{command}, killed at {kill:?}: {}\n{}{}", ran.code, ran.out, ran.err));
        if command.starts_with("apply") {
            world.run("stop all");
        }
        let lost: Vec<String> = before.difference(&contents(&world)).cloned().collect();
        assert!(lost.is_empty() && ran.code != 101, "seed {seed} lost {lost:?}:\n{}", log.join("\n"));
    }
    killed
}

/// `CHAOS_SEEDS=N` plays N seeds in each of the two tests.
fn play_all(parity: u8) {
    let count: u8 = std::env::var("CHAOS_SEEDS").map_or(8, |count| count.parse().unwrap());
    let killed: usize = (0..count).map(|index| play(index * 2 + parity)).sum();
    assert!(killed > 0, "no command was killed");
}

#[test]
fn no_content_is_lost_with_even_seeds() {
    play_all(0);
}

#[test]
fn no_content_is_lost_with_odd_seeds() {
    play_all(1);
}
