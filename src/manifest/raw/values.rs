//! The forms in which a value may be written.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};

// `false` unsets a key that another file gives.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum OrFalse<T> {
    Value(T),
    False(
        #[schemars(extend("const" = false))]
        #[expect(dead_code, reason = "the schema allows only false")]
        bool,
    ),
}

impl<T> OrFalse<T> {
    pub fn value(&self) -> Option<&T> {
        match self {
            OrFalse::Value(value) => Some(value),
            OrFalse::False(_) => None,
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Command {
    Shell(String),
    Direct(Vec<Scalar>),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl OneOrMany {
    pub fn items(&self) -> &[String] {
        match self {
            OneOrMany::One(item) => std::slice::from_ref(item),
            OneOrMany::Many(items) => items,
        }
    }
}

/// Text that may be written as a number or as true or false.
#[derive(Serialize)]
pub struct Scalar(pub String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => Ok(Self(text)),
            value if value.is_number() || value.is_boolean() => Ok(Self(value.to_string())),
            _ => Err(serde::de::Error::custom("expected text, a number, true or false")),
        }
    }
}

impl JsonSchema for Scalar {
    fn schema_name() -> Cow<'static, str> {
        "Scalar".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number", "boolean"]})
    }
}
