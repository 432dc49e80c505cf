//! On Linux, Claude's sandbox mounts /dev/null on the names that it protects. Where there is no such file, an empty and
//! read-only one stands in the folder while a command runs, and stays if Claude is killed.

use std::path::Path;

/// The protected names in the folder that Claude works in, separated by spaces.
pub const IN_ITS_FOLDER: &str =
    ".bash_profile .bashrc .gitconfig .gitmodules .idea .profile .ripgreprc .vscode .zprofile .zshrc";
/// The protected names in that folder and in each writable one above it.
pub const IN_EACH_FOLDER: &str = ".mcp.json .claude/.cc-writes .claude/agents .claude/commands .claude/hooks \
    .claude/launch.json .claude/loop.md .claude/output-styles .claude/routines .claude/scheduled_tasks.json \
    .claude/settings.json .claude/settings.local.json .claude/skills .claude/workflows";

/// Whether the file is such a placeholder. A missing one counts, since Claude removes it when its command ends.
pub fn is_placeholder(file: &Path) -> bool {
    IN_ITS_FOLDER.split(' ').chain(IN_EACH_FOLDER.split(' ')).any(|name| file.ends_with(name))
        && match file.symlink_metadata() {
            Ok(metadata) => metadata.is_file() && metadata.len() == 0 && metadata.permissions().readonly(),
            Err(error) => error.kind() == std::io::ErrorKind::NotFound,
        }
}
