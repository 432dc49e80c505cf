//! The one path by which anything is typed into a pane.
//!
//! Each paste or key is one guarded step of the tmux server. The guard is that the pane is the one observed, alive,
//! and still has the mark that was observed; the step then changes the mark. So nothing is pasted twice, whoever
//! races or crashes, and the mark always tells what happened.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Executor, mark_session};
use crate::assess::activity::screen_hash;
use crate::base::digest::random_hex;
use crate::base::error::Result;
use crate::base::names::{AgentName, Token};
use crate::base::os_text::StoredPath;
use crate::machine::context::TeamContext;
use crate::machine::hosts::HostCall;
use crate::model::kind::screen::TrustKey;
use crate::model::mark;
use crate::model::message::{Rank, has_long_line};
use crate::model::record::{History, Stage};
use crate::model::snapshot::{ObservedAgent, OwnPane, mark_for};
use crate::model::team::Team;
use crate::plan::notices::MINUTE;
use crate::plan::{Plan, Step};
use crate::store::write_private;
use crate::sys::tmux::script::{Line, Script, literal_path, tmux};

/// A host does not act on a screen that is older than this.
pub const SCREEN_LIFE: Duration = Duration::from_secs(5);

pub enum Keys<'a> {
    Text(&'a str),
    /// Text that is too long, or too private, for tmux's log of commands.
    File(&'a std::path::Path),
    Enter,
    Down,
}

/// A paste into a dead pane crashes tmux 3.2a and 3.3a, so the test for that is made inside the server.
pub fn guarded(pane: &OwnPane, keys: &Keys<'_>, new_mark: Option<&str>) -> Result<Line> {
    let (id, buffer) = (pane.id, format!("ensemble-{}", random_hex::<8>()?));
    let load = match keys {
        Keys::Text(text) => tmux!("set-buffer", "-b", buffer, "--", text),
        Keys::File(file) => tmux!("load-buffer", "-b", buffer).with([literal_path(file)]),
        // send-keys would be copied to other panes under synchronize-panes. A paste is not.
        Keys::Enter => tmux!("set-buffer", "-b", buffer, "\r"),
        Keys::Down => tmux!("set-buffer", "-b", buffer, "\x1b[B"),
    };
    let paste = tmux!("paste-buffer", "-r", "-d", "-b", buffer, "-t", id);
    let paste = if matches!(keys, Keys::Text(_) | Keys::File(_)) { paste.with(["-p"]) } else { paste };
    // In copy mode a paste loses its brackets.
    let act = tmux!("copy-mode", "-q", "-t", id)
        .then(paste)
        .then(new_mark.map(|text| set_mark(pane, text)).unwrap_or_default());
    let (id_text, pid) = (id.to_string(), pane.pid.to_string());
    let mut facts =
        vec![("pane_id", id_text.as_str()), ("pane_pid", &pid), ("pane_dead", "0"), ("pane_input_off", "0")];
    facts.extend(new_mark.map(|_| (mark::PANE, pane.mark_text.as_str())));
    Ok(load.then(act.only_if(id, &facts, Some(tmux!("delete-buffer", "-b", buffer)))))
}

pub fn set_mark(pane: &OwnPane, text: &str) -> Line {
    tmux!("set-option", "-p", "-t", pane.id, mark::PANE, text)
}

/// All that is typed on one machine in a pass, and the marks that are mended there.
#[derive(Serialize, Deserialize)]
pub struct SendKeys {
    script: Script,
    /// Each with the pane's new mark.
    pastes: Vec<(OwnPane, String, Option<String>)>,
    /// Transcripts that lack their header, and their conversations.
    headers: Vec<(StoredPath, String)>,
}

impl HostCall for SendKeys {
    const NAME: &'static str = "type";
    const ACTS_WITHIN: Option<Duration> = Some(SCREEN_LIFE);
    type Reply = ();

    fn run(mut self, ctx: &mut TeamContext, _: &Team) -> Result<()> {
        // If this fails, a later resume finds the conversation gone, and says so.
        self.headers
            .iter()
            .for_each(|(file, conversation)| _ = crate::agents::transcript::restore_header(file, conversation));
        let file = |pane: &OwnPane| ctx.dir.transit().join(format!("paste-{}.{}", pane.id.0, std::process::id()));
        let written = self.pastes.iter().try_for_each(|(pane, text, mark)| {
            self.script.line(guarded(pane, &Keys::File(&file(pane)), mark.as_deref())?);
            write_private(&file(pane), text.as_bytes())
        });
        // What tmux complains of here, such as a pane that has just closed, is what the next pass observes.
        let sent = written.and_then(|()| ctx.tmux.run(&self.script));
        self.pastes.iter().for_each(|(pane, ..)| _ = std::fs::remove_file(file(pane)));
        sent.map(drop)
    }
}

impl Executor<'_> {
    pub(super) fn send_keys(&mut self, plan: &Plan) -> Result<()> {
        let (mut calls, mut intents) = (BTreeMap::new(), Vec::new());
        let is_for_here = |step: &Step| {
            matches!(
                step,
                Step::Paste(_) | Step::Post | Step::Enter(_) | Step::Trust(_) | Step::Mark | Step::RestoreHeader
            )
        };
        for (name, step) in plan.steps.iter().filter(|(_, step)| is_for_here(step)) {
            let Some(observed) = self.snapshot.agents.get(name) else { continue };
            let script = Script::for_server(self.server(&observed.host));
            let typing = calls.entry(observed.host.clone()).or_insert(SendKeys {
                script,
                pastes: Vec::new(),
                headers: Vec::new(),
            });
            if let (Step::RestoreHeader, Some(conversation)) = (step, &observed.history.record.conversation) {
                typing.headers.extend(conversation.transcript.clone().map(|file| (file, conversation.id.clone())));
            }
            let Some(pane) = observed.pane.clone() else { continue };
            match step {
                Step::Paste(_) | Step::Post => {
                    let token =
                        if let Step::Paste(token) = step { Some(token.clone()) } else { self.take_messages(name)? };
                    if let Some(text) = token.map(|token| self.intend_paste(name, &token)).transpose()?.flatten() {
                        typing.pastes.push((pane.clone(), text, self.mark_text(name, &pane)));
                    }
                }
                Step::Enter(token) => {
                    self.intend_enter(name, token);
                    typing.script.line(guarded(&pane, &Keys::Enter, self.mark_text(name, &pane).as_deref())?);
                }
                Step::Trust(key) => {
                    let (now, record) = (self.now, &mut self.agent_mut(name).history.record);
                    record.launch.iter_mut().for_each(|launch| launch.trust_keys = (launch.trust_keys.0 + 1, now));
                    typing.script.line(guarded(
                        &pane,
                        if *key == TrustKey::Down { &Keys::Down } else { &Keys::Enter },
                        None,
                    )?);
                }
                Step::Mark => {
                    typing.script.line(self.mend_mark(observed, &pane));
                    continue;
                }
                _ => continue,
            }
            intents.push(name);
        }
        self.save(intents)?;
        self.dispatch(calls).map(drop)
    }

    fn mark_text(&self, name: &AgentName, pane: &OwnPane) -> Option<String> {
        let observed = self.snapshot.agents.get(name)?;
        Some(mark_for(&self.ctx.info.on(&observed.host), name, &observed.history)?.text(pane.id, pane.pid))
    }

    /// Queues the oldest waiting messages. Returns their token if they can be pasted with no further look.
    fn take_messages(&mut self, name: &AgentName) -> Result<Option<Token>> {
        let Some(delivery) = self.ctx.ledger.next_batch(name)? else { return Ok(None) };
        let (now, history) = (self.now, &mut self.agent_mut(name).history);
        history.record.posted.retain(|&at| now.since(at) < MINUTE);
        history.record.posted.extend(delivery.progress.mail.filter(|batch| batch.rank == Rank::Peer).map(|_| now));
        let token = (!has_long_line(&delivery.text)).then(|| delivery.token.clone());
        history.deliveries.push(delivery);
        Ok(token)
    }

    /// Returns the text to paste.
    fn intend_paste(&mut self, name: &AgentName, token: &Token) -> Result<Option<String>> {
        let (now, team, is_run, last_message) =
            (self.now, self.team, self.snapshot.is_run, self.ctx.ledger.last_message()?);
        let result = self.agent_mut(name).last_result().map(|(id, _)| id);
        let ObservedAgent { kind: Some(kind), history, screen, transcript_length, .. } = self.agent_mut(name) else {
            return Ok(None);
        };
        let order = history.sent().map_or(0, |sent| sent.progress.order) + 1;
        let History { record, deliveries } = history;
        let Some(delivery) = deliveries.iter_mut().find(|delivery| delivery.token == *token) else { return Ok(None) };
        let progress = &mut delivery.progress;
        progress.transcript_length = *transcript_length;
        progress.receipts = screen.as_ref().map(|screen| kind.receipts(screen, Default::default()));
        progress.launch = record.launch.as_ref().map(|launch| launch.id.clone());
        progress.introduction = (!record.introduced).then(|| team.introduction(name, kind, is_run)).flatten();
        (progress.stage, progress.pasted_at, progress.order) = (Stage::Pasting, now, order);
        match progress.mail {
            Some(batch) if batch.rank != Rank::Task => record.stalled = false,
            Some(batch) if !batch.is_new_task => {
                record.begin_task(last_message);
                record.standing = result;
            }
            _ => record.begin_task(last_message),
        }
        Ok(Some(delivery.payload(kind)))
    }

    fn intend_enter(&mut self, name: &AgentName, token: &Token) {
        let now = self.now;
        let observed = self.agent_mut(name);
        let shows_draft = observed.presence
            == crate::model::snapshot::Presence::Running(crate::model::snapshot::Activity::Draft { ours: true });
        let screen = observed.screen.as_ref().filter(|_| shows_draft).map(screen_hash);
        if let Some(progress) = observed.history.progress_mut(token) {
            (progress.enters, progress.entered_at, progress.screen_at_enter) =
                (progress.enters.saturating_add(1), now, screen);
        }
    }

    fn mend_mark(&self, ObservedAgent { name, host, .. }: &ObservedAgent, pane: &OwnPane) -> Line {
        let mut line = self.mark_text(name, pane).map(|text| set_mark(pane, &text)).unwrap_or_default();
        if pane.mark.as_ref().is_some_and(|mark| mark.claim.agent != *name && mark.kind.is_none()) {
            line = line.then(tmux!("select-pane", "-t", pane.id, "-T", name));
        }
        if pane.mark.is_none() {
            // The `apply` that made this pane was cut short.
            line = line.then(tmux!("set-option", "-p", "-t", pane.id, "remain-on-exit", "on"));
            let session = self.snapshot.tmux_state(host).and_then(|tmux_state| tmux_state.session.as_ref());
            line =
                line.then(session.map(|session| mark_session(&self.ctx.info.on(host), session.id)).unwrap_or_default());
        }
        line.only_if(pane.id, &[("pane_pid", &pane.pid.to_string()), (mark::PANE, &pane.mark_text)], None)
    }
}
