//! Runs an operation that takes one name for each of several.

use indexmap::IndexSet;

use super::console::print_error;
use crate::base::error::{Error, Exit, Result};

/// Returns the results joined into one. It stops at the first name that fails. If others went before that, the error is
/// printed here and only its status returned, so that the caller still reports what was done.
pub fn for_each_name<T>(
    names: &[String],
    mut run: impl FnMut(&str) -> Result<T>,
    join: impl Fn(&mut T, T),
) -> Result<(T, Exit)> {
    let mut names = names.iter().collect::<IndexSet<_>>().into_iter();
    let mut all = run(names.next().ok_or_else(|| Error::usage("nothing is named"))?)?;
    while let Some(name) = names.next() {
        match run(name) {
            Ok(more) => join(&mut all, more),
            Err(error) => {
                let left = names.map(|name| format!("{name} comes after it, and was left as it is"));
                let error = left.fold(error, Error::hint);
                print_error(&error);
                return Ok((all, error.exit));
            }
        }
    }
    Ok((all, Exit::Done))
}
