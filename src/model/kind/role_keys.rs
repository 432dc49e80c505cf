//! Which role keys a kind can honour, as far as the manifest tells. The adapters check the rest before a launch.

use super::{Kind, Pattern, Program};
use crate::model::team::role::{Effort, RoleKey};
use crate::model::team::spec::{Command, Permissions, Spec};

impl Kind {
    /// Its arguments for that key, which take the place of an adapter's way. An empty list unsets them.
    pub fn role_args(&self, key: RoleKey) -> Option<&[String]> {
        let args = match key {
            RoleKey::Instructions => &self.instructions,
            RoleKey::Mcp => &self.mcp_config,
            RoleKey::Allow => &self.allow,
            RoleKey::Deny => &self.deny,
            RoleKey::Skills => &self.skills,
            RoleKey::Effort => &self.effort,
            RoleKey::Sandbox => &self.sandbox,
        };
        args.as_deref().filter(|args| !args.is_empty())
    }

    /// The program whose adapter honours that key for this kind.
    pub fn role_adapter(&self, key: RoleKey) -> Option<Program> {
        self.program.filter(|_| self.role_args(key).is_none())
    }

    /// Why an agent of this kind cannot have that key as its spec gives it, and what to do about that.
    pub fn cannot_honour(&self, key: RoleKey, spec: &Spec) -> Option<String> {
        if self.role_args(key).is_some() {
            return None;
        }
        let Some(program) = self.program else {
            let (name, own) = (spec.kind.as_deref().unwrap_or("NAME"), example(key));
            return Some(format!("it has no arguments for that; give them in [kinds.{name}], such as {own}"));
        };
        if self.hooks == Some(false) && needs_hooks(program, key) {
            return Some("that needs ensemble's hooks; remove `hooks = false` from the kind".into());
        }
        // It would start without the launch's files and variables, and say nothing.
        if program == Program::Gemini
            && let Some(wrapper) = spec.command.as_ref().and_then(Command::program)
            && ISOLATING_WRAPPERS.contains(&wrapper.rsplit('/').next().unwrap_or_default())
        {
            return Some(format!(
                "it cannot see the launch's files through {wrapper}; run it directly, or on a `host`"
            ));
        }
        match (program, key) {
            (Program::Codex, RoleKey::Sandbox) if spec.permissions == Some(Permissions::Ask) => Some(
                "it asks only in order to leave its sandbox, so `permissions = \"ask\"` cannot go with that; use \
                 \"edits\" or \"all\""
                    .into(),
            ),
            (Program::Codex, RoleKey::Sandbox) => self
                .has_option(spec, CODEX_SANDBOX_OPTIONS)
                .then(|| "its arguments choose a sandbox or approvals too; remove those, and use `permissions`".into()),
            (Program::Gemini, RoleKey::Sandbox) => self
                .has_option(spec, r" (?:-s|--sandbox)(?: |$)")
                .then(|| "its arguments turn on Gemini's container; remove that option, or `sandbox`".into()),
            (Program::Gemini, RoleKey::Effort) if matches!(spec.role.effort, Some(Effort::Xhigh | Effort::Max)) => {
                Some("it has no level above \"high\"; use that".into())
            }
            _ => None,
        }
    }

    fn has_option(&self, spec: &Spec, pattern: &str) -> bool {
        let command = spec.command.iter().flat_map(|command| command.argv()).collect::<Vec<_>>().join(" ");
        // A wrapper's own options come before the program's name.
        let name = spec.kind.as_deref().unwrap_or_default();
        let program = command.split(' ').position(|word| !word.contains('=') && word.rsplit('/').next() == Some(name));
        let own = match program {
            Some(at) => command.split(' ').skip(at).collect::<Vec<_>>().join(" "),
            // Such as `npx @openai/codex@latest`.
            None => command.rsplit_once(name).map_or("", |(_, own)| own).to_owned(),
        };
        let words: Vec<&str> = self.args.iter().flatten().chain(&spec.args).map(String::as_str).collect();
        Pattern::new(pattern).is_match(&format!("{own} {}", words.join(" ")))
    }
}

