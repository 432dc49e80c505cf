//! The one seam to the world.

pub mod context;
pub mod discover;
pub mod hosts;
pub mod local;
