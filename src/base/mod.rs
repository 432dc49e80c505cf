//! Small pieces that every stage uses. They know nothing about teams.

pub mod child;
pub mod clock;
pub mod diff;
pub mod digest;
pub mod error;
pub mod git;
pub mod names;
pub mod os_text;
pub mod sandbox_placeholders;
pub mod shell;
pub mod template;
pub mod text;
pub mod time;
pub mod url;

/// The number in every JSON document. It changes only if a field is removed or changes its meaning.
pub const JSON_FORMAT: u32 = 1;

/// For `skip_serializing_if`, where every pass reads what is stored.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
