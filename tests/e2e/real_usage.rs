//! What the real agents use, against what the mock servers have served, and budgets.

use serde_json::Value;

use crate::real::await_all;
use crate::support::account::Account;
use crate::support::http::Server;
use crate::support::lab::{KINDS, lab};
use crate::support::{ENSEMBLE, World, wait_until};

const PRICES: &str = "[prices.'*']\ninput = 1000\noutput = 2000\ncached = 0\n";

fn team(more: &str) -> (World, [Account; 3]) {
    let world = lab();
    let accounts = KINDS.map(|kind| Account::new(&world, kind));
    let agent = |(kind, account): (&&str, &Account)| {
        let own = if *kind == "claude" { "args = ['--allowedTools=Bash,Agent']" } else { "permissions = 'all'" };
        format!("[agents.{kind}]\nkind = '{kind}'\n{own}\n{}\n", account.env())
    };
    let agents: String = KINDS.iter().zip(&accounts).map(agent).collect();
    world.manifest(&format!("[defaults]\ntrust = true\npermissions = 'edits'\nstop_timeout = '2s'\n{more}\n{agents}"));
    (world, accounts)
}

/// Waits until each has been served more than before, and its usage is exactly what it was served.
#[track_caller]
fn await_totals(world: &World, accounts: &[Account; 3], known: &mut [(u64, u64); 3]) {
    let counted = |kind: &str| {
        let usage = world.agent(kind)["usage"].clone();
        (usage["tokens"].as_u64().unwrap(), usage["cached"].as_u64().unwrap())
    };
    wait_until("each was served", || accounts.iter().zip(&*known).all(|(account, known)| account.served() > *known));
    await_all(world, "waiting");
    *known = accounts.each_ref().map(Account::served);
    assert_eq!(KINDS.map(counted), *known);
}

/// Codex has used these tokens.
fn check_fronts(world: &World, tokens: u64) {
    let server = Server::start(world, "");
    let (_, metrics) = server.metrics(&server.token);
    assert!(
        metrics.contains(&format!("\nensemble_agent_tokens_total{{team=\"app\",agent=\"codex\"}} {tokens}\n")),
        "{metrics}"
    );
    assert_eq!(server.metrics("wrong").0, 401);

    let state = format!("ENSEMBLE_STATE_DIR={}", world.state().display());
    world.tmux(&format!("new-session -d -s view -x 120 -y 30 -e {state} {ENSEMBLE} monitor --team app"));
    wait_until("the monitor has its columns", || {
        ["MODEL", "CONTEXT", "mock-model", &format!(" {tokens} ")]
            .iter()
            .all(|words| world.screen("=view:").contains(words))
    });

    let used = world.ok("status --json").json()["usage"]["tokens"].as_u64().unwrap();
    world.write("team.toml", world.read("team.toml") + &format!("[budget]\ntokens = {}\n", used + used / 10));
    world.ok("apply");
    let items = world.items();
    assert!(
        items.len() == 1 && items[0]["type"] == "notice" && items[0]["text"].as_str().unwrap().contains("90% used"),
        "{items:?}"
    );

    world.ok("down");
    let report = world.ok("report --json").json();
    assert_eq!(report["agents"][1]["usage"]["tokens"], tokens);
    assert_eq!(report["usage_over_time"].as_array().unwrap().last().unwrap()["usage"], report["usage"]);
    world.ok("report --format html").says("<td>mock-model</td>").says("Tokens over time").says("Cost over time");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn usage_is_what_was_served_over_restarts_clears_compaction_subagents_and_a_resume() {
    let (world, accounts) = team("prompt = 'RUN: true'");
    let status_line =
        r#"{"statusLine": {"type": "command", "command": "grep -o total_cost_usd | sed 's/.*/my own line/'"}}"#;
    world.write(world.home.join(".claude/settings.json"), status_line);
    let mut known = Default::default();
    world.ok("apply");
    await_totals(&world, &accounts, &mut known);
    wait_until("the user's status line shows", || world.screen(&world.pane("claude").id).contains("my own line"));
    for kind in KINDS {
        let agent = world.agent(kind);
        assert!(agent["model"].is_string() && agent["context_percent"].is_u64(), "{agent}");
        assert!(kind == "claude" || agent["usage"]["usd"].is_null(), "{agent}");
    }
    world.ok("status").says("cost unknown");

    world.ok("restart all");
    world.ok("send all again");
    await_totals(&world, &accounts, &mut known);

    world.ok(r#"send claude 'TOOL: Agent {"description": "help", "prompt": "RUN: true", "run_in_background": false}'"#);
    world.ok(r#"send codex 'TOOL: spawn_agent {"message": "RUN: true"}'"#);
    world.ok(r#"send gemini 'TOOL: invoke_agent {"agent_name": "generalist", "prompt": "TOOL: complete_task {\"result\": {\"response\": \"ok\"}}"}'"#);
    wait_until("the subagents have been served", || {
        accounts.iter().zip(known).all(|(account, (_, cached))| account.served().1 >= cached + 3 * 30)
    });
    await_totals(&world, &accounts, &mut known);

    for kind in ["claude", "codex"] {
        world.ok(&format!("send {kind} --command /compact"));
    }
    world.ok("send all compacted");
    await_totals(&world, &accounts, &mut known);

    world.ok("send all --command /clear");
    world.ok("send all cleared");
    await_totals(&world, &accounts, &mut known);

    world.ok("down");
    world.write("team.toml", world.read("team.toml") + PRICES);
    world.ok("apply --resume");
    world.ok("send all resumed");
    await_totals(&world, &accounts, &mut known);
    for (kind, (_, cached)) in KINDS.iter().zip(known).skip(1) {
        let usd = world.agent(kind)["usage"]["usd"].as_f64().unwrap();
        assert!((usd - (cached / 30) as f64 * 0.09).abs() < 1e-6, "{kind}: {usd}");
    }
    let claude = world.agent("claude")["usage"]["usd"].as_f64().unwrap();
    assert!(claude > 0.0 && claude < 0.1, "its own cost counts, and not the price: {claude}");
    let status = world.ok("status --json").json();
    assert_eq!(status["usage"]["tokens"], known.iter().map(|(tokens, _)| tokens).sum::<u64>());
    check_fronts(&world, known[1].0);
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_spent_budget_interrupts_turns_and_a_raised_one_goes_on_with_them() {
    let (world, accounts) = team(
        "budget = { tokens = 50 }\nprompt = \"Work\\nRUN: sleep 30\\nTHEN: touch overshoot\\nLATER: SAY: went on\"",
    );
    world.run("apply");
    for kind in KINDS {
        assert_eq!(world.await_item(kind, "is spent").1["type"], "limited");
        wait_until("its turn has ended", || world.agent(kind)["state"] != "working");
    }
    let pids = KINDS.map(|kind| world.pane(kind).pid);
    world.run("send all 'SAY: heard it'").exits(3).says("raise it");
    world.run("send codex 'SAY: heard more' --no-wait").exits(3).says("is spent");
    assert_eq!(accounts.each_ref().map(|account| account.served().1), [30; 3]);

    world.edit("tokens = 50", "tokens = 50_000");
    world.ok("apply");
    for (kind, account) in KINDS.iter().zip(&accounts) {
        wait_until("it has its message", || account.prompts_with("heard it") == 1);
        assert_eq!(account.prompts_with("Please go on"), 1, "{kind}");
    }
    await_all(&world, "waiting");
    assert_eq!((KINDS.map(|kind| world.pane(kind).pid), world.items()), (pids, Vec::<Value>::new()));
    assert!(!world.dir.join("overshoot").exists());
}
