//! What an agent needs from this machine: its variables, its folder and its program.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use super::agent::Layers;
use super::text::Scope;
use super::{Resolver, Scrutiny};
use crate::base::text::one_line;
use crate::manifest::diagnostic::Problem;
use crate::manifest::env_file::{Finding, Variables};
use crate::manifest::source::read_text;
use crate::manifest::tree::Span;
use crate::manifest::{MAX_PROMPT, ProgramSearch, env_file};
use crate::model::kind::Kind;
use crate::model::team::spec::{Command, Spec};

impl Resolver<'_> {
    /// Env files in their order, then the default `env`, then the agent's own.
    pub fn declared_env(&mut self, layers: Layers<'_>, spec: &Spec, scope: Scope<'_>) -> Variables {
        let mut env = Variables::default();
        if self.inputs.scrutiny == Scrutiny::Run
            && let Some((_, node)) = layers.get("env_file", |keys| &keys.env_file)
        {
            for file in &spec.env_file {
                self.add_env_file(&mut env, file, node.item_or_self(file).at);
            }
        }
        for layer in layers.defaults.into_iter().chain([layers.own]) {
            for (key, value) in layer.keys.env.iter().flatten() {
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

    /// A file is read once, and expanded for each agent, since it may use the files before it.
    fn add_env_file(&mut self, env: &mut Variables, path: &str, at: Span) {
        let (path, files) = (self.locate(path), self.inputs.files);
        let name = files.display_name(&path);
        let placed = |finding: Finding| format!("{name}:{}: {}", finding.line, finding.cause);
        let entries = self.env_files.entry(path).or_insert_with_key(|path| match read_text(files, path, MAX_PROMPT) {
            Ok(text) => env_file::parse(&text).map_err(placed),
            Err(error) => Err(format!("cannot read the env file {name}: {error}")),
        });
        let environment = self.inputs.environment;
        match entries.as_ref().map_err(String::clone).and_then(|entries| env.add(entries, environment).map_err(placed))
        {
            Ok(warnings) => self.apply_warnings.extend(warnings.into_iter().map(placed)),
            Err(message) => self.report(Problem::new(at, message)),
        }
        self.secret_values.extend(env.values.values().cloned());
    }

    /// Checks that the agent's folder and program exist. tmux reports neither: given a missing folder, it uses another.
    pub fn check_folder_and_program(
        &mut self,
        layers: Layers<'_>,
        spec: &Spec,
        kind: Option<&Kind>,
        env: &BTreeMap<String, String>,
    ) {
        if self.inputs.scrutiny == Scrutiny::Review || spec.host.is_some() {
            return;
        }
        let is_warning = self.inputs.scrutiny == Scrutiny::Validate;
        let cwd = self.locate(&spec.cwd);
        if let Some((_, node)) = layers.get("cwd", |keys| &keys.cwd)
            && !self.inputs.computer.is_folder(&cwd)
        {
            let problem =
                Problem::new(node.at, format!("the folder {} does not exist", self.inputs.files.display_name(&cwd)));
            return self
                .report(Problem { is_warning, ..problem.hint("create it; paths start from the manifest's folder") });
        }
        // A user's shell line may define or install what it runs, so only a built-in kind's is checked.
        let program = match (&spec.command, kind.and_then(|kind| kind.command.as_ref())) {
            (Some(command @ Command::Direct(_)), _) | (None, Some(command)) => command.program(),
            _ => None,
        };
        let Some(program) = &program else { return };
        let inherited = self.inputs.environment.get(OsStr::new("PATH")).map(|path| path.as_os_str());
        let declared = env.get("PATH");
        let path = declared.map(OsStr::new).or(inherited);
        let search = ProgramSearch { program, spec, manifest_folder: self.team.folder(), home: &self.home, path };
        let known = self.found_programs.entry((program.clone(), cwd, declared.cloned()));
        if !*known.or_insert_with(|| self.inputs.computer.has_program(&search)) {
            let node = layers.get("command", |keys| &keys.command).map(|found| found.1);
            let of_kind = || self.tree.get_or_self("kinds").get(spec.kind.as_ref()?)?.get("command");
            let node = node.or_else(of_kind).or(layers.get("kind", |keys| &keys.kind).map(|found| found.1));
            let help = match (program.contains(' '), program.contains('/')) {
                (true, _) => "a list has one item for each word; or give the whole command as one string",
                (_, true) => "check the path, and that the file is executable",
                _ => "install it, or add its folder to PATH",
            };
            let problem = Problem::new(
                node.unwrap_or(layers.own.node).at,
                format!("the program `{}` was not found", one_line(program, 200)),
            );
            self.report(Problem { is_warning, ..problem.hint(help) });
        }
    }
}
