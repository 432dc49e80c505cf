//! `webhooks`: the events that have not reached their receivers, also after the team has gone down.

use super::select::Target;
use crate::base::error::{Error, Result};
use crate::events::sender;
use crate::machine::context::TeamContext;
use crate::machine::local::supervisor;
use crate::model::outbox::PendingEvent;
use crate::store::Ledger;

#[derive(Clone, Copy, PartialEq)]
pub enum Handling {
    List,
    /// Events whose webhook is no longer in the manifest go to the webhook with this number.
    Resend(Option<usize>),
    Drop,
}

pub struct Handled {
    /// How many were sent or dropped.
    pub closed: usize,
    pub unsent: Vec<PendingEvent>,
}

pub fn handle(target: &Target, handle: Handling) -> Result<Handled> {
    let (dir, info) = target.info()?;
    let mut ledger =
        if matches!(handle, Handling::List) { Ledger::read_messages(&dir)? } else { Ledger::for_messages(&dir)? };
    if handle != Handling::List {
        let ctx = TeamContext::of_info(target.machine, dir.clone(), info, Ledger::absent());
        target.machine.replace_older_supervisor(&ctx);
    }
    let mut before = ledger.unsent()?;
    match handle {
        Handling::List => return Ok(Handled { closed: 0, unsent: before }),
        Handling::Drop => before.iter().try_for_each(|pending| ledger.close_event(pending))?,
        Handling::Resend(to) => {
            let hooks = ledger.generation()?.map(|generation| generation.team.webhooks.clone()).unwrap_or_default();
            let missing = |to| {
                Error::usage(format!("the team has no webhook {to}")).hint("they are numbered from 1, as last applied")
            };
            let heir = to.map(|to| hooks.get(to.wrapping_sub(1)).ok_or_else(|| missing(to))).transpose()?;
            for pending in &mut before {
                // Its headers may have been fixed since.
                let Some(hook) = hooks.iter().find(|hook| hook.url == pending.hook.url).or(heir) else { continue };
                let old = pending.clone();
                pending.hook = hook.clone();
                if old.hook.url != hook.url {
                    ledger.together(|| ledger.close_event(&old).and_then(|()| ledger.add_event(pending)))?;
                }
            }
            sender::resend(&ledger, &before)?;
            supervisor::wake(&dir);
        }
    }
    let unsent = ledger.unsent()?;
    let is_left =
        |pending: &&PendingEvent| unsent.iter().any(|left| left.id == pending.id && left.hook.url == pending.hook.url);
    Ok(Handled { closed: before.len() - before.iter().filter(is_left).count(), unsent })
}
