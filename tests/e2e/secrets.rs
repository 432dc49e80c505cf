//! Promise 7: secrets stay put.

use std::os::unix::fs::PermissionsExt;

use crate::support::{Ran, World, files_under, wait_until};

const SECRET: &str = "s3cr3t-";

fn holds_secret(file: &std::path::Path) -> bool {
    String::from_utf8_lossy(&std::fs::read(file).unwrap_or_default()).contains(SECRET)
}

#[test]
fn a_secret_reaches_its_agent_and_nothing_else() {
    let mut world = World::new();
    world.set("INHERITED", "s3cr3t-inherited");
    world.set("SOURCE", "s3cr3t-templated");
    world.set("ENSEMBLE_LOG", "trace");
    world.write(".env", "FROM_FILE=s3cr3t-file");
    world.manifest(
        "[defaults]\nenv_file = '.env'\nenv.COPY = '{{ env.SOURCE }}'\n[agents.bot]\nkind = 'bot'\nprompt = 'hello'\n\
         [agents.a]\ncommand = 'echo $INHERITED $COPY $FROM_FILE $ENSEMBLE_TEAM/$ENSEMBLE_AGENT $TMUX_PANE${ENSEMBLE_LOG} >got; sleep 1000'",
    );
    let mut said = vec![world.ok("apply --dry-run"), world.ok("apply")];
    wait_until("the agent has written", || world.read("got").ends_with('\n'));
    assert_eq!(world.read("got"), "s3cr3t-inherited s3cr3t-templated s3cr3t-file app/a %1\n");

    world.write(".env", "FROM_FILE=s3cr3t-rotated");
    world.set("INHERITED", "s3cr3t-no-part-of-the-diff");
    said.extend([
        world.ok("apply --dry-run --json"),
        world.ok("apply").says("env.FROM_FILE changed"),
        world.ok("status --json"),
    ]);
    world.set("INHERITED", "s3cr3t-again");
    said.push(world.ok("apply").says("No changes"));
    for query in [
        "show-environment -g",
        "show-environment -t app",
        "show-options -t app",
        "show-messages -J",
        "capture-pane -p -S - -t %0",
    ] {
        said.push(world.try_tmux(query));
    }
    said.push(world.try_tmux("list-panes -a -F '#{pane_start_command} #{@ensemble}'"));
    said.push(Ran::from(world.command("ps").arg("axww").output().unwrap()).says("sleep 1000"));
    said.iter().for_each(|ran| assert!(!format!("{ran:?}").contains(SECRET), "{ran:?}"));

    let files = files_under(&world.state());
    assert_eq!(files.iter().filter(|file| holds_secret(file)).count(), 1);
    for path in files.iter().map(|file| file.as_path()).chain([world.state().as_path()]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
    world.ok("down");
    assert!(!files_under(&world.base()).iter().any(|file| !file.starts_with(&world.dir) && holds_secret(file)));
}

#[test]
fn a_secret_that_a_dying_process_prints_is_not_repeated() {
    let mut world = World::new();
    world.set("DATABASE", "s3cr3t-inherited");
    world.write(".env", "URL=s3cr3t-file");
    world
        .manifest("[agents.a]\nenv_file = '.env'\ncommand = 'echo bad key $DATABASE for $URL; exit 1'\nsettle = '30s'");
    world.run("apply").exits(1).says("bad key [secret] for [secret]");
    world.write(".env", "s3cr3t-with-no-key");
    assert!(!world.run("apply").exits(2).says(".env:1").err.contains(SECRET));
}
