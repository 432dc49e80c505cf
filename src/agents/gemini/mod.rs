//! Gemini CLI.

mod launch;
mod overlay;
mod policy;
mod role;
mod sandbox;
mod settings;
pub mod transcript;
mod usage;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::files::{modified, read_settings};
use super::keys::KeyPlaces;
use super::login::Login;
use super::setup::{Setup, Variables};
use super::transcript::Start;
use super::transcript::lines::Line;
use super::{Adapter, Found, keys};
use crate::base::time::Time;
use crate::model::transcript::{Entry, HookRefusal};
use crate::model::usage::meter::{Answer, Tally};

pub struct Gemini;

#[derive(Deserialize)]
struct Keybinding {
    /// With a `-` before it, the keys are taken from that command.
    command: String,
    key: Option<String>,
    #[serde(default)]
    keys: Vec<String>,
}

impl Adapter for Gemini {
    fn home(&self, variable: &dyn Fn(&str) -> Option<PathBuf>) -> Option<PathBuf> {
        Some(overlay::users_home(variable)?.join(".gemini"))
    }

    fn login(&self) -> Login {
        Login {
            file: "oauth_creds.json",
            keys: &["GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS"],
            host: "generativelanguage.googleapis.com",
            url_variable: "GOOGLE_GEMINI_BASE_URL",
        }
    }

    fn shell_variables(&self) -> &'static [&'static str] {
        &["GEMINI_CLI", "GEMINI_CLI_IN_SHELL", "GEMINI_CLI_NO_RELAUNCH"]
    }

    fn check_role(&self, setup: &Setup<'_>) -> std::io::Result<()> {
        role::check(setup)
    }

    fn add_role(&self, setup: &mut Setup<'_>) -> std::io::Result<()> {
        role::add(setup)
    }

    fn adjust(&self, setup: &mut Setup<'_>) -> std::io::Result<()> {
        // With either, it takes no input from its terminal.
        for key in ["CI", "GITHUB_ACTIONS"] {
            setup.env.remove(OsStr::new(key));
        }
        Ok(())
    }

    fn add_hooks(&self, setup: &mut Setup<'_>) -> std::io::Result<bool> {
        launch::add_extension(setup)
    }

    fn undo_setup(&self, env: &mut Variables) {
        overlay::leave(env);
    }

    fn hand_back(&self, folder: &Path) -> std::io::Result<()> {
        overlay::hand_back(folder)
    }

    fn submit_keys(&self, places: &KeyPlaces<'_>) -> Vec<String> {
        let own: Vec<Keybinding> = read_settings(&places.home.join("keybindings.json")).unwrap_or_default();
        let mut submitting = vec!["enter".to_owned()];
        for Keybinding { command, key, keys: more } in own {
            // Its `meta` is the command key.
            for key in key.into_iter().chain(more).map(|key| key.replace("meta+", "cmd+")) {
                match command.as_str() {
                    "input.submit" => submitting.push(key),
                    "-input.submit" => submitting.retain(|known| !keys::is_same(known, &key)),
                    _ => {}
                }
            }
        }
        submitting
    }

    fn successor(&self, file: &Path, since: Time) -> Option<Found> {
        transcript::successor(file, since)
    }

    fn transcript_of(&self, home: &Path, conversation: &str) -> Option<PathBuf> {
        transcript::transcript_of(home, conversation)
    }

    fn loaded_at(&self, home: &Path, conversation: &str, resumed: bool) -> Option<Time> {
        if resumed {
            return modified(&transcript::transcript_of(home, conversation)?);
        }
        transcript::files_of(home, conversation).iter().filter_map(|file| modified(file)).max()
    }

    fn searched_transcripts(&self, home: &Path) -> Vec<PathBuf> {
        transcript::transcripts(home)
    }

    fn transcripts_for(&self, home: &Path, cwd: &Path) -> Vec<PathBuf> {
        transcript::transcripts_for(home, cwd)
    }

    fn match_rank(&self, file: &Path, start: Start) -> (u8, Option<Time>) {
        transcript::match_rank(file, start)
    }

    fn conversation_in(&self, file: &Path, _: Option<&Path>) -> Option<String> {
        transcript::conversation_in(file)
    }

    fn entry(&self, line: &Line<'_>) -> Option<Entry> {
        line.parse::<transcript::Row>()?.entry()
    }

    fn hook_refusal(&self, line: &Line<'_>) -> Option<HookRefusal> {
        line.may_contain("Agent execution ").then(|| line.parse::<transcript::Row>())??.hook_refusal()
    }

    fn answer(&self, line: &Line<'_>, tally: &mut Tally) -> Option<Answer> {
        usage::answer(line, tally)
    }

    fn subagent_transcripts(&self, file: &Path) -> Vec<PathBuf> {
        usage::subagent_transcripts(file)
    }

    fn lacks_header(&self, file: &Path) -> bool {
        transcript::lacks_header(file)
    }
}
