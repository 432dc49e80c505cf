//! Whether a `[kinds]` table overrides keys of the built-in kind of its name, or is a kind of its own.

use super::{BUILT_IN, Kind};

/// These became built-in after manifests could already declare kinds of their own by the same names.
pub const ADDED_LATER: [&str; 3] = ["copilot", "pi", "qwen"];

/// The next step for a kind of this name that lacks `command` or `ready`, if the built-in one would have them.
pub fn help(name: &str) -> Option<String> {
    let help = || format!("add that key to [kinds.{name}], or inherit = true to take it from the built-in {name}");
    ADDED_LATER.contains(&name).then(help)
}

impl Kind {
    /// The built-in kind whose keys fill in those that this table lacks.
    pub(super) fn base(&self, name: &str) -> Option<&'static Kind> {
        let defines_a_kind = self.command.is_some() || self.ready.is_some();
        let inherits = !ADDED_LATER.contains(&name) || self.inherit.unwrap_or(!defines_a_kind);
        BUILT_IN.get(name).filter(|_| inherits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The table under that name, and the kind that it gives.
    fn declare(name: &str, keys: &str) -> (Kind, Kind) {
        let table: Kind = toml::from_str(keys).unwrap();
        (table.clone(), Kind::resolve(name, Some(&table)).unwrap())
    }

    #[test]
    fn a_users_own_kind_gets_no_key_from_a_later_built_in_of_its_name() {
        for name in ADDED_LATER {
            for keys in ["command = ['mine']", "ready = '>$'", "exit = '/bye'\ninherit = false"] {
                let (table, kind) = declare(name, keys);
                assert_eq!(kind, table, "{name}: {keys}");
            }
        }
    }

    #[test]
    fn any_other_table_overrides_single_keys() {
        for (name, keys) in [("pi", ""), ("qwen", "ready = '>$'\ninherit = true"), ("aider", "ready = '>$'")] {
            let (_, kind) = declare(name, &format!("exit = '/bye'\n{keys}"));
            assert_eq!((kind.exit.as_deref(), &kind.resume), (Some("/bye"), &BUILT_IN[name].resume), "{name}");
            assert!(kind.resume.is_some(), "{name}");
        }
    }
}
