//! What an agent needs from this machine: its variables, its folder and its program.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;

use super::files::ListedFile;
use super::layers::{Layer, Layers};
use super::text::Scope;
use super::{Resolver, Scrutiny};
use crate::base::template;
use crate::base::text::one_line;
use crate::manifest::diagnostic::Problem;
use crate::manifest::env_file::{Finding, Variables};
use crate::manifest::source::{ReadError, read_text};
use crate::manifest::tree::Node;
use crate::manifest::{MAX_PROMPT, ProgramSearch, env_file};
use crate::model::kind::Kind;
use crate::model::team::role::McpServer;
use crate::model::team::spec::{Command, Spec};

impl<'a> Resolver<'a> {
    /// Env files in their order, then `env` from the lowest table to the highest. Its ports outrank both.
    pub fn declared_env(
        &mut self,
        layers: &Layers<'a>,
        files: &[ListedFile],
        spec: &Spec,
        scope: Scope<'_>,
    ) -> Variables {
        let port = |(name, port): (&String, &Option<u16>)| {
            (name.clone(), port.map(|port| port.to_string()).unwrap_or_default())
        };
        let mut env = Variables { values: spec.ports.iter().map(port).collect(), ..Variables::default() };
        for file in files {
            self.add_env_file(&mut env, file, spec);
        }
        // The `env` tables are merged, down to the first that is unset, as by `env = false`.
        let tables: Vec<Layer<'a>> =
            layers.iter().take_while(|layer| !layer.node.get("env").is_some_and(Node::unsets)).collect();
        for layer in tables.into_iter().rev() {
            for (key, value) in layer.keys.env.iter().flatten().filter(|(key, _)| !spec.ports.contains_key(*key)) {
                let node = layer.node.get_or_self("env").get_or_self(key);
                if !env_file::is_variable_name(key) {
                    self.report(Problem::new(
                        node.key_at,
                        format!("`{}` is no valid name for a variable", one_line(key, 80)),
                    ));
                }
                self.check_curly_quotes(&value.0, node.at);
                env.values.insert(key.clone(), self.expand(&value.0, node.at, Scope { env: true, ..scope }));
                env.unexpanded.remove(key);
            }
        }
        env
    }

    /// For a review: each key whose value has an `{{ env.NAME }}`, with that name. Elsewhere those are filled in
    /// already.
    pub fn passed_variables(&self, spec: &Spec, env: &BTreeMap<String, String>) -> BTreeSet<(String, String)> {
        let mut passed = BTreeSet::new();
        if self.inputs.scrutiny == Scrutiny::Review {
            for (key, value) in (Spec { env: env.clone(), ..spec.clone() }).hidden_keys() {
                let names = template::placeholders(value).filter_map(|(_, name)| name.strip_prefix("env."));
                passed.extend(names.map(|name| (key.clone(), name.to_owned())));
            }
        }
        passed
    }

    /// A file is read once, and expanded for each agent, since it may use the files before it.
    fn add_env_file(&mut self, env: &mut Variables, file: &ListedFile, spec: &Spec) {
        let (path, files, scrutiny) = (self.locate(&file.path), self.inputs.files, self.inputs.scrutiny);
        if !scrutiny.needs_files() {
            return;
        }
        let name = files.display_name(&path);
        let placed = |finding: Finding| format!("{name}:{}: {}", finding.line, finding.cause);
        let entries = self.env_files.entry(path).or_insert_with_key(|path| {
            let text = match scrutiny {
                Scrutiny::Run => read_text(files, path, MAX_PROMPT),
                // `validate` reads no secret.
                _ => files.read(path, 0).map(|_| String::new()).map_err(ReadError::from),
            };
            match text {
                Ok(text) => env_file::parse(&text).map(Some).map_err(placed),
                Err(ReadError::Missing) => Ok(None),
                Err(error) => Err(format!("cannot read the env file {name}: {error}")),
            }
        });
        let added = match entries {
            Ok(Some(entries)) => {
                let entries = entries.iter().filter(|entry| !spec.ports.contains_key(&entry.key));
                env.add(entries, self.inputs.environment).map_err(placed)
            }
            Ok(None) if file.is_required => return self.report(self.missing_file("env file", file, "env_file")),
            Ok(None) => return,
            Err(message) => Err(message.clone()),
        };
        match added {
            Ok(warnings) => self.apply_warnings.extend(warnings.into_iter().map(placed)),
            Err(message) => self.report(Problem::new(file.at, message)),
        }
        self.secret_values.extend(env.values.values().cloned());
    }

