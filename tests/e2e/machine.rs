//! `doctor` and `gc`.

use std::time::{Duration, SystemTime};

use crate::support::{Ran, World, files_under, is_alive, wait_until};

/// A team whose server has died, leaving one process. Returns its pid.
fn dead_team(world: &World, name: &str) -> i32 {
    world.write(
        format!("{name}/team.toml"),
        format!("[agents.a]\ncommand = 'nohup sleep 1000 & echo $! >pid; sleep 1000'\n[tmux]\nsocket = '{name}'"),
    );
    world.ok(&format!("apply {name}"));
    let pid = world.pid_in(&format!("{name}/pid"));
    // Until nohup has become its program, the hangup may end it.
    let program = || Ran::from(world.command("ps").args(["-o", "comm=", "-p", &pid.to_string()]).output().unwrap()).out;
    wait_until("it ignores hangups", || program().trim_end().ends_with("sleep"));
    world.tmux(&format!("-L {name} kill-server"));
    pid
}

#[test]
fn gc_lists_and_then_clears_only_what_dead_teams_left() {
    let world = World::new();
    world.manifest("[agents.a]\ncommand = 'nohup sleep 1000 & echo $! >pid; sleep 1000'");
    world.ok("apply");
    let (alive, recent, old, homeless) =
        (world.pid_in("pid"), dead_team(&world, "recent"), dead_team(&world, "old"), dead_team(&world, "homeless"));
    let folder = |name: &str| world.state().join("teams").join(name);
    std::fs::remove_dir_all(folder("homeless")).unwrap();
    for file in files_under(&folder("old")).into_iter().chain(files_under(&folder("app"))) {
        std::fs::File::open(file).unwrap().set_modified(SystemTime::now() - Duration::from_secs(40 * 86_400)).unwrap();
    }
    world.ok("doctor").says("team recent has no pane").says("gc --force");
    let listed = world
        .ok("gc")
        .says(&format!("process {recent} (sleep)"))
        .says(&format!("process {homeless}"))
        .says("unused for over 30 days");
    assert_eq!([alive, recent, old, homeless].map(is_alive), [true; 4]);
    assert!(!listed.out.contains(&format!("process {alive} ")) && folder("old").exists(), "{}", listed.out);

    world.ok("gc --force");
    assert!(is_alive(alive) && ![recent, old, homeless].into_iter().any(is_alive) && !folder("old").exists());
    assert!(
        folder("recent/ledger.db").exists()
            && !folder("recent/environment.json").exists()
            && folder("app/environment.json").exists()
    );
    world.ok("gc").says("left nothing");
    world.ok("apply recent");
}

#[test]
fn gc_leaves_a_team_alone_when_tmux_cannot_say() {
    let world = World::new();
    world.manifest("[agents.a]\ncommand = 'sleep 1000'");
    world.ok("apply");
    let pid = world.pane("a").pid;
    world.program("tmux", "echo broken >&2; exit 1");
    world.ok("gc --force").says("is left alone");
    assert!(is_alive(pid));
}

#[test]
fn doctor_names_each_fault_with_its_fix() {
    let world = World::new();
    world.manifest("[agents.a]\ncommand = 'sleep 1000'");
    world.ok("apply");
    world.ok("doctor").says("No faults").says("the same inside the tmux server as here");
    world.manifest("[agents.a]\ncommand = 'no-such-server --port 1'");
    world.run("doctor").exits(1).says("`no-such-server`, which a runs").says("fix: install it");
    world.manifest("[agents.a]\ncommand = ['no-such-one']\n[agents.b]\ncommand = ['no-such-two']");
    crate::supervision::await_no_supervisor(&world);
    std::fs::write(world.state().join("teams/app/ledger.db"), "rubbish".repeat(1000)).unwrap();
    world.program("tmux", "echo tmux 3.0a");
    world
        .run("doctor")
        .exits(1)
        .says("no-such-one")
        .says("no-such-two")
        .says("3.0a is too old")
        .says("is damaged")
        .says("4 faults");
}

#[test]
fn a_probe_needs_the_sum_and_an_echo_fails_it() {
    let world = World::new();
    world.program("adds", r#"echo "$1" | awk '{ print $3 + $5 }'"#);
    world.program(
        "in-pane",
        r#"printf 'READY> '; read -r _; read -r _ _ a _ b _; echo "GOT $((a + ${b%?}))"; printf 'READY> '; read -r _"#,
    );
    world.program("refused", "echo 401 Unauthorized >&2; exit 1");
    let kind = |name: &str| {
        format!(
            "[agents.{name}]\nkind = '{name}'\n[kinds.{name}]\ncommand = ['{name}']\nprobe = ['{{{{ prompt }}}}']\n"
        )
    };
    let in_pane = "[agents.p]\nkind = 'p'\n[kinds.p]\ncommand = ['in-pane']\nready = 'READY>$'\nreceipt = 'GOT'";
    world.manifest(&format!("{}{}{}{in_pane}", kind("adds"), kind("echo"), kind("refused")));
    let checks = world.run("doctor --probe --json").exits(1).json()["checks"].clone();
    let probes: Vec<String> = checks
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|check| {
            Some(format!("{} {}", check["name"].as_str()?.strip_prefix("probe ")?, check["health"].as_str()?))
        })
        .collect();
    assert_eq!(probes, ["adds ok", "echo fault", "refused fault", "p ok"], "{checks:#}");
    assert!(checks.to_string().contains("login or key is refused") && files_under(&world.state()).is_empty());
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn doctor_sees_what_works_here_and_not_inside_the_server() {
    let world = crate::support::lab::lab();
    std::fs::write(world.home.join(".codex/auth.json"), "{}").unwrap();
    let blinded = "mount --bind /dev/null /etc/hosts && mount -t tmpfs none ~/.codex && tmux new-session -d sleep 1000";
    Ran::from(world.command("unshare").args(["--mount", "sh", "-c", blinded]).output().unwrap()).exits(0);
    let out = world.run("doctor").exits(1).says("restart the tmux server").out;
    let lost: Vec<&str> = out.lines().filter(|line| line.contains("not inside the tmux server")).collect();
    assert!(lost.len() == 2 && lost[0].contains("localhost") && lost[1].contains("auth.json"), "{out}");
}
