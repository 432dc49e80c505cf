//! The size of a window or a terminal, in cells.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

impl Default for Size {
    fn default() -> Self {
        Self { width: 200, height: 50 }
    }
}

impl Size {
    /// Whether either side is shorter.
    pub fn is_smaller_than(self, other: Size) -> bool {
        self.width < other.width || self.height < other.height
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // tmux refuses a window of more than 10,000 cells a side.
        let side = |side: &str| side.trim().parse().ok().filter(|cells| (2..=10_000).contains(cells));
        let size = text.split_once(['x', 'X', '×']).and_then(|(w, h)| Some(Size { width: side(w)?, height: side(h)? }));
        size.ok_or_else(|| "a size is COLUMNSxROWS, each from 2 to 10000, like \"200x50\"".to_owned())
    }
}

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Size> for String {
    fn from(size: Size) -> String {
        size.to_string()
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}
