//! Codex.

mod hooks;
mod launch;
mod role;
mod settings;
mod transcript;
mod usage;

use std::fs::File;
use std::path::{Path, PathBuf};

use super::Adapter;
use super::keys::KeyPlaces;
use super::login::Login;
use super::setup::Setup;
use super::transcript::calls;
use super::transcript::lines::Line;
use crate::base::time::Time;
use crate::model::dialog::request::Request;
use crate::model::transcript::{Entry, HookRefusal, Live};
use crate::model::usage::meter::{Answer, Tally};

pub struct Codex;

impl Adapter for Codex {
    fn home(&self, variable: &dyn Fn(&str) -> Option<PathBuf>) -> Option<PathBuf> {
        variable("CODEX_HOME").or_else(|| Some(variable("HOME")?.join(".codex")))
    }

    fn login(&self) -> Login {
        Login {
            file: "auth.json",
            keys: &["OPENAI_API_KEY", "CODEX_API_KEY"],
            host: "api.openai.com",
            url_variable: "OPENAI_BASE_URL",
        }
    }

    fn shell_variables(&self) -> &'static [&'static str] {
        &["CODEX_THREAD_ID", "CODEX_SESSION_ID", "CODEX_TOOL_CALL_ID", "CODEX_CI", "NO_COLOR"]
    }

    fn check_role(&self, setup: &Setup<'_>) -> std::io::Result<()> {
        role::check(setup)
    }

    fn add_role(&self, setup: &mut Setup<'_>) -> std::io::Result<()> {
        role::add(setup)
    }

    fn add_hooks(&self, setup: &mut Setup<'_>) -> std::io::Result<bool> {
        launch::add_hooks(setup)
    }

    fn submit_keys(&self, places: &KeyPlaces<'_>) -> Vec<String> {
        launch::submit_keys(places)
    }

    fn live(&self, _: &Path, pid: i32) -> Option<Live> {
        transcript::live(pid)
    }

    fn transcript_of(&self, home: &Path, conversation: &str) -> Option<PathBuf> {
        transcript::transcript_of(home, conversation)
    }

    fn searched_transcripts(&self, home: &Path) -> Vec<PathBuf> {
        transcript::transcripts(home).take(50).collect()
    }

    fn transcripts_for(&self, home: &Path, _: &Path) -> Vec<PathBuf> {
        transcript::transcripts(home).take(300).collect()
    }

    fn conversation_in(&self, file: &Path, cwd: Option<&Path>) -> Option<String> {
        transcript::conversation_in(file, cwd)
    }

    fn entry(&self, line: &Line<'_>) -> Option<Entry> {
        line.parse::<transcript::Row>()?.entry()
    }

    fn hook_refusal(&self, line: &Line<'_>) -> Option<HookRefusal> {
        line.may_contain("task_complete").then(|| line.parse::<transcript::Row>())??.hook_refusal()
    }

    fn open_calls(&self, file: &File) -> Vec<Request> {
        calls::open(self, file, transcript::calls_in)
    }

    fn answer(&self, line: &Line<'_>, tally: &mut Tally) -> Option<Answer> {
        usage::answer(line, tally)
    }

    fn reset_time(&self, file: &Path, message: &str) -> Option<Time> {
        usage::reset_time(file, message)
    }
}
