//! A message's content, which the programs write as a string or as a list of blocks.

use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error, IgnoredAny, SeqAccess, Visitor};

/// Tool results can be huge, and are skipped unread.
#[derive(Default)]
pub struct Content {
    pub text: String,
    pub tool_call: Option<String>,
    pub has_tool_result: bool,
}

#[derive(Deserialize)]
struct Block {
    #[serde(rename = "type")]
    kind: Option<String>,
    text: Option<String>,
    name: Option<String>,
    #[serde(rename = "functionResponse")]
    function_response: Option<IgnoredAny>,
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Content::default())
    }
}

impl<'de> Visitor<'de> for Content {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text or a list of blocks")
    }

    fn visit_unit<E: Error>(self) -> Result<Content, E> {
        Ok(self)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Content, E> {
        Ok(Content { text: text.to_owned(), ..self })
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut blocks: A) -> Result<Content, A::Error> {
        while let Some(block) = blocks.next_element::<Block>()? {
            match (block.kind.as_deref(), block.text) {
                (Some("tool_use"), _) => self.tool_call = block.name,
                (Some("tool_result"), _) => self.has_tool_result = true,
                (_, Some(text)) => self.text.extend([if self.text.is_empty() { "" } else { "\n" }, &text]),
                (_, None) => self.has_tool_result |= block.function_response.is_some(),
            }
        }
        Ok(self)
    }
}