/// Programs that run a command among other files.
const ISOLATING_WRAPPERS: [&str; 5] = ["docker", "podman", "nerdctl", "kubectl", "ssh"];

const CODEX_SANDBOX_OPTIONS: &str = concat!(
    r" (?:-s|-a|--sandbox|--ask-for-approval|--approve-for-me|--yolo|--dangerously-bypass-approvals-and-sandbox)(?:[ =]|$)",
    r#"|[ ='"](?:sandbox_mode|approval_policy|default_permissions) *="#
);

fn needs_hooks(program: Program, key: RoleKey) -> bool {
    match program {
        Program::Claude => key == RoleKey::Sandbox,
        Program::Codex => matches!(key, RoleKey::Instructions | RoleKey::Allow | RoleKey::Deny | RoleKey::Skills),
        Program::Gemini => !matches!(key, RoleKey::Allow | RoleKey::Deny),
    }
}

fn example(key: RoleKey) -> &'static str {
    match key {
        RoleKey::Instructions => r#"instructions = ["--system-file", "{{ instructions_file }}"]"#,
        RoleKey::Mcp => r#"mcp_config = ["--mcp-config", "{{ mcp_file }}"]"#,
        RoleKey::Allow => r#"allow = ["--allow", "{{ allow }}"]"#,
        RoleKey::Deny => r#"deny = ["--deny", "{{ deny }}"]"#,
        RoleKey::Skills => r#"skills = ["--skill", "{{ skill }}"]"#,
        RoleKey::Effort => r#"effort = ["--effort", "{{ effort }}"]"#,
        RoleKey::Sandbox => r#"sandbox = ["--sandbox"]"#,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reason(name: &str, table: &str, key: RoleKey, spec: serde_json::Value) -> Option<String> {
        let spec = Spec { kind: Some(name.into()), ..serde_json::from_value(spec).unwrap() };
        Kind::resolve(name, Some(&toml::from_str(table).unwrap())).unwrap().cannot_honour(key, &spec)
    }

    #[test]
    fn the_three_programs_honour_every_key_and_another_kind_those_that_it_maps() {
        for key in RoleKey::ALL {
            for name in ["claude", "codex", "gemini"] {
                assert_eq!(reason(name, "", key, json!({})), None);
            }
            assert!(reason("mine", "", key, json!({})).unwrap().contains("[kinds.mine]"));
            assert_eq!(reason("mine", example(key), key, json!({})), None);
        }
    }

    #[test]
    fn what_a_program_cannot_do_has_a_reason() {
        for (name, table, key, spec, part) in [
            ("codex", "hooks = false", RoleKey::Deny, json!({}), "hooks = false"),
            ("codex", "", RoleKey::Sandbox, json!({"permissions": "ask"}), "edits"),
            ("codex", "", RoleKey::Sandbox, json!({"args": ["-s", "danger-full-access"]}), "arguments"),
            ("codex", "", RoleKey::Sandbox, json!({"command": "nice codex --yolo"}), "arguments"),
            ("codex", "", RoleKey::Sandbox, json!({"command": "codex --yolo -c log_dir=~/.codex/log"}), "arguments"),
            ("codex", "", RoleKey::Sandbox, json!({"command": "npx @openai/codex@latest --yolo"}), "arguments"),
            ("gemini", "", RoleKey::Effort, json!({"role": {"effort": "max"}}), "high"),
            ("gemini", "", RoleKey::Deny, json!({"command": "docker run -it image gemini"}), "through docker"),
        ] {
            assert!(reason(name, table, key, spec).is_some_and(|reason| reason.contains(part)), "{name}: {part}");
        }
        assert_eq!(reason("codex", "", RoleKey::Sandbox, json!({"command": "timeout -s INT 9h codex"})), None);
    }
}
