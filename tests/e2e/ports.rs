//! `ports`.

use std::collections::BTreeSet;
use std::net::TcpListener;

use crate::support::repository::{repository, tree};
use crate::support::{World, wait_until};

fn ports_of(world: &World, team: &str) -> Vec<u64> {
    let agents = world.ok(&format!("status {team} --json")).json()["agents"].as_array().unwrap().clone();
    agents.iter().map(|agent| agent["ports"]["PORT"].as_u64().unwrap()).collect()
}

#[test]
fn five_copies_of_two_teams_get_five_free_ports_and_keep_them() {
    let world = World::new();
    world.manifest(
        "vars.n = 3\n[agents.web]\ncount = '{{ vars.n }}'\nports = ['PORT']\nstop_timeout = '100ms'\n\
         command = 'echo $PORT {{ ports.PORT }} >>$ENSEMBLE_TEAM.{{ agent }}; echo on $PORT; sleep 1000'\nready = 'on {{ ports.PORT }}'",
    );
    let planned = world.ok("plan --json").json()["actions"][0]["changes"].clone();
    let planned = planned.as_array().unwrap().iter().find(|change| change["key"] == "ports").unwrap()["to"].clone();
    let wanted: u16 = planned.as_str().unwrap().trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap();
    let _in_use = TcpListener::bind(("127.0.0.1", wanted)).unwrap();

    let applies = ["apply --name app", "apply --name other --var n=2"].map(|line| world.spawn(line));
    assert!(applies.into_iter().all(|apply| apply.wait_with_output().unwrap().status.success()));
    let (own, other) = (ports_of(&world, "app"), ports_of(&world, "other"));
    assert_eq!(own.iter().chain(&other).chain(&[wanted.into()]).collect::<BTreeSet<_>>().len(), 6);

    // Its own port is now in use, as by its server.
    let _served = TcpListener::bind(("127.0.0.1", own[0] as u16)).unwrap();
    world.ok("restart web-1 --team app");
    assert_eq!(world.read("app.web-1"), format!("{0} {0}\n", own[0]).repeat(2));
    world.ok("apply --name app --reset").says("No changes");
    world.ok("down other");
    std::fs::remove_dir_all(world.state().join("teams/app")).unwrap();
    world.ok("apply --name app");
    assert_eq!((ports_of(&world, "app"), world.read("app.web-2").lines().count()), (own, 1));
}

#[test]
fn each_worker_has_a_server_in_its_worktree_on_its_own_port() {
    let world = repository(
        "vars.workers = 2\n[agents.worker]\nkind = 'bot'\ncount = '{{ vars.workers }}'\nworktree = true\nports = ['PORT']\n\
         prompt = 'Use port {{ ports.PORT }}'\n\
         [agents.dev]\ncommand = 'echo $PORT $URL >$HOME/{{ agent }}; pwd >>$HOME/{{ agent }}; sleep 1000'\n\
         count = '{{ vars.workers }}'\nworktree = 'worker-{{ index }}'\nenv_file = [{ path = '.env', required = false }]",
    );
    world.write(".env", "PORT=3000\nURL=localhost:${PORT}\n");
    world.ok("plan --out ../plan.json");
    world.ok("apply --plan ../plan.json");
    world.ok("scale worker=3");
    let ports = ports_of(&world, "app");
    assert!(ports[..3] == ports[3..] && ports.iter().collect::<BTreeSet<_>>().len() == 3, "{ports:?}");
    for (port, index) in ports.iter().zip(1..=3) {
        let worker = format!("worker-{index}");
        assert_eq!(world.prompts(&worker), [format!("Use port {port}")]);
        let expected = format!("{port} localhost:{port}\n{}\n", tree(&world, &worker).display());
        wait_until("the server has started", || world.read(&format!("../home/dev-{index}")) == expected);
    }
    world.ok("status").says(&format!("PORT={}", ports[2]));
    world.finish("worker-2", "echo 2 >two");
    world.ok("merge worker-2");
    assert_eq!(world.read("two"), "2\n");
    assert!(!world.ok("scale worker=2").says("dev-3").out.contains("no longer"));
}

#[test]
fn a_setup_has_its_worktrees_port_and_a_check_has_another() {
    let world = repository(
        "worktree.setup = 'echo $PORT >>$HOME/ports'\nmerge.check = 'test -n \"$PORT\"'\n\
         [agents.a]\nkind = 'bot'\nworktree = true\nports = ['PORT']",
    );
    world.ok("apply");
    world.ok("discard a");
    world.finish("a", "echo 1 >one");
    world.ok("merge");
    let seen: Vec<u64> = world.read("../home/ports").lines().map(|line| line.parse().unwrap()).collect();
    let own = ports_of(&world, "app")[0];
    assert!(seen.len() == 3 && seen[..2] == [own, own] && seen[2] != own, "{seen:?}");
}

#[test]
fn a_phases_check_has_the_port_of_its_worktree() {
    let world = repository(
        "[agents.a]\nkind = 'bot'\nworktree = true\nports = ['PORT']\n[[phases]]\nname = 'one'\nagents = ['a']\n\
         prompt = 'EXEC echo $PORT >$HOME/own; ensemble done'\ncheck = 'echo $PORT >$HOME/checked'",
    );
    world.ok("run");
    let [own, checked] = ["own", "checked"].map(|file| world.read(&format!("../home/{file}")).trim().parse::<u16>());
    assert_eq!(own.unwrap(), checked.unwrap());
}
