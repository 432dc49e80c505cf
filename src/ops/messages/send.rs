//! `send` and `done`. A message is stored first. Whoever next runs the loop delivers it.

use std::collections::BTreeSet;

use super::caller::Caller;
use super::{hand_over, open};
use crate::base::error::{Class, Error, Exit, Result};
use crate::base::names::{AgentName, HostName};
use crate::base::text::{list, without_controls};
use crate::engine::Pass;
use crate::engine::converge::{Converge, Outcome, WaitPolicy};
use crate::engine::taken_down;
use crate::machine::context::TeamContext;
use crate::model::message::{MAX_MESSAGE, Message, MessageKind, NewMessage, USER};
use crate::model::snapshot::ObserveOptions;
use crate::model::team::Team;
use crate::model::team_info::TeamInfo;
use crate::ops::Watcher;
use crate::ops::select::{self, Target};
use crate::ops::warn_of_damage;
use crate::plan::{Intent, Scope};
use crate::store::Ledger;
use crate::store::TeamInfoFile;

const MAX_KEY: usize = 200;

pub struct Options<'a> {
    pub to: &'a str,
    pub text: &'a str,
    /// Sending again with the same key stores nothing.
    pub key: Option<&'a str>,
    pub wait_policy: WaitPolicy,
    /// It is from the user, whatever pane this process runs in.
    pub is_from_user: bool,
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
}

impl Sent {
    pub fn exit(&self) -> Exit {
        self.outcome.as_ref().map_or(Exit::Done, Outcome::exit)
    }
}

pub fn send(target: &Target, options: &Options<'_>, watcher: &mut dyn Watcher) -> Result<Sent> {
    let Options { to, text, key, wait_policy, is_from_user } = *options;
    check_size(text)?;
    if without_controls(text).trim().is_empty() {
        return Err(Error::usage("the message is empty")
            .hint("give its text; the command reads it from standard input for `-`"));
    } else if key.is_some_and(|key| key.is_empty() || key.len() > MAX_KEY) {
        return Err(Error::usage(format!("a message's key must have 1 to {MAX_KEY} bytes")));
    }
    let (mut ctx, team) = open(target)?;
    let caller = if is_from_user { Caller::User } else { Caller::find(&ctx, &team)? };
    let (from, recipients) = (caller.name(), recipients(&team, to, &caller)?);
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
    })?;
    if posted.repeat == Some(false) {
        return Err(Error::usage(format!("that key was used for message {}, which is not the same", posted.id))
            .hint("give each message a key of its own; nothing was stored")
            .of(Class::Conflict));
    }
    let outcome = match wait_policy {
        _ if recipients.is_empty() => None,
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
    let message = stored(&ctx, posted.id)?;
    warn_of_damage(&ctx.ledger, watcher);
    Ok(Sent { message, whole_text: text.to_owned(), ctx, is_repeat: posted.repeat.is_some(), outcome })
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
    let team = ctx.ledger.generation()?.ok_or_else(|| Error::failed("the team's ledger was emptied meanwhile"))?.team;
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
        &NewMessage { from: &name, to: USER, recipients: &[], sort, text, key: None, sent_at: None },
    )?;
    hand_over(&mut ctx, watcher);
    warn_of_damage(&ctx.ledger, watcher);
    stored(&ctx, posted.id)
}

fn stored(ctx: &TeamContext, id: i64) -> Result<Message> {
    ctx.ledger.message(id)?.ok_or_else(|| Error::failed(format!("message {id} has gone from the ledger")))
}

pub fn too_long() -> Error {
    Error::usage("the message is over the limit of 1 MiB")
        .hint("put the text in a file, and send the file's path")
        .of(Class::TooLarge)
}

fn check_size(text: &str) -> Result<()> {
    if text.len() > MAX_MESSAGE { Err(too_long()) } else { Ok(()) }
}

fn recipients(team: &Team, to: &str, caller: &Caller) -> Result<Vec<AgentName>> {
    let mut agents = match to {
        USER => return Ok(Vec::new()),
        "all" => team.with_kinds().cloned().collect(),
        _ => select::agents(team, to).map_err(|error| {
            error.hint(format!(
                "messages can go to: {}",
                list(team.with_kinds().take(30).map(|name| &**name).chain(["all", USER]))
            ))
        })?,
    };
    if agents.iter().any(|name| team.agents[name].spec.kind.is_none()) {
        return Err(Error::usage(format!("{to} is a plain process, and ensemble never types into one"))
            .hint("if it is an agent, give it a `kind`")
            .of(Class::Conflict));
    }
    agents.retain(|name| **name == *to || **name != *caller.name());
    if agents.is_empty() {
        return Err(Error::usage(format!("`{to}` holds no other agent with a kind"))
            .hint("`user` reaches the user")
            .of(Class::Conflict));
    }
    Ok(agents)
}
