//! `answer`: a person's reply to one item. It acts only on what one observation, under the team's lock, still finds.

mod dialog;
mod remedy;

use std::time::Duration;

use super::messages::Caller;
use super::select::{self, Opened, Purpose, Target};
use super::{Watcher, status};
use crate::base::error::{Class, Error, Exit, Result};
use crate::base::names::{AgentName, TeamName};
use crate::base::text::{list, one_line, without_controls};
use crate::engine::Pass;
use crate::engine::converge::WaitPolicy;
use crate::model::inbox::{ItemId, Reply, ReplyKind, ShownItem};
use crate::model::message::MAX_MESSAGE;
use crate::model::snapshot::{Activity, ObservedAgent, Presence};
use crate::plan::Intent;

/// A dialog that is being redrawn is missing for a moment, so it is looked for again.
const MORE_LOOKS: usize = 5;
const LOOK_GAP: Duration = Duration::from_millis(60);

pub struct Options<'a> {
    pub id: &'a str,
    pub reply: Reply,
    /// It is from the user, whatever pane this process runs in.
    pub is_from_user: bool,
    pub wait_policy: WaitPolicy,
}

pub struct Answered {
    pub team: TeamName,
    pub id: ItemId,
    pub agent: Option<AgentName>,
    pub exit: Exit,
    /// What was done, and what came of it.
    pub detail: String,
}

/// The team that has this item, for a command that names none. An id begins with a hash of its team's name.
pub fn team_of(id: &str, watcher: &mut dyn Watcher) -> Result<Target> {
    let names = select::team_infos()?.into_iter().filter(|info| !info.is_on_host()).map(|info| info.name);
    let mut fitting: Vec<Target> =
        names.filter(|name| id.starts_with(&ItemId::prefix(name))).map(Target::named).collect();
    if fitting.len() > 1 {
        let mut has_it = |target: &Target| {
            let team = status::status(target, status::Detail::States, watcher);
            team.is_ok_and(|team| team.items.iter().any(|item| *item.id == *id))
        };
        fitting.sort_by_cached_key(|target| !has_it(target));
    }
    fitting.into_iter().next().map_or_else(|| Target::choose(None, Purpose::Own).map_err(|_| gone(id)), Ok)
}

pub fn answer(target: &Target, options: &Options<'_>, watcher: &mut dyn Watcher) -> Result<Answered> {
    let reply = checked(&options.reply)?;
    if !options.is_from_user {
        Caller::require_user(target, "answer")?;
    }
    let missing =
        |error: Error| if error.class == Class::Missing && target.info().is_ok() { gone(options.id) } else { error };
    let mut more_looks = 0..MORE_LOOKS;
    let (lock, mut ctx, pass, item) = loop {
        let (lock, Opened { mut ctx, team, listing }) = target.lock(watcher).map_err(missing)?;
        let pass = Pass::take(&mut ctx, team, Some(listing), &Intent::requested())?;
        let may_be_asking = |observed: &ObservedAgent| {
            observed.presence == Presence::Running(Activity::Blocked)
                || (observed.is_running() && !observed.was_ready())
        };
        let item = pass.plan.items.iter().find(|item| *item.id == *options.id).cloned();
        if item.is_some() || !pass.snapshot.all().any(may_be_asking) || more_looks.next().is_none() {
            break (lock, ctx, pass, item);
        }
        drop(lock);
        ctx.dir.disk.sleep(LOOK_GAP);
    };
    let Some(item) = item else {
        let fault = pass.snapshot.faults().into_iter().next();
        return Err(fault.into_iter().fold(gone(options.id), |error, fault| error.hint(fault.message)));
    };
    let shown = item.show(&pass.snapshot, &ctx.dir.secrets(), |_| Default::default());
    check_fit(&shown, &reply)?;
    let (exit, detail) = if item.kind.is_dialog() {
        dialog::answer(&mut ctx, lock, pass, &item, &reply, options.wait_policy)?
    } else {
        remedy::answer(target, (ctx, lock, pass), &item, &reply, options.wait_policy, watcher)?
    };
    Ok(Answered { team: target.name.clone(), id: item.id, agent: item.agent, exit, detail })
}

/// With its text as it may be typed.
fn checked(reply: &Reply) -> Result<Reply> {
    let clean = |text: &str| match text.len() {
        0..=MAX_MESSAGE => Ok(without_controls(text).trim().to_owned()),
        _ => Err(super::messages::send::too_long()),
    };
    match reply {
        Reply::Text(text) if clean(text)?.is_empty() => Err(Error::usage("the answer is empty").hint("give its text")),
        Reply::Text(text) => clean(text).map(Reply::Text),
        Reply::Deny(reason) => clean(reason).map(Reply::Deny),
        reply => Ok(reply.clone()),
    }
}

fn check_fit(item: &ShownItem, reply: &Reply) -> Result<()> {
    let takes = |kind: ReplyKind| item.actions.contains(&kind);
    let (fits, what) = match reply {
        Reply::Allow => (takes(ReplyKind::Allow), "takes no --allow".to_owned()),
        Reply::Deny(_) => (takes(ReplyKind::Deny), "takes no --deny".to_owned()),
        Reply::Text(_) => (takes(ReplyKind::Text), "takes no text".to_owned()),
        Reply::Dismiss => (takes(ReplyKind::Dismiss), "is an open dialog, and cannot be dismissed".to_owned()),
        Reply::Choice(number) => ((1..=item.choices.len()).contains(number), format!("has no choice {number}")),
    };
    let hint = match (item.ways(), &item.agent) {
        (ways, Some(agent)) if ways.is_empty() => {
            format!("answer in its pane (`ensemble attach {agent}`), or give its kind keys.allow and keys.deny")
        }
        (ways, _) => format!("it takes {}", list(ways)),
    };
    if fits { Ok(()) } else { Err(Error::usage(format!("item {} {what}", item.id)).hint(hint)) }
}

fn gone(id: &str) -> Error {
    held_back(if ItemId::is_well_formed(id) {
        format!("item {id} is gone or has changed, so nothing was done")
    } else {
        format!("`{}` is no item's id, which has ten hex digits, so nothing was done", one_line(id, 40))
    })
}

fn held_back(message: String) -> Error {
    Error::failed(message).hint("`ensemble inbox` lists what is open now").with_exit(Exit::Unproven).of(Class::Conflict)
}
