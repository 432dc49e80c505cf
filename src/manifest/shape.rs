//! The published JSON Schema, read as the rules that `check` applies.
//!
//! The schema is generated from `raw` by `scripts/generate`, and a new key is accepted only once that has run. Most
//! commands load a manifest, so what is compiled in is the quickest to read: `rules.json`, the schema without its texts.

use std::fmt;
use std::sync::{LazyLock, OnceLock};

use indexmap::IndexMap;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer, StrDeserializer};
use serde::de::{self, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

pub const RULES: &str = include_str!("rules.json");

pub static MANIFEST: LazyLock<Shape> = LazyLock::new(|| parse(RULES));

fn parse(schema: &'static str) -> Shape {
    serde_json::from_str(schema).expect("the schema is part of the source, and a test reads every part of it")
}

/// What one value may be. A schema keyword that is not listed here fails the tests, so none is ignored by accident.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase", bound(deserialize = "'de: 'static"))]
pub struct Shape {
    #[serde(rename = "type")]
    types: Types,
    any_of: Vec<Shape>,
    /// The only words allowed. `None` stands for null.
    #[serde(rename = "enum")]
    pub words: Option<Vec<Option<&'static str>>>,
    #[serde(rename = "const")]
    pub only_flag: Option<bool>,
    pub minimum: Option<i64>,
    pub maximum: Option<i64>,
    pub items: Option<Box<Shape>>,
    properties: IndexMap<&'static str, LazyShape>,
    /// Each pattern is `^PREFIX`.
    pattern_properties: IndexMap<&'static str, IgnoredAny>,
    additional_properties: OtherKeys,
    /// The one definition is that of the values which unset a key.
    #[serde(rename = "$ref")]
    reference: Option<IgnoredAny>,
    definitions: IgnoredAny,

    // `resolve` enforces these, because it can say what a name or a missing key is for.
    required: IgnoredAny,
    pattern: IgnoredAny,
    max_length: IgnoredAny,
    property_names: IgnoredAny,

    // These are for editors.
    #[serde(rename = "$schema")]
    dialect: IgnoredAny,
    title: IgnoredAny,
    default: IgnoredAny,
    examples: IgnoredAny,
    format: IgnoredAny,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Type {
    Null,
    Boolean,
    Integer,
    Number,
    String,
    Array,
    Object,
}

impl Shape {
    /// Each type that the value may have, with the rules for a value of that type.
    pub fn alternatives(&self) -> Vec<(Type, &Shape)> {
        let own = self.types.0.iter().map(|&own| (own, self));
        own.chain(self.any_of.iter().flat_map(Shape::alternatives)).collect()
    }

    /// The first alternative whose type `fits`.
    pub fn alternative(&self, fits: &dyn Fn(Type) -> bool) -> Option<(Type, &Shape)> {
        match self.types.0.iter().find(|&&own| fits(own)) {
            Some(&own) => Some((own, self)),
            None => self.any_of.iter().find_map(|shape| shape.alternative(fits)),
        }
    }

    /// Whether `false` and an empty value unset this key.
    pub fn can_be_unset(&self) -> bool {
        self.any_of.iter().any(|shape| shape.reference.is_some())
    }

    /// The shape of the value under `key`, or `None` if this table takes no such key.
    pub fn get(&self, key: &str) -> Option<&Shape> {
        self.properties.get(key).map(LazyShape::get).or(self.additional_properties.0.as_deref())
    }

    /// Whether this table takes any value under `key`, and gives it no meaning.
    pub fn ignores(&self, key: &str) -> bool {
        let mut prefixes = self.pattern_properties.keys().filter_map(|pattern| pattern.strip_prefix('^'));
        prefixes.any(|prefix| key.starts_with(prefix))
    }

    /// The keys that this table has by name.
    pub fn keys(&self) -> Vec<&'static str> {
        self.properties.keys().copied().chain(self.any_of.iter().flat_map(Shape::keys)).collect()
    }
}

/// The shape under a key, which is parsed once a manifest has that key.
#[derive(Deserialize)]
#[serde(transparent, bound(deserialize = "'de: 'static"))]
struct LazyShape {
    text: &'static RawValue,
    #[serde(skip)]
    parsed: OnceLock<Box<Shape>>,
}

impl LazyShape {
    fn get(&self) -> &Shape {
        self.parsed.get_or_init(|| Box::new(parse(self.text.get())))
    }
}

/// `type` is one name or a list of names.
#[derive(Default)]
struct Types(Vec<Type>);

/// `additionalProperties` is `false`, or the shape of the value under any key that is not named.
#[derive(Default)]
struct OtherKeys(Option<Box<Shape>>);

impl<'de> Deserialize<'de> for Types {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Types::default())
    }
}

impl<'de> Visitor<'de> for Types {
    type Value = Types;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a type or a list of types")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Types, E> {
        Ok(Types(vec![Type::deserialize(StrDeserializer::new(name))?]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, names: A) -> Result<Types, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(names)).map(Types)
    }
}

impl<'de: 'static> Deserialize<'de> for OtherKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OtherKeys::default())
    }
}

impl<'de: 'static> Visitor<'de> for OtherKeys {
    type Value = OtherKeys;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("false or a schema")
    }

    fn visit_bool<E: de::Error>(self, are_allowed: bool) -> Result<OtherKeys, E> {
        if are_allowed { Err(E::invalid_value(de::Unexpected::Bool(true), &self)) } else { Ok(OtherKeys(None)) }
    }

    fn visit_map<A: MapAccess<'de>>(self, schema: A) -> Result<OtherKeys, A::Error> {
        Ok(OtherKeys(Some(Box::deserialize(MapAccessDeserializer::new(schema))?)))
    }
}
