//! Stores what is about to be typed, and has it typed. Briefs, messages, answers, trust keys and the polite exit all go this way.

use std::collections::BTreeMap;
use std::path::Path;

use super::Executor;
use crate::assess::activity::screen_hash;
use crate::base::error::Result;
use crate::base::names::{AgentName, Location, Token};
use crate::base::shell;
use crate::machine::Machine;
use crate::machine::calls::{Input, Keymap, Keys, SendKeys, Sight};
use crate::machine::local::program_link;
use crate::model::delivery::Delivery;
use crate::model::dialog::form::Stroke;
use crate::model::dialog::keyed::{FOR_BUDGET, KeyStage, Keyed};
use crate::model::kind::screen::TrustKey;
use crate::model::message::{Rank, has_long_line};
use crate::model::pause::{Halt, HaltCause};
use crate::model::record::History;
use crate::model::snapshot::{Activity, ObservedAgent, Presence, mark_for};
use crate::model::stop::StopStage;
use crate::model::team::introduction::Reach;
use crate::plan::notices::MINUTE;
use crate::plan::{Plan, Step, StopStep};

impl Executor<'_> {
    pub(super) fn send_keys(&mut self, plan: &Plan) -> Result<()> {
        let (mut calls, mut intents): (BTreeMap<Location, SendKeys>, _) = (BTreeMap::new(), Vec::new());
        for (name, step) in &plan.steps {
            let keys = self.intend_keys(name, step)?;
            if keys.is_none() && !matches!(step, Step::PasteMessages | Step::Mark | Step::RestoreHeader) {
                continue;
            }
            let Some(observed) = self.snapshot.agents.get(name) else { continue };
            let call = self.call_for(&mut calls, &observed.host);
            let mark = mark_for(&self.ctx.info.on(&observed.host), name, &observed.history);
            match (step, keys, observed.pane.clone()) {
                (Step::RestoreHeader, ..) if let Some(conversation) = &observed.history.record.conversation => {
                    call.headers.extend(conversation.transcript.clone().map(|file| (file, conversation.id.clone())));
                }
                (Step::Mark, _, Some(pane)) => {
                    call.marks.extend(mark.map(|mark| (pane, mark)));
                    self.agent_mut(name).stale_mark = false;
                    continue;
                }
                (Step::Trust(_) | Step::Stop(_) | Step::Clear(_), Some(keys), Some(pane)) => {
                    call.inputs.push(Input { pane, keys, mark: None })
                }
                (_, Some(keys), Some(pane)) => call.inputs.push(Input { pane, keys, mark }),
                _ => {}
            }
            intents.push(name);
        }
        for (location, relabel) in &plan.relabels {
            self.call_for(&mut calls, location).relabels.push(relabel.clone());
        }
        self.save(intents)?;
        self.dispatch(Machine::send_keys, calls).map(drop)
    }

    fn call_for<'c>(&self, calls: &'c mut BTreeMap<Location, SendKeys>, location: &Location) -> &'c mut SendKeys {
        let state = self.snapshot.tmux_state(location);
        calls.entry(location.clone()).or_insert_with(|| SendKeys {
            server: state.and_then(|state| state.server),
            session: state.and_then(|state| Some(state.session.as_ref()?.id)),
            ..SendKeys::default()
        })
    }

    /// Notes in the agent's history what the step types, and returns that.
    fn intend_keys(&mut self, name: &AgentName, step: &Step) -> Result<Option<Keys>> {
        let now = self.now;
        let observed = self.agent_mut(name);
        Ok(match step {
            Step::Paste(token) => self.intend_paste(name, token)?,
            Step::PasteMessages => match self.take_messages(name)? {
                Some(token) => self.intend_paste(name, &token)?,
                None => None,
            },
            Step::Enter(token) => {
                let shows_text = observed.presence == Presence::Running(Activity::Draft { ours: true });
                let screen = if shows_text { observed.screen.as_ref().map(screen_hash) } else { None };
                let keys = submit(observed);
                observed.history.delivery_mut(token).map(|delivery| {
                    delivery.begin_enter(screen, now);
                    keys
                })
            }
            Step::Clear(token) => observed.history.delivery_mut(token).map(|delivery| {
                delivery.begin_clear(now);
                Keys::Clear
            }),
            Step::Trust(key) => observed.history.record.launch.as_mut().map(|launch| {
                launch.trust_keys = (launch.trust_keys.0 + 1, now);
                if *key == TrustKey::Down { Keys::Down } else { Keys::Enter }
            }),
            Step::Key(stroke, keyed) => intend_stroke(observed, stroke, keyed),
            Step::Stop(StopStep::Begin { .. })
                if observed.stop().is_some_and(|stop| stop.stage() == StopStage::ExitPasted) =>
            {
                observed.kind.as_ref().and_then(|kind| kind.exit.clone()).map(Keys::Command)
            }
            Step::Stop(StopStep::Enter) => {
                let keys = submit(observed);
                observed.history.record.stop_mut().map(|stop| {
                    stop.press_enter(now);
                    keys
                })
            }
            _ => None,
        })
    }

    /// Queues the oldest waiting messages. Returns their token if they can be pasted with no further observation.
    fn take_messages(&mut self, name: &AgentName) -> Result<Option<Token>> {
        let first = self.agent_mut(name).mail.urgent.unwrap_or_default();
        let Some(delivery) = self.ctx.ledger.next_batch(name, first)? else { return Ok(None) };
        let (now, history) = (self.now, &mut self.agent_mut(name).history);
        history.record.peer_deliveries.retain(|&at| now.since(at) < MINUTE);
        if delivery.progress.mail.is_some_and(|batch| batch.rank == Rank::Peer) {
            history.record.peer_deliveries.push(now);
        }
        let token = (!has_long_line(&delivery.text)).then(|| delivery.token.clone());
        history.deliveries.push(delivery);
        Ok(token)
    }

    fn intend_paste(&mut self, name: &AgentName, token: &Token) -> Result<Option<Keys>> {
        let (now, team, is_run, last_message) =
            (self.now, self.team, self.snapshot.is_run, self.ctx.ledger.last_message()?);
        let result = self.agent_mut(name).last_result().map(|(id, _)| id);
        let (reach, adopted) = (self.reach(name), self.snapshot.adopted().cloned().collect::<Vec<_>>());
        let ObservedAgent { kind: Some(kind), history, screen, transcript_length, .. } = self.agent_mut(name) else {
            return Ok(None);
        };
        let order = history.sent().map_or(0, |sent| sent.progress.order) + 1;
        let History { record, deliveries } = history;
        let Some(delivery) = deliveries.iter_mut().find(|delivery| delivery.token == *token) else { return Ok(None) };
        delivery.begin_paste(record.launch.as_ref().map(|launch| launch.id.clone()), order, now);
        let (is_command, progress) = (delivery.is_command(), &mut delivery.progress);
        progress.transcript_length = *transcript_length;
        progress.receipts = screen.as_ref().map(|screen| kind.receipts(screen, Default::default()));
        let introduction = if record.introduced { None } else { team.introduction(name, &adopted, &reach, is_run) };
        let parts = introduction.into_iter().chain(record.handover.as_ref().map(ToString::to_string));
        progress.introduction = parts.filter(|_| !is_command).reduce(|all, part| format!("{all}\n\n{part}"));
        match progress.mail {
            _ if is_command => {}
            Some(batch) if batch.rank != Rank::Task => record.stalled = false,
            Some(batch) if !batch.is_new_task => {
                record.begin_task(last_message);
                record.standing = result;
            }
            _ => record.begin_task(last_message),
        }
        Ok(Some(Keys::Paste(delivery.payload(kind))))
    }

    fn reach(&mut self, name: &AgentName) -> Reach {
        let observed = self.agent_mut(name);
        if observed.has_tools() {
            return Reach::Tools;
        } else if observed.launch().is_none_or(|launch| launch.inner.is_none()) {
            return Reach::Commands;
        }
        let (root, program) = (self.ctx.dir.root().unwrap_or(Path::new("/")), program_link::path(&self.ctx.dir));
        Reach::Program(format!(
            "ENSEMBLE_AGENT={name} ENSEMBLE_STATE_DIR={} {}",
            shell::quote(root),
            shell::quote(program)
        ))
    }
}

