//! How this computer carries out each call. A host server runs the same code.

mod arrange;
pub mod check;
pub mod detach_hook;
pub mod facts;
pub mod keys;
mod labels;
pub mod launch_folders;
mod leave;
pub mod notify;
pub mod observe;
pub mod order;
pub mod place;
pub mod prepare;
mod processes;
pub mod program_link;
pub mod queries;
pub mod ready_watcher;
pub mod sender;
mod sight;
pub mod sleep;
pub mod supervisor;
