//! What needs code for an agent program. Claude Code, Codex and Gemini each have an `Adapter`; other kinds are data.

pub mod argv;
mod asks;
mod claude;
mod codex;
mod files;
mod gemini;
pub mod guard;
pub mod hooks;
mod keys;
pub mod launch;
pub mod login;
pub mod program;
pub mod requests;
pub mod role;
pub mod setup;
pub mod transcript;

use std::path::{Path, PathBuf};

use crate::base::time::Time;
use crate::model::dialog::request::Request;
use crate::model::kind::Program;
use crate::model::process::ProcessId;
use crate::model::transcript::{Entry, HookRefusal, Live};
use crate::model::usage::meter::{Answer, Tally};
use login::Login;
use setup::{Setup, Variables};
use transcript::Start;
use transcript::lines::Line;

/// A conversation's id, and its transcript.
type Found = (String, PathBuf);

/// All that is particular to one program. `home` is the folder that holds its files.
pub trait Adapter: Sync {
    /// That folder, for a process whose variables hold these paths.
    fn home(&self, variable: &dyn Fn(&str) -> Option<PathBuf>) -> Option<PathBuf>;

    fn login(&self) -> Login;

    /// The variables that it sets for its own shell commands, and that would mislead an agent started from one. The
    /// first is set only there. A `*` at the end stands for any rest of a name.
    fn shell_variables(&self) -> &'static [&'static str];

    /// Fails if the user's settings or arguments would keep a role key from taking effect. It changes nothing.
    fn check_role(&self, setup: &Setup<'_>) -> std::io::Result<()>;

    /// Gives the launch its role keys, but for what goes with the hooks.
    fn add_role(&self, setup: &mut Setup<'_>) -> std::io::Result<()>;

    /// Changes the command line and the variables of every launch, so that it can run in a team.
    fn adjust(&self, _setup: &mut Setup<'_>) -> std::io::Result<()> {
        Ok(())
    }

    /// Gives the launch ensemble's hooks beside the user's. Returns false where that would take something from the
    /// user.
    fn add_hooks(&self, setup: &mut Setup<'_>) -> std::io::Result<bool>;

    /// Takes out of inherited variables what leads into another launch's folder.
    fn undo_setup(&self, _env: &mut Variables) {}

    /// Moves what it has saved in a launch's folder to where the user keeps such files.
    fn hand_back(&self, _folder: &Path) -> std::io::Result<()> {
        Ok(())
    }

    /// The keys that submit a prompt, by the user's keybindings.
    fn submit_keys(&self, places: &KeyPlaces<'_>) -> Vec<String>;

    /// What the program's files say of this very process.
    fn live(&self, _home: &Path, _pid: i32) -> Option<Live> {
        None
    }

    /// Like `live`, from the files that a killed process left behind.
    fn last_words(&self, _home: &Path, _process: ProcessId) -> Option<Live> {
        None
    }

    /// The conversation that replaced this one, for a process that started at `since` and does not report it.
    fn successor(&self, _transcript: &Path, _since: Time) -> Option<Found> {
        None
    }

    /// The transcript of the conversation with that id.
    fn transcript_of(&self, home: &Path, conversation: &str) -> Option<PathBuf>;

    /// When its files last showed that it had loaded this conversation, for a program that looks ready before it has.
    fn loaded_at(&self, _home: &Path, _conversation: &str, _resumed: bool) -> Option<Time> {
        None
    }

    /// The transcripts in which a prompt is looked for, if the conversation of its process is not known.
    fn searched_transcripts(&self, _home: &Path) -> Vec<PathBuf> {
        Vec::new()
    }

    /// The transcripts that a process in `cwd` may have.
    fn transcripts_for(&self, home: &Path, cwd: &Path) -> Vec<PathBuf>;

    /// A sort key for how well a transcript matches a process. The lowest is the best.
    fn match_rank(&self, _transcript: &Path, _start: Start) -> (u8, Option<Time>) {
        (0, None)
    }

    /// `None` for a subagent's transcript, and for one that is known to be of another folder than `cwd`.
    fn conversation_in(&self, transcript: &Path, cwd: Option<&Path>) -> Option<String>;

    /// What this record of a transcript adds to the conversation. `None` for bookkeeping.
    fn entry(&self, line: &Line<'_>) -> Option<Entry>;

    /// What this record says, if it is one that the program writes when a hook refuses a prompt.
    fn hook_refusal(&self, line: &Line<'_>) -> Option<HookRefusal>;

    /// The answer whose tokens this record has. What it says of the model, the context and subagents goes into `tally`.
    fn answer(&self, line: &Line<'_>, tally: &mut Tally) -> Option<Answer>;

    /// The transcripts of the conversation's subagents, where those are found by their place.
    fn subagent_transcripts(&self, _transcript: &Path) -> Vec<PathBuf> {
        Vec::new()
    }

    /// When the limit that the transcript ends with is over, where that record does not say.
    fn reset_time(&self, _transcript: &Path, _message: &str) -> Option<Time> {
        None
    }

    /// Whether a prompt was queued during a turn, and has been neither taken nor withdrawn.
    fn has_queued_prompt(&self, _transcript: &Path) -> bool {
        false
    }

    /// The tool calls of the newest turn that have no result yet, newest first.
    fn open_calls(&self, _transcript: &std::fs::File) -> Vec<Request> {
        Vec::new()
    }

    /// Whether the transcript has lost what the program needs to resume it.
    fn lacks_header(&self, _transcript: &Path) -> bool {
        false
    }
}

pub fn adapter(program: Program) -> &'static dyn Adapter {
    match program {
        Program::Claude => &claude::Claude,
        Program::Codex => &codex::Codex,
        Program::Gemini => &gemini::Gemini,
    }
}

pub use claude::status_line;
pub use gemini::transcript::restore_header;
pub use keys::{KeyPlaces, submit_key};