fn intend_stroke(observed: &mut ObservedAgent, stroke: &Stroke, keyed: &Keyed) -> Option<Keys> {
    let is_for_turn = matches!(keyed.stage, KeyStage::Interrupted | KeyStage::Cleared);
    let (kind, screen) = (observed.kind.as_ref()?, observed.screen.as_ref()?);
    let input = kind.input_state(screen);
    // The model has not seen the prompt that is cleared.
    let is_cleared =
        |sent: &&Delivery| keyed.stage == KeyStage::Cleared && kind.holds_all_of(screen, &sent.payload(kind));
    if let Some(token) = observed.history.sent().filter(is_cleared).map(|sent| sent.token.clone())
        && let Some(sent) = observed.history.delivery_mut(&token)
    {
        sent.take_back();
        let had_introduction = sent.progress.introduction.is_some();
        observed.history.record.introduced &= !had_introduction;
    }
    if keyed.subject == FOR_BUDGET && keyed.stage == KeyStage::Interrupted {
        observed.history.record.halt = Some(Halt { at: keyed.at, cause: HaltCause::Budget });
    }
    let launch = observed.history.record.launch.as_mut()?;
    launch.keyed = Some(keyed.clone());
    let sight = Sight {
        kind: (launch.kind.clone()?, launch.kind_keys.as_deref().cloned()),
        dialog: (!is_for_turn).then(|| keyed.state.clone()),
        input,
        hooks: (launch.id.clone(), observed.signals.hooks),
    };
    Some(Keys::Stroke(stroke.clone(), Box::new(sight)))
}

/// The key that submits what is in the agent's input box.
fn submit(observed: &ObservedAgent) -> Keys {
    let keymap = || {
        let (program, launch) = (observed.kind.as_ref()?.program?, observed.launch()?);
        let args = launch.spec.as_ref().map(|spec| spec.args.clone()).unwrap_or_default();
        Some(Keymap { program, home: launch.program_home.clone()?, args })
    };
    let declared = observed.kind.as_ref().and_then(|kind| kind.keys(|keys| &keys.submit));
    declared.map(Keys::Named).unwrap_or_else(|| keymap().map_or(Keys::Enter, Keys::Submit))
}
