//! What an agent needs from this machine: its variables, its folder and its program.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use super::agent::Layers;
use super::text::Scope;
use super::{Resolver, Scrutiny};
use crate::base::shell::find_program;
use crate::base::text::one_line;
use crate::manifest::diagnostic::Problem;
use crate::manifest::source::{Disk, read_text};
use crate::manifest::tree::Place;
use crate::manifest::{MAX_PROMPT, env_file, find};
use crate::model::kind::Kind;
use crate::model::team::spec::{Command, Spec};

impl Resolver<'_> {
    /// Env files in their order, then the default `env`, then the agent's own.
    pub fn declared_env(&mut self, layers: Layers<'_>, spec: &Spec, scope: Scope<'_>) -> BTreeMap<String, String> {
        let mut env = BTreeMap::new();
        if let Some((_, node)) =
            layers.get("env_file", |keys| &keys.env_file).filter(|_| self.inputs.scrutiny == Scrutiny::Run)
        {
            for file in &spec.env_file {
                env.extend(self.env_file(file, node.item(file).at));
            }
        }
        for layer in layers.defaults.into_iter().chain([layers.own]) {
            for (key, value) in layer.keys.env.iter().flatten() {
                let node = layer.node.near("env").near(key);
                if !env_file::is_variable_name(key) {
                    self.problem(Problem::new(
                        node.key_at,
                        format!("`{}` is no valid name for a variable", one_line(key, 80)),
                    ));
                }
                self.check_curly_quotes(&value.0, node.at);
                env.insert(key.clone(), self.expand(&value.0, node.at, Scope { env: true, ..scope }));
            }
        }
        env
    }

    fn env_file(&mut self, path: &str, at: Place) -> Vec<(String, String)> {
        let path = self.locate(path);
        if let Some(known) = self.env_files.get(&path) {
            return known.clone();
        }
        let name = find::shown(&path);
        let text =
            read_text(&Disk, &path, MAX_PROMPT).map_err(|error| format!("cannot read the env file {name}: {error}"));
        let pairs = text
            .and_then(|text| env_file::parse(&text).map_err(|fault| format!("{name}:{}: {}", fault.line, fault.cause)));
        let pairs = pairs.map_err(|message| self.problem(Problem::new(at, message))).unwrap_or_default();
        self.secret_values.extend(pairs.iter().map(|(_, value)| value.clone()));
        self.env_files.insert(path, pairs.clone());
        pairs
    }

    /// tmux would start a pane in a missing folder somewhere else, and one with a missing program without a word.
    pub fn check_machine(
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
        if let Some((_, node)) = layers.get("cwd", |keys| &keys.cwd).filter(|_| !cwd.is_dir()) {
            let problem = Problem::new(node.at, format!("the folder {} does not exist", find::shown(&cwd)));
            return self
                .problem(Problem { is_warning, ..problem.hint("create it; paths start from the manifest's folder") });
        }
        // A user's shell line may define or install what it runs, so only a built-in kind's is looked into.
        let program = match (&spec.command, kind.and_then(|kind| kind.command.as_ref())) {
            (Some(command @ Command::Direct(_)), _) | (None, Some(command)) => command.program(),
            _ => None,
        };
        let Some(program) = &program else { return };
        let Some(lookup) = spec.program_path(program, self.team.folder(), &self.home).to_str().map(str::to_owned)
        else {
            return;
        };
        let inherited = self.inputs.environment.get(OsStr::new("PATH")).map(|path| path.as_os_str());
        let path = env.get("PATH");
        let found = self.found_programs.entry((lookup.clone(), cwd.clone(), path.cloned()));
        if !*found.or_insert_with(|| find_program(&lookup, path.map(OsStr::new).or(inherited), &cwd).is_some()) {
            let node = layers.get("command", |keys| &keys.command).map(|found| found.1);
            let of_kind = || self.tree.near("kinds").get(spec.kind.as_ref()?)?.get("command");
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
            self.problem(Problem { is_warning, ..problem.hint(help) });
        }
    }
}
