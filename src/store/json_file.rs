//! The JSON files in a team's folder that count as empty when they are missing or damaged.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::TeamDir;
use crate::base::error::{Context, Result};

impl TeamDir {
    pub(super) fn read_json<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let file = self.path().join(name);
        match self.disk.read(&file) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(T::default()),
            read => {
                Ok(serde_json::from_slice(&read.context(|| format!("read {}", file.display()))?).unwrap_or_default())
            }
        }
    }

    pub(super) fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.disk.replace(&self.path().join(name), &serde_json::to_vec(value).unwrap_or_default())
    }
}
