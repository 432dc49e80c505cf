//! Planning a large team, and refusing a hostile manifest.

use crate::measure::{compare, run};
use crate::support::World;

/// Every agent has a table of its own, and every tenth is edited.
fn large(agents: usize) -> World {
    let world = World::new();
    for (file, edit) in [("old.toml", ""), ("team.toml", "again")] {
        let agent = |n: usize| {
            let edit = if n.is_multiple_of(10) { edit } else { "" };
            format!(
                "[agents.a{n}]\nkind = 'claude'\nmodel = 'm{edit}'\nenv.N = {n}\nprompt = 'You are {{{{ agent }}}}. Work {edit}.'\n"
            )
        };
        world.write(file, (0..agents).map(agent).collect::<String>());
    }
    assert_eq!(world.ok("plan --against old.toml --json").actions().len(), agents / 5);
    world
}

pub fn plan() {
    let (small, big) = (large(100), large(1000));
    let plan = |world: &World| run(world.command(&world.ensemble).args(["plan", "--against", "old.toml"]), 0);
    compare("plan --against, 1,000 agents", "100 agents", 21, || (plan(&big), plan(&small)));
}

pub fn refusal() {
    let world = World::new();
    let levels: String =
        (1..30).map(|level| format!("x-{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9))).collect();
    let repeated = |head: &str, piece: &dyn Fn(usize) -> String, count: usize| {
        (0..count).fold(head.to_owned(), |text, n| text + &piece(n))
    };
    world.write("bomb.yaml", format!("x-0: &a0 [lol]\n{levels}"));
    world.write("wide.yaml", format!("x-a: &a [{}]\nx-b: [{}]", "x,".repeat(2000), "*a,".repeat(2000)));
    world.write("flood.yaml", repeated("x-a: [", &|_| "a,".into(), 2_000_000));
    world.write("agents.yaml", repeated("agents:\n", &|n| format!("  a{n}:\n    command: x\n"), 29_000));
    world.write("agents.toml", repeated("", &|n| format!("[agents.a{n}]\ncommand = 'x'\n"), 19_000));
    world.write("flood.toml", repeated("", &|n| format!("[agents.a{n}]\ncommand = 'x'\n"), 120_000));
    world
        .write("copies.toml", format!("[agents.a]\nkind = 'claude'\ncount = 1000\nprompt = '{}'", "x".repeat(1 << 20)));
    world.write("small.toml", "[agents.a]");
    std::fs::File::create(world.dir.join("huge.toml")).unwrap().set_len(1 << 30).unwrap();
    for file in
        ["bomb.yaml", "wide.yaml", "flood.yaml", "agents.yaml", "agents.toml", "flood.toml", "copies.toml", "huge.toml"]
    {
        let validate = |file: &str| run(world.command(&world.ensemble).args(["validate", file]), 2);
        compare(file, "a one-line manifest", 5, || (validate(file), validate("small.toml")));
    }
}
