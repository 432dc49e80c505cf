//! Worlds whose folder is a git repository.

use std::path::{Path, PathBuf};

use super::{Ran, World};

const SETTINGS: &str = "[user]\nname = t\nemail = t@example.com\n[init]\ndefaultBranch = main\n";

/// The manifest, `shared` and a .gitignore are committed on main.
pub fn repository(manifest: &str) -> World {
    let world = World::new();
    world.write(world.home.join(".gitconfig"), SETTINGS);
    world.manifest(manifest);
    world.write("shared", "1\n2\n3\n");
    world.write(".gitignore", ".env\ndata/\nout/\nnode_modules/\n");
    world.shell(&world.dir, "git init -q; git add .; git commit -qm first");
    world
}

/// A scripted agent of each name, with a worktree of its own.
pub fn workers(names: &[&str]) -> String {
    names.iter().map(|name| format!("[agents.{name}]\nkind = 'bot'\nworktree = true\n")).collect()
}

/// A repository whose `workers` run. `more` follows them in the manifest.
#[track_caller]
pub fn up(names: &[&str], more: &str) -> World {
    let world = repository(&(workers(names) + more));
    world.ok("apply");
    world
}

#[track_caller]
pub fn git(world: &World, folder: &Path, line: &str) -> String {
    let mut git = world.command("git");
    git.args(["-c", "user.name=t", "-c", "user.email=t@example.com"])
        .args(shlex::split(line).unwrap())
        .current_dir(folder);
    Ran::from(git.output().unwrap()).exits(0).out.trim().to_owned()
}

pub fn tree(world: &World, name: &str) -> PathBuf {
    world.state().join("teams/app/worktrees").join(name)
}

impl World {
    /// Runs a script that must not fail at any step, and returns its output.
    #[track_caller]
    pub fn shell(&self, folder: &Path, script: &str) -> String {
        let output = self.command("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
        Ran::from(output).exits(0).out.trim().to_owned()
    }

    #[track_caller]
    pub fn in_checkout(&self, script: &str) -> String {
        self.shell(&self.dir, script)
    }

    #[track_caller]
    pub fn in_tree(&self, name: &str, script: &str) -> String {
        self.shell(&tree(self, name), script)
    }

    /// The agent does this in its tree, and says `done`.
    #[track_caller]
    pub fn finish(&self, name: &str, script: &str) {
        self.in_tree(name, script);
        self.run_as(name, &format!("done 'Work of {name}'")).exits(0);
    }
}
