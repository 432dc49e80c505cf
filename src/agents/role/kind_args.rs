//! The role keys for which a kind has arguments.

use std::io;

use super::mcp;
use crate::agents::argv::writable_args;
use crate::agents::setup::Setup;
use crate::base::template;
use crate::model::team::role::RoleKey;

/// The longest argument that Linux takes.
const MAX_WORD: usize = (128 << 10) - 1;

pub fn check(setup: &Setup<'_>) -> io::Result<()> {
    let Some(words) = setup.kind.role_args(RoleKey::Instructions) else { return Ok(()) };
    let Some(text) = setup.role.instructions()? else { return Ok(()) };
    let filled = |word: &String| template::fill(word, |name| (name == "instructions").then(|| text.to_owned()));
    if words.iter().map(filled).any(|word| word.len() > MAX_WORD || word.contains('\0')) {
        let cause = "its instructions do not fit in an argument; give its kind {{ instructions_file }} instead";
        return Err(io::Error::other(cause));
    }
    Ok(())
}

/// Adds the arguments, and takes their keys out of the role, so that an adapter gets only the rest.
pub fn add(setup: &mut Setup<'_>) -> io::Result<()> {
    let mut options = Vec::new();
    for key in RoleKey::ALL {
        let Some(words) = setup.kind.role_args(key).filter(|_| setup.role.keys.has(key)) else { continue };
        for mut values in placeholders(setup, key)? {
            values.push(("cwd", setup.cwd.to_string_lossy().into_owned()));
            let value = |name: &str| values.iter().find(|(own, _)| *own == name).map(|(_, value)| value.clone());
            options.extend(words.iter().map(|word| template::fill(word, value)));
        }
        if key == RoleKey::Sandbox {
            options.extend(writable_args(setup.kind, &setup.role.writable));
        }
        setup.role.keys.unset(key);
    }
    setup.add_options(options);
    Ok(())
}

/// The values for each time that the key's arguments are given. Writes the files that they name.
fn placeholders(setup: &Setup<'_>, key: RoleKey) -> io::Result<Vec<Vec<(&'static str, String)>>> {
    let each = |name, values: Vec<String>| values.into_iter().map(|value| vec![(name, value)]).collect();
    let role = &setup.role.keys;
    Ok(match key {
        RoleKey::Instructions => {
            let text = setup.role.instructions()?.unwrap_or_default();
            vec![vec![("instructions", text.to_owned()), ("instructions_file", setup.write("instructions.md", text)?)]]
        }
        RoleKey::Mcp => each("mcp_file", vec![mcp::write_file(setup, &[])?]),
        RoleKey::Allow => each("allow", role.allow.clone()),
        RoleKey::Deny => each("deny", role.deny.clone()),
        RoleKey::Skills => {
            let folder = setup.folder.join("skills");
            setup.role.write_skills(&folder)?;
            each("skill", role.skills.keys().map(|name| folder.join(name).to_string_lossy().into_owned()).collect())
        }
        RoleKey::Effort => each("effort", role.effort.iter().map(ToString::to_string).collect()),
        RoleKey::Sandbox => vec![Vec::new()],
    })
}
