//! Who is calling. This labels messages and is no authentication: every agent runs as the user.

use crate::base::error::{Error, Result};
use crate::base::names::{AgentName, is_name};
use crate::base::text::one_line;
use crate::machine::context::TeamContext;
use crate::model::message::USER;
use crate::model::record::History;
use crate::model::team::Team;
use crate::ops::select::Target;
use crate::sys::process::launch::LAUNCH_VARIABLE;

pub enum Caller {
    User,
    Agent(AgentName),
    /// An agent of another team, as `team/agent`.
    Visitor(String),
}

impl Caller {
    pub fn name(&self) -> &str {
        match self {
            Caller::User => USER,
            Caller::Agent(name) => name,
            Caller::Visitor(name) => name,
        }
    }

    /// Refuses what only a person may do. It guards against accidents: an agent could unset its variables.
    pub fn require_user(target: &Target, command: &str) -> Result<()> {
        let caller = match super::open(target) {
            Ok((ctx, team)) => Caller::find(&ctx, &team)?,
            // The command says what is wrong with the team.
            Err(_) => {
                let named = target.machine.variable("ENSEMBLE_AGENT").filter(|name| !name.is_empty() && name != USER);
                named.map_or(Caller::User, Caller::Visitor)
            }
        };
        match caller {
            Caller::User => Ok(()),
            agent => Err(Error::usage(format!(
                "`{command}` is for a person, and this is the agent {}",
                one_line(agent.name(), 70)
            ))
            .hint("ask the user with `ensemble send user TEXT`; as the user, run it outside an agent's pane")),
        }
    }

    pub fn find(ctx: &TeamContext, team: &Team) -> Result<Caller> {
        let variable = |key: &str| ctx.machine.variable(key).filter(|value| !value.is_empty());
        let (its_team, named) = (variable("ENSEMBLE_TEAM"), variable("ENSEMBLE_AGENT").filter(|name| name != USER));
        match (&named, its_team.filter(|name| *name != *team.name)) {
            (Some(name), Some(other)) if is_name(name) && is_name(&other) => {
                return Ok(Caller::Visitor(format!("{other}/{name}")));
            }
            (Some(name), _) if let Some((name, agent)) = team.agents.get_key_value(name.as_str()) => {
                return Ok(if agent.is_monitor { Caller::User } else { Caller::Agent(name.clone()) });
            }
            (None, _) if variable("TMUX_PANE").is_none() => return Ok(Caller::User),
            _ => {}
        }
        // `count` has renamed it since it started, or it was adopted and has none of the variables.
        let launched_as = variable(LAUNCH_VARIABLE);
        let ancestors = ctx.machine.own_ancestors();
        let is_it = |history: &History| {
            history.record.launch.as_ref().is_some_and(|launch| {
                launched_as == Some(format!("{}/{}", ctx.info.id, launch.id))
                    || (launch.kind.is_some()
                        && launch.inner.or(launch.process).is_some_and(|id| ancestors.contains(&id)))
            })
        };
        let histories = ctx.ledger.histories()?;
        // A sandbox hides its ancestors.
        let adopted = || histories.get_key_value(named.as_deref()?).filter(|(_, own)| own.record.is_adopted());
        match (histories.iter().find(|(_, history)| is_it(history)).or_else(adopted), named) {
            (Some((name, _)), _) => Ok(Caller::Agent(name.clone())),
            (None, None) => Ok(Caller::User),
            (None, Some(name)) => Err(Error::usage(format!(
                "ENSEMBLE_AGENT is `{}`, and team {} has no such agent",
                one_line(&name, 70),
                team.name
            ))
            .hint("unset it to speak as the user")),
        }
    }
}
