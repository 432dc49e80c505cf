//! Panes that an agent opens with tmux: they have its variables, and end with it.

use crate::support::host::Host;
use crate::support::{World, files_under, is_alive, wait_until};

const SECRET: &str = "made-up-key-0123456789";
const TEAM: &str =
    "[defaults]\nkind = 'bot'\nenv.KEY = '{{ env.KEY }}'\nstop_timeout = '200ms'\n[agents.a]\n[agents.b]";

fn team(tables: &str) -> World {
    let mut world = World::new();
    world.set("KEY", SECRET);
    world.manifest(&format!("{TEAM}\n{tables}"));
    world.ok("apply");
    world
}

/// Has the agent run a shell script in its own folder, and waits for its end.
fn run_in(world: &World, agent: &str, script: &str) {
    let file = world.write("script", script);
    world
        .ok(&format!("send {agent} --reply 'EXEC sh -e {} && echo all went well'", file.display()))
        .says("all went well");
}

#[test]
fn they_have_the_agents_variables_and_end_with_it_while_the_users_stay() {
    let world = team("");
    world.write("report", "echo \"$KEY $EXTRA $TMUX_PANE\" >$1.env; echo $$ >$1; exec sleep 1000");
    world.tmux("set -ga update-environment KEY");
    world.write("stubborn", "trap '' HUP TERM; echo $$ >stubborn.pid; exec sleep 1000");
    run_in(
        &world,
        "a",
        r#"tmux splitw -dh -t "$TMUX_PANE" -e "EXTRA=$KEY" 'sh report split' \; new-window -d sh report window
        mate=$(tmux -S "${TMUX%%,*}" split-window -d -t "$TMUX_PANE" -P -F '#{pane_id}' -- cat)
        tmux set -p -t $mate remain-on-exit on \; respawn-pane -k -t $mate -- 'cd . && sh report mate'
        env -u TMUX tmux new -ds side \; send-keys -t side: "cd $PWD; sh report shell" Enter
        tmux new-window -d env -i sh stubborn"#,
    );
    let mut pids = vec![world.pid_in("stubborn.pid")];
    for name in ["split", "window", "mate", "shell"] {
        pids.push(world.pid_in(name));
        let seen = world.read(&format!("{name}.env"));
        let extra = if name == "split" { SECRET } else { "" };
        assert!(seen.starts_with(&format!("{SECRET} {extra} %")) && !seen.ends_with("%0\n"), "{name}: {seen}");
    }
    let mate = world.read("mate.env").split_whitespace().last().unwrap().to_owned();
    run_in(&world, "a", &format!("rm mate mate.env; tmux respawn-pane -k -t {mate}"));
    pids.push(world.pid_in("mate"));
    assert!(world.read("mate.env").starts_with(SECRET));

    let in_tmux = world.tmux("show-environment -g ; show-environment -t app ; show-environment -t side ; list-panes -aF '#{pane_start_command}'");
    let holds_secret =
        |file: &_| std::fs::read(file).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(SECRET));
    let files: Vec<_> = files_under(&world.state()).into_iter().filter(holds_secret).collect();
    assert!(!in_tmux.contains(SECRET) && files.iter().all(|file| file.ends_with("environment.json")), "{files:?}");
    assert!(world.plan().is_empty());
    world.run(&format!("adopt {mate} --as c")).exits(2).says("was opened by a");

    std::fs::write(world.home.join(".bash_profile"), format!("PATH='{}'", std::env::var("PATH").unwrap())).unwrap();
    run_in(&world, "b", "bash -lc 'tmux new-window -d sh report other'");
    let other = world.pid_in("other");
    world.tmux(&format!("split-window -d -t {mate} sh report users"));
    let users = world.pid_in("users");
    assert!(!world.read("users.env").contains(SECRET));
    world.ok("stop a");
    assert!(
        !pids.iter().any(|&pid| is_alive(pid)) && is_alive(other) && world.panes().len() == 3,
        "{:?}",
        world.panes()
    );
    world.ok("down");
    assert!(!is_alive(other) && world.panes().iter().map(|pane| pane.pid).eq([users]));
}

#[test]
fn sweep_closes_them_by_title_and_another_server_is_left_to_itself() {
    let world = team("");
    world.tmux("-L other new-session -d sleep 1000");
    run_in(
        &world,
        "a",
        "tmux -L other new-window -d sleep 1000
        tmux select-pane -T helper-1 -t $(tmux split-window -dP -F '#{pane_id}' sleep 1000)
        ensemble sweep --title 'helper-*'",
    );
    assert_eq!(world.panes().len(), 2);
    assert_eq!(world.tmux("-L other list-panes -aF '#{pane_start_command}'"), "sleep 1000\nsleep 1000");
}

#[test]
fn on_a_host_too() {
    let host = Host::by_exec("far", World::new());
    let world = team(&format!("host = 'far'\n{}", host.table));
    run_in(&world, "b", "tmux split-window -d 'echo $KEY >key; echo $$ >pid; exec sleep 1000'");
    let pid = host.world.pid_in("../home/pid");
    assert_eq!((host.world.read("../home/key").trim(), world.plan()), (SECRET, Vec::new()));
    world.ok("restart b");
    wait_until("only b's own pane is left", || host.world.panes().len() == 1);
    assert!(!is_alive(pid));
}

#[test]
fn the_tool_done_is_refused_in_them() {
    let world = team("");
    let hello = r#"{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}"#;
    world.write(
        "calls",
        format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"initialize","params":{hello}}}
            {{"jsonrpc":"2.0","method":"notifications/initialized"}}
            {{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{{"name":"done","arguments":{{}}}}}}
            "#
        ),
    );
    run_in(&world, "a", "tmux split-window -d '(cat calls; sleep 1000) | ensemble mcp >answers'");
    wait_until("it is refused", || world.read("answers").contains("only the agent that opened this pane"));
    assert!(world.feed().iter().all(|message| message["from"] != "a"));
}
