//! Where `init` writes, which is never over a file.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::base::error::{Context, Error, Result};
use crate::manifest::{self, find};

const SCHEMA_FILE: &str = "team.schema.json";

/// The absolute path of a manifest that is yet to be written.
pub struct Destination(PathBuf);

pub struct Written {
    pub manifest: PathBuf,
    /// The schema file. `None` if it already existed.
    pub schema: Option<PathBuf>,
}

impl Destination {
    /// `given` is a file or a folder.
    pub fn choose(given: Option<&Path>) -> Result<Destination> {
        let given = given.unwrap_or(Path::new("."));
        if given.is_dir() {
            return match find::in_folder(given)? {
                Some(existing) => Err(taken(&existing)),
                None => find::absolute(&given.join("team.toml")).map(Destination),
            };
        } else if given.extension().is_none_or(|ending| ending != "toml") {
            return Err(Error::usage("init writes TOML, so the name must end in .toml")
                .hint("to convert a tmuxinator or tmuxp file, use `ensemble init --from FILE`"));
        }
        find::absolute(given).map(Destination)
    }

    pub fn folder(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }

    /// Writes the manifest, and the schema that its first line names.
    pub fn write(self, text: &str) -> Result<Written> {
        let manifest = self.0;
        if !write_new(&manifest, &format!("#:schema ./{SCHEMA_FILE}\n{text}"))? {
            return Err(taken(&manifest));
        }
        let schema = manifest.with_file_name(SCHEMA_FILE);
        let schema = write_new(&schema, &format!("{:#}\n", manifest::schema()))?.then_some(schema);
        Ok(Written { manifest, schema })
    }
}

fn taken(file: &Path) -> Error {
    Error::usage(format!("{} exists already, and init never overwrites", find::shown(file)))
        .hint("give another name, as in `ensemble init review.toml`")
}

/// False if the file exists.
fn write_new(path: &Path, text: &str) -> Result<bool> {
    match OpenOptions::new().write(true).create_new(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        file => {
            let mut file = file.context(|| format!("create {}", path.display()))?;
            let written = file.write_all(text.as_bytes()).inspect_err(|_| _ = std::fs::remove_file(path));
            written.map(|()| true).context(|| format!("write {}", path.display()))
        }
    }
}
