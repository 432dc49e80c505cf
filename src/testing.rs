//! Helpers for unit tests.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use proptest::test_runner::{Config, RngSeed};

use crate::base::error::Result;
use crate::manifest::source::Files;
use crate::manifest::{Inputs, Local, Manifest, Overrides, Resolved, Scrutiny};
use crate::team::Team;

/// The same cases in every run. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` choose others.
pub fn seeded(cases: u32) -> Config {
    let usual = Config::default();
    let rng_seed = if usual.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { usual.rng_seed };
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { usual.cases } else { cases };
    Config { cases, rng_seed, failure_persistence: None, ..usual }
}

/// Files in the folder /app, by name. The first is the manifest.
pub struct Memory<'a>(pub &'a [(&'a str, &'a [u8])]);

impl Files for Memory<'_> {
    fn read(&self, path: &Path, most: usize) -> io::Result<Vec<u8>> {
        let (_, bytes) =
            self.0.iter().find(|(name, _)| Path::new("/app").join(name) == path).ok_or(io::ErrorKind::NotFound)?;
        Ok(bytes[..most.min(bytes.len())].to_vec())
    }
}

impl Memory<'_> {
    pub fn resolve(&self) -> Result<Resolved> {
        let inputs = Inputs {
            files: self,
            scrutiny: Scrutiny::Review,
            overrides: &Overrides::default(),
            environment: &BTreeMap::new(),
        };
        Manifest::load(&Path::new("/app").join(self.0[0].0), self, Local::Merge)?.resolve(&inputs)
    }
}

pub fn team(toml: &str) -> Team {
    Memory(&[("team.toml", toml.as_bytes())])
        .resolve()
        .unwrap_or_else(|error| panic!("{}\n{toml}", error.detail.map_or(error.message, |detail| detail.text)))
        .team("")
}
