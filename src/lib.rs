//! ensemble runs a team of AI coding agents in tmux, as a manifest declares it. See docs/architecture.md.
//!
//! This library is no public API. It exists for the program and for the simulator in `tests/sim`.
#![doc(hidden)]
// These macros would bypass redaction. See `front::output`.
#![cfg_attr(not(test), deny(clippy::print_stdout, clippy::print_stderr))]
#![cfg_attr(all(feature = "fuzz", not(test)), no_main)]

pub mod agents;
pub mod assess;
pub mod base;
pub mod engine;
pub mod events;
pub mod front;
#[cfg(any(test, feature = "fuzz"))]
mod fuzz;
pub mod machine;
pub mod manifest;
pub mod model;
pub mod ops;
pub mod plan;
pub mod report;
pub mod store;
pub mod sys;
#[cfg(test)]
mod testing;
pub mod worktree;
