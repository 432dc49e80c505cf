//! Hosts behind real sshd servers, each in namespaces of its own.

use crate::hosts::run_there;
use crate::support::host::Host;
use crate::support::lab::lab;
use crate::support::{World, wait_until};

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn three_hosts_lose_and_double_nothing_when_links_are_cut_in_a_create_and_a_delivery() {
    let world = World::new();
    let hosts = ["one", "two", "three"].map(|name| Host::by_ssh(name, World::new(), &world));
    let agents = ["one", "two", "three"]
        .map(|name| format!("[agents.{name}]\nkind = 'bot'\nhost = '{name}'\nprompt = 'brief'\n"));
    world.manifest(&(agents.concat() + &hosts.iter().map(|host| &*host.table).collect::<String>()));
    let [one, two, three] = &hosts;

    one.cut_after("new-session");
    two.cut_after("load-buffer");
    let applied = world.run("apply --json").exits(3).json();
    assert_eq!([0, 1, 2].map(|at| applied["agents"][at]["result"].clone()), ["unproven", "unproven", "proven"]);
    run_there(two, "two", "send three 'while cut off'").exits(0);
    world.ok("send three --no-wait 'the rest goes on'");
    world.ok("send all --no-wait 'to all'");
    wait_until("three has both", || three.world.prompts("three").len() == 3);

    [one, two].iter().for_each(|host| host.mend());
    wait_until("all is confirmed", || {
        world.feed().iter().filter(|message| message["delivery"] == "confirmed").count() == 3
    });
    assert_eq!(world.ok("apply --json").actions(), [""; 0]);
    assert_eq!([one.world.prompts("one"), two.world.prompts("two")], [["brief", "to all"]; 2]);
    assert_eq!(three.world.prompts("three"), ["brief", "the rest goes on", "to all", "while cut off"]);
    assert!(hosts.iter().zip(["one", "two", "three"]).all(|(host, name)| host.world.logged(name, "start").len() == 1));

    let pane = world.tmux(&format!("new-session -d -P -F '#{{pane_id}}' '{} attach two'", crate::support::ENSEMBLE));
    wait_until("attach shows it", || world.screen(&pane).contains("READY>"));
    world.ok("down");
    assert!(hosts.iter().all(|host| host.world.panes().is_empty()));
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_refused_key_and_a_changed_or_unknown_host_key_are_named_and_never_prompt() {
    let world = World::new();
    let host = Host::by_ssh("far", World::new(), &world);
    world.manifest(&format!("[agents.a]\nkind = 'bot'\nhost = 'far'\n{}", host.table));
    std::fs::write(host.world.base().join("authorized"), "").unwrap();
    world.run("apply").exits(3).says("the login was refused");
    let address = world.read("../known_hosts").split(' ').next().unwrap().to_owned();
    world.write("../known_hosts", format!("{address} {}", world.read("../key.pub")));
    world.run("doctor").exits(1).says("its host key has changed");
    world.write("../known_hosts", "");
    world.run("plan").exits(3).says("its host key is not known");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn claude_and_codex_on_a_host_are_proven_have_hooks_and_every_tool_take_answers_and_resume() {
    let world = World::new();
    let host = Host::by_ssh("far", lab(), &world);
    host.start_models();
    let agent = |kind| {
        format!(
            "[agents.{kind}]\nkind = '{kind}'\nhost = 'far'\ncwd = {:?}\nprompt = 'SAY: far brief'\n",
            host.world.dir
        )
    };
    world.manifest(&format!(
        "[defaults]\ntrust = true\npermissions = 'ask'\n{}{}{}",
        agent("claude"),
        agent("codex"),
        host.table
    ));
    world.ok("apply");
    world.ok("send claude --reply 'What is 20 + 22'").says("42");
    let order = serde_json::json!({"to": "claude", "text": r#"TOOL: done {"text": "across"}"#});
    world.ok(&format!("send codex 'TOOL: send {order}'"));
    world.ok("wait claude --for done --timeout 60s").says("across");
    world.run("doctor").says("app/claude: hooks, files").says("app/codex: hooks, files");
    for (agent, tool, answer) in
        [("claude", "feed", r#"\"from\":\"codex\""#), ("codex", "status", r#"\"host\":\"far\""#)]
    {
        world.ok(&format!("send {agent} --reply 'TOOL: {tool} {{}}'"));
        let log = std::fs::read_to_string(std::env::var("LAB_LOG").unwrap()).unwrap();
        let results: Vec<&str> = log.lines().filter(|row| row.contains("tool_result")).collect();
        assert!(results.iter().any(|row| row.contains(answer)), "{tool}: {:?}", results.last());
    }
    assert!(world.agent("codex")["tokens"].as_u64() > Some(0));
    for (agent, directive) in [("claude", "RUN"), ("codex", "ESCALATE")] {
        world.ok(&format!("send {agent} '{directive}: touch by-{agent}'"));
        world.ok(&format!("answer {} --allow", world.await_item(agent, &format!("touch by-{agent}")).0));
        wait_until("its command has run", || host.world.dir.join(format!("by-{agent}")).exists());
        world.ok(&format!("wait {agent}"));
    }

    let conversations = || ["claude", "codex"].map(|name| world.agent(name)["conversation"].clone());
    let before = conversations();
    world.ok("down --timeout 30s");
    world.ok("logs claude").says("far brief");
    world.ok("apply --resume");
    assert_eq!((conversations(), crate::real::turns("claude", "far brief").len()), (before, 1));
    world.ok("down --force");
}
