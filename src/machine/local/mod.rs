//! How this computer carries out each call. A host server runs the same code.

pub mod order;
pub mod place;
pub mod sleep;
pub mod supervisor;
