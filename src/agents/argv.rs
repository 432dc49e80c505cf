//! The command line of one launch.

use std::path::{Path, PathBuf};

use crate::base::template;
use crate::model::kind::{Kind, Program};
use crate::model::team::Agent;
use crate::model::team::role::RoleKey;
use crate::model::team::spec::{Command, Permissions, Spec};

/// Which conversation a launch opens.
#[derive(Clone, Copy, Debug)]
pub enum Opening<'a> {
    Start(&'a str),
    Resume(&'a str),
}

pub struct Argv {
    pub words: Vec<String>,
    /// Where the kind's options end, and the agent's own arguments begin.
    pub options_end: usize,
}

/// `writable` are the folders outside `cwd` that a commit there writes to. `ensemble` is the path for `{{ ensemble }}`.
pub fn launch_argv(
    agent: &Agent,
    kind: Option<&Kind>,
    cwd: &Path,
    writable: &[PathBuf],
    ensemble: &Path,
    opening: Opening<'_>,
) -> Argv {
    let spec = &agent.spec;
    let (options, opening) =
        kind.map(|kind| kind_args(agent, kind, cwd, writable, ensemble, opening)).unwrap_or_default();
    let words = with_program(spec, kind, [&options[..], &spec.args, &opening].concat());
    Argv { options_end: words.len() - spec.args.len() - opening.len(), words }
}

/// The command line that asks one question and exits.
pub fn probe_argv(spec: &Spec, kind: &Kind, question: &str) -> Vec<String> {
    let value = |name: &str| match name {
        "prompt" => Some(question.to_owned()),
        "model" => spec.model.clone(),
        _ => None,
    };
    let args = model_args(spec, kind).into_iter().chain(kind.probe.iter().flatten().cloned());
    with_program(spec, Some(kind), args.map(|word| template::fill(&word, value)).collect())
}

fn model_args(spec: &Spec, kind: &Kind) -> Vec<String> {
    let usual = || vec!["--model".to_owned(), "{{ model }}".to_owned()];
    spec.model.as_ref().map(|_| kind.model.clone().unwrap_or_else(usual)).unwrap_or_default()
}

/// The kind's `writable` arguments, once for each folder.
pub(super) fn writable_args(kind: &Kind, folders: &[PathBuf]) -> Vec<String> {
    let mut args = Vec::new();
    for folder in folders {
        let value = |name: &str| (name == "folder").then(|| folder.to_string_lossy().into_owned());
        args.extend(kind.writable.iter().flatten().map(|word| template::fill(word, value)));
    }
    args
}

/// Puts the program before `args`. A shell line gets them as `"$@"`.
fn with_program(spec: &Spec, kind: Option<&Kind>, args: Vec<String>) -> Vec<String> {
    let program: Vec<String> = match spec.command.as_ref().or(kind.and_then(|kind| kind.command.as_ref())) {
        Some(Command::Shell(line)) if !args.is_empty() => {
            let line = if line.contains("$@") { line.clone() } else { format!("{} \"$@\"", line.trim_end()) };
            vec!["/bin/sh".into(), "-c".into(), line, "sh".into()]
        }
        Some(command) => command.argv(),
        None => Vec::new(),
    };
    program.into_iter().chain(args).collect()
}

/// What goes before the agent's own arguments, and what after.
fn kind_args(
    agent: &Agent,
    kind: &Kind,
    cwd: &Path,
    writable: &[PathBuf],
    ensemble: &Path,
    opening: Opening<'_>,
) -> (Vec<String>, Vec<String>) {
    let spec = &agent.spec;
    let (conversation, opening_args) = match opening {
        Opening::Start(id) => (id, &kind.start),
        Opening::Resume(id) => (id, &kind.resume),
    };
    let cwd = cwd.to_string_lossy();
    let ensemble = ensemble.to_string_lossy();
    let fill = |word: &String| {
        template::fill(word, |name| match name {
            "conversation" => Some(conversation.to_owned()),
            "model" => spec.model.clone(),
            "home" => std::env::home_dir().map(|home| home.to_string_lossy().into_owned()),
            "cwd" => Some(cwd.to_string()),
            "cwd_quoted" => serde_json::to_string(&cwd).ok(),
            "ensemble" => Some(ensemble.to_string()),
            "ensemble_quoted" => serde_json::to_string(&ensemble).ok(),
            _ => None,
        })
    };
    let model = model_args(spec, kind);
    // Codex's levels are choices of a sandbox, so with `sandbox` its adapter gives them.
    let is_left_to_adapter = spec.role.sandbox && kind.role_adapter(RoleKey::Sandbox) == Some(Program::Codex);
    let permissions = spec.permissions.filter(|_| !is_left_to_adapter).and_then(|level| kind.permission_args(level));
    let trust = if agent.conduct.trust { kind.trust.as_deref() } else { None };

    // Codex refuses a switch that is given twice.
    let standing = kind.args.as_deref().unwrap_or_default();
    let is_switch =
        |at: usize| standing[at].starts_with("--") && standing.get(at + 1).is_none_or(|next| next.starts_with('-'));
    let standing = standing.iter().enumerate().filter(|&(at, word)| !(is_switch(at) && spec.args.contains(word)));

    let own = standing
        .map(|(_, word)| word)
        .chain([Some(&model[..]), permissions, trust, kind.mcp.as_deref()].into_iter().flatten().flatten());
    let mut args: Vec<String> = own.map(fill).collect();
    if spec.permissions == Some(Permissions::Edits) && !spec.role.sandbox {
        args.extend(writable_args(kind, writable));
    }
    (args, opening_args.iter().flatten().map(fill).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn argv(keys: &str, opening: Opening<'_>) -> Vec<String> {
        let team = crate::testing::team(&format!("[agents.a]\n{keys}"));
        let agent = &team.agents["a"];
        let kind = agent.spec.kind.as_ref().and_then(|name| Kind::resolve(name, None));
        launch_argv(
            agent,
            kind.as_ref(),
            Path::new("/a \"b\""),
            &["/git/objects".into()],
            Path::new("/team/bin/ensemble"),
            opening,
        )
        .words
    }

    #[test]
    fn a_wrapper_gets_the_arguments_of_its_kind() {
        let argv = argv("kind = 'claude'\ncommand = 'nice claude'\nmodel = 'opus'", Opening::Resume("ID"));
        assert_eq!(argv[..6], ["/bin/sh", "-c", "nice claude \"$@\"", "sh", "--model", "opus"]);
        let config: serde_json::Value = serde_json::from_str(argv[6].strip_prefix("--mcp-config=").unwrap()).unwrap();
        assert_eq!(config["mcpServers"]["ensemble"]["command"], "/team/bin/ensemble");
        assert_eq!(argv[7..], ["--allowedTools=mcp__ensemble", "--resume", "ID"]);
    }

    #[test]
    fn only_a_codex_that_may_edit_may_write_to_gits_folders() {
        let has_folder =
            |keys| argv(keys, Opening::Start("")).windows(2).any(|pair| pair == ["--add-dir", "/git/objects"]);
        assert!(has_folder("kind = 'codex'\npermissions = 'edits'"));
        assert!(!has_folder("kind = 'codex'\npermissions = 'ask'"));
        assert!(!has_folder("kind = 'claude'\npermissions = 'edits'"));
    }

    #[test]
    fn codex_gets_its_folder_quoted_and_no_switch_twice() {
        let argv = argv("kind = 'codex'\ntrust = true\nargs = ['--no-daemon']", Opening::Start(""));
        assert!(argv.contains(&r#"projects={"/a \"b\""={trust_level="trusted"}}"#.to_owned()), "{argv:?}");
        assert_eq!(argv.iter().filter(|word| *word == "--no-daemon").count(), 1);
    }
}
