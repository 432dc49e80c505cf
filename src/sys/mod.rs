//! tmux and the system's processes. Nothing here knows of plans or of the ledger.

pub mod heap;
pub mod process;
pub mod sweep;
pub mod tmux;
