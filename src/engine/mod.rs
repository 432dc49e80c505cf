//! Observes a team, plans, and carries out what is due.

pub mod converge;
pub mod execute;
pub mod observe;
