//! What makes an agent what it is, whichever program it runs: instructions, tools, permissions and sandbox.
//!
//! Texts and files are named by hash, and the team holds each once, so that a spec stays small.

use std::collections::BTreeMap;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::digest::digest;
use crate::base::shell;

pub const SKILL_FILE: &str = "SKILL.md";

/// An agent's role keys, from whichever tables gave them. It has no name, so renaming a role restarts nobody.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Role {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<ContentId>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub mcp: BTreeMap<String, McpServer>,
    /// Commands by their first words, with one space between two.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deny: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub skills: BTreeMap<String, Skill>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sandbox: bool,
    /// Files that the program reads by itself, by path. The team lacks the content of one that is private, binary or long.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, ContentId>,
}

/// The role keys that a kind may or may not be able to honour.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RoleKey {
    Instructions,
    Mcp,
    Allow,
    Deny,
    Skills,
    Effort,
    Sandbox,
}

/// The values of `env` and `headers` are names of the agent's variables, which hold what the manifest gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum McpServer {
    Stdio { command: Vec<String>, env: BTreeMap<String, String> },
    Http { url: String, headers: BTreeMap<String, String> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skill {
    pub description: String,
    /// A hash of `allowed-tools` and `hooks` in its front matter, if it has either.
    pub grants: Option<String>,
    /// By their paths in its folder. `SKILL.md` is one, and its front matter has `name` and `description`.
    pub files: BTreeMap<String, ContentId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ContentId(String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Content {
    Text(String),
    Base64(String),
}

pub type Contents = BTreeMap<ContentId, Content>;

impl Role {
    pub fn is_empty(&self) -> bool {
        *self == Role::default()
    }

    pub fn content_ids(&self) -> impl Iterator<Item = &ContentId> {
        let of_skills = self.skills.values().flat_map(|skill| skill.files.values());
        self.instructions.iter().chain(of_skills).chain(self.files.values())
    }

    pub fn unset(&mut self, key: RoleKey) {
        match key {
            RoleKey::Instructions => self.instructions = None,
            RoleKey::Mcp => self.mcp.clear(),
            RoleKey::Allow => self.allow.clear(),
            RoleKey::Deny => self.deny.clear(),
            RoleKey::Skills => self.skills.clear(),
            RoleKey::Effort => self.effort = None,
            RoleKey::Sandbox => self.sandbox = false,
        }
    }

    pub fn has(&self, key: RoleKey) -> bool {
        match key {
            RoleKey::Instructions => self.instructions.is_some(),
            RoleKey::Mcp => !self.mcp.is_empty(),
            RoleKey::Allow => !self.allow.is_empty(),
            RoleKey::Deny => !self.deny.is_empty(),
            RoleKey::Skills => !self.skills.is_empty(),
            RoleKey::Effort => self.effort.is_some(),
            RoleKey::Sandbox => self.sandbox,
        }
    }
}

impl RoleKey {
    pub const ALL: [RoleKey; 7] = [
        RoleKey::Instructions,
        RoleKey::Mcp,
        RoleKey::Allow,
        RoleKey::Deny,
        RoleKey::Skills,
        RoleKey::Effort,
        RoleKey::Sandbox,
    ];

    pub fn name(self) -> &'static str {
        ["instructions", "mcp", "allow", "deny", "skills", "effort", "sandbox"][self as usize]
    }
}

impl McpServer {
    /// The key of the manifest that has its variables or headers, and the agent's variable for each of those.
    pub fn variables(&self) -> (&'static str, &BTreeMap<String, String>) {
        match self {
            McpServer::Stdio { env, .. } => ("env", env),
            McpServer::Http { headers, .. } => ("headers", headers),
        }
    }
}

impl fmt::Display for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            McpServer::Stdio { command, .. } => write!(f, "[{}]", shell::join(command)),
            McpServer::Http { url, .. } => f.write_str(url),
        }
    }
}

impl fmt::Display for Effort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["low", "medium", "high", "xhigh", "max"][*self as usize])
    }
}

impl ContentId {
    pub fn salted(&self, salt: &str) -> ContentId {
        ContentId(digest([salt, &self.0]))
    }

    pub fn of(bytes: &[u8]) -> ContentId {
        ContentId(digest([bytes]))
    }
}

impl Content {
    pub fn of(bytes: Vec<u8>) -> Content {
        String::from_utf8(bytes)
            .map_or_else(|error| Content::Base64(BASE64_STANDARD.encode(error.as_bytes())), Content::Text)
    }

    pub fn text(&self) -> Option<&str> {
        if let Content::Text(text) = self { Some(text) } else { None }
    }

    pub fn bytes(&self) -> Vec<u8> {
        match self {
            Content::Text(text) => text.clone().into_bytes(),
            Content::Base64(text) => BASE64_STANDARD.decode(text).unwrap_or_default(),
        }
    }
}
