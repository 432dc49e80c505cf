//! The ports that a team has been given. They stay with it until `down`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::base::digest::digest;

/// By `OWNER/NAME`, where the owner is a worktree, or an agent that has none.
pub type Ports = BTreeMap<String, u16>;

/// Above the ports of the usual dev servers, and below those that systems give to outgoing connections.
pub const RANGE: Range<u16> = 20_000..32_000;

/// A port for `key` that is not `taken`. The same `seed` and key start the search at the same place, so that a plan
/// names the port that its `apply` gives.
pub fn choose(seed: &[u8], key: &str, taken: &BTreeSet<u16>, is_free: impl Fn(u16) -> bool) -> Option<u16> {
    let start = usize::from_str_radix(&digest([seed, key.as_bytes()])[..6], 16).unwrap_or(0) % RANGE.len();
    RANGE.skip(start).chain(RANGE.take(start)).find(|port| !taken.contains(port) && is_free(*port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_taken_or_in_use_is_passed_over() {
        let first = choose(b"team", "a/PORT", &BTreeSet::new(), |_| true).unwrap();
        assert_eq!(choose(b"team", "a/PORT", &BTreeSet::new(), |_| true), Some(first));
        assert_eq!(choose(b"team", "a/PORT", &[first].into(), |port| port != first + 1), Some(first + 2));
        assert_eq!(choose(b"team", "a/PORT", &BTreeSet::new(), |port| port == RANGE.start), Some(RANGE.start));
        assert_eq!(choose(b"team", "a/PORT", &RANGE.collect(), |_| true), None);
    }
}
