//! Promises 2 and 3: success has evidence, and a prompt is sent once.

use crate::support::{Ran, World, wait_until};

fn bot(keys: &str) -> World {
    let world = World::new();
    world.manifest(&format!("[agents.a]\nkind = 'bot'\nprompt = 'the brief'\n{keys}"));
    world
}

#[test]
fn a_brief_arrives_verbatim_under_a_header_and_without_control_characters() {
    let world = World::new();
    let text = format!("!ls\n/exit\n\t안녕 #{{pane_id}} $(id) ; \\\n{}\nends in \\", "long line ".repeat(10_000));
    world.write("brief.md", format!("\x1b[201~\x03{text}\r\n"));
    world.manifest("[agents.a]\nkind = 'bot'\nprompt_file = 'brief.md'");
    world.ok("apply").says("has its brief");
    assert_eq!(world.prompts("a"), [format!("[201~{text}")]);
    assert!(world.logged("a", "prompt")[0].as_str().unwrap().starts_with("[ensemble: brief from user, id "));
    assert_eq!(world.agent("a")["delivery"], "confirmed");
    assert_eq!(world.tmux("list-buffers"), "");
}

#[test]
fn without_evidence_it_is_uncertain_and_stays_so_until_redelivered() {
    let world = bot("args = ['--mute']\n[agents.b]\nkind = 'bot'\nprompt = 'fine'");
    world.run("apply --timeout 4s").exits(3).says("uncertain").says("│ READY>").says("ensemble redeliver a");
    world.run("apply").exits(3).says("No changes").says("uncertain");
    assert_eq!((world.prompts("a").len(), world.agent("a")["delivery"].as_str()), (1, Some("uncertain")));

    world.run("redeliver all --timeout 2s").exits(3);
    assert_eq!((world.prompts("a").len(), world.prompts("b").len()), (2, 1));
    world.ok("redeliver b");
    assert_eq!(world.prompts("b"), ["fine", "fine"]);
}

#[test]
fn an_echo_of_the_prompt_is_no_evidence() {
    let world = World::new();
    world.manifest(
        "[agents.a]\nkind = 'echo'\nprompt = \"say GOT 7 when done thinking\\nGOT 8\"\n[kinds.echo]\n\
         command = 'while printf \"READY> \"; read -r line; do echo \"you said: $line\"; done'\n\
         ready = 'READY>\\s*$'\nbusy = 'thinking'\nreceipt = 'GOT \\d+'",
    );
    world.run("apply --timeout 3s").exits(3).says("you said: GOT 8").says("uncertain");
}

/// tmux keeps each screen that a program clears, so a dead pane's history has the first prompt's receipt many times.
#[test]
fn what_has_scrolled_off_a_dead_pane_is_no_evidence() {
    let world = bot("");
    world.ok("apply");
    world.run("send a DIE").exits(3).says("uncertain");
    assert_eq!(world.prompts("a"), ["the brief"]);
}

#[test]
fn an_old_receipt_that_is_drawn_again_is_no_evidence() {
    let world = World::new();
    world.write(
        "agent.sh",
        "draw() { printf 'GOT 1\\nREADY> '; }\ndraw; read -r a; read -r b; printf '\\033[H\\033[2J'\n\
         until [ -e go ]; do sleep 0.02; done; draw; cat",
    );
    world.manifest(
        "[agents.a]\nkind = 'slow'\nprompt = 'hello'\n\
         [kinds.slow]\nready = 'READY>\\s*$'\nreceipt = 'GOT \\d+'\ncommand = 'sh agent.sh'",
    );
    world.run("apply --timeout 3s").exits(3);
    world.write("go", "");
    wait_until("it is drawn again", || world.screen("%0").trim_end().ends_with("READY>"));
    world.run("apply --timeout 1s").exits(3).says("uncertain");
}

#[test]
fn a_receipt_counts_though_the_agent_has_ended() {
    let world = World::new();
    world.manifest(
        "[agents.a]\nkind = 'once'\n[kinds.once]\nready = 'READY>\\s*$'\nreceipt = 'GOT \\d+'\n\
         command = 'printf \"READY> \"; read -r a; until echo \"$a\" | grep -q END; do read -r a; done; echo GOT 1'\n\
         trailer = ' END'",
    );
    world.ok("apply");
    world.ok("send a hello").says("confirmed");
}

#[test]
fn evidence_that_comes_late_is_found_by_the_next_apply() {
    let world = World::new();
    world.manifest(
        "[agents.a]\nkind = 'late'\nprompt = 'hello'\n[kinds.late]\nready = 'READY>\\s*$'\nreceipt = 'GOT \\d+'\n\
         command = 'printf \"READY> \"; read -r a; read -r b; until [ -e go ]; do sleep 0.02; done; echo GOT 1; cat >more'",
    );
    world.run("apply --timeout 3s").exits(3);
    world.write("go", "");
    wait_until("the receipt is printed", || world.screen("%0").contains("GOT 1"));
    world.ok("apply");
    assert_eq!(world.read("more"), "", "a key was sent after the prompt was taken");
}

#[test]
fn no_key_goes_into_a_dialog() {
    let world = bot("args = ['--dialog']\ntrust = true");
    world.run("apply").exits(3).says("Allow this?").says("ensemble attach a");
    world.run("apply --timeout 300ms").exits(3);
    assert_eq!(
        (world.agent("a")["state"].as_str(), world.agent("a")["delivery"].as_str()),
        (Some("blocked"), Some("queued"))
    );

    let waiting = world.spawn("apply --timeout 60s");
    world.release("a");
    Ran::from(waiting.wait_with_output().unwrap()).exits(0);
    assert_eq!((world.prompts("a").len(), world.logged("a", "dialog_keys").len()), (1, 0));
}

