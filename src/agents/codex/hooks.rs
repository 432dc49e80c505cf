//! The hooks of one launch of Codex, as settings on its command line.

use std::ffi::{OsStr, OsString};

use serde_json::json;
use toml::Value;

use crate::base::digest::sha256_hex;
use crate::model::kind::Pattern;

pub struct Hook {
    pub event: &'static str,
    pub command: String,
    pub timeout: u32,
    /// What it prints is for the model, however long. Codex would cut it at 2,500 tokens.
    pub gives_context: bool,
}

impl Hook {
    /// Its keys are in the order of the alphabet, as its hash needs them.
    fn definition(&self) -> Vec<(&'static str, Value)> {
        let limit = self.gives_context.then_some(("additionalContextLimit", 0.into()));
        let command = ("command", self.command.as_str().into());
        let usual = [("async", false.into()), command, ("timeout", self.timeout.into()), ("type", "command".into())];
        limit.into_iter().chain(usual).collect()
    }

    fn setting(&self) -> String {
        let limit = if self.gives_context { ",additionalContextLimit=0" } else { "" };
        let (command, timeout) = (Value::from(&*self.command), self.timeout);
        format!("{{hooks=[{{type=\"command\",command={command},timeout={timeout}{limit}}}]}}")
    }

    /// Codex asks about a hook unless its settings hold that hook's hash. `place` is among those of its event.
    fn trust(&self, place: usize) -> String {
        let event = snake_case(self.event);
        let definition: toml::Table = self.definition().into_iter().map(|(key, value)| (key.into(), value)).collect();
        let hash = sha256_hex(json!({"event_name": event, "hooks": [definition]}).to_string());
        format!("\"/<session-flags>/config.toml:{event}:{place}:0\"={{trusted_hash=\"sha256:{hash}\"}}")
    }
}

pub fn options(hooks: &[Hook]) -> Vec<String> {
    let mut by_event = indexmap::IndexMap::<&str, Vec<&Hook>>::new();
    for hook in hooks {
        by_event.entry(hook.event).or_default().push(hook);
    }
    let (mut settings, mut trust) = (Vec::new(), Vec::new());
    for (event, hooks) in by_event {
        let groups: Vec<String> = hooks.iter().map(|hook| hook.setting()).collect();
        settings.push(format!("hooks.{event}=[{}]", groups.join(",")));
        trust.extend(hooks.iter().enumerate().map(|(place, hook)| hook.trust(place)));
    }
    settings.push(format!("hooks.state={{{}}}", trust.join(",")));
    settings.into_iter().flat_map(|setting| ["-c".to_owned(), setting]).collect()
}

fn snake_case(event: &str) -> String {
    let parts = event.chars().flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain(c.to_lowercase()));
    parts.skip(1).collect()
}

/// Of two `-c` for one key only the later counts, so either ours or the user's would be lost. A word may be a shell
/// line.
pub fn sets_hooks(argv: &[OsString]) -> bool {
    Pattern::new(r#"(?:^| )(?:-c|--config)[ ='"]*hooks *[.=]"#).is_match(&argv.join(OsStr::new(" ")).to_string_lossy())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_setting_of_hooks_keeps_ours_away() {
        let sets_hooks = |words: &[&str]| super::sets_hooks(&words.iter().map(Into::into).collect::<Vec<_>>());
        assert!(sets_hooks(&["codex", "-c", "hooks.Stop=[]"]) && sets_hooks(&["codex", "--config=hooks={}"]));
        assert!(sets_hooks(&["sh", "-c", "exec codex -c 'hooks.Stop=[]'"]));
        assert!(!sets_hooks(&["codex", "-c", "developer_instructions='Never skip git hooks. Ask.'"]));
    }
}