    /// Checks that the agent's folder and program exist. tmux reports neither: given a missing folder, it uses another.
    pub fn check_folder_and_program(
        &mut self,
        layers: &Layers<'a>,
        spec: &Spec,
        kind: Option<&Kind>,
        env: &BTreeMap<String, String>,
    ) {
        if self.inputs.scrutiny == Scrutiny::Review || spec.host.is_some() {
            return;
        }
        let is_warning = self.inputs.scrutiny.only_warns();
        let cwd = self.locate(&spec.cwd);
        if let Some((_, node)) = layers.get("cwd", |keys| &keys.cwd)
            && !self.inputs.computer.is_folder(&cwd)
        {
            let problem =
                Problem::new(node.at, format!("the folder {} does not exist", self.inputs.files.display_name(&cwd)));
            let help = format!("create it; {}", self.where_paths_start(node.at));
            return self.report(problem.help(help).warning_if(is_warning));
        }
        // A user's shell line may define or install what it runs, so only a built-in kind's is checked.
        let program = match (&spec.command, kind.and_then(|kind| kind.command.as_ref())) {
            (Some(command @ Command::Direct(_)), _) | (None, Some(command)) => command.program(),
            _ => None,
        };
        let Some(program) = &program else { return };
        if !self.has_program(program, spec, env) {
            let node = layers.get("command", |keys| &keys.command).map(|found| found.1);
            let of_kind = || self.tree.get_or_self("kinds").get(spec.kind.as_ref()?)?.get("command");
            let node = node.or_else(of_kind).or(layers.get("kind", |keys| &keys.kind).map(|found| found.1));
            let help = match (program.contains(' '), program.contains('/')) {
                (true, _) => "a list has one item for each word; or give the whole command as one string",
                (_, true) => "check the path, and that the file is executable",
                _ => "install it, or add its folder to PATH",
            };
            let problem = Problem::new(
                node.unwrap_or(layers.own_node()).at,
                format!("the program `{}` was not found", one_line(program, 200)),
            );
            self.report(problem.hint(help).warning_if(is_warning));
        }
    }

    /// An agent starts without a server that is missing. This is no error, since a worktree's setup may install it.
    pub fn check_server_programs(&mut self, spec: &Spec, env: &BTreeMap<String, String>) {
        if self.inputs.scrutiny == Scrutiny::Review || spec.host.is_some() {
            return;
        }
        for (name, server) in &spec.role.mcp {
            if let McpServer::Stdio { command, .. } = server
                && let Some(program) = command.first().filter(|program| !self.has_program(program, spec, env))
            {
                let cause = format!("the program `{}` of the MCP server {name} was not found", one_line(program, 200));
                let at = self.tree.get_or_self("mcp").get_or_self(name).get_or_self("command").at;
                let problem = Problem::new(at, cause).hint("install it; a list has one item for each word");
                self.report_on_apply_too(problem.into_warning());
            }
        }
    }

    fn has_program(&mut self, program: &str, spec: &Spec, env: &BTreeMap<String, String>) -> bool {
        let inherited = self.inputs.environment.get(OsStr::new("PATH")).map(|path| path.as_os_str());
        let (declared, cwd) = (env.get("PATH"), self.locate(&spec.cwd));
        let path = declared.map(OsStr::new).or(inherited);
        let search = ProgramSearch { program, spec, manifest_folder: self.team.folder(), home: &self.home, path };
        let known = self.found_programs.entry((program.to_owned(), cwd, declared.cloned()));
        *known.or_insert_with(|| self.inputs.computer.has_program(&search))
    }
}
