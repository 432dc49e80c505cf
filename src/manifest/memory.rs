//! A manifest and its files with no disk, for tests and fuzzing.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use super::source::Files;
use super::{Inputs, Local, Manifest, Resolved, Scrutiny};
use crate::base::error::Result;
use crate::model::team::Overrides;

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
