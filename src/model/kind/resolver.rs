//! The one place that says which kind an agent is when the manifest does not. It never falls back on a default.

use std::collections::BTreeMap;

use super::inherit::ADDED_LATER;
use super::{Kind, built_in_names};
use crate::model::team::spec::Command;

const INTERPRETERS: [&str; 12] =
    ["node", "nodejs", "bun", "deno", "sh", "bash", "dash", "zsh", "env", "npx", "uvx", "perl"];

/// The program that a command line runs: `node --flag /lib/gemini.js chat` runs `gemini`.
pub fn program_name<S: AsRef<str>>(argv: &[S]) -> Option<&str> {
    fn stem(word: &str) -> &str {
        let name = word.rsplit('/').next().unwrap_or(word).trim_start_matches('.');
        [".js", ".mjs", ".cjs", ".exe"].iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name)
    }
    let is_interpreter = |name: &str| INTERPRETERS.contains(&name) || name.starts_with("python");
    let words = argv.iter().map(AsRef::as_ref);
    // What follows `sh -c` is text, and its program will show up as a child.
    let word = words
        .take_while(|word| *word != "-c")
        .filter(|word| !word.starts_with('-'))
        .find(|word| !is_interpreter(stem(word)))?;
    // Claude's own installer names the file after the version, and npm's package has it as cli.js.
    Some(if word.contains("/claude/versions/") || word.ends_with("/claude-code/cli.js") {
        "claude"
    } else {
        stem(word)
    })
}

/// Whether the command line is a script's, such as the wrapper that npm puts around a native program.
pub fn is_interpreted(argv: &[String]) -> bool {
    program_name(argv.get(..1).unwrap_or_default()).is_none()
}

/// Knows the built-in kinds, and those that a manifest declares.
pub struct Resolver {
    /// Each kind, with the name of its program.
    kinds: Vec<(String, Option<String>)>,
    /// The built-in kinds that were added later, and that the manifest does not name. They are the last resort, so
    /// that they take no agent from another kind.
    last_resort: Vec<&'static str>,
}

impl Resolver {
    pub fn new(declared: &BTreeMap<String, Kind>) -> Resolver {
        let program = |name: &str| match Kind::resolve(name, declared.get(name))?.command? {
            Command::Direct(words) => program_name(&words).map(str::to_owned),
            Command::Shell(line) => program_name(
                &shlex::split(&line)?
                    .into_iter()
                    .filter(|word| word != "exec" && !word.contains('='))
                    .collect::<Vec<_>>(),
            )
            .map(str::to_owned),
        };
        let last_resort: Vec<&str> = ADDED_LATER.into_iter().filter(|name| !declared.contains_key(*name)).collect();
        let mut names: Vec<&str> = built_in_names().filter(|name| !ADDED_LATER.contains(name)).collect();
        names.extend(declared.keys().map(String::as_str).chain(last_resort.iter().copied()));
        Resolver { kinds: names.into_iter().map(|name| (name.to_owned(), program(name))).collect(), last_resort }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.kinds.iter().map(|(name, _)| name.as_str())
    }

    pub fn of_program(&self, argv: &[String]) -> Option<&str> {
        let program = program_name(argv)?;
        self.kinds.iter().find(|(_, own)| own.as_deref() == Some(program)).map(|(kind, _)| kind.as_str())
    }

    /// The explicit kind, else the suffix of the agent's name, else the first of these command lines that is a kind's.
    pub fn resolve<'a>(
        &'a self,
        explicit: Option<&'a str>,
        name: Option<&str>,
        running: impl IntoIterator<Item = Vec<String>>,
    ) -> Option<&'a str> {
        let is_suffix = |kind: &&str| {
            name.and_then(|name| name.strip_suffix(kind))
                .is_some_and(|rest| rest.is_empty() || rest.ends_with(['-', '_']))
        };
        let by_suffix = self.names().filter(is_suffix).max_by_key(|kind| kind.len());
        explicit
            .or(by_suffix.filter(|kind| !self.last_resort.contains(kind)))
            .or_else(|| running.into_iter().find_map(|argv| self.of_program(&argv)))
            .or(by_suffix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn explicit_then_suffix_then_program_and_never_a_default() {
        let resolver = Resolver::new(&BTreeMap::new());
        let resolve = |explicit, name, lines: &[&str]| {
            resolver.resolve(explicit, Some(name), lines.iter().map(|line| shlex::split(line).unwrap()))
        };
        assert_eq!(resolve(Some("aider"), "review-codex", &["claude"]), Some("aider"));
        assert_eq!(resolve(None, "review-codex", &["claude"]), Some("codex"));
        assert_eq!(
            resolve(None, "mycodex", &["-bash", "node --max-old-space-size=9 /lib/bin/gemini -y"]),
            Some("gemini")
        );
        assert_eq!(resolve(None, "codex-fan", &["vim claude", "sh -c claude", "tail -f /log/codex"]), None);
    }

    #[test]
    fn a_later_built_in_takes_no_agent_from_another_kind() {
        let resolver = Resolver::new(&toml::from_str("mine.command = ['qwen']").unwrap());
        let resolve = |name, program: &str| resolver.resolve(None, Some(name), [vec![program.to_owned()]]);
        assert_eq!(resolve("a", "qwen"), Some("mine"));
        assert_eq!(resolve("raspberry-pi", "claude"), Some("claude"));
        assert_eq!(resolve("review-pi", "wrapper"), Some("pi"));
        assert_eq!(resolve("a", "copilot"), Some("copilot"));
    }
}
