//! Names and ids, each with a type of its own.

use std::borrow::Borrow;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::clock::Clock;
use super::digest::random_hex_from;
use super::error::Result;

/// The longest name. Names end up in file names, tmux options and argv.
pub const MAX_NAME: usize = 64;
pub const NAME_RULE: &str = "a name has up to 64 letters, digits, `_` and `-`, and starts with a letter or digit";

/// `worker-2` as `worker` and 2.
pub fn split_copy(name: &str) -> Option<(&str, u32)> {
    let (group, index) = name.rsplit_once('-')?;
    Some((group, index.parse().ok().filter(|_| !index.starts_with(['0', '+']))?))
}

pub fn is_name(text: &str) -> bool {
    text.len() <= MAX_NAME
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
}

pub const TASK_ID_RULE: &str =
    "a task's id has up to 64 letters, digits, `_`, `-` and single inner dots, and starts with a letter or digit";

/// It ends the name of a branch, so it keeps git's rules for dots.
fn is_task_id(text: &str) -> bool {
    is_name(&text.replace('.', "_")) && !text.contains("..") && !text.ends_with('.') && !text.ends_with(".lock")
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident) => {
        name!($(#[$doc])* $name, is_name, NAME_RULE);
    };
    ($(#[$doc:meta])* $name:ident, $is_valid:ident, $rule:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        #[serde(transparent)]
        pub struct $name(String);

        /// Checks the name, since names become parts of paths, and some are sent by a host.
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let name = Some(String::deserialize(deserializer)?).filter(|name| $is_valid(name));
                name.map(Self).ok_or_else(|| serde::de::Error::custom($rule))
            }
        }

        impl $name {
            pub fn parse(text: &str) -> Option<Self> {
                $is_valid(text).then(|| Self(text.to_owned()))
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

macro_rules! random_id {
    ($(#[$doc:meta])* $name:ident) => {
        name!($(#[$doc])* $name);

        impl $name {
            pub fn random(clock: &dyn Clock) -> Result<Self> {
                random_hex_from::<8>(clock).map(Self)
            }

            /// The same id for the same parts.
            pub fn of_parts(parts: &[&[u8]]) -> Self {
                Self(super::digest::digest(parts))
            }
        }
    };
}

name!(TeamName);
name!(AgentName);
name!(WindowName);
name!(HostName);
name!(TaskId, is_task_id, TASK_ID_RULE);
random_id!(
    /// A team from its first `apply` to its `down`.
    TeamId
);
random_id!(
    /// One start of one agent's process.
    LaunchId
);
random_id!(
    /// The unguessable id in a delivery's header line.
    Token
);

/// Where something is: on a host, or with `None` on this machine.
pub type Location = Option<HostName>;

impl TeamName {
    /// The nearest valid name to any text, such as a folder's name.
    pub fn made_valid(text: &str) -> Self {
        let words: Vec<&str> = text
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-')
            .filter(|w| !w.is_empty())
            .collect();
        let joined = words.join("-");
        let name: String = joined.trim_start_matches(['-', '_']).chars().take(MAX_NAME).collect();
        Self(if name.is_empty() { "team".to_owned() } else { name })
    }
}

impl WindowName {
    /// The name of the grid's `number`th window.
    pub fn of_grid(number: usize) -> Self {
        Self(if number == 1 { "agents".to_owned() } else { format!("agents-{number}") })
    }
}

macro_rules! tmux_id {
    ($name:ident, $sigil:literal) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            pub fn parse(text: &str) -> Option<Self> {
                text.strip_prefix($sigil)?.parse().ok().map(Self)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}{}", $sigil, self.0)
            }
        }

        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::parse(&String::deserialize(deserializer)?).ok_or_else(|| serde::de::Error::custom("no id"))
            }
        }
    };
}

tmux_id!(PaneId, '%');
tmux_id!(WindowId, '@');
tmux_id!(SessionId, '$');

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_is_read_back_is_no_path() {
        let read = |json| serde_json::from_str::<AgentName>(json).is_ok();
        assert!(read(r#""worker-1""#) && !read(r#""../x""#));
    }

    #[test]
    fn any_folder_gives_a_valid_team_name() {
        for (folder, name) in [("my app.v2", "my-app-v2"), (".config", "config"), ("한글", "team"), ("_x#(y)", "x-y")]
        {
            assert_eq!(&*TeamName::made_valid(folder), name);
        }
        assert!(is_name(&TeamName::made_valid(&"x".repeat(300))));
    }
}
