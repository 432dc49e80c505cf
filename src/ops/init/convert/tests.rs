use proptest::prelude::*;

use super::*;
use crate::model::team::spec::Command;
use crate::testing::{seeded, team};

fn try_convert(name: &str, text: &str) -> Result<Converted> {
    let (source, files) = (Path::new("/app").join(name), [(name, text.as_bytes())]);
    let manifest_folder = Path::new("/app");
    convert(&Request { source: &source, files: &Memory(&files), manifest_folder, user_shell: "/bin/zsh".into() })
}

fn converted(text: &str) -> Converted {
    try_convert("old.yml", text).unwrap()
}

impl Converted {
    fn toml(&self) -> toml::Table {
        self.text.parse().unwrap()
    }

    #[track_caller]
    fn has(&self, table: &str, name: &str, keys: &str) {
        assert_eq!(self.toml()[table][name].as_table(), Some(&keys.parse().unwrap()), "{}", self.text);
    }

    /// Each note as `line text`.
    fn noted(&self) -> Vec<String> {
        self.notes.iter().map(|note| format!("{} {}", note.line, note.text)).collect()
    }

    fn names(&self) -> Vec<String> {
        self.agents.iter().map(|agent| format!("{}/{}", agent.window, agent.name)).collect()
    }
}

/// A window `a` with one pane.
fn pane(commands: &[&str]) -> Converted {
    converted(&format!("name: x\nwindows:\n- a: {}", serde_json::json!(commands)))
}

fn layout(layout: &str, panes: usize) -> Converted {
    let panes = ["a", "b", "c", "d"][..panes].join(", ");
    converted(&format!("name: x\nwindows:\n- w:\n    layout: '{layout}'\n    panes: [{panes}]"))
}

#[test]
fn tmuxinator_hands_down_roots_and_commands() {
    let result = converted(
        "name: shop\nroot: ~/shop\ntmux_options: -L own\npre_window: [nvm use]\nwindows:\n\
         - web: {root: ./web, pre: [a, b], panes: [{serve: [make, make run]}, null]}\n\
         - logs: {root: /var/log}",
    );
    result.has(
        "agents",
        "serve",
        "role = 'shell'\nargs = ['nvm use', 'a && b', 'make', 'make run']\ncwd = '~/shop/web'",
    );
    result.has("agents", "logs", "role = 'shell'\nargs = ['nvm use']\ncwd = '/var/log'");
    assert_eq!(result.toml()["defaults"]["cwd"].as_str(), Some("~/shop"));
    assert_eq!((team(&result.text).socket.as_deref(), result.notes.len()), (Some("own"), 0));
}

