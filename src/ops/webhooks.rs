//! `webhooks`: the events that have not reached their receivers, also after the team has gone down.

use super::select::Target;
use crate::base::error::{Error, Result};
use crate::state::Ledger;
use crate::state::outbox::Parcel;
use crate::supervisor;
use crate::webhooks::courier;

#[derive(Clone, Copy, PartialEq)]
pub enum Deal {
    List,
    /// With the number of the webhook that gets the events whose own has left the manifest.
    Resend(Option<usize>),
    Drop,
}

pub struct Dealt {
    /// How many were sent or dropped.
    pub closed: usize,
    pub unsent: Vec<Parcel>,
}

pub fn deal(target: &Target, deal: Deal) -> Result<Dealt> {
    let (dir, _) = target.card()?;
    let mut ledger = Ledger::for_mail(&dir)?;
    let mut before = ledger.unsent()?;
    match deal {
        Deal::List => return Ok(Dealt { closed: 0, unsent: before }),
        Deal::Drop => before.iter().try_for_each(|parcel| ledger.close_parcel(parcel))?,
        Deal::Resend(to) => {
            let hooks = ledger.generation()?.map(|generation| generation.team.webhooks.clone()).unwrap_or_default();
            let missing = |to| {
                Error::usage(format!("the team has no webhook {to}")).hint("they are numbered from 1, as last applied")
            };
            let heir = to.map(|to| hooks.get(to.wrapping_sub(1)).ok_or_else(|| missing(to))).transpose()?;
            for parcel in &mut before {
                // Its headers may have been mended since.
                let Some(hook) = hooks.iter().find(|hook| hook.url == parcel.hook.url).or(heir) else { continue };
                let old = parcel.clone();
                parcel.hook = hook.clone();
                if old.hook.url != hook.url {
                    ledger.together(|| ledger.close_parcel(&old).and_then(|()| ledger.add_parcel(parcel)))?;
                }
            }
            courier::resend(&ledger, &before)?;
            supervisor::wake(&dir);
        }
    }
    let unsent = ledger.unsent()?;
    let is_left = |parcel: &&Parcel| unsent.iter().any(|left| left.id == parcel.id && left.hook.url == parcel.hook.url);
    Ok(Dealt { closed: before.len() - before.iter().filter(is_left).count(), unsent })
}
