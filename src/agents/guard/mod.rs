//! The hook that holds a launch to its `allow`, `deny` and `sandbox`, where its program's own rules fall short.

mod commands;
mod line;

use std::io;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::shell::find_program;

/// The first argument of the hook that runs before a tool. The path of the rules follows it.
pub const COMMAND: &str = "__guard";
/// A further argument for the journal's hook, which then approves what `allow` covers.
pub const APPROVES: &str = "--approve-allowed";
/// The rules' name in the launch's folder.
pub const FILE: &str = "guard.json";
/// In seconds. A program goes on with the call when this is over, so it is long.
pub(super) const TIMEOUT: u32 = 120;

const SHELL_TOOLS: [&str; 3] = ["Bash", "Monitor", "run_shell_command"];

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    /// The only folders that tools may write files in.
    pub writable: Option<Vec<PathBuf>>,
    /// The `bash` that confines commands, which must be the first on the program's PATH.
    pub shell: Option<PathBuf>,
}

/// A tool call, as the three programs give it to a hook.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Call {
    cwd: PathBuf,
    tool_name: String,
    tool_input: serde_json::Value,
}

impl Call {
    fn command(&self) -> Option<&str> {
        self.tool_input["command"].as_str().filter(|_| SHELL_TOOLS.contains(&self.tool_name.as_str()))
    }

    fn file(&self) -> Option<PathBuf> {
        let file = self.tool_input["file_path"].as_str().or(self.tool_input["notebook_path"].as_str())?;
        Some(resolved(&self.cwd.join(file)))
    }
}

impl Rules {
    pub fn read(file: &Path) -> io::Result<Rules> {
        Ok(serde_json::from_slice(&std::fs::read(file)?)?)
    }

    /// Why the call must not run, in words for the model.
    pub fn refusal(&self, call: &Call) -> Option<String> {
        if let Some(command) = call.command() {
            if let Some(rule) = commands::denying(&self.deny, command) {
                return Some(denial(rule));
            }
            let shell = self.shell.as_ref()?;
            let found = find_program("bash", std::env::var_os("PATH").as_deref(), &call.cwd);
            let cause = "This agent's sandbox is not in force, since its command has put another bash first on PATH.";
            return (found.as_ref() != Some(shell)).then(|| cause.to_owned());
        }
        let (writable, file) = (self.writable.as_ref()?, call.file()?);
        let is_inside = writable.iter().any(|folder| file.starts_with(resolved(folder)));
        (!is_inside).then(|| format!("{} is outside this agent's sandbox.", file.display()))
    }

    pub fn approves(&self, call: &Call) -> bool {
        call.command().is_some_and(|command| commands::allows(&self.allow, command)) && self.refusal(call).is_none()
    }
}

pub(super) fn denial(rule: &str) -> String {
    format!("`{rule}` is denied to this agent by its team. Do not try another way to run it.")
}

/// Follows the links in as much of the path as exists.
fn resolved(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            real.pop();
        } else {
            real.push(part);
            real = real.canonicalize().unwrap_or(real);
        }
    }
    real
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_file_is_judged_by_where_its_path_leads() {
        let top = tempfile::tempdir().unwrap();
        let tree = top.path().join("tree");
        std::fs::create_dir(&tree).unwrap();
        std::os::unix::fs::symlink(top.path(), tree.join("link")).unwrap();
        let rules = Rules { writable: Some(vec![tree.clone()]), ..Rules::default() };
        let is_refused = |file: &str| {
            let call = Call { cwd: tree.clone(), tool_name: "Write".into(), tool_input: json!({"file_path": file}) };
            rules.refusal(&call).is_some()
        };
        assert_eq!(["new/file", "../file", "new/../../file", "link/file"].map(is_refused), [false, true, true, true]);
    }

    #[test]
    fn deny_outranks_allow() {
        let rules = Rules { allow: vec!["git".into()], deny: vec!["git push".into()], ..Rules::default() };
        let call = |line| Call { tool_name: "Bash".into(), tool_input: json!({"command": line}), ..Call::default() };
        assert!(rules.approves(&call("git diff")) && !rules.approves(&call("git push")));
    }

    #[test]
    fn no_command_runs_past_the_shell_that_confines_it() {
        let rules = Rules { shell: Some("/not/on/path/bash".into()), ..Rules::default() };
        let call = Call { tool_name: "Bash".into(), tool_input: json!({"command": "true"}), ..Call::default() };
        assert!(rules.refusal(&call).unwrap().contains("sandbox is not in force"));
    }
}
