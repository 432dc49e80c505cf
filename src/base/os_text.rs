//! Paths and variables need not be UTF-8, but JSON and pane marks must be. Percent-encoding bridges the two.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// One word of ASCII that means nothing to a tmux format.
pub fn encode(text: impl AsRef<OsStr>) -> String {
    let mut out = String::new();
    for &byte in text.as_ref().as_bytes() {
        if byte.is_ascii_alphanumeric() || b"/._-=".contains(&byte) {
            out.push(char::from(byte));
        } else {
            let _ = write!(out, "%{byte:02X}");
        }
    }
    out
}

pub fn decode(text: &str) -> OsString {
    let mut pieces = text.split('%');
    let mut out: Vec<u8> = pieces.next().unwrap_or_default().into();
    for piece in pieces {
        match piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => out.extend(std::iter::once(byte).chain(piece.bytes().skip(2))),
            None => out.extend(std::iter::once(b'%').chain(piece.bytes())),
        }
    }
    OsString::from_vec(out)
}

/// A path that can be stored as JSON whatever bytes it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StoredPath(pub PathBuf);

impl std::ops::Deref for StoredPath {
    type Target = Path;
    fn deref(&self) -> &Path {
        &self.0
    }
}

impl std::borrow::Borrow<Path> for StoredPath {
    fn borrow(&self) -> &Path {
        &self.0
    }
}

impl Serialize for StoredPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for StoredPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|text| Self(decode(&text).into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn any_bytes_come_back(bytes: Vec<u8>) {
            let text = OsString::from_vec(bytes);
            assert_eq!(decode(&encode(&text)), text);
        }
    }
}
