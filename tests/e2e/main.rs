//! End-to-end tests against real tmux. Those in `real` need the lab, and run with `scripts/test --real`.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod api;
mod api_steering;
mod authoring;
mod backlog;
mod backlog_faults;
mod backlog_sources;
mod boundary;
mod chaos;
mod crashes;
mod delivery;
mod edits;
mod hosts;
mod inbox;
mod install;
mod labels;
mod landing;
mod layout;
mod ledger;
mod looking;
mod machine;
mod mcp;
mod messages;
mod monitor;
mod no_loss;
mod opened_panes;
mod ownership;
mod page;
mod phases;
mod processes;
mod provided;
mod races;
mod real;
mod real_backlog;
mod real_hosts;
mod real_inbox;
mod real_jobs;
mod real_list;
mod real_panes;
mod real_phases;
mod real_resume;
mod real_settings;
mod real_talk;
mod real_worktrees;
mod refusals;
mod releases;
mod reports;
mod repositories;
mod review;
mod runs;
mod secrets;
mod selection;
mod sending;
mod shared_tmux;
mod steering;
mod supervision;
mod surroundings;
mod terminal;
mod turns;
mod webhooks;
mod worktree_commands;
mod worktrees;
