//! `webhooks`: the events that have not reached their receivers, also after the team has gone down.

use super::select::Target;
use crate::base::error::Result;
use crate::state::Ledger;
use crate::state::outbox::Parcel;
use crate::supervisor;
use crate::webhooks::courier;

#[derive(Clone, Copy, PartialEq)]
pub enum Deal {
    List,
    Resend,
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
        Deal::Resend => {
            // Its headers may have been mended since.
            for hook in ledger.generation()?.iter().flat_map(|generation| &generation.team.webhooks) {
                before
                    .iter_mut()
                    .filter(|parcel| parcel.hook.url == hook.url)
                    .for_each(|parcel| parcel.hook = hook.clone());
            }
            courier::resend(&ledger, &before)?;
            supervisor::wake(&dir);
        }
    }
    let unsent = ledger.unsent()?;
    let is_left = |parcel: &&Parcel| unsent.iter().any(|left| left.id == parcel.id && left.hook.url == parcel.hook.url);
    Ok(Dealt { closed: before.len() - before.iter().filter(is_left).count(), unsent })
}
