//! Hashes and random ids.

use sha2::{Digest, Sha256};

use super::clock::{Clock, SystemClock};
use super::error::Result;

fn hex(bytes: &[u8]) -> String {
    let digit = |n: u8| char::from(b"0123456789abcdef"[usize::from(n)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}

/// A 96-bit hash of several parts. Pane marks hold these, so the method must never change.
pub fn digest<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> String {
    fn add(hasher: &mut Sha256, part: &[u8]) {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    fn finish(hasher: Sha256) -> String {
        hex(&hasher.finalize()[..12])
    }
    let mut hasher = Sha256::new();
    for part in parts {
        add(&mut hasher, part.as_ref());
    }
    finish(hasher)
}

/// The whole SHA-256, as other programs write it.
pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex(&Sha256::digest(bytes))
}

/// The hash of a value's JSON form.
pub fn digest_json(value: &impl serde::Serialize) -> String {
    // Only maps with keys that are no strings fail to serialise, and the project has none.
    digest([serde_json::to_vec(value).unwrap_or_default()])
}

pub fn random_hex<const BYTES: usize>() -> Result<String> {
    random_hex_from::<BYTES>(&SystemClock)
}

pub fn random_hex_from<const BYTES: usize>(clock: &dyn Clock) -> Result<String> {
    let mut bytes = [0; BYTES];
    clock.fill_random(&mut bytes)?;
    Ok(hex(&bytes))
}

/// A version 4 UUID, the form that agents want for a conversation id.
pub fn random_uuid(clock: &dyn Clock) -> Result<String> {
    let h = random_hex_from::<16>(clock)?;
    Ok(format!("{}-{}-4{}-a{}-{}", &h[..8], &h[8..12], &h[13..16], &h[17..20], &h[20..]))
}
