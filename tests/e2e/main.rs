//! End-to-end tests against real tmux. Those in `real` need the lab, and run with `scripts/test --real`.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod authoring;
mod delivery;
mod edits;
mod layout;
mod ownership;
mod processes;
mod real;
mod refusals;
mod review;
mod secrets;
mod surroundings;
mod terminal;
