//! When to take the next pass.

use crate::base::time::Time;

/// What the team waits for. An earlier variant needs closer attention than a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Requeue {
    /// Something is due.
    Now,
    /// A screen or a file will change, which only polling shows.
    Screens,
    At(Time),
    /// A process may end, or a command may call.
    Exits,
}
