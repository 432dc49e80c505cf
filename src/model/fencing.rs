//! Keeps a host from acting on an observation that is out of date.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::error::{Class, Error, Result};
use crate::base::time::Time;

/// Ties an action to the observation that it was planned from.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct FencingToken {
    /// How many actions the host had carried out for the team.
    pub acts: u64,
    /// By the host's own clock.
    pub at: Time,
}

impl FencingToken {
    /// Fails if the host has acted since, or if the action comes late, as one does that was under way when the link
    /// was cut.
    pub fn check(self, current: FencingToken, limit: Duration) -> Result<()> {
        if self.acts != current.acts || current.at.since(self.at) > limit {
            return Err(Error::failed("an action came too late, and was not carried out").of(Class::Unreachable));
        }
        Ok(())
    }
}
