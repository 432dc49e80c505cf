//! Helpers for unit tests.

use proptest::test_runner::{Config, RngSeed};

use crate::model::team::Team;

pub use crate::manifest::memory::Memory;

/// The same cases in every run. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` choose others.
pub fn seeded(cases: u32) -> Config {
    let usual = Config::default();
    let rng_seed = if usual.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { usual.rng_seed };
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { usual.cases } else { cases };
    Config { cases, rng_seed, failure_persistence: None, ..usual }
}

pub fn team(toml: &str) -> Team {
    Memory(&[("team.toml", toml.as_bytes())])
        .resolve()
        .unwrap_or_else(|error| panic!("{}\n{toml}", error.detail.map_or(error.message, |detail| detail.text)))
        .team("")
}
