//! `[mcp]`, and an agent's `mcp`. Each value under a server's `env` or `headers` travels in a variable of the agent.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::Resolver;
use super::layers::Layers;
use super::text::Scope;
use crate::base::digest::digest;
use crate::base::template;
use crate::base::text::{one_line, suggestion};
use crate::base::url::address;
use crate::manifest::diagnostic::Problem;
use crate::manifest::env_file::is_variable_name;
use crate::manifest::raw::{self, Scalar};
use crate::manifest::tree::Node;
use crate::model::team::role::McpServer;

type Variables = BTreeMap<String, String>;

impl<'a> Resolver<'a> {
    /// Checks what does not depend on the agent.
    pub fn mcp(&mut self) {
        for (name, keys) in self.raw.mcp.iter().flatten() {
            let node = self.tree.get_or_self("mcp").get_or_self(name);
            if self.check_name("server", name, node.key_at) && name.eq_ignore_ascii_case("ensemble") {
                let problem = Problem::new(node.key_at, "`ensemble` is a reserved name for a server");
                self.report(problem.hint("agents get ensemble's own tools without it"));
            }
            if keys.command.is_some() == keys.url.is_some() && !self.diagnostics.has_error_in(node) {
                self.report(Problem::new(node.key_at, "an MCP server takes exactly one of `command` and `url`"));
            }
            for (key, needs) in [("env", "command"), ("headers", "url")] {
                if let Some(given) = node.get(key).filter(|_| node.get(needs).is_none()) {
                    self.report(Problem::new(given.key_at, format!("`{key}` goes with `{needs}`")));
                }
            }
            let at = |table: &str, key: &str| node.get_or_self(table).get_or_self(key).key_at;
            for (key, _) in keys.env.iter().flatten().filter(|(key, _)| !is_shell_name(key)) {
                let cause = format!("`{}` is no valid name for a variable", one_line(key, 80));
                self.report(Problem::new(at("env", key), cause));
            }
            for (key, _) in keys.headers.iter().flatten() {
                self.check_header_name(key, at("headers", key));
            }
        }
    }

    /// The agent's servers, and the variables that they need. Their `{{ env.NAME }}` looks in `declared` first.
    pub fn servers(
        &mut self,
        layers: &Layers<'a>,
        declared: &Variables,
        scope: Scope<'_>,
    ) -> (BTreeMap<String, McpServer>, Variables) {
        let (mut servers, mut variables) = (BTreeMap::new(), Variables::new());
        let Some((names, list)) = layers.get("mcp", |keys| &keys.mcp) else { return (servers, variables) };
        for name in names.items() {
            let Some(node) = self.tree.get("mcp").and_then(|all| all.get(name)) else {
                let known = self.raw.mcp.iter().flatten().map(|(name, _)| name.as_str());
                let help = suggestion(name, known).unwrap_or("declare it under [mcp], with `command` or `url`".into());
                self.report(Problem::unknown(list.item_or_self(name).at, "MCP server", name).help(help));
                continue;
            };
            let Some(keys) = self.raw.mcp.as_ref().and_then(|all| all.get(name)) else { continue };
            let (key, values) = if keys.url.is_some() { ("headers", &keys.headers) } else { ("env", &keys.env) };
            let with_secrets = Scope { env: true, declared: Some(declared), ..scope };
            let named = self.server_values(name, values, node.get_or_self(key), with_secrets, &mut variables);
            let server = match (&keys.command, &keys.url) {
                (_, Some(url)) => self.http_server(url, named, &variables, node, scope),
                (Some(command), _) => McpServer::Stdio {
                    command: self.server_command(command, node.get_or_self("command"), scope),
                    env: named,
                },
                (None, None) => continue,
            };
            servers.insert(name.clone(), server);
        }
        (servers, variables)
    }

    /// Puts each value in a variable, and returns those variables' names by key.
    fn server_values(
        &mut self,
        server: &str,
        values: &Option<IndexMap<String, Scalar>>,
        table: &Node,
        scope: Scope<'_>,
        variables: &mut Variables,
    ) -> Variables {
        let mut named = Variables::new();
        for (key, value) in values.iter().flatten() {
            let at = table.get_or_self(key).at;
            self.check_curly_quotes(&value.0, at);
            if let Some(name) = value.0.split_once("${").and_then(|(_, rest)| Some(rest.split_once('}')?.0))
                && is_shell_name(name)
            {
                let problem =
                    Problem::new(at, format!("${{{name}}} is not expanded here, so the server gets it as typed"));
                self.report(problem.help(format!("write {{{{ env.{name} }}}}")).into_warning());
            }
            let variable = variable_for(server, key);
            variables.insert(variable.clone(), self.expand(&value.0, at, scope));
            named.insert(key.clone(), variable);
        }
        named
    }

    fn http_server(
        &mut self,
        url: &str,
        headers: Variables,
        variables: &Variables,
        node: &Node,
        scope: Scope<'_>,
    ) -> McpServer {
        let at = node.get_or_self("url").at;
        let url = self.expand(url, at, scope);
        // A port has no number before the team is applied.
        if address(&template::fill(&url, |_| Some("1".into()))).is_none() {
            let problem = Problem::new(at, "this is no http or https address");
            self.report(problem.hint("write one like https://example.com/mcp, with no spaces"));
        }
        for (key, variable) in &headers {
            self.check_header_value(&variables[variable], node.get_or_self("headers").get_or_self(key).at);
        }
        McpServer::Http { url, headers }
    }

    fn server_command(&mut self, command: &raw::Command, node: &Node, scope: Scope<'_>) -> Vec<String> {
        match command {
            raw::Command::Shell(line) if !line.trim().is_empty() => {
                vec!["/bin/sh".into(), "-c".into(), self.expand(line, node.at, scope)]
            }
            raw::Command::Direct(words) if words.first().is_some_and(|first| !first.0.trim().is_empty()) => {
                let word = |(index, word): (usize, &Scalar)| {
                    let word = self.expand(&word.0, node.item_at_or_self(index).at, scope);
                    let is_path = index == 0 || word.starts_with("./") || word.starts_with("../");
                    if is_path { self.rebase_program(word, node.at) } else { word }
                };
                words.iter().enumerate().map(word).collect()
            }
            _ => {
                self.report(Problem::new(node.at, "this command is empty"));
                Vec::new()
            }
        }
    }
}

/// Whether a shell can export a variable of that name.
fn is_shell_name(name: &str) -> bool {
    is_variable_name(name) && !name.contains(['.', '-'])
}

/// The hash keeps apart names that differ only in case or punctuation. The key is last, since its ending can mark a
/// secret.
fn variable_for(server: &str, key: &str) -> String {
    let name = format!("ENSEMBLE_MCP_{}_{key}", &digest([server, key])[..8]);
    name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
