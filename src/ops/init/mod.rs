//! `init`: a manifest to start from, made of an example or of another tool's file.

pub(crate) mod convert;
mod destination;
mod outline;
mod project;
mod template;
mod test_command;

use std::path::Path;

use crate::base::error::{Error, Result};
use crate::manifest::find;
use crate::manifest::source::Disk;
pub use convert::Converted;
use destination::Destination;
pub use destination::Written;
pub use project::{Project, installed_kinds};
pub use template::{Agents, Fitted, TEMPLATES, Work, Worktrees};

pub fn from_template(file: Option<&Path>, template: &str) -> Result<(Written, Project, Fitted)> {
    let (_, example) = TEMPLATES
        .iter()
        .find(|(name, _)| *name == template)
        .ok_or_else(|| Error::usage(format!("there is no template `{template}`")))?;
    let destination = Destination::choose(file)?;
    let project = Project::inspect(destination.folder());
    let fitted = template::fit(example, &project)?;
    Ok((destination.write(&fitted.text)?, project, fitted))
}

pub fn from_file(file: Option<&Path>, source: &Path) -> Result<(Written, Converted)> {
    let destination = Destination::choose(file)?;
    let converted = convert::convert(&convert::Request {
        source: &find::absolute(source)?,
        files: &Disk,
        manifest_folder: destination.folder(),
        user_shell: std::env::var_os("SHELL").unwrap_or_default().into(),
    })?;
    Ok((destination.write(&converted.text)?, converted))
}

/// `text` with each `{{` escaped, so that a manifest takes it as it is.
fn literal(text: &str) -> String {
    text.replace("{{", r#"{{ "{{" }}"#)
}
