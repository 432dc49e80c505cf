//! The real agents at their usage limits, and at passing errors.

use serde_json::Value;

use crate::support::account::Account;
use crate::support::backlog::TARGET;
use crate::support::lab::{KINDS, lab};
use crate::support::repository::tree;
use crate::support::{World, wait_until, wait_up_to};

/// The login shell that Codex runs commands in has a PATH of its own.
const DONE: &str = concat!(env!("CARGO_BIN_EXE_ensemble"), " done ok");
const DEFAULTS: &str = "[defaults]\ntrust = true\nstop_timeout = '1s'\npermissions = 'all'\n";

/// Claude refuses to skip its permissions as root.
fn keys(kind: &str, account: &Account) -> String {
    let permissions = if kind == "claude" { "permissions = 'edits'\nargs = ['--allowedTools=Bash']\n" } else { "" };
    format!("kind = '{kind}'\n{permissions}{}\n", account.env())
}

fn plain_task(id: &str) -> String {
    format!("[[tasks]]\nid = '{id}'\nprompt = \'\'\'Add {id}\nRUN: echo once >>{id}; {DONE}\'\'\'\n")
}

/// Its first step lasts until the gate is open. Its second is taken by a prompt with no orders of its own.
fn task_in_two_steps(world: &World, id: &str) -> String {
    let gate = world.base().join("gate").display().to_string();
    let first = format!("echo once >>{id}; touch {gate}-{id}; until test -e {gate}; do sleep 0.1; done");
    format!("[[tasks]]\nid = '{id}'\nprompt = \'\'\'Add {id}\nRUN: {first}\nLATER: RUN: {DONE}\'\'\'\n")
}

fn await_first_step(world: &World, id: &str) {
    wait_until(&format!("{id} has begun"), || world.base().join(format!("gate-{id}")).exists());
}

