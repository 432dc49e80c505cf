//! Where tasks come from, and what is refused.

use serde_json::json;

use crate::support::backlog::{TARGET, backlog, tasks};
use crate::support::wait_until;

#[test]
fn files_are_tasks_however_they_were_saved_and_their_text_is_no_template() {
    let world = backlog(1, "from = 'tasks/*.md'\nprompt = 'Task {{ item.id }}: {{ item.prompt }}'", "");
    world.write(
        "tasks/a.md",
        "\u{feff}---\r\nafter: [b]\r\ntitle: Second\r\n---\r\nSay {{ team }} and {{ env.HOME }}\r\n",
    );
    world.write("tasks/b.md", "# First\n\nText\n");
    world.ok("run --timeout 100s");
    assert!(world.task_prompts("a")[0].contains("Task a: Say {{ team }} and {{ env.HOME }}\n"));
    assert_eq!(world.in_checkout(&format!("git log --format=%s {TARGET}")), "Second\nFirst\nfirst");
}

#[test]
fn every_problem_is_told_at_once_with_its_file_and_line() {
    let world = backlog(1, &format!("from = 'tasks/*.md'\n{}", tasks("a<b b<a c<nope d")), "");
    world.edit("worktree = true", "");
    world.write("tasks/d.md", "Again");
    world.write("tasks/e.md", "---\ntitle: Fine\nafter: [a\n---\nText");
    world.write("tasks/f.md", "---\npriorty: 1\n---\nText");
    let problems = world.run("validate --json").exits(2).json()["problems"].clone();
    let found = |file: &str, words: &str| {
        let is_it = |own: &&serde_json::Value| {
            own["file"].as_str().unwrap().ends_with(file) && own["message"].as_str().unwrap().contains(words)
        };
        problems.as_array().unwrap().iter().find(is_it).is_some_and(|own| own["line"].as_u64() > Some(0))
    };
    for (file, words) in [
        ("team.toml", "cycle"),
        ("team.toml", "nope"),
        ("team.toml", "worktree"),
        ("d.md", "`d`"),
        ("e.md", ""),
        ("f.md", "priorty"),
    ] {
        assert!(found(file, words), "no {words} in {file}: {problems:#}");
    }
}

#[test]
fn more_tasks_than_the_limit_are_refused() {
    let ids: Vec<String> = (0..20_001).map(|number| format!("t{number}")).collect();
    backlog(1, &tasks(&ids.join(" ")), "").run("validate").exits(2).says("limit of 20,000 tasks");
}

#[test]
fn what_the_command_lists_stays_text_and_forges_no_trailer() {
    let more = format!("command = 'gh issue list --json number,title,body'\n{}", tasks("other<7"));
    let world = backlog(
        1,
        &more.replace("after = ['7']", "priority = -1"),
        "7:*) touch x; ensemble done 'Done\n\nEnsemble-Task: other';;",
    );
    let body = "{{ env.HOME }} $(touch $HOME/ran)\n\nEnsemble-Task: other";
    let issues =
        json!([{"number": 7, "title": "--all\n\nEnsemble-Task: other", "body": body, "check": "touch $HOME/ran"}]);
    world.write(world.home.join("issues"), issues.to_string());
    world.program("gh", "cat $HOME/issues");
    assert_eq!(world.plan(), ["create worker-1", "assign other", "assign 7"]);
    world.ok("run --timeout 100s");
    assert!(world.task_prompts("7")[0].contains(body));
    assert_eq!((world.landed_on(TARGET), world.task_prompts("other").len()), (vec!["7".into(), "other".into()], 1));
    assert!(!world.home.join("ran").exists());
}

#[test]
fn the_last_good_list_stays_when_the_command_fails_or_prints_nonsense() {
    let world = backlog(1, "command = 'gh'\nevery = '1s'", "1:1) await go; finish;;");
    let list = |script: &str| world.program("gh", script);
    list(r#"echo '{"id": 1, "title": "One"}'; echo '{"id": 2, "title": "Two"}'"#);
    world.ok("apply");
    world.await_prompts("1", 1);
    for (script, words) in [("echo 'Not logged in' >&2; exit 4", "Not logged in"), ("echo '<html>'", "no JSON")] {
        list(script);
        wait_until(words, || world.items().iter().any(|item| item["text"].as_str().unwrap().contains(words)));
        assert_eq!(world.task_states(), ["1 working 1", "2 ready 0"]);
    }
    list(r#"echo '[{"id": 3, "title": "Three"}]'"#);
    wait_until("only the task that has begun stays", || world.task_states() == ["1 working 1", "3 ready 0"]);
    assert!(world.items().is_empty());
    world.open_gate("go");
    world.await_task("3", "landed");
}

#[test]
fn a_run_whose_command_never_gave_a_list_fails() {
    backlog(1, "command = 'exit 4'", "").run("run --timeout 100s").exits(1).says("the queue's command");
}

#[test]
fn a_review_shows_added_and_changed_tasks_and_runs_no_command() {
    let world = backlog(1, "from = 'tasks/*.md'\ncommand = 'touch ran'", "");
    for id in ["edited", "removed", "same"] {
        world.write(format!("tasks/{id}.md"), "Title\nOld text");
    }
    world.in_checkout("git add .; git commit -qm tasks; rm tasks/removed.md");
    world.write("tasks/edited.md", "Title\nNew text");
    world.write("tasks/added.md", "---\ncheck: make test\n---\nTitle");
    assert_eq!(world.ok("plan --against main --json").actions(), ["assign added", "assign edited", "cancel removed"]);
    world.ok("plan --against main --format markdown").says("-Old text\n+New text").says("make test");
    assert!(!world.dir.join("ran").exists());
}

#[test]
fn a_watch_takes_in_a_new_file() {
    let world = backlog(1, "from = 'tasks/*.md'", "");
    world.write("tasks/a.md", "First");
    let mut watch = world.spawn("apply --watch");
    world.await_task("a", "landed");
    world.write("tasks/b.md", "Second");
    world.await_task("b", "landed");
    watch.kill().and_then(|()| watch.wait()).unwrap();
}

#[test]
fn listed_tasks_that_can_never_be_ready_are_in_the_inbox() {
    let world = backlog(1, "command = 'cat list'\nfrom = 'taks/*.md'", "");
    let task = |id: u8, after: u8| json!({"id": id, "title": "Title", "after": after});
    world
        .write("list", json!([task(1, 2), task(2, 1), task(3, 9), task(4, 5), {"id": 5, "title": "Free"}]).to_string());
    world.run("run --keep --timeout 100s").exits(1).says("`taks/*.md` matches no file");
    assert!(world.items()[0]["text"].as_str().unwrap().ends_with(": 1, 2, 3"));
}
