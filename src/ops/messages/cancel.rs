//! `send --cancel`: withdraws a message from those who have yet to get it.

use super::caller::Caller;
use crate::base::error::{Class, Error, Exit, Result};
use crate::model::message::{Message, MessageId, MessageKind};
use crate::ops::Watcher;
use crate::ops::select::Target;

/// An agent may withdraw only its own.
pub fn cancel_as_caller(target: &Target, id: MessageId, watcher: &mut dyn Watcher) -> Result<Message> {
    let (ctx, team) = super::open(target)?;
    let caller = Caller::find(&ctx, &team)?;
    if !matches!(caller, Caller::User) && ctx.ledger.message(id)?.is_some_and(|message| message.from != caller.name()) {
        return Err(Error::usage(format!("message {id} is not from {}", caller.name()))
            .hint("an agent can withdraw only its own"));
    }
    cancel(target, id, watcher)
}

/// Succeeds if it is withdrawn from anyone, now or earlier.
pub fn cancel(target: &Target, id: MessageId, watcher: &mut dyn Watcher) -> Result<Message> {
    let (ctx, _) = super::open(target)?;
    ctx.info.clone().refuse_on_host()?;
    let find = || {
        let missing = Error::usage(format!("team {} has no message {id}", target.name)).of(Class::Missing);
        ctx.ledger.message(id)?.ok_or_else(|| missing.hint("`ensemble feed` shows each message's number"))
    };
    if find()?.sort == MessageKind::Phase {
        let error = Error::usage(format!("message {id} is a phase's prompt")).of(Class::Conflict);
        return Err(error.hint("`ensemble phase next|NAME` moves the team on"));
    }
    // A pass reads a message and takes it under this lock.
    let lock = ctx.dir.lock()?;
    ctx.ledger.withdraw(id)?;
    drop(lock);
    ctx.summon_supervisor(false)?;
    crate::ops::warn_of_damage(&ctx.ledger, watcher);
    Some(find()?).filter(|message| !message.withdrawn.is_empty()).ok_or_else(|| {
        Error::failed(format!("message {id} no longer waits, so it cannot be withdrawn"))
            .hint("`ensemble feed` shows what became of it")
            .with_exit(Exit::Unproven)
            .of(Class::Conflict)
    })
}
