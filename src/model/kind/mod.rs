//! Kinds: what ensemble knows about each agent program. A kind is data; three also have an adapter.

pub mod answer;
pub mod echo;
pub mod inherit;
mod input_box;
mod limit;
mod pattern;
pub mod resolver;
mod role_keys;
pub mod screen;
pub mod service;

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::team::spec::{Command, Permissions};
use crate::base::time::parse_duration;

pub use pattern::Pattern;

macro_rules! kind_keys {
    ($($(#[$attribute:meta])* $key:ident: $type:ty,)*) => {
        /// How to run and read one agent program. Regexes are matched against the screen's last 15 lines, with
        /// trailing blanks removed; `$` is their end.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct Kind {
            $($(#[$attribute])* #[serde(skip_serializing_if = "Option::is_none")] pub $key: Option<$type>,)*
            #[serde(skip)]
            pub program: Option<Program>,
            /// The manifest says how to read its screen, which then outranks what ensemble knows of its program.
            #[serde(skip)]
            has_own_regexes: bool,
            #[serde(skip)]
            pub is_built_in: bool,
        }

        impl Kind {
            fn over(&self, base: &Kind) -> Kind {
                let has_own_regexes = [&self.ready, &self.busy, &self.blocked, &self.input].iter().any(|own| own.is_some());
                let kind = Kind { $($key: self.$key.as_ref().or(base.$key.as_ref()).cloned(),)* has_own_regexes, ..*base };
                Kind { keys: self.keys.as_ref().map(|own| own.over(base.keys.clone())).or(kind.keys.clone()), ..kind }
            }
        }
    };
}

kind_keys! {
    /// For copilot, pi and qwen: whether this table overrides single keys of the built-in kind. By default it does,
    /// unless it has `command` or `ready`, which make it a kind of its own.
    inherit: bool,
    /// The program. A list is run directly, a string by `sh -c`.
    command: Command,
    /// Arguments for every start, also when an agent's `command` replaces the program.
    args: Vec<String>,
    /// How many lines, from the screen's end, its regexes see.
    #[schemars(extend("default" = 15))]
    lines: u32,
    /// Regex: it waits for a prompt, with an empty input box. The cursor must be in the column of a group named
    /// `cursor`, if it has one.
    ready: Pattern,
    /// Regex: it is in a turn. Outranks `ready`.
    busy: Pattern,
    /// Regex: it shows a dialog or a question. Outranks `busy`.
    blocked: Pattern,
    /// Regex: printed once a prompt is taken.
    receipt: Pattern,
    /// Regex on the whole screen whose first group is the text in the input box. With it, a screen that matches
    /// nothing counts as an unknown dialog, not as a draft.
    input: Pattern,
    /// Regex on the whole pane: what it draws around a model's words, which `send --reply` leaves out.
    decoration: Pattern,
    /// Regex: its login or key is being refused.
    login_error: Pattern,
    /// Regex on its last output: the conversation to resume no longer exists.
    gone: Pattern,
    /// Regex on the pane's title: it is in a turn.
    title_busy: Pattern,
    /// Regex on the pane's title: it shows a dialog or a question.
    title_blocked: Pattern,
    /// The least time between a paste and its Enter.
    #[schemars(extend("default" = "0ms"))]
    enter_delay: String,
    /// How long our text must stay in the input box after an Enter before it gets another. Each later wait is
    /// longer by as much.
    #[schemars(extend("default" = "500ms"))]
    enter_retry: String,
    /// How long `ready` must keep matching after a start, for a program that shows its input box too early.
    #[schemars(extend("default" = "0ms"))]
    ready_delay: String,
    /// Pasted after every prompt, so that its last word opens no completion.
    #[schemars(extend("default" = " "))]
    trailer: String,
    /// What to type for a polite exit.
    exit: String,
    /// The keys that answer its dialogs, end its turn and submit a prompt.
    keys: KindKeys,
    /// Arguments for a first start. `{{ conversation }}` is an id that ensemble picks, and `{{ home }}` the user's
    /// home folder.
    start: Vec<String>,
    /// Arguments, instead of `start`, that go on with `{{ conversation }}`. Without them the kind can't resume.
    resume: Vec<String>,
    /// Arguments for an agent's `model`.
    #[schemars(extend("default" = ["--model", "{{ model }}"]))]
    model: Vec<String>,
    /// Arguments for each level of an agent's `permissions`.
    permissions: PermissionArgs,
    /// Arguments that let it write to `{{ folder }}`. With permissions = "edits" in a worktree, or with `sandbox`, they
    /// are given for each of git's folders that a commit needs.
    writable: Vec<String>,
    /// Arguments for `trust = true`. `{{ cwd }}` is the agent's folder, `{{ cwd_quoted }}` the same as a JSON string.
    trust: Vec<String>,
    /// Variables for `trust = true`.
    trust_env: BTreeMap<String, String>,
    /// Regex: its dialog about trusting the folder, with "yes" selected. With `trust = true`, that gets an Enter if
    /// `blocked` matches too and the agent has not been ready yet.
    trust_dialog: Pattern,
    /// Arguments that give it `{{ ensemble }} mcp` as an MCP server. `{{ ensemble_quoted }}` is that path as a JSON
    /// string. Without them it is told to use the commands.
    mcp: Vec<String>,
    /// Arguments for an agent's `instructions`: `{{ instructions }}` is the text, and `{{ instructions_file }}` a file
    /// that holds it.
    instructions: Vec<String>,
    /// Arguments for an agent's `mcp`. `{{ mcp_file }}` is a JSON file with `mcpServers`, which has `${VARIABLE}` for
    /// each value of `env` and `headers`.
    mcp_config: Vec<String>,
    /// Arguments that are given for each command in an agent's `allow`, which is `{{ allow }}`.
    allow: Vec<String>,
    /// Arguments that are given for each command in an agent's `deny`, which is `{{ deny }}`.
    deny: Vec<String>,
    /// Arguments that are given for each of an agent's `skills`. `{{ skill }}` is its folder.
    skills: Vec<String>,
    /// Arguments for an agent's `effort`, which is `{{ effort }}`.
    effort: Vec<String>,
    /// Arguments for `sandbox = true`. `{{ cwd }}` is the agent's folder. `writable` follows for each further folder.
    sandbox: Vec<String>,
    /// For claude, codex and gemini: with false, it is started without ensemble's hooks, and gemini without its tools.
    #[schemars(extend("default" = true))]
    hooks: bool,
    /// Arguments that have it answer `{{ prompt }}` on standard output and exit, for `doctor --probe`. Without them it
    /// is asked in a pane.
    probe: Vec<String>,
    /// Variables for that run.
    probe_env: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PermissionArgs {
    /// Arguments that make it ask before edits and commands.
    pub ask: Option<Vec<String>>,
    /// Arguments that let it edit files without asking.
    pub edits: Option<Vec<String>>,
    /// Arguments that let it do anything without asking.
    pub all: Option<Vec<String>>,
}

/// Each is a list of keys by tmux's names, such as "y", "Enter", "Escape" or "C-c".
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KindKeys {
    /// What allows once at its `blocked` screen, for `answer --allow`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow: Option<Vec<String>>,
    /// What refuses there, for `answer --deny`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deny: Option<Vec<String>>,
    /// What ends a turn, for `send --interrupt`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interrupt: Option<Vec<String>>,
    /// What submits a prompt. With it, `answer ID TEXT` can type a line at its `blocked` screen.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("default" = ["Enter"]))]
    pub submit: Option<Vec<String>>,
}

impl KindKeys {
    fn over(&self, base: Option<KindKeys>) -> KindKeys {
        let (own, base) = (self.clone(), base.unwrap_or_default());
        KindKeys {
            allow: own.allow.or(base.allow),
            deny: own.deny.or(base.deny),
            interrupt: own.interrupt.or(base.interrupt),
            submit: own.submit.or(base.submit),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (&'static str, &[String])> {
        [("allow", &self.allow), ("deny", &self.deny), ("interrupt", &self.interrupt), ("submit", &self.submit)]
            .into_iter()
            .filter_map(|(name, keys)| Some((name, keys.as_deref()?)))
    }
}

/// The programs that have an adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Program {
    Claude,
    Codex,
    Gemini,
}

impl Program {
    const ALL: [(&str, Program); 3] =
        [("claude", Program::Claude), ("codex", Program::Codex), ("gemini", Program::Gemini)];

    pub fn all() -> [Program; 3] {
        Program::ALL.map(|(_, program)| program)
    }

    pub fn named(kind: &str) -> Option<Program> {
        Program::ALL.into_iter().find(|(name, _)| *name == kind).map(|(_, program)| program)
    }
}

static BUILT_IN: LazyLock<BTreeMap<String, Kind>> = LazyLock::new(|| {
    const VALID: &str = "these files are part of the source, and a test reads them";
    // Going through JSON keeps the compiler from making `Kind`'s large deserializer again for TOML.
    let tables = toml::from_str(concat!(include_str!("builtin.toml"), include_str!("others.toml"))).expect(VALID);
    let mut kinds: BTreeMap<String, Kind> = serde_json::from_value(tables).expect(VALID);
    for (name, program) in Program::ALL {
        kinds.entry(name.to_owned()).or_default().program = Some(program);
    }
    kinds.values_mut().for_each(|kind| kind.is_built_in = true);
    kinds
});

pub fn built_in_names() -> impl Iterator<Item = &'static str> {
    BUILT_IN.keys().map(String::as_str)
}

impl Kind {
    /// The kind of that name: the manifest's keys over the built-in ones.
    pub fn resolve(name: &str, declared: Option<&Kind>) -> Option<Kind> {
        let Some(declared) = declared else { return BUILT_IN.get(name).cloned() };
        Some(declared.base(name).map_or_else(|| declared.clone(), |base| declared.over(base)))
    }

    pub fn enter_delay(&self) -> Duration {
        delay(&self.enter_delay)
    }

    pub fn enter_retry(&self) -> Duration {
        if self.enter_retry.is_some() { delay(&self.enter_retry) } else { Duration::from_millis(500) }
    }

    /// One of its `keys`. An empty list unsets that.
    pub fn keys(&self, which: fn(&KindKeys) -> &Option<Vec<String>>) -> Option<Vec<String>> {
        which(self.keys.as_ref()?).clone().filter(|keys| !keys.is_empty())
    }

    pub fn interrupt_keys(&self) -> Option<Vec<String>> {
        self.keys(|keys| &keys.interrupt).or(self.program.map(|_| vec!["Escape".to_owned()]))
    }

    /// The program whose dialogs it has, unless the manifest says how to answer them.
    pub fn dialog_program(&self) -> Option<Program> {
        self.program.filter(|_| self.keys(|keys| &keys.allow).or(self.keys(|keys| &keys.deny)).is_none())
    }

    pub fn has_mcp(&self) -> bool {
        self.mcp.as_ref().is_some_and(|args| !args.is_empty())
    }

    pub fn ready_delay(&self) -> Duration {
        delay(&self.ready_delay)
    }

    pub fn permission_args(&self, level: Permissions) -> Option<&[String]> {
        let levels = self.permissions.as_ref()?;
        match level {
            Permissions::Ask => levels.ask.as_deref(),
            Permissions::Edits => levels.edits.as_deref(),
            Permissions::All => levels.all.as_deref(),
        }
    }

    /// Whether ensemble chooses the id of a new conversation. Otherwise the program does.
    pub fn takes_conversation_id(&self) -> bool {
        self.start.iter().flatten().any(|word| word.contains("conversation"))
    }

    /// Whether the last output of a failed resume says that the conversation no longer exists.
    pub fn says_gone(&self, output: &str) -> bool {
        static USUAL: LazyLock<Pattern> = LazyLock::new(|| {
            Pattern::new(
                r"(?i)\b(?:no|unknown|invalid)(?: \w+)? (?:conversation|session)|(?:conversation|session).{0,60}(?:not found|not exist|is gone)",
            )
        });
        self.gone.as_ref().unwrap_or(&USUAL).is_match(output)
    }

    pub fn patterns(&self) -> impl Iterator<Item = (&'static str, &Pattern)> {
        [
            ("ready", &self.ready),
            ("busy", &self.busy),
            ("blocked", &self.blocked),
            ("receipt", &self.receipt),
            ("input", &self.input),
            ("decoration", &self.decoration),
            ("login_error", &self.login_error),
            ("gone", &self.gone),
            ("trust_dialog", &self.trust_dialog),
            ("title_busy", &self.title_busy),
            ("title_blocked", &self.title_blocked),
        ]
        .into_iter()
        .filter_map(|(key, pattern)| Some((key, pattern.as_ref()?)))
    }
}

fn delay(text: &Option<String>) -> Duration {
    text.as_deref().and_then(|text| parse_duration(text).ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_kinds_are_valid() {
        for (name, kind) in BUILT_IN.iter() {
            assert!(kind.command.is_some() && kind.ready.is_some(), "{name}");
            kind.patterns().for_each(|(key, pattern)| assert_eq!(pattern.check(), Ok(()), "{name}.{key}"));
            [&kind.enter_delay, &kind.enter_retry, &kind.ready_delay]
                .into_iter()
                .flatten()
                .for_each(|d| assert!(parse_duration(d).is_ok()));
        }
    }

    #[test]
    fn a_user_overrides_one_key_and_keeps_the_rest() {
        let kind = Kind::resolve("claude", Some(&Kind { exit: Some("/bye".into()), ..Kind::default() })).unwrap();
        assert_eq!((kind.exit.as_deref(), kind.program), (Some("/bye"), Some(Program::Claude)));
        assert!(kind.resume.is_some());
    }
}