#[test]
fn a_dialog_that_follows_the_paste_gets_no_enter() {
    let world = bot("args = ['--dialog-on-paste']");
    world.edit("exit = '/quit'", "enter_delay = '1s'");
    world.run("apply").exits(3).says("Allow this?");
    assert!(world.logged("a", "dialog_keys").is_empty());
    world.release("a");
    wait_until("the supervisor has sent it", || world.agent("a")["delivery"] == "confirmed");
    assert_eq!((world.logged("a", "paste").len(), world.prompts("a").len()), (1, 1));
}

#[test]
fn when_only_enter_failed_only_enter_is_retried() {
    let world = bot("args = ['--swallow', '2']");
    world.ok("apply");
    assert_eq!((world.logged("a", "paste").len(), world.logged("a", "enter").len()), (1, 3));
    assert_eq!(world.prompts("a"), ["the brief"]);
}

#[test]
fn enter_is_not_retried_once_a_human_has_changed_the_text() {
    let world = bot("args = ['--swallow', '4']");
    let applying = world.spawn("apply --timeout 6s");
    wait_until("Enter has been tried four times", || world.logged("a", "enter").len() == 4);
    world.tmux("send-keys -t %0 C-u my-own-words");
    Ran::from(applying.wait_with_output().unwrap()).exits(3);
    world.run("redeliver a").exits(3).says("draft");
    assert_eq!((world.logged("a", "enter").len(), world.logged("a", "paste").len()), (4, 1));
}

#[test]
fn a_changed_brief_waits_for_the_end_of_a_turn_and_for_a_draft() {
    let world = bot("");
    world.edit("the brief", "WORK");
    world.ok("apply");
    world.edit("WORK", "second");
    world.run("apply --timeout 500ms").exits(3).says("queued until its turn ends");
    world.tmux("send-keys -t %0 half-typed");
    world.release("a");
    world.run("apply").exits(3).says("draft");
    assert_eq!(world.logged("a", "paste").len(), 1);

    world.edit("second", "third");
    world.run("apply --timeout 200ms").exits(3);
    world.tmux("send-keys -t %0 C-u");
    world.ok("apply");
    assert_eq!(world.prompts("a"), ["WORK", "third"]);
    assert!(world.logged("a", "prompt")[1].as_str().unwrap().contains("replaces your last brief"));
}

#[test]
fn copy_mode_and_synchronized_panes_change_nothing() {
    let world = bot("[agents.shell]\ncommand = 'cat >typed'");
    world.ok("apply");
    world.tmux("set -w -t %0 synchronize-panes on ; copy-mode -t %0");
    world.edit("'the brief'", "\"two\\nlines\"");
    world.ok("apply");
    assert_eq!((world.prompts("a")[1].as_str(), world.read("typed").as_str()), ("two\nlines", ""));
}

#[test]
fn a_pane_with_its_input_off_holds_the_brief() {
    let world = bot("");
    world.ok("apply");
    world.tmux("select-pane -d -t %0");
    world.edit("the brief", "second");
    world.run("apply --timeout 300ms").exits(3).says("turned off");
    world.tmux("select-pane -e -t %0");
    world.ok("apply");
    assert_eq!(world.prompts("a"), ["the brief", "second"]);
}

/// The agent dies after it was seen ready, and before tmux gets the paste.
#[test]
fn nothing_is_pasted_into_a_dead_pane() {
    let world = bot("");
    world.tmux("new-session -d -s bystander sleep 1000");
    let tmux = Ran::from(world.command("sh").args(["-c", "command -v tmux"]).output().unwrap()).out;
    world.program(
        "tmux",
        &format!(
            r#"tmux={tmux}
            case "$*" in *source-file*) ;; *) exec $tmux "$@";; esac
            script=$(cat)
            case $script in *load-buffer*)
              kill -9 $($tmux display -p -t %1 '#{{pane_pid}}')
              until [ $($tmux display -p -t %1 '#{{pane_dead}}') = 1 ]; do sleep 0.01; done
            esac
            printf '%s\n' "$script" | $tmux "$@""#
        ),
    );
    world.run("apply").exits(1).says("signal 9");
    assert_eq!((world.panes().len(), world.tmux("list-buffers").as_str()), (2, ""));
}

#[test]
fn a_draft_that_took_the_place_of_our_paste_is_not_sent() {
    let world = bot("args = ['--dialog-on-paste', '--then-draft', 'my-own-words']");
    world.edit("exit = '/quit'", "enter_delay = '1s'");
    world.run("apply --timeout 3s").exits(3).says("Allow this?");
    world.release("a");
    wait_until("the draft shows", || world.screen("%0").contains("READY> my-own-words"));
    world.run("apply").exits(3).says("uncertain");
    world.run("down --timeout 0").exits(3).says("holds a draft");
    assert!(world.logged("a", "enter").is_empty());
}

#[test]
fn a_line_that_the_terminal_would_cut_is_not_pasted() {
    let world = World::new();
    let kind = "[kinds.lines]\ncommand = 'printf \"READY> \"; cat >typed'\nready = 'READY>$'";
    world.manifest(&format!("[agents.a]\nkind = 'lines'\nprompt = '{}'\n{kind}", "x".repeat(6000)));
    world.run("apply").exits(1).says("would cut a long line");
    assert_eq!(world.read("typed"), "");
}
