//! A role's MCP servers, in forms that name their secrets and do not hold them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;

use serde_json::{Map, Value, json};

use crate::agents::setup::{Setup, Variables};
use crate::base::shell;
use crate::model::team::role::McpServer;

/// Writes a script that runs the command with each variable under the server's own name for it. No program expands the
/// words in there, or refuses a variable for its name.
pub fn write_script(
    setup: &Setup<'_>,
    name: &str,
    command: &[String],
    env: &BTreeMap<String, String>,
) -> io::Result<String> {
    let exports: String =
        env.iter().map(|(key, variable)| format!("export {}=\"${variable}\"\n", shell::quote(key))).collect();
    setup.write_script(&format!("mcp/{name}"), &format!("{exports}exec {}", shell::join(command)))
}

/// Writes the usual `mcpServers` file, with `${VARIABLE}` for each secret. Every server also gets the keys in `more`.
pub fn write_file(setup: &Setup<'_>, more: &[(&str, Value)]) -> io::Result<String> {
    let mut servers = Map::new();
    for (name, server) in &setup.role.keys.mcp {
        let reference = |(key, variable): (&String, &String)| (key.clone(), format!("${{{variable}}}").into());
        let references: Map<String, Value> = server.variables().1.iter().map(reference).collect();
        let mut entry = match server {
            McpServer::Http { url, .. } => json!({"type": "http", "url": literal_url(url), "headers": references}),
            McpServer::Stdio { command, .. } => match command.split_first() {
                Some((program, args)) if !command.iter().any(|word| word.contains('$')) => {
                    json!({"command": program, "args": args, "env": references})
                }
                _ => {
                    let script = write_script(setup, name, command, &BTreeMap::new())?;
                    json!({"command": "/bin/sh", "args": [script], "env": references})
                }
            },
        };
        for (key, value) in more {
            entry[key] = value.clone();
        }
        servers.insert(name.clone(), entry);
    }
    setup.write("mcp.json", json!({"mcpServers": servers}))
}

/// For a program that expands a variable's value once more: the name of a variable whose value survives that. If the
/// value holds `special`, that is a new one, which has `escaped` in its place.
pub fn escaped_variable(env: &mut Variables, variable: &str, special: &str, escaped: &str) -> String {
    let value = env.get(OsStr::new(variable)).and_then(|value| value.to_str());
    let Some(value) = value.filter(|value| value.contains(special)).map(|value| value.replace(special, escaped)) else {
        return variable.to_owned();
    };
    let twin = format!("ESCAPED_{variable}");
    env.insert(twin.clone().into(), value.into());
    twin
}

/// The same address, with nothing that a program takes for a variable.
pub fn literal_url(url: &str) -> String {
    url.replace('$', "%24")
}
