//! What the monitor's keys do to a team. All but a jump runs in the background, and ends with a line for the user.

use std::process::Command;
use std::sync::mpsc::Sender;
use std::time::Duration;

use ratatui::DefaultTerminal;

use super::{Monitor, Row, Update, restore_terminal, take_terminal};
use crate::base::child;
use crate::base::names::TeamName;
use crate::base::text::one_line;
use crate::engine::converge::WaitPolicy;
use crate::front::output;
use crate::model::inbox::{Reply, ShownItem};
use crate::ops::select::Target;
use crate::ops::{Quiet, answer};
use crate::report;
use crate::sys::process::launch::own_path;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(600);

impl Monitor {
    pub(super) fn answer(&mut self, team: &str, item: &ShownItem, reply: Reply, updates: &Sender<Update>) {
        let (Some(team), id, updates) = (TeamName::parse(team), item.id.clone(), updates.clone()) else { return };
        self.message = format!("answer {id} …");
        std::thread::spawn(move || {
            let options = answer::Options { id: &id, reply, is_from_user: true, wait_policy: WaitPolicy::Usual };
            let answered = answer::answer(&Target::named(team), &options, &mut Quiet);
            let said = answered.map_or_else(|error| error.message, |answered| report::inbox::answered_text(&answered));
            let _ = updates.send(Update::Message(one_line(&output::text(said), 300)));
        });
    }

    /// Runs the command in the background, and shows one line of its output when it ends.
    pub(super) fn run_command(
        &mut self,
        verb: &'static str,
        member: Option<(String, String)>,
        text: Option<String>,
        updates: &Sender<Update>,
    ) {
        let (Some((team, agent)), updates) = (member, updates.clone()) else { return };
        self.message = format!("{verb} {agent} …");
        std::thread::spawn(move || {
            let said = run_ensemble(verb, &team, &agent, text.as_deref()).unwrap_or_else(|error| error.to_string());
            let _ = updates.send(Update::Message(format!("{verb} {agent}: {said}")));
        });
    }

    /// In the same tmux server the client switches. Anywhere else the monitor comes back when the user detaches.
    pub(super) fn jump(&mut self, row: &Row, terminal: &mut DefaultTerminal) -> std::io::Result<()> {
        let Some(place) = &row.place else {
            self.message = "That agent has no pane.".into();
            return Ok(());
        };
        if place.is_in_same_server() {
            self.message = place.switch(&place.pane.to_string()).err().map(|error| error.message).unwrap_or_default();
            return Ok(());
        }
        restore_terminal()?;
        let attached = place.client(&place.pane.to_string()).status();
        *terminal = take_terminal()?;
        if !attached.is_ok_and(|status| status.success()) {
            self.message = "tmux could not attach to that pane.".into();
        }
        Ok(())
    }
}

/// Runs `ensemble VERB AGENT` with `text` as its input, and returns one line on how that went.
fn run_ensemble(verb: &str, team: &str, agent: &str, text: Option<&str>) -> std::io::Result<String> {
    let mut command = Command::new(own_path()?);
    command.args([verb, "--json", "--team", team, "--", agent]).args(text.map(|_| "-"));
    let output = child::run(&mut command, text.unwrap_or_default().as_bytes(), COMMAND_TIMEOUT)?;
    let result: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let detail = result["agents"][0]["detail"].as_str().or(result["recipients"][0]["detail"].as_str());
    let fallback = if output.status.success() { "done".into() } else { String::from_utf8_lossy(&output.stderr) };
    Ok(one_line(detail.unwrap_or(&fallback), 300))
}
