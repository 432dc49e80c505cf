//! `send` and `done`. A message is stored first. Whoever next runs the loop delivers it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::caller::Caller;
use super::{hand_over, open, recipients};
use crate::base::error::{Class, Error, Exit, Result};
use crate::base::names::{AgentName, HostName};
use crate::base::text::without_controls;
use crate::engine::Pass;
use crate::engine::converge::{Converge, Outcome, WaitPolicy};
use crate::engine::{lost_ledger, taken_down};
use crate::machine::context::TeamContext;
use crate::model::message::{Added, MAX_MESSAGE, Manner, Message, MessageKind, NewMessage, USER};
use crate::model::snapshot::ObserveOptions;
use crate::model::team::Team;
use crate::model::team::budget::BudgetState;
use crate::model::team_info::TeamInfo;
use crate::ops::Watcher;
use crate::ops::select::Target;
use crate::ops::warn_of_damage;
use crate::plan::messages::MessageStatus;
use crate::plan::verdict::Finding;
use crate::plan::{Intent, Scope};
use crate::store::{Ledger, TeamInfoFile};

const MAX_KEY: usize = 200;

#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub to: &'a str,
    pub text: &'a str,
    /// Sending again with the same key stores nothing.
    pub key: Option<&'a str>,
    pub wait_policy: WaitPolicy,
    /// It is from the user, whatever pane this process runs in.
    pub is_from_user: bool,
    pub manner: Manner,
}

/// A message that is in the ledger, and has yet to be followed.
pub struct Stored {
    ctx: TeamContext,
    added: Added,
    team: Arc<Team>,
    /// Empty for a message to the user.
    recipients: Vec<AgentName>,
}

pub struct Sent {
    pub ctx: TeamContext,
    pub message: Message,
    /// The text as its recipients get it.
    pub(super) whole_text: String,
    /// An earlier `send` with its key stored it.
    pub is_repeat: bool,
    /// `None` if its delivery was not waited for.
    pub outcome: Option<Outcome>,
    is_over_budget: bool,
}

impl Sent {
    pub fn exit(&self) -> Exit {
        self.outcome.as_ref().map_or(if self.is_over_budget { Exit::Unproven } else { Exit::Done }, Outcome::exit)
    }
}

pub fn send(target: &Target, options: &Options<'_>, watcher: &mut dyn Watcher) -> Result<Sent> {
    deliver(store(target, options)?, options, watcher)
}

/// It takes no lock.
pub fn store(target: &Target, options: &Options<'_>) -> Result<Stored> {
    let Options { to, text, key, wait_policy, is_from_user, manner } = *options;
    if manner == Manner::Command && !is_from_user {
        Caller::require_user(target, "send --command")?;
    }
    check_size(text)?;
    if without_controls(text).trim().is_empty() {
        return Err(Error::usage("the message is empty")
            .hint("give its text; the command reads it from standard input for `-`"));
    } else if key.is_some_and(|key| key.is_empty() || key.len() > MAX_KEY) {
        return Err(
            Error::usage(format!("a message's key must have 1 to {MAX_KEY} bytes")).hint("give another with --id")
        );
    }
    let (mut ctx, team) = open(target)?;
    let caller = if is_from_user { Caller::User } else { Caller::find(&ctx, &team)? };
    let (from, members) = (caller.name(), recipients::find(&ctx, &team, to, &caller)?);
    recipients::check_manner(&ctx, &members, manner, text)?;
    let recipients: Vec<AgentName> = members.into_iter().map(|member| member.name).collect();
    let key = key.map(|key| format!("{}/{from}/{key}", ctx.info.id));
    match wait_policy {
        _ if recipients.is_empty() => {}
        WaitPolicy::None => super::guard(&mut ctx),
        _ => ctx.guard(),
    }
    let posted = ctx.ledger.add_message(&NewMessage {
        from,
        to,
        recipients: &recipients,
        sort: MessageKind::Message,
        text,
        key,
        sent_at: None,
        manner,
    })?;
    if posted.repeat == Some(false) {
        return Err(Error::usage(format!("that key was used for message {}, which is not the same", posted.id))
            .hint("give each message a key of its own; nothing was stored")
            .of(Class::Conflict));
    }
    Ok(Stored { ctx, added: posted, team, recipients })
}

/// A budget that keeps a message from a recipient, as usage was last stored.
fn spent_budget(ctx: &TeamContext, team: &Team, recipients: &[AgentName]) -> Option<BudgetState> {
    let log = team.has_budgets().then(|| ctx.dir.usage().ok())??.for_team(&ctx.info.id, ctx.info.began, false);
    team.budgets(&log, ctx.now()).into_iter().find(|budget| recipients.iter().any(|name| budget.stops(name)))
}

