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
    team_of_files(&[("team.toml", toml.as_bytes())])
}

/// The first file is the manifest.
pub fn team_of_files(files: &[(&str, &[u8])]) -> Team {
    let toml = String::from_utf8_lossy(files[0].1);
    Memory(files)
        .resolve()
        .unwrap_or_else(|error| panic!("{}\n{toml}", error.detail.map_or(error.message, |detail| detail.text)))
        .team("")
}
