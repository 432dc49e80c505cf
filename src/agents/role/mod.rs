//! An agent's role keys as one launch needs them, and the files that they become in any program.

pub(super) mod kind_args;
pub(super) mod mcp;
pub mod sandbox;

use std::io;
use std::path::{Path, PathBuf};

use super::files::write_executable;
use super::program::program_path;
use crate::model::team::Team;
use crate::model::team::role::{Content, ContentId, Contents, McpServer, Role};
use crate::model::team::spec::Spec;

pub struct LaunchRole<'a> {
    /// With the paths in its servers' commands resolved.
    pub keys: Role,
    /// Whether it has `sandbox`. Unlike `keys.sandbox`, this stays true once its kind's arguments have taken that key.
    pub is_sandboxed: bool,
    /// What a sandbox must leave writable, besides the agent's folder and the temporary ones.
    pub writable: Vec<PathBuf>,
    contents: &'a Contents,
}

impl<'a> LaunchRole<'a> {
    pub fn new(team: &'a Team, spec: &Spec, cwd: &Path, worktree: Option<&Path>, home: &Path) -> Self {
        let mut keys = spec.role.clone();
        for server in keys.mcp.values_mut() {
            let McpServer::Stdio { command, .. } = server else { continue };
            for (at, word) in command.iter_mut().enumerate() {
                if at == 0 || word.starts_with("./") || word.starts_with("../") {
                    *word = program_path(spec, word, team.folder(), home).to_string_lossy().into_owned();
                }
            }
        }
        let writable = if keys.sandbox { sandbox::writable_folders(cwd, worktree) } else { Vec::new() };
        LaunchRole { is_sandboxed: keys.sandbox, keys, writable, contents: &team.contents }
    }

    pub(super) fn instructions(&self) -> io::Result<Option<&'a str>> {
        let text = |id| self.content(id)?.text().ok_or_else(|| io::Error::other("its instructions are not UTF-8"));
        self.keys.instructions.as_ref().map(text).transpose()
    }

    /// Gives each skill a folder of its name in that one.
    pub(super) fn write_skills(&self, folder: &Path) -> io::Result<()> {
        for (name, skill) in &self.keys.skills {
            for (path, id) in &skill.files {
                write_executable(&folder.join(name).join(path), &self.content(id)?.bytes())?;
            }
        }
        Ok(())
    }

    fn content(&self, id: &ContentId) -> io::Result<&'a Content> {
        let missing = || io::Error::other("the stored team lacks its instructions or a skill; run `ensemble apply`");
        self.contents.get(id).ok_or_else(missing)
    }
}
