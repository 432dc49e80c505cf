//! Worlds with the real agents. They work only inside the lab.

use std::fs;

use super::World;

pub const KINDS: [&str; 3] = ["claude", "codex", "gemini"];

/// A world with the lab's settings for the three programs. Its folder is trusted by none of them.
pub fn lab() -> World {
    let lab_home = std::env::var_os("LAB_WORK")
        .and(std::env::home_dir())
        .expect("these tests run only in the lab: scripts/test --real");
    let mut world = World::under(lab_home.clone());
    for file in [".claude.json", ".codex/config.toml", ".gemini/settings.json", ".gitconfig"] {
        fs::create_dir_all(world.home.join(file).parent().unwrap()).unwrap();
        fs::copy(lab_home.join(file), world.home.join(file)).unwrap();
    }
    for key in [
        "ANTHROPIC_BASE_URL",
        "ANTHROPIC_API_KEY",
        "ENABLE_TOOL_SEARCH",
        "MOCK_KEY",
        "GEMINI_API_KEY",
        "GOOGLE_GEMINI_BASE_URL",
    ] {
        world.set(key, &std::env::var(key).unwrap());
    }
    world.set("TERM", "xterm-256color");
    assert!(world.command("git").args(["init", "-q"]).status().unwrap().success());
    world
}

/// One agent of each kind, named after it, with these defaults.
pub fn trio(defaults: &str) -> World {
    let world = lab();
    let agents: String = KINDS.iter().map(|kind| format!("[agents.{kind}]\nkind = '{kind}'\n")).collect();
    world
        .manifest(&format!("[defaults]\ntrust = true\npermissions = 'ask'\nstop_timeout = '1s'\n{defaults}\n{agents}"));
    world
}

/// For a world that starts several Codex at once. While one sets up a new home, the others print a warning into their
/// own input boxes, which then count as a person's draft.
pub fn set_up_codex_home(world: &World) {
    let output = world.command("codex").arg("app-server").stdin(std::process::Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}