fn seconds(time: &Value) -> u64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second().cast_unsigned()
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_backlog_meets_each_program_s_limit_halfway_and_lands_every_task_once() {
    let world = lab();
    let accounts = KINDS.map(|kind| Account::new(&world, kind));
    let agents: String =
        KINDS.iter().zip(&accounts).map(|(kind, own)| format!("[agents.{kind}]\n{}", keys(kind, own))).collect();
    let (first, second) = (["a1", "a2", "a3"], ["b1", "b2", "b3"]);
    let tasks = first.map(plain_task).concat() + &second.map(|id| task_in_two_steps(&world, id)).concat();
    // The waits are longer than the timeout, and there is no second attempt.
    let queue = "[queue]\nworkers = ['claude', 'codex', 'gemini']\nattempts = 1\ntimeout = '45s'\n";
    world.manifest(&format!("{DEFAULTS}worktree = true\n{agents}{queue}{tasks}"));
    world.in_checkout("git add .; git commit -qm first");
    let mut run = world.spawn("run --keep");
    second.iter().for_each(|id| await_first_step(&world, id));
    let resets = accounts.each_ref().map(|account| account.limit_for(8));
    world.write(world.base().join("gate"), "");

    for (kind, reset) in KINDS.iter().zip(resets) {
        let (_, item) = world.await_item(kind, "usage limit");
        let agent = world.agent(kind);
        assert_eq!((&item["type"], &agent["state"]), (&"limited".into(), &"error".into()), "{kind}");
        // This quota of Gemini's comes with no reset.
        let until = seconds(&agent["limited_until"]);
        assert!(
            if *kind == "gemini" { (reset..reset + 70).contains(&until) } else { until == reset },
            "{kind}: {until} for {reset}"
        );
    }
    // Claude goes on by itself, over a minute after the reset.
    wait_up_to(240, "the run ends", || run.try_wait().unwrap().is_some());
    assert_eq!(run.wait().unwrap().code(), Some(0));
    assert_eq!(world.landed_on(TARGET).len(), 6);
    for id in first.iter().chain(&second) {
        assert_eq!(world.task(id)["attempts"], 1);
        assert_eq!(world.in_checkout(&format!("git show {TARGET}:{id}")).trim(), "once");
    }
    let report = world.ok("report --json").json();
    let of_tasks = report["tasks"].as_array().unwrap().iter().map(|task| task["usage"]["tokens"].as_u64().unwrap());
    assert_eq!(Some(of_tasks.sum()), report["usage"]["tokens"].as_u64());
    assert_eq!(accounts.each_ref().map(|account| account.prompts_with("Please go on")), [0, 1, 1]);
    assert_eq!(accounts.each_ref().map(|account| account.prompts_with("Add b")), [1, 1, 1]);
    assert_eq!(world.items(), Vec::<Value>::new());
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_fallback_takes_a_task_over_in_its_worktree_and_hands_back_after_the_limit() {
    let world = lab();
    let (own, spare) = (Account::new(&world, "codex"), Account::new(&world, "claude"));
    let team = format!(
        "{DEFAULTS}[roles.spare]\n{}[agents.worker]\n{}worktree = true\nfallback = ['spare']\n[queue]\nworkers = 'worker'\nattempts = 1\n",
        keys("claude", &spare),
        keys("codex", &own)
    );
    world.manifest(&(team + &task_in_two_steps(&world, "one")));
    world.in_checkout("git add .; git commit -qm first");
    world.ok("apply");
    await_first_step(&world, "one");
    own.limit_for(3600);
    world.write(world.base().join("gate"), "");
    wait_until("the fallback has run the task's first step too", || spare.rows("tool_result").len() == 1);
    let prompt = spare.rows("prompt")[0]["text"].as_str().unwrap().to_owned();
    assert!(
        prompt.contains("Add one") && prompt.contains("Handover") && prompt.contains("It called: exec_command"),
        "{prompt}"
    );
    assert_eq!(std::fs::read_to_string(tree(&world, "worker").join("one")).unwrap(), "once\nonce\n");
    let agent = world.agent("worker");
    assert_eq!((&agent["kind"], &agent["fallback"]), (&"claude".into(), &"spare".into()));
    world.ok("apply --dry-run").says("worker runs as its fallback spare").says("No changes");

    world.ok("send worker 'finish it'");
    world.await_task("one", "landed");
    world.ok(&format!("tasks add --id two 'Add two\nRUN: touch two; {DONE}'"));
    world.await_task("two", "landed");
    assert_eq!((spare.prompts_with("Add two"), world.task("one")["attempts"].as_u64()), (1, Some(1)));
    assert_eq!(own.rows("limited").iter().filter(|row| row["was"] != "aux").count(), 1);

    // A restart is a person's word that its own role may work again.
    own.limit_for(0);
    world.ok("restart worker");
    world.ok(&format!("tasks add --id three 'Add three\nRUN: touch three; {DONE}'"));
    world.await_task("three", "landed");
    assert_eq!((own.prompts_with("Add three"), &world.agent("worker")["fallback"]), (1, &Value::Null));
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_run_outlasts_a_passing_error_with_a_go_on_and_never_repeats_the_brief() {
    let world = lab();
    let accounts = ["claude", "codex"].map(|kind| (kind, Account::new(&world, kind)));
    let agent = |(kind, account): &(&str, Account)| format!("[agents.{kind}]\n{}", keys(kind, account));
    let brief = format!("prompt = \"Do the job\\nFAIL: 429\\nLATER: RUN: {DONE}\"\nenv.CLAUDE_CODE_MAX_RETRIES = 0\n");
    world.manifest(&format!("{DEFAULTS}{brief}{}", accounts.each_ref().map(agent).concat()));
    world.ok("run --timeout 50s").says("claude: done").says("codex: done");
    for (kind, account) in accounts {
        assert_eq!(["Do the job", "A passing error"].map(|words| account.prompts_with(words)), [1, 1], "{kind}");
    }
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn messages_wait_at_a_limit_and_a_second_agent_on_the_account_is_not_run_into_it() {
    let world = lab();
    let account = Account::new(&world, "codex");
    world.manifest(&format!(
        "[notify]\ncommand = 'cat >>told'\n{DEFAULTS}[agents.lead]\n{0}[agents.mate]\nafter = ['lead']\n{0}",
        keys("codex", &account)
    ));
    world.ok("apply");
    account.limit_for(3600);
    world.run("send lead 'MARK-first'");
    let (item, _) = world.await_item("lead", "on_limit is \"hold\"");
    wait_until("the user is notified", || world.read("told").contains('}'));
    assert!(world.read("told").contains(r#""type":"limited""#), "{}", world.read("told"));
    world.ok("send lead second").says("usage limit");
    world.ok("send mate third").says("usage limit");
    world.ok("status").says("usage limit until");
    assert_eq!(account.rows("limited").iter().filter(|row| row["was"] == "prompt").count(), 1);

    account.limit_for(0);
    world.ok(&format!("answer {item} --choice 1"));
    wait_until("both have their messages", || ["second", "third"].map(|words| account.prompts_with(words)) == [1, 1]);
    assert_eq!(account.prompts_with("Please go on"), 1);
    assert!(account.rows("prompt").iter().any(|row| row["marks"][0] == "MARK-first"));
    world.await_state("lead", "waiting");
    assert_eq!(world.items(), Vec::<Value>::new());
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_prompt_that_a_limit_or_a_refused_login_kept_from_the_model_is_not_lost() {
    let world = lab();
    let (gemini, spare) = (Account::new(&world, "gemini"), Account::new(&world, "codex"));
    let refused = "[agents.refused]\nkind = 'codex'\nenv.MOCK_KEY = 'revoked'\nprompt = 'the whole brief'\nfallback = ['spare']\n";
    world.manifest(&format!(
        "{DEFAULTS}[roles.spare]\n{}{refused}[agents.gemini]\n{}",
        keys("codex", &spare),
        keys("gemini", &gemini)
    ));
    world.ok("apply");
    wait_until("the fallback has the brief", || spare.prompts_with("the whole brief") == 1);
    world.ok("status").says("runs as its fallback spare");

    gemini.limit_for(3600);
    world.ok("send gemini 'the whole message'").says("usage limit");
    let (item, _) = world.await_item("gemini", "usage limit");
    gemini.limit_for(0);
    world.ok(&format!("answer {item} --choice 1"));
    wait_until("it has the message", || gemini.prompts_with("the whole message") == 1);
    world.await_state("gemini", "waiting");
    assert_eq!((gemini.rows("prompt").len(), spare.rows("prompt").len()), (1, 1));
}