pub fn deliver(stored: Stored, options: &Options<'_>, watcher: &mut dyn Watcher) -> Result<Sent> {
    let (Stored { mut ctx, added: posted, team, recipients }, Options { text, wait_policy, .. }) = (stored, *options);
    let outcome = match wait_policy {
        _ if recipients.is_empty() => {
            // For the labels and the events.
            ctx.machine.wake_supervisor(&ctx.dir);
            None
        }
        // The machine that runs the team fetches it.
        _ if ctx.info.is_on_host() => None,
        WaitPolicy::None => {
            hand_over(&mut ctx, watcher);
            None
        }
        _ => {
            let hosts: BTreeSet<HostName> = recipients.iter().filter_map(|name| team.location_of(name)).collect();
            ctx.machine.connect(&ctx.info.hosts_where(|name, _| hosts.contains(name)));
            let observe_options = ObserveOptions { only: Some(hosts), ..ObserveOptions::default() };
            let intent =
                Intent { scope: Scope::Requested, message: Some(posted.id), observe_options, ..Intent::default() };
            let followed = follow(&mut ctx, intent, wait_policy, watcher);
            Some(followed.map_err(|error| match error.class {
                Class::Conflict => error.hint("`ensemble feed` shows what became of the message"),
                _ => error.hint(format!("message {} is stored, and needs no second `send`", posted.id)),
            })?)
        }
    };
    let (message, mut outcome) = (read_back(&ctx, posted.id)?, outcome);
    for verdict in outcome.iter_mut().flat_map(|outcome| &mut outcome.last.verdicts) {
        if message.withdrawn.contains(&verdict.agent) {
            verdict.finding = Finding::Message(MessageStatus::Withdrawn);
        }
    }
    // An outcome already tells of a budget.
    let spent = if outcome.is_none() { spent_budget(&ctx, &team, &recipients) } else { None };
    if let Some(budget) = &spent {
        watcher.warn(&format!("the message is stored and waits, since {}", budget.line()));
    }
    warn_of_damage(&ctx.ledger, watcher);
    Ok(Sent {
        is_over_budget: spent.is_some(),
        message,
        whole_text: text.to_owned(),
        ctx,
        is_repeat: posted.repeat.is_some(),
        outcome,
    })
}

fn follow(
    ctx: &mut TeamContext,
    intent: Intent,
    wait_policy: WaitPolicy,
    watcher: &mut dyn Watcher,
) -> Result<Outcome> {
    let lock = ctx.dir.lock()?;
    // A pass over a file that is no longer the team's would repeat what others have delivered since.
    if !ctx.ledger.is_current() {
        ctx.ledger = Ledger::for_messages(&ctx.dir)?;
    }
    let team = ctx.ledger.generation()?.ok_or_else(|| lost_ledger(&ctx.info.name))?.team;
    match TeamInfo::read(&ctx.dir)? {
        Some(info) if info.is_up() && info.id == ctx.info.id => ctx.set_info(info),
        Some(_) => return Err(taken_down(&ctx.info.name)),
        None => {}
    }
    let pass = Pass::take(ctx, team, None, &intent)?;
    Converge::new(wait_policy, None, watcher).run(ctx, intent, Some(lock), pass)
}

pub fn done(target: &Target, text: &str, fail: bool, watcher: &mut dyn Watcher) -> Result<Message> {
    check_size(text)?;
    let (mut ctx, team) = open(target)?;
    let Caller::Agent(name) = Caller::find(&ctx, &team)? else {
        return Err(Error::usage(format!("`done` is for an agent of team {}, and this is none", team.name))
            .hint("run it in the agent's pane, or speak for one with ENSEMBLE_AGENT=NAME"));
    };
    super::guard(&mut ctx);
    let sort = if fail { MessageKind::Fail } else { MessageKind::Done };
    let posted = crate::events::add_and_announce(
        &ctx,
        &team,
        &NewMessage {
            from: &name,
            to: USER,
            recipients: &[],
            sort,
            text,
            key: None,
            sent_at: None,
            manner: Manner::Plain,
        },
    )?;
    hand_over(&mut ctx, watcher);
    warn_of_damage(&ctx.ledger, watcher);
    read_back(&ctx, posted.id)
}

fn read_back(ctx: &TeamContext, id: i64) -> Result<Message> {
    ctx.ledger.message(id)?.ok_or_else(|| {
        Error::failed(format!("message {id} has gone from the ledger")).hint("`ensemble feed` shows what is stored")
    })
}

pub fn too_long() -> Error {
    Error::usage("the message is over the limit of 1 MiB")
        .hint("put the text in a file, and send the file's path")
        .of(Class::TooLarge)
}

fn check_size(text: &str) -> Result<()> {
    if text.len() > MAX_MESSAGE { Err(too_long()) } else { Ok(()) }
}
