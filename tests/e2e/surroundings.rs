//! It works whatever the user's tmux configuration, shell, locale and folder names.

use crate::support::World;

const TEAM: &str = "name = 'app'\n[agents.a]\nkind = 'bot'\nprompt = '안녕'\n[agents.b]\ncommand = 'pwd >where; sleep 1000'\n[agents.c]\ncommand = ['sleep', '1000']";

fn whole_life(world: &World) {
    world.manifest(TEAM);
    world.ok("apply");
    assert!(world.plan().is_empty());
    world.edit("[agents.c]", "[agents.quick]\ncommand = 'echo last words; exit 5'\nsettle = '30s'\n[agents.d]");
    world.run("apply").exits(1).says("last words").says("status 5");
    assert_eq!(world.plan(), ["restart quick"]);
    assert_eq!(world.prompts("a"), ["안녕"]);
    assert_eq!(
        std::fs::read(world.dir.join("where")).unwrap().trim_ascii_end(),
        world.dir.as_os_str().as_encoded_bytes()
    );
    world.ok("down");
}

#[test]
fn an_unusual_tmux_configuration() {
    let world = World::new();
    let configuration = "set -g base-index 1\nset -g pane-base-index 1\nset -g renumber-windows on\nset -g allow-rename on\n\
        set -g destroy-unattached on\nset -s exit-unattached on\nset -g default-shell /bin/false\nset -g default-command 'exit 3'\n\
        set -g synchronize-panes on\nset -g pane-border-status top\nset -g history-limit 5\nset -g mode-keys vi\nno-such-command\n";
    std::fs::write(world.home.join(".tmux.conf"), configuration.replace("no-such-command\n", "")).unwrap();
    whole_life(&world);
    std::fs::write(world.home.join(".tmux.conf"), configuration).unwrap();
    world.manifest(TEAM);
    world.ok("apply");
}

#[test]
fn hooks_that_block_and_add_panes_of_their_own() {
    let world = World::new();
    let configuration = "new-session -d -s early 'sleep 1000'\n\
        set-hook -g after-new-session \"run-shell 'sleep 0.1' ; split-window -h -l 20 'sleep 1000'\"\n\
        set-hook -g after-split-window \"run-shell 'sleep 0.1' ; last-pane\"\n";
    std::fs::write(world.home.join(".tmux.conf"), configuration).unwrap();
    whole_life(&world);
    let left = world.tmux("list-panes -a -F '#{session_name}:#{@ensemble}'");
    assert!(left.contains("app:") && left.lines().all(|line| line.ends_with(':')), "{left}");
}

#[test]
fn odd_folder_names_in_the_c_locale() {
    let mut world = World::new();
    let odd = "a b'c\"d $HOME #{pid} #(touch pwned) ; \\ ~ 한글\n%s;";
    world.dir = world.dir.join(odd);
    if cfg!(target_os = "linux") {
        world.dir.push(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"not-utf8-\xff"));
    }
    std::fs::create_dir_all(&world.dir).unwrap();
    world.set("ENSEMBLE_STATE_DIR", world.state().join(odd).to_str().unwrap());
    world.set("LANG", "C");
    world.set("SHELL", "/bin/false");
    whole_life(&world);
    assert!(!crate::support::files_under(&world.base()).iter().any(|file| file.ends_with("pwned")));
}

#[test]
fn a_server_with_no_sessions() {
    let world = World::new();
    world.tmux("start-server ; set -s exit-empty off");
    whole_life(&world);
}
