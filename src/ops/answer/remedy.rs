//! The answer to an item that is no dialog: a message, one of its remedies, or nothing.

use crate::base::error::{Exit, Result};
use crate::engine::Pass;
use crate::engine::converge::{Outcome, WaitPolicy};
use crate::machine::context::TeamContext;
use crate::model::inbox::{Item, Remedy, Reply};
use crate::model::message::Manner;
use crate::model::pause::HaltCause;
use crate::ops::messages::send;
use crate::ops::select::Target;
use crate::ops::tasks::{self, Request};
use crate::ops::{Watcher, phase, redeliver, start_stop};
use crate::plan::Ask;
use crate::plan::messages::MessageStatus;
use crate::plan::verdict::Finding;
use crate::store::Lock;

const GO_ON: &str = "Go on with your task from where you stopped. First check what you had already done.";
const RETRY: &str = "Your last attempt failed. Try again.";

/// A message has the item's id as its key, so of two answers at once one is stored. The item is closed only after that.
pub fn answer(
    target: &Target,
    (mut ctx, lock, pass): (TeamContext, Lock, Pass),
    item: &Item,
    reply: &Reply,
    wait_policy: WaitPolicy,
    watcher: &mut dyn Watcher,
) -> Result<(Exit, String)> {
    let agent = item.agent.as_deref().unwrap_or_default();
    let remedy = if let Reply::Choice(number) = reply { item.remedies.get(number - 1) } else { None };
    let text = match (reply, remedy) {
        (Reply::Text(text), _) => Some(text.as_str()),
        (_, Some(Remedy::GoOn)) => Some(GO_ON),
        (_, Some(Remedy::Retry)) => Some(RETRY),
        _ => None,
    };
    if let Some(text) = text {
        let key = Some(&*format!("answer-{}", item.id));
        let options = send::Options { to: agent, text, key, wait_policy, is_from_user: true, manner: Manner::Plain };
        let stored = send::store(target, &options)?;
        close(&ctx, item)?;
        drop(lock);
        let sent = send::deliver(stored, &options, watcher)?;
        return Ok((sent.exit(), format!("message {} {}", sent.message.id, delivery(sent.outcome.as_ref()))));
    }
    let Some(remedy) = remedy else {
        close(&ctx, item)?;
        drop(lock);
        return ctx.hand_over(true).map(|()| (Exit::Done, "dismissed".to_owned()));
    };
    if *remedy == Remedy::TryNow {
        try_now(&ctx, pass, agent)?;
        drop(lock);
        return ctx.hand_over(true).map(|()| (Exit::Done, "its account is tried again".to_owned()));
    }
    let steering = match remedy {
        Remedy::RetryTask(id) => Some((Request::Retry(id), "its task is to run again")),
        Remedy::CancelTask(id) => Some((Request::Cancel(id), "its task is cancelled")),
        Remedy::RetryBacklog => Some((Request::Resume, "the backlog tries again")),
        _ => None,
    };
    if let Some((request, did)) = steering {
        return tasks::steer_under_lock(target, lock, &request).map(|_| (Exit::Done, did.to_owned()));
    }
    // Each of these ends the item by its own effect, or fails and leaves it. Only a brief could be sent twice.
    let mut go = |to: &str, from: u32| {
        let options = phase::Options { to, from: Some(from), dry_run: false, force: false, wait_policy };
        phase::go(target, &options, watcher).map(|(_, _, outcome)| outcome)
    };
    let (outcome, did) = match remedy {
        Remedy::Redeliver => (
            Some(redeliver::under_lock((ctx, lock), pass, &[agent], wait_policy, watcher)?.1),
            "its brief was sent again",
        ),
        Remedy::RetryPhase(serial, name) => {
            drop(lock);
            (go(name, *serial)?, "its phase has begun again")
        }
        Remedy::SkipPhase(serial) => {
            drop(lock);
            (go("next", *serial)?, "the team has left its phase")
        }
        _ => {
            drop(lock);
            let options =
                start_stop::Options { ask: Ask::Start, flags: Default::default(), forget: false, wait_policy };
            (Some(start_stop::steer(target, &[agent], &options, watcher)?.outcome), "it was started again")
        }
    };
    Ok(match outcome.as_ref().map_or(Exit::Done, Outcome::exit) {
        Exit::Done => (Exit::Done, did.to_owned()),
        exit => (exit, format!("{did}, with no proven success; see `ensemble status`")),
    })
}

/// Ends the wait of every agent on this one's account. The caller holds the team's lock.
fn try_now(ctx: &TeamContext, Pass { mut snapshot, .. }: Pass, agent: &str) -> Result<()> {
    let spec = snapshot.agents.get(agent).and_then(|observed| observed.launch()?.spec.clone());
    let mut changed = Vec::new();
    for (name, observed) in &mut snapshot.agents {
        let (record, is_asked) = (&mut observed.history.record, **name == *agent);
        let mut outages = record
            .outages
            .iter_mut()
            .filter(|outage| spec.as_ref().map_or(is_asked, |spec| outage.covers(&spec.into())))
            .peekable();
        if outages.peek().is_none() && !is_asked {
            continue;
        }
        outages.for_each(|outage| outage.try_now(snapshot.now));
        if let Some(halt) = record.halt.as_mut().filter(|_| is_asked) {
            halt.cause = HaltCause::Asked;
        }
        changed.push((name, &observed.history));
    }
    ctx.ledger.save(changed)
}

/// The caller holds the team's lock.
fn close(ctx: &TeamContext, item: &Item) -> Result<()> {
    let mut record = ctx.dir.inbox(&ctx.info.id);
    record.close(item);
    ctx.dir.store_inbox(&record)
}

fn delivery(outcome: Option<&Outcome>) -> String {
    match outcome.and_then(|outcome| outcome.last.verdicts.first()).map(|verdict| &verdict.finding) {
        Some(Finding::Message(MessageStatus::Delivered)) => "is delivered".to_owned(),
        Some(Finding::Message(status)) => format!("is {status}"),
        Some(_) => "was refused by one of its own hooks".to_owned(),
        None => "is queued".to_owned(),
    }
}
