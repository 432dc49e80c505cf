//! The tables that give one agent its keys: its own, its role's and `[defaults]`.

use crate::manifest::raw;
use crate::manifest::tree::{Node, Value};

/// A table of agent keys, and where it was written.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    pub keys: &'a raw::Agent,
    pub node: &'a Node,
    /// It is `[defaults]`, or a role that is named there. Its keys skip an agent that they cannot apply to.
    is_default: bool,
    /// It is an agent's table beneath a fallback of another kind, so its `PROGRAM_KEYS` are ignored.
    is_for_other_kind: bool,
}

/// Each outranks the next. The first is the agent's own table, and there is always one.
pub struct Layers<'a>(Vec<Layer<'a>>);

impl<'a> Layer<'a> {
    fn new(keys: &'a raw::Agent, node: &'a Node) -> Self {
        Layer { keys, node, is_default: false, is_for_other_kind: false }
    }

    /// The key's node, whether it has a value or unsets one.
    fn mention(self, key: &str) -> Option<&'a Node> {
        let counts = !(self.is_for_other_kind && PROGRAM_KEYS.contains(&key));
        self.node.get(key).filter(|node| counts && !matches!(node.value, Value::Null))
    }
}

impl<'a> Layers<'a> {
    /// `tables` are names under `[agents]`: that of one copy, if it has a table, and that of its group.
    pub fn of(raw: &'a raw::Manifest, tree: &'a Node, tables: &[&str]) -> Option<Layers<'a>> {
        let own = |name: &&str| Some(Layer::new(raw.agents.as_ref()?.get(*name)?, tree.get("agents")?.get(name)?));
        let mut layers: Vec<Layer<'a>> = tables.iter().map(own).collect::<Option<_>>()?;
        let defaults = raw.defaults.as_ref().map(|keys| Layer::new(keys, tree.get_or_self("defaults")));
        let defaults = defaults.map(|layer| Layer { is_default: true, ..layer });
        let naming = layers.iter().copied().chain(defaults).find(|layer| layer.mention("role").is_some());
        if let Some(Layer { keys, is_default, .. }) = naming {
            let roles = role_chain(raw, tree, keys.role.as_deref().unwrap_or_default());
            layers.extend(roles.into_iter().map(|role| Layer { is_default, ..role }));
        }
        layers.extend(defaults);
        Some(Layers(layers))
    }

    /// The tables of a fallback: its role's, and beneath those the agent's, which then count as defaults. `None` if
    /// there is no such role.
    pub fn under_role(&self, raw: &'a raw::Manifest, tree: &'a Node, role: &str) -> Option<Layers<'a>> {
        let mut layers = role_chain(raw, tree, role);
        if layers.is_empty() {
            return None;
        }
        let kind = layers.iter().find_map(|layer| layer.keys.kind.as_ref());
        let is_for_other_kind = kind.is_some_and(|kind| self.kind().is_none_or(|(own, _)| own != kind));
        layers.extend(self.iter().map(|layer| Layer { is_default: true, is_for_other_kind, ..layer }));
        Some(Layers(layers))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Layer<'a>> {
        self.0.iter().copied()
    }

    /// The agent's own table.
    pub fn own_node(&self) -> &'a Node {
        self.0[0].node
    }

    /// The value of the first table that has `key`, unless that unsets it. `field` picks that key from a table.
    pub fn get<T>(&self, key: &str, field: fn(&raw::Agent) -> &Option<T>) -> Option<(&'a T, &'a Node)> {
        let (keys, node) = self.deciding_table(key, &|keys| field(keys).is_some())?;
        Some((field(keys).as_ref()?, node))
    }

    fn deciding_table(&self, key: &str, has_value: &dyn Fn(&raw::Agent) -> bool) -> Option<(&'a raw::Agent, &'a Node)> {
        let layer = self.iter().find(|layer| has_value(layer.keys) || layer.mention(key).is_some_and(Node::unsets))?;
        Some((layer.keys, layer.mention(key).filter(|node| !node.unsets())?))
    }

    /// The key's node, if the agent or its role gives it a value. A value that the schema refused counts too.
    pub fn explicit(&self, key: &str) -> Option<&'a Node> {
        self.explicit_mention(key).filter(|node| !node.unsets())
    }

    /// The key's node, if the agent or its role has the key at all, if only to unset it.
    pub fn explicit_mention(&self, key: &str) -> Option<&'a Node> {
        self.iter().filter(|layer| !layer.is_default).find_map(|layer| layer.mention(key))
    }

    /// How many tables have the key.
    pub fn mentions(&self, key: &str) -> usize {
        self.iter().filter_map(|layer| layer.mention(key)).count()
    }

    /// Only the first table that has one of these keys, which exclude each other.
    pub fn first_with(&self, keys: [&str; 2]) -> Option<Layers<'a>> {
        self.iter().find(|layer| keys.iter().any(|key| layer.mention(key).is_some())).map(|layer| Layers(vec![layer]))
    }

    /// The name of its role. One from `[defaults]` does not count for a plain process that it skips.
    pub fn role(&self) -> Option<&'a String> {
        let is_skipped = self.explicit("role").is_none() && self.explicit("command").is_some() && self.kind().is_none();
        self.get("role", |keys| &keys.role).filter(|_| !is_skipped).map(|(name, _)| name)
    }

    /// The name of its kind. A default one must not turn `command = "npm run dev"` into something that gets typed into.
    pub fn kind(&self) -> Option<(&'a String, &'a Node)> {
        let asks_for_kind = self.explicit_mention("kind").is_some()
            || NEED_A_KIND.iter().any(|key| self.explicit(key).is_some())
            || ["model", "prompt", "trust"].iter().any(|key| self.explicit_mention(key).is_some());
        self.get("kind", |keys| &keys.kind).filter(|_| asks_for_kind || self.explicit("command").is_none())
    }
}

/// The role of that name, the role that it names in turn, and so on. The chain ends before a role that is unknown or
/// that closes a cycle; `Resolver::roles` reports both.
fn role_chain<'a>(raw: &'a raw::Manifest, tree: &'a Node, name: &str) -> Vec<Layer<'a>> {
    let role = |name: &str| Some(Layer::new(raw.roles.as_ref()?.get(name)?, tree.get("roles")?.get(name)?));
    let (mut chain, mut next) = (Vec::<Layer<'a>>::new(), role(name));
    while let Some(layer) = next
        && !chain.iter().any(|known| std::ptr::eq(known.keys, layer.keys))
    {
        chain.push(layer);
        next = layer.keys.role.as_deref().and_then(role);
    }
    chain
}

/// The keys that a plain process cannot have.
pub const NEED_A_KIND: [&str; 17] = [
    "prompt",
    "prompt_file",
    "model",
    "permissions",
    "trust",
    "instructions",
    "instructions_file",
    "mcp",
    "allow",
    "deny",
    "skills",
    "effort",
    "sandbox",
    "reports_to",
    "budget",
    "on_limit",
    "fallback",
];

/// The keys whose values suit only one program.
const PROGRAM_KEYS: [&str; 3] = ["command", "args", "model"];
