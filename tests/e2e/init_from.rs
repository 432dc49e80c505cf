//! `init --from`: the converted files are applied.

use serde_json::json;

use crate::support::{World, bot_kind, bot_program, wait_until};

#[track_caller]
fn await_file(world: &World, name: &str, text: &str) {
    wait_until(&format!("{name} holds {text:?}"), || world.read(name) == text);
}

#[test]
fn a_tmuxinator_project_comes_up_with_its_windows_shells_and_agent() {
    let world = World::new();
    world.write("site/api/.keep", "");
    world.program("aider", &format!("echo \"$STAGE\" >stage; exec {:?} \"$@\"", bot_program()));
    world.write(
        "shop.yml",
        r#"name: app
root: site
on_project_stop: make clean
pre_window: export STAGE=$(echo dev)
windows:
  - code:
      layout: 5a1f,101x50,0,0{75x50,0,0,1,25x50,76,0,2}
      panes:
        - aider --model small
        - notes:
            - greeting='{{ team }}';
            - echo "$greeting $STAGE" >typed
  - api server:
      root: api
      panes:
        - sh -c 'echo started >out; exec sleep 600'
"#,
    );
    let result = world.ok("init --from shop.yml --json").json();
    assert_eq!(result["agents"][0], json!({"name": "aider", "window": "code", "kind": "aider"}));
    assert_eq!(result["not_carried_over"][0]["text"], "on_project_stop: make clean");
    world.write("team.local.toml", bot_kind().replace("kinds.bot", "kinds.aider"));
    world.ok("apply");

    let panes: Vec<_> = world.panes().into_iter().map(|pane| (pane.window, pane.rect[2])).collect();
    assert_eq!(panes, [("code".into(), 150), ("code".into(), 49), ("api-server".into(), 200)]);
    assert!(world.logged("aider", "start")[0].to_string().contains(r#""--model","small""#));
    assert_eq!(world.read("site/stage"), "dev\n");
    await_file(&world, "site/typed", "{{ team }} dev\n");
    await_file(&world, "site/api/out", "started\n");

    let server = world.pane("api-server").id;
    world.tmux(&format!("send-keys -t {server} C-c"));
    wait_until("the shell is back", || {
        world.tmux(&format!("send-keys -t {server} 'echo $STAGE >out' Enter"));
        world.read("site/api/out") == "dev\n"
    });
    assert!(world.plan().is_empty());
}

#[test]
fn a_tmuxp_workspace_comes_up_with_its_folders_and_variables() {
    let mut world = World::new();
    world.set("OUTER", "from outside");
    world.write("web/.keep", "");
    let show = "echo \"$SHARED, $OWN\" >seen";
    let workspace = json!({
        "session_name": "app",
        "environment": {"SHARED": "${OUTER}!"},
        "windows": [{
            "window_name": 1,
            "environment": {"OWN": "window"},
            "panes": [show, {"shell_command": [show], "start_directory": "./web", "environment": {"OWN": "pane"}}],
        }],
    });
    world.write(".tmuxp.json", workspace.to_string());
    world.ok("init --from .tmuxp.json").says("from the tmuxp file .tmuxp.json: 2 panes in 1 window");
    world.ok("apply");
    await_file(&world, "seen", "from outside!, window\n");
    await_file(&world, "web/seen", "from outside!, pane\n");
    assert!(!world.read("team.toml").contains("from outside"));
}

#[test]
fn nothing_is_written_for_bad_input_or_over_a_manifest() {
    let world = World::new();
    world.write("bad.yml", "windows:\n  - a: [\n");
    world.run("init --from bad.yml").exits(2).says("cannot read bad.yml as YAML").says("line 3");
    world.run("init --from absent.yml").exits(2).says("there is no such file");
    assert_eq!(world.dir.read_dir().unwrap().count(), 1);
    world.write("good.yml", "name: a\nwindows:\n  - a: ls\n");
    world.write("team.toml", "mine");
    world.run("init --from good.yml").exits(2).says("never overwrites");
    assert_eq!(world.read("team.toml"), "mine");
}
