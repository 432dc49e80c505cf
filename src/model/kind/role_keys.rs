//! Which role keys a kind can honour.

use super::Kind;
use crate::model::team::role::RoleKey;
use crate::model::team::spec::Spec;

impl Kind {
    /// Why an agent of this kind cannot have that key as its spec gives it, and what to do about that.
    pub fn cannot_honour(&self, key: RoleKey, _spec: &Spec) -> Option<String> {
        self.program.is_none().then(|| format!("its kind has no arguments for `{}`", key.name()))
    }
}
