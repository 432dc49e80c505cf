//! Whom a message goes to, and whether they can take it in that manner.

use super::caller::Caller;
use crate::base::error::{Class, Error, Result};
use crate::base::names::AgentName;
use crate::base::text::list;
use crate::machine::context::TeamContext;
use crate::model::kind::Kind;
use crate::model::message::{LONGEST_LINE, Manner, USER};
use crate::model::record::History;
use crate::model::team::Team;
use crate::ops::select;

pub struct Recipient {
    pub name: AgentName,
    /// Its kind, and the manifest's keys for that. `None` for a plain process.
    kind: Option<(String, Option<Kind>)>,
}

pub fn find(ctx: &TeamContext, team: &Team, to: &str, caller: &Caller) -> Result<Vec<Recipient>> {
    let declared = |name: &AgentName| {
        let spec = &team.agents[name].spec;
        Recipient { name: name.clone(), kind: spec.kind.clone().map(|kind| (kind, team.declared_kind(spec).cloned())) }
    };
    let has_kind = |recipient: &Recipient| recipient.kind.is_some();
    let mut agents: Vec<Recipient> = match (to, select::agents(team, to)) {
        (USER, _) => return Ok(Vec::new()),
        ("all", _) => team.with_kinds().map(declared).chain(adopted(ctx, team)?.into_iter().filter(has_kind)).collect(),
        (_, Ok(names)) => names.iter().map(declared).collect(),
        (_, Err(error)) => {
            let adopted = adopted(ctx, team)?;
            let names = team.with_kinds().chain(adopted.iter().filter(|own| has_kind(own)).map(|own| &own.name));
            let hint = format!("messages can go to: {}", list(names.take(30).map(|name| &**name).chain(["all", USER])));
            vec![adopted.into_iter().find(|own| *own.name == *to).ok_or_else(|| error.hint(hint))?]
        }
    };
    if !agents.iter().all(has_kind) {
        return Err(Error::usage(format!("{to} is a plain process, and ensemble never types into one"))
            .hint("if it is an agent, give it a `kind`")
            .of(Class::Conflict));
    }
    agents.retain(|own| *own.name == *to || *own.name != *caller.name());
    if agents.is_empty() {
        return Err(Error::usage(format!("`{to}` holds no other agent with a kind"))
            .hint("`user` reaches the user")
            .of(Class::Conflict));
    }
    Ok(agents)
}

/// Those that no manifest declares.
fn adopted(ctx: &TeamContext, team: &Team) -> Result<Vec<Recipient>> {
    let recipient = |(name, History { record, .. }): (AgentName, History)| {
        let launch = record.launch.clone().filter(|_| record.is_adopted() && !team.agents.contains_key(&name))?;
        Some(Recipient { name, kind: launch.kind.map(|kind| (kind, launch.kind_keys.map(|keys| *keys))) })
    };
    Ok(ctx.ledger.histories()?.into_iter().filter_map(recipient).collect())
}

pub fn check_manner(ctx: &TeamContext, recipients: &[Recipient], manner: Manner, text: &str) -> Result<()> {
    let flag = match manner {
        Manner::Plain | Manner::First => return Ok(()),
        Manner::Command => "--command",
        Manner::Interrupt => "--interrupt",
    };
    let refuse = |message: String, hint: &str| Err(Error::usage(message).hint(hint));
    if recipients.is_empty() {
        return refuse(format!("{flag} is for agents"), "leave it out of a message to the user");
    } else if ctx.info.is_on_host() {
        return refuse(format!("{flag} cannot be sent from a host"), "send a plain message");
    } else if manner == Manner::Command && (text.contains(char::is_control) || text.len() > LONGEST_LINE) {
        let hint = "send a longer text as a message";
        return refuse(format!("a command is one line of at most {LONGEST_LINE} bytes"), hint);
    }
    for Recipient { name, kind } in recipients {
        let Some((own, kind)) = kind.as_ref().and_then(|(own, keys)| Some((own, Kind::resolve(own, keys.as_ref())?)))
        else {
            continue;
        };
        if manner == Manner::Interrupt && kind.interrupt_keys().is_none() {
            let hint =
                format!("give [kinds.{own}] a key such as keys.interrupt = [\"Escape\"], then run `ensemble apply`");
            return refuse(format!("{name} cannot be interrupted, since its kind has no key for that"), &hint);
        } else if manner == Manner::Command && kind.program.is_some() && !text.starts_with('/') {
            return refuse(format!("a command of {own} begins with /"), "leave out --command to send it as a message");
        }
    }
    Ok(())
}
