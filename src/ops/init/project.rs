//! What `init` finds out about the folder that a team is for.

use std::path::{Path, PathBuf};

use super::test_command::{Search, TestCommand};
use crate::agents::program::is_installed;
use crate::base::git;
use crate::base::shell::find_program;
use crate::manifest::source::Disk;
use crate::worktree;

/// The built-in kinds, in the order in which `init` prefers them.
pub const KINDS: [&str; 11] =
    ["claude", "codex", "gemini", "opencode", "aider", "cline", "hermes", "copilot", "qwen", "pi", "agy"];

#[derive(Default)]
pub struct Project {
    /// The kinds whose programs are installed.
    pub kinds: Vec<&'static str>,
    pub test: Option<TestCommand>,
    /// Where the test command runs, from the repository's top.
    pub test_folder: PathBuf,
    /// Why no worktree can be made.
    pub worktree_obstacle: Option<String>,
    pub warnings: Vec<String>,
}

pub fn installed_kinds() -> Vec<&'static str> {
    KINDS.into_iter().filter(|name| is_installed(name)).collect()
}

impl Project {
    pub fn inspect(start: &Path) -> Project {
        let worktree_obstacle = worktree::obstacle(start, "HEAD");
        let mut project = Project { kinds: installed_kinds(), worktree_obstacle, ..Project::default() };
        let (top, path) = (git::checkout(start).worktree.unwrap_or(start.to_owned()), std::env::var_os("PATH"));
        for folder in start.ancestors() {
            let Ok(from_top) = folder.strip_prefix(&top) else { break };
            let is_installed = &|program: &str| find_program(program, path.as_deref(), folder).is_some();
            project.test = Search { files: &Disk, folder, is_installed, warnings: &mut project.warnings }.find();
            if project.test.is_some() {
                project.test_folder = from_top.to_owned();
                break;
            }
        }
        project
    }
}
