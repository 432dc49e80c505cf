//! Small pieces that every stage uses. They know nothing about teams.

pub mod child;
pub mod digest;
pub mod error;
pub mod git;
pub mod names;
pub mod os_text;
pub mod shell;
pub mod text;
pub mod time;
