//! Claude Code.

mod launch;
mod options;
mod placeholders;
mod role;
pub mod status_line;
mod teammates;
mod transcript;
mod usage;

use std::fs::File;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Deserialize;

use super::files::read_settings;
use super::keys::KeyPlaces;
use super::login::Login;
use super::setup::Setup;
use super::transcript::lines::Line;
use super::transcript::{ProgramFiles, calls};
use super::{Adapter, keys};
use crate::model::dialog::request::Request;
use crate::model::kind::Program;
use crate::model::process::ProcessId;
use crate::model::transcript::{Entry, HookRefusal, Live};
use crate::model::usage::meter::{Answer, Tally};

pub struct Claude;

#[derive(Default, Deserialize)]
struct Keybindings {
    bindings: Vec<Context>,
}

#[derive(Deserialize)]
struct Context {
    context: String,
    /// A key whose action is null does nothing.
    bindings: IndexMap<String, Option<String>>,
}

impl Adapter for Claude {
    fn home(&self, variable: &dyn Fn(&str) -> Option<PathBuf>) -> Option<PathBuf> {
        variable("CLAUDE_CONFIG_DIR").or_else(|| Some(variable("HOME")?.join(".claude")))
    }

    fn login(&self) -> Login {
        Login {
            file: ".credentials.json",
            keys: &[
                "ANTHROPIC_API_KEY",
                "ANTHROPIC_AUTH_TOKEN",
                "CLAUDE_CODE_OAUTH_TOKEN",
                "CLAUDE_CODE_USE_BEDROCK",
                "CLAUDE_CODE_USE_VERTEX",
            ],
            host: "api.anthropic.com",
            url_variable: "ANTHROPIC_BASE_URL",
        }
    }

    fn shell_variables(&self) -> &'static [&'static str] {
        &[
            "CLAUDECODE",
            "AI_AGENT",
            "CLAUDE_PID",
            "CLAUDE_CODE_CHILD_*",
            "CLAUDE_CODE_ENTRYPOINT",
            "CLAUDE_CODE_MESSAGING_*",
            "CLAUDE_CODE_SESSION_ATTENDED",
            "CLAUDE_CODE_SESSION_ID",
        ]
    }

    fn check_role(&self, setup: &Setup<'_>) -> std::io::Result<()> {
        role::check(setup)
    }

    fn add_role(&self, setup: &mut Setup<'_>) -> std::io::Result<()> {
        role::add(setup)
    }

    fn adjust(&self, setup: &mut Setup<'_>) -> std::io::Result<()> {
        launch::turn_off_agent_view(setup);
        let added = role::settings(setup).into_iter().chain(status_line::settings(setup)?);
        options::merge_settings(setup, added.collect())
    }

    fn add_hooks(&self, setup: &mut Setup<'_>) -> std::io::Result<bool> {
        launch::add_plugin(setup).map(|()| true)
    }

    fn submit_keys(&self, places: &KeyPlaces<'_>) -> Vec<String> {
        let own: Keybindings = read_settings(&places.home.join("keybindings.json")).unwrap_or_default();
        let in_chat = own.bindings.into_iter().filter(|context| context.context == "Chat");
        let mut submitting = vec!["ctrl+x enter".to_owned(), "enter".to_owned()];
        for (key, action) in in_chat.flat_map(|context| context.bindings) {
            submitting.retain(|known| !keys::is_same(known, &key));
            submitting.extend((action.as_deref() == Some("chat:submit")).then_some(key));
        }
        // The user's own come before the chord that Claude always has.
        submitting.reverse();
        submitting
    }

    fn live(&self, home: &Path, pid: i32) -> Option<Live> {
        transcript::session(home, pid, None)
    }

    fn last_words(&self, home: &Path, process: ProcessId) -> Option<Live> {
        transcript::session(home, process.pid, Some(process.started))
    }

    fn transcript_of(&self, home: &Path, conversation: &str) -> Option<PathBuf> {
        transcript::transcript_of(home, conversation)
    }

    fn transcripts_for(&self, home: &Path, cwd: &Path) -> Vec<PathBuf> {
        transcript::transcripts_for(home, cwd)
    }

    fn conversation_in(&self, file: &Path, _: Option<&Path>) -> Option<String> {
        ProgramFiles(Program::Claude).last_entry(file).and(file.file_stem()?.to_str().map(str::to_owned))
    }

    fn entry(&self, line: &Line<'_>) -> Option<Entry> {
        line.parse::<transcript::Row>()?.entry(|| line.parse().unwrap_or_default())
    }

    fn hook_refusal(&self, line: &Line<'_>) -> Option<HookRefusal> {
        transcript::hook_refusal(line)
    }

    fn open_calls(&self, file: &File) -> Vec<Request> {
        calls::open(self, file, transcript::calls_in)
    }

    fn answer(&self, line: &Line<'_>, tally: &mut Tally) -> Option<Answer> {
        usage::answer(line, tally)
    }

    fn subagent_transcripts(&self, file: &Path) -> Vec<PathBuf> {
        usage::subagent_transcripts(file)
    }

    fn has_queued_prompt(&self, file: &Path) -> bool {
        File::open(file).is_ok_and(|file| transcript::has_queued_prompt(&file))
    }
}
