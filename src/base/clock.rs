//! The time and random numbers, as inputs. The simulator supplies its own.

use std::time::Duration;

use super::error::{Context, Result};
use super::time::Time;

pub trait Clock: Sync {
    fn now(&self) -> Time;

    fn sleep(&self, duration: Duration);

    /// Bytes that nobody can guess.
    fn fill_random(&self, bytes: &mut [u8]) -> Result<()>;
}

/// The system's time and random numbers.
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Time {
        Time::now()
    }

    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }

    fn fill_random(&self, bytes: &mut [u8]) -> Result<()> {
        getrandom::fill(bytes).context(|| "get random bytes".into())
    }
}
