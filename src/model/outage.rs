//! An account that does not answer for now, and when it is tried again.

use std::cell::OnceCell;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::refusal::{Limit, RefusalCause};
use super::team::spec::Spec;
use crate::base::names::LaunchId;
use crate::base::time::Time;

const MINUTE: Duration = Duration::from_secs(60);
/// The longest window of a plan is a week.
const LATEST_RESET: Duration = Duration::from_secs(8 * 24 * 3600);
/// The server's clock and ours may differ by a little.
const RESET_SLACK: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(600);
const LONGEST_LIMIT_WAIT: Duration = Duration::from_secs(1800);
const LOGIN_WAIT: Duration = Duration::from_secs(3600);
/// How often a passing error is tried again. That takes nearly an hour.
const MOST_RETRIES: u32 = 8;

/// A series of failures with no answer between them. The next answer on that account ends it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    /// `Spec::account`, and the model that was declared.
    pub account: String,
    pub model: Option<String>,
    pub cause: RefusalCause,
    /// When the series began, and how many failures it has.
    pub since: Time,
    pub failures: u32,
    /// What tells the newest failure from the next: its launch, and the time of its record.
    pub launch: LaunchId,
    pub recorded_at: Option<Time>,
    /// The time of the agent's last answer before it.
    pub answered_at: Option<Time>,
    /// When it was observed, and when the next try is.
    pub seen_at: Time,
    pub due: Time,
}

impl Outage {
    /// Sets the next try after the newest failure. A reset time that is past or absurd counts as missing.
    pub fn schedule(&mut self, now: Time) {
        let failed_at = self.recorded_at.map_or(now, |at| at.min(now));
        let backoff = |first: Duration, factor: u32| first * factor.pow(self.failures.clamp(1, 8) - 1);
        if let RefusalCause::Limit(limit) = &mut self.cause {
            limit.resets_at.take_if(|reset| *reset <= failed_at || reset.since(failed_at) > LATEST_RESET);
        }
        self.seen_at = now;
        self.due = match self.cause {
            RefusalCause::Limit(Limit { resets_at: Some(reset), .. }) => reset + RESET_SLACK,
            RefusalCause::Limit(_) => failed_at + backoff(MINUTE, 2).min(LONGEST_LIMIT_WAIT),
            RefusalCause::Passing => failed_at + backoff(FIRST_RETRY, 3).min(LONGEST_RETRY),
            RefusalCause::Login | RefusalCause::Other => failed_at + LOGIN_WAIT,
        };
    }

    /// A clock that was set back must not make the wait longer than it was.
    pub fn follow_clock(&mut self, now: Time) {
        if self.seen_at.since(now) > MINUTE {
            (self.due, self.seen_at) = (now + self.due.since(self.seen_at), now);
            if let RefusalCause::Limit(Limit { resets_at: Some(reset), .. }) = &mut self.cause {
                *reset = self.due.min(*reset);
            }
        }
    }

    /// Makes the next try due now, as when a person says that the account works again.
    pub fn try_now(&mut self, now: Time) {
        self.due = self.due.min(now);
        self.failures = self.failures.min(1);
    }

    pub fn limit(&self) -> Option<Limit> {
        if let RefusalCause::Limit(limit) = self.cause { Some(limit) } else { None }
    }

    /// The reset as the server gave it, else the next try.
    pub fn until(&self) -> Time {
        self.limit().and_then(|limit| limit.resets_at).map_or(self.due, |reset| reset.min(self.due))
    }

    pub fn is_given_up(&self) -> bool {
        self.cause == RefusalCause::Passing && self.failures > MOST_RETRIES
    }

    /// Whether a launch on that account would meet this outage.
    pub fn covers(&self, Account { spec, hash }: &Account<'_>) -> bool {
        let is_for_model = self.limit().is_some_and(|limit| limit.is_for_model);
        (!is_for_model || self.model == spec.model) && self.account == *hash.get_or_init(|| spec.account())
    }
}

/// The account and model of a spec. The account is hashed at most once, however many outages it is compared with.
pub struct Account<'a> {
    spec: &'a Spec,
    hash: OnceCell<String>,
}

impl<'a> From<&'a Spec> for Account<'a> {
    fn from(spec: &'a Spec) -> Self {
        Account { spec, hash: OnceCell::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Time = Time(1_800_000_000_000);

    fn outage(cause: RefusalCause, failures: u32) -> Outage {
        let mut outage = Outage {
            account: String::new(),
            model: None,
            cause,
            since: NOW,
            failures,
            launch: LaunchId::of_parts(&[]),
            recorded_at: Some(NOW),
            answered_at: None,
            seen_at: NOW,
            due: NOW,
        };
        outage.schedule(NOW);
        outage
    }

    fn limit(reset_in_seconds: Option<i64>) -> RefusalCause {
        let resets_at = reset_in_seconds.map(|seconds| Time(NOW.0 + seconds * 1000));
        RefusalCause::Limit(Limit { resets_at, is_for_model: false })
    }

    #[test]
    fn every_wait_is_bounded() {
        for (cause, failures, seconds) in [
            (limit(Some(7200)), 1, 7202),
            (limit(None), 1, 60),
            (limit(Some(-5)), 2, 120),
            (limit(Some(400 * 24 * 3600)), 3, 240),
            (limit(None), u32::MAX, 1800),
            (RefusalCause::Passing, 1, 10),
            (RefusalCause::Passing, 3, 90),
            (RefusalCause::Passing, MOST_RETRIES, 600),
        ] {
            assert_eq!(outage(cause, failures).due.since(NOW).as_secs(), seconds, "{cause:?} {failures}");
        }
    }

    #[test]
    fn a_clock_that_is_set_back_does_not_lengthen_the_wait() {
        let (mut outage, last_year) = (outage(limit(Some(600)), 1), Time(NOW.0 - 365 * 86_400_000));
        outage.follow_clock(last_year);
        assert_eq!((outage.due.since(last_year).as_secs(), outage.until()), (602, outage.due));
    }
}