#[test]
fn tmuxp_hands_down_folders_commands_and_variables() {
    let result = try_convert(
        "conf/old.yaml",
        "session_name: s\nstart_directory: ../src\nshell_command_before: one\nwindows:\n\
         - start_directory: web\n  shell_command_before: [two]\n  environment: {A: 1.10}\n  panes:\n\
         \x20 - blank\n\
         \x20 - {shell_command: [{cmd: top}], start_directory: ./x, environment: {B: '~/$U:${V}:{{ w }}', C: ./c}}\n\
         \x20 - {shell_command: ls, start_directory: '${SITE}/a b'}\n\
         \x20 - {shell_command: du, start_directory: $HOME/d}",
    )
    .unwrap();
    result.has("agents", "shell", "role = 'shell'\nargs = ['one', 'two']\ncwd = 'conf/../src/web'\nenv.A = '1.10'");
    let top = r#"env = { B = '{{ env.HOME }}/{{ env.U }}:{{ env.V }}:{{ "{{" }} w }}', C = '/app/conf/c' }"#;
    result.has(
        "agents",
        "top",
        &format!("role = 'shell'\nargs = ['one', 'two', 'top']\ncwd = 'conf/../src/web/x'\n{top}"),
    );
    assert_eq!(result.toml()["agents"]["ls"]["args"][0].as_str(), Some(r#"cd "${SITE}/a b""#));
    assert_eq!(result.toml()["agents"]["du"]["cwd"].as_str(), Some("~/d"));
}

#[test]
fn json_gives_what_yaml_gives() {
    let json =
        "{\n\t\"session_name\": \"s\",\n\t\"windows\": [{\"window_name\": 7, \"focus\": true, \"panes\": [\"ls\"]}]}";
    let (json, yaml) = (try_convert("old.json", json).unwrap(), converted(json));
    assert_eq!((json.toml(), json.noted()), (yaml.toml(), vec!["3 focus: true".to_owned()]));
}

#[test]
fn anchors_and_merge_keys_are_followed() {
    let result = converted("name: x\nwindows:\n- a: &a {root: one, panes: [ls]}\n- b: {<<: *a, root: two}");
    result.has("agents", "b", "role = 'shell'\nargs = ['ls']\ncwd = 'two'");
}

#[test]
fn names_become_valid_and_distinct() {
    let result = converted("name: x\nwindows:\n- 1.10:\n- My App:\n- my-app:\n- all:\n- ~: vim\n- 日本:");
    let expected = ["1-10/1-10", "My-App/My-App", "my-app-2/my-app-2", "all/all-2", "window/vim", "window-2/window-2"];
    assert_eq!(result.names(), expected);
    assert_eq!(result.noted(), ["3 1.10", "4 My App", "5 my-app", "8 日本"]);
}

#[test]
fn what_is_left_out_is_noted_with_its_line_in_the_manifest_too() {
    let result = converted(
        "name: x\non_project_start: |\n  a\n  [b]\nroot: one\n\nwindows:\n- a:\n    synchronize: after\n\
         - b:\n  panes: [ls]\n- c:\n  - echo a: b\n- stray",
    );
    let expected =
        ["2 on_project_start: a [b]", "9 synchronize: after", "11 panes: [ls]", "13 {echo a: b}", "14 stray"];
    assert_eq!(result.noted(), expected);
    assert!(result.notes.iter().all(|note| result.text.contains(&format!("#   {note}\n"))));
}

#[test]
fn a_command_that_tmuxp_does_not_enter_is_not_run() {
    let result = converted("session_name: s\nwindows:\n- panes:\n  - [ls, {cmd: rm a, enter: false}, rm b]");
    result.has("agents", "ls", "role = 'shell'\nargs = ['ls']");
    assert_eq!(result.noted(), ["4 rm a", "4 rm b"]);
}

#[test]
fn tmuxps_pauses_become_sleeps_between_commands() {
    let result =
        converted("session_name: s\nwindows:\n- panes:\n  - [{cmd: a, sleep_after: 0.5}, {cmd: b, sleep_before: 2}]");
    result.has("agents", "b", "role = 'shell'\nargs = ['a', 'sleep 0.5', 'sleep 2', 'b']");
}

#[test]
fn erb_is_noted_by_line_and_its_values_are_left_out() {
    let result = converted(
        "# <%= path %>\nname: x\nroot: <%= ENV[\"A\"] %>\nwindows:\n<% if a\n  %>\n- a:\n  - rm -r <%= b %>/c\n  - echo <%% d\n<% end %>",
    );
    result.has("agents", "a", "role = 'shell'\nargs = ['echo <% d']");
    assert_eq!(result.notes.iter().map(|note| note.line).collect::<Vec<_>>(), [3, 5, 8, 10]);
    assert!(!result.toml().contains_key("defaults"));
}

#[test]
fn layouts_become_presets_columns_or_rows() {
    let tiled = "panes = ['a', 'b', 'c', 'd']\nlayout = 'tiled'";
    for (text, panes, expected, notes) in [
        ("main-vertical", 2, "panes = ['a', 'b']\nlayout = 'main-vertical'", 0),
        ("even-h", 2, "panes = ['a', 'b']\nlayout = 'even-horizontal'", 0),
        ("main-horizontal-mirrored", 3, "rows = [['b', 'c'], ['a']]\nheights = [50, 50]", 0),
        ("bb62,101x48,0,0{25x48,0,0,75x48,26,0}", 2, "columns = [['a'], ['b']]\nwidths = [25, 75]", 0),
        (
            "ab12,80x41,0,0[80x30,0,0,1,80x10,0,31{40x10,0,31,2,39x10,41,31,3}]",
            3,
            "rows = [['a'], ['b', 'c']]\nheights = [75, 25]",
            0,
        ),
        (
            "ab12,81x40,0,0{40x40,0,0,1,40x40,41,0[40x30,41,0,2,40x9,41,31,3]}",
            3,
            "columns = [['a'], ['b', 'c']]\nwidths = [50, 50]",
            1,
        ),
        ("ab12,81x40,0,0{40x40,0,0,1,40x40,41,0[40x30,41,0,2,40x9,41,31{20x9,41,31,3,19x9,62,31,4}]}", 4, tiled, 1),
        ("bb62,101x48,0,0{25x48,0,0,75x48,26,0}", 4, tiled, 1),
        ("pretty", 4, tiled, 1),
    ] {
        let result = layout(text, panes);
        result.has("windows", "w", expected);
        assert_eq!(result.notes.len(), notes, "{text}");
    }
}

#[test]
fn tmuxps_main_pane_keeps_its_share() {
    let result = converted(
        "session_name: s\nwindows:\n- {window_name: w, layout: main-vertical, options: {main-pane-width: 70%}, panes: [a, b, c]}",
    );
    result.has("windows", "w", "columns = [['a'], ['b', 'c']]\nwidths = [70, 30]");
    assert!(result.notes.is_empty());
}

#[test]
fn an_agent_programs_flags_become_keys() {
    for (commands, expected) in [
        (&["claude"][..], "kind = 'claude'"),
        (
            &["claude --model=opus --dangerously-skip-permissions --verbose 'Fix it; now' --add-dir a b # it's mine"],
            "kind = 'claude'\nmodel = 'opus'\npermissions = 'all'\nprompt = 'Fix it; now'\nargs = ['--verbose', '--add-dir', 'a', 'b']",
        ),
        (
            &["codex --no-daemon -m o3 -c a=b --full-auto \"Don't\""],
            "kind = 'codex'\nmodel = 'o3'\npermissions = 'edits'\nargs = ['-c', 'a=b']\nprompt = \"Don't\"",
        ),
        (&["gemini --approval-mode auto_edit -i Hi"], "kind = 'gemini'\npermissions = 'edits'\nprompt = 'Hi'"),
        (&["aider --yes-always a.py"], "kind = 'aider'\npermissions = 'all'\nargs = ['a.py']"),
        (&["npx -y @openai/codex@latest"], "kind = 'codex'\ncommand = ['npx', '-y', '@openai/codex@latest']"),
        (
            &["export A=1", "cd ~/web && B='2 3' exec claude"],
            "kind = 'claude'\ncwd = '~/web'\nenv = { A = '1', B = '2 3' }",
        ),
        (
            &["nvm use && B=$C claude --add-dir ~/lib --model opus"],
            r#"kind = 'claude'
               model = 'opus'
               command = ['zsh', '-ic', "nvm use &&\nexport B=$C &&\nexec claude --add-dir ~/lib \"$@\"", 'claude']"#,
        ),
    ] {
        let result = pane(commands);
        result.has("agents", "a", expected);
        assert!(result.notes.is_empty(), "{:?}", result.notes);
    }
}

#[test]
fn an_agent_leaves_its_conversation_to_ensemble() {
    for (commands, noted) in [
        (&["claude --resume abc"][..], "3 claude --resume abc"),
        (&["codex resume --last"], "3 codex resume --last"),
        (&["claude", "git status"], "3 git status"),
    ] {
        let result = pane(commands);
        assert_eq!(result.toml()["agents"]["a"].as_table().unwrap().keys().collect::<Vec<_>>(), ["kind"]);
        assert_eq!(result.noted(), [noted]);
    }
}

#[test]
fn other_uses_of_an_agent_program_stay_plain() {
    for (commands, notes) in [
        (&["claude -p 'Sum up'"][..], 1),
        (&["codex exec fix"], 1),
        (&["claude | tee log"], 1),
        (&["claude \"$(cat 'a b.md')\""], 1),
        (&["ssh box", "claude"], 1),
        (&["while true; do a; claude; done"], 1),
        (&["vim claude", "echo 'a; claude'", "# claude", "node pi.js"], 0),
    ] {
        let result = pane(commands);
        assert_eq!((result.agents[0].kind, result.notes.len()), (None, notes), "{commands:?}");
        assert_eq!(team(&result.text).agents["a"].spec.args, commands);
    }
}

#[test]
fn a_pane_with_a_shell_of_its_own_runs_that() {
    let result =
        converted("session_name: s\nwindows:\n- panes: [{shell: top}, {shell: python3, shell_command: 1 + 1}]");
    result.has("agents", "top", "command = 'top'");
    let python = &team(&result.text).agents["python3"].spec;
    assert!(matches!(&python.command, Some(Command::Direct(words)) if words[2].ends_with("\npython3")));
    assert_eq!(python.args, ["1 + 1"]);
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let bomb = (1..9).fold("a0: &a0 [x]\n".to_owned(), |text, level| {
        text + &format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(", "))
    });
    for (name, text, cause) in [
        ("a.yml", "", "it has no `windows`"),
        ("a.yml", "name: x\nwindows:", "has no window"),
        ("a.yml", "name: x\nwindows:\n\t- a: b", "line 3"),
        ("a.json", "{\n\"windows\": [}", "on line 2"),
        ("a.yml", "windows: [{name: a, panes: [b]}]", "teamocil"),
        ("a.yml", "agents: {}\nwindows: {}", "a manifest already"),
        ("a.yml", &"#".repeat(MAX_SOURCE + 1), "over the limit"),
        ("a.yml", &"[".repeat(2000), "over the limit"),
        ("a.json", &"[".repeat(200_000), "as JSON"),
        ("a.yml", "windows: [{a: b}]\nwindows: [{c: d}]", "line 2: duplicate key `windows`"),
        ("a.yml", &bomb, "cannot read"),
        ("a.yml", &format!("windows: [{}]", "{a: }, ".repeat(1001)), "1001 panes"),
    ] {
        let error = try_convert(name, text).unwrap_err();
        assert!(error.message.contains(cause) && !error.hints.is_empty(), "{}", error.message);
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn any_command_arrives_as_it_was(command in r#"x([ -;=-~é\t]|\{\{ team \}\}|\$\{\{|'''|"""|\n[ a]){0,20}"#) {
        prop_assert_eq!(&team(&pane(&[&command]).text).agents["a"].spec.args, &[command]);
    }
}
