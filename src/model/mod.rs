//! The types that every stage shares. Nothing here does I/O or reads the clock.

pub mod agent_state;
mod batch;
pub mod completion;
pub mod delivery;
pub mod fencing;
pub mod hooks;
pub mod kind;
pub mod launch;
pub mod mark;
pub mod message;
pub mod outbox;
pub mod pane;
pub mod phase_progress;
pub mod placement;
pub mod process;
pub mod query;
pub mod record;
pub mod secrets;
pub mod session;
pub mod snapshot;
pub mod stop;
pub mod summary;
pub mod team;
pub mod team_info;
pub mod tmux_names;
pub mod transcript;
pub mod window_layout;
