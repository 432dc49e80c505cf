//! Paths and variables need not be UTF-8, but JSON and pane marks must be. Percent-encoding bridges the two.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The bytes that are encoded. Stored paths and pane marks depend on this set.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'_').remove(b'-').remove(b'=');

/// One word of ASCII that means nothing to a tmux format.
pub fn encode(text: impl AsRef<OsStr>) -> String {
    percent_encode(text.as_ref().as_bytes(), ENCODED).to_string()
}

pub fn decode(text: &str) -> OsString {
    OsString::from_vec(percent_decode_str(text).collect())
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

    #[test]
    fn the_stored_form_stays_the_same() {
        assert_eq!(encode(OsStr::from_bytes(b"/a-b_c.d=e f#~%\xff")), "/a-b_c.d=e%20f%23%7E%25%FF");
    }

    proptest::proptest! {
        #[test]
        fn any_bytes_come_back(bytes: Vec<u8>) {
            let text = OsString::from_vec(bytes);
            assert_eq!(decode(&encode(&text)), text);
        }
    }
}
