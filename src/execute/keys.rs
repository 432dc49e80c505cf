//! The one path by which anything is typed into a pane.
//!
//! Each paste or key is one guarded step of the tmux server. The guard is that the pane is the one observed, alive,
//! and still has the mark that was observed; the step then changes the mark. So nothing is pasted twice, whoever
//! races or crashes, and the mark always tells what happened.

use std::path::PathBuf;

use super::{Executor, mark_session};
use crate::base::digest::random_hex;
use crate::base::error::Result;
use crate::base::names::{AgentName, Token};
use crate::kinds::screen::TrustKey;
use crate::observe::{OwnPane, Seen, mark_for, screen_hash};
use crate::plan::notices::MINUTE;
use crate::plan::{Plan, Step};
use crate::state::mail::{Rank, has_long_line};
use crate::state::record::{History, Stage};
use crate::state::write_private;
use crate::tmux::mark;
use crate::tmux::script::{Line, literal_path, tmux};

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

impl Executor<'_> {
    pub(super) fn send_keys(&mut self, plan: &Plan) -> Result<()> {
        let (mut script, mut files, mut intents) = (self.script(), Vec::new(), Vec::new());
        for (name, step) in &plan.steps {
            let Some(pane) = self.snapshot.agents.get(name).and_then(|seen| seen.pane.clone()) else { continue };
            match step {
                Step::Paste(_) | Step::Post => {
                    let token = if let Step::Paste(token) = step { Some(token.clone()) } else { self.take_mail(name)? };
                    if let Some(token) = token {
                        let file = self.intend_paste(name, &token)?;
                        script.line(guarded(&pane, &Keys::File(&file), self.mark_text(name, &pane).as_deref())?);
                        files.push(file);
                    }
                }
                Step::Enter(token) => {
                    self.intend_enter(name, token);
                    script.line(guarded(&pane, &Keys::Enter, self.mark_text(name, &pane).as_deref())?);
                }
                Step::Trust(key) => {
                    let now = self.now;
                    self.seen_mut(name)
                        .history
                        .record
                        .launch
                        .iter_mut()
                        .for_each(|launch| launch.trust_keys = (launch.trust_keys.0 + 1, now));
                    script.line(guarded(&pane, if *key == TrustKey::Down { &Keys::Down } else { &Keys::Enter }, None)?);
                }
                Step::Mark => {
                    script.line(self.mend_mark(name, &pane));
                    continue;
                }
                _ => continue,
            }
            intents.push(name);
        }
        // What tmux complains of here, such as a pane that has just closed, is what the next pass observes.
        let sent = self.save(intents).and_then(|()| self.site.tmux.run(&script));
        files.iter().for_each(|file| _ = std::fs::remove_file(file));
        sent.map(drop)
    }

    pub(super) fn mark_text(&self, name: &AgentName, pane: &OwnPane) -> Option<String> {
        Some(mark_for(&self.site.card, name, &self.snapshot.agents.get(name)?.history)?.text(pane.id, pane.pid))
    }

    /// Queues the oldest waiting messages. Returns their token if they can be pasted with no further look.
    fn take_mail(&mut self, name: &AgentName) -> Result<Option<Token>> {
        let Some(delivery) = self.site.ledger.next_batch(name)? else { return Ok(None) };
        let (now, history) = (self.now, &mut self.seen_mut(name).history);
        history.record.posted.retain(|&at| now.since(at) < MINUTE);
        history.record.posted.extend(delivery.progress.mail.filter(|batch| batch.rank == Rank::Peer).map(|_| now));
        let token = (!has_long_line(&delivery.text)).then(|| delivery.token.clone());
        history.deliveries.push(delivery);
        Ok(token)
    }

    fn intend_paste(&mut self, name: &AgentName, token: &Token) -> Result<PathBuf> {
        let (now, file) = (self.now, self.site.dir.transit().join(format!("{token}.{}", std::process::id())));
        let (team, is_run, last_message) = (self.team, self.snapshot.is_run, self.site.ledger.last_message()?);
        let Seen { kind: Some(kind), history, screen, .. } = self.seen_mut(name) else { return Ok(file) };
        let order = history.sent().map_or(0, |sent| sent.progress.order) + 1;
        let History { record, deliveries } = history;
        let Some(delivery) = deliveries.iter_mut().find(|delivery| delivery.token == *token) else { return Ok(file) };
        let transcript = record.conversation.as_ref().and_then(|conversation| conversation.transcript.as_ref());
        let progress = &mut delivery.progress;
        progress.transcript_length =
            transcript.and_then(|file| file.metadata().ok()).map_or(0, |metadata| metadata.len());
        progress.receipts = screen.as_ref().map(|screen| kind.receipts(screen, Default::default()));
        progress.launch = record.launch.as_ref().map(|launch| launch.id.clone());
        progress.introduction = (!record.introduced).then(|| team.introduction(name, kind, is_run)).flatten();
        (progress.stage, progress.pasted_at, progress.order) = (Stage::Pasting, now, order);
        match progress.mail.map_or(Rank::Task, |batch| batch.rank) {
            Rank::Task => record.begin_task(last_message),
            _ => record.stalled = false,
        }
        write_private(&file, delivery.payload(kind).as_bytes()).map(|()| file)
    }

    fn intend_enter(&mut self, name: &AgentName, token: &Token) {
        let now = self.now;
        let seen = self.seen_mut(name);
        let shows_draft = seen.life == crate::observe::Life::Running(crate::observe::Activity::Draft { ours: true });
        let screen = seen.screen.as_ref().filter(|_| shows_draft).map(screen_hash);
        if let Some(progress) = seen.history.progress_mut(token) {
            (progress.enters, progress.entered_at, progress.screen_at_enter) =
                (progress.enters.saturating_add(1), now, screen);
        }
    }

    fn mend_mark(&self, name: &AgentName, pane: &OwnPane) -> Line {
        let mut line = self.mark_text(name, pane).map(|text| set_mark(pane, &text)).unwrap_or_default();
        if pane.mark.as_ref().is_some_and(|mark| mark.claim.agent != *name && mark.kind.is_none()) {
            line = line.then(tmux!("select-pane", "-t", pane.id, "-T", name));
        }
        if pane.mark.is_none() {
            // The `apply` that made this pane was cut short.
            line = line.then(tmux!("set-option", "-p", "-t", pane.id, "remain-on-exit", "on"));
            line = line.then(
                self.snapshot.session.as_ref().map(|session| mark_session(self.site, session.id)).unwrap_or_default(),
            );
        }
        line.only_if(pane.id, &[("pane_pid", &pane.pid.to_string()), (mark::PANE, &pane.mark_text)], None)
    }
}
