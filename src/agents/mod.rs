//! What needs code for an agent program: its command line, its login and its transcripts.

pub mod argv;
pub mod login;
pub mod program;
pub mod transcript;
