//! Finds a project's test command from its files.

use std::path::Path;

use crate::manifest::MAX_MANIFEST;
use crate::manifest::source::{Files, ReadError, read_text};

#[derive(Clone, Debug, PartialEq)]
pub struct TestCommand {
    pub command: String,
    /// The file that says so.
    pub source: &'static str,
    /// What a fresh checkout needs before the tests can run.
    pub setup: Option<&'static str>,
}

pub struct Search<'a> {
    pub files: &'a dyn Files,
    pub folder: &'a Path,
    pub is_installed: &'a dyn Fn(&str) -> bool,
    /// One for each file that could not be read.
    pub warnings: &'a mut Vec<String>,
}

/// The files whose presence is enough.
const MARKERS: [(&str, &str); 11] = [
    ("Cargo.toml", "cargo test"),
    ("go.mod", "go test ./..."),
    ("gradlew", "./gradlew test"),
    ("build.gradle", "gradle test"),
    ("build.gradle.kts", "gradle test"),
    ("mvnw", "./mvnw test"),
    ("pom.xml", "mvn test"),
    ("mix.exs", "mix test"),
    ("Package.swift", "swift test"),
    ("build.zig", "zig build test"),
    (".rspec", "bundle exec rspec"),
];
/// Each with its lock files, its test command and its install command. `bun test` would not run the script.
const PACKAGE_MANAGERS: [(&str, &[&str], &str, &str); 4] = [
    ("pnpm", &["pnpm-lock.yaml"], "pnpm test", "pnpm install --frozen-lockfile"),
    ("yarn", &["yarn.lock"], "yarn test", "yarn install"),
    ("bun", &["bun.lock", "bun.lockb"], "bun run test", "bun install --frozen-lockfile"),
    ("npm", &["package-lock.json", "npm-shrinkwrap.json"], "npm test", "npm ci"),
];
const PYTEST_FILES: [&str; 4] = ["pytest.ini", "pytest.toml", "conftest.py", "tests/conftest.py"];
const PYTHON_FILES: [&str; 5] = ["pyproject.toml", "setup.cfg", "tox.ini", "requirements-dev.txt", "requirements.txt"];

impl Search<'_> {
    /// A `test` target of just or make comes first, since the project has declared it. Of several commands, the first
    /// whose program is installed wins.
    pub fn find(&mut self) -> Option<TestCommand> {
        let mut found: Vec<TestCommand> = Vec::new();
        found.extend(self.target(&["justfile", "Justfile", ".justfile"], "just test", has_just_recipe));
        found.extend(self.target(&["GNUmakefile", "makefile", "Makefile"], "make test", has_make_target));
        found.extend(MARKERS.iter().filter(|(file, _)| self.has(file)).map(|(file, command)| plain(command, file)));
        found.extend(self.pytest());
        let package = self.package_script();
        let setup = package.as_ref().and_then(|package| package.setup).filter(|setup| self.can_run(setup));
        found.extend(package.map(|package| TestCommand { setup, ..package }));
        found.iter().find(|test| self.can_run(&test.command)).or(found.first()).cloned()
    }

    fn can_run(&self, command: &str) -> bool {
        command.split(' ').next().is_some_and(self.is_installed)
    }

    fn has(&self, name: &str) -> bool {
        self.files.read(&self.folder.join(name), 1).is_ok()
    }

    fn read(&mut self, name: &str) -> Option<String> {
        match read_text(self.files, &self.folder.join(name), MAX_MANIFEST) {
            Ok(text) => return Some(text),
            Err(ReadError::Missing) => {}
            Err(error) => self.warn(name, error),
        }
        None
    }

    fn warn(&mut self, name: &str, cause: impl std::fmt::Display) {
        let name = self.files.display_name(&self.folder.join(name));
        self.warnings.push(format!("cannot look for the test command in {name}: {cause}"));
    }

    /// Only the first of `names` that exists counts, as for the program itself.
    fn target(&mut self, names: &[&'static str], command: &str, is_test: fn(&str) -> bool) -> Option<TestCommand> {
        let name = names.iter().find(|name| self.has(name))?;
        self.read(name)?.lines().any(is_test).then(|| plain(command, name))
    }

    fn package_script(&mut self) -> Option<TestCommand> {
        let package: serde_json::Value =
            serde_json::from_str(&self.read("package.json")?).map_err(|error| self.warn("package.json", error)).ok()?;
        let script = package["scripts"]["test"].as_str()?;
        // `npm init` writes a script that only says this, and fails.
        if script.trim().is_empty() || script.contains("no test specified") {
            return None;
        }
        let declared = package["packageManager"].as_str().and_then(|text| text.split('@').next());
        let is_locked = |locks: &[&str]| locks.iter().any(|lock| self.has(lock));
        let manager = PACKAGE_MANAGERS.iter().find(|(name, ..)| declared == Some(name));
        let manager = manager.or_else(|| PACKAGE_MANAGERS.iter().find(|(_, locks, ..)| is_locked(locks)));
        let (command, setup) = match manager {
            Some(&(_, locks, command, install)) => (command, is_locked(locks).then_some(install)),
            None => ("npm test", Some("npm install --no-package-lock")),
        };
        let needs_setup = ["dependencies", "devDependencies", "workspaces"].iter().any(|key| match &package[key] {
            serde_json::Value::Object(entries) => !entries.is_empty(),
            other => other.is_array(),
        });
        Some(TestCommand { setup: setup.filter(|_| needs_setup), ..plain(command, "package.json") })
    }

    fn pytest(&mut self) -> Option<TestCommand> {
        let names_pytest =
            |text: String| text.lines().any(|line| line.split('#').next().is_some_and(|code| code.contains("pytest")));
        let source = PYTEST_FILES.into_iter().find(|name| self.has(name));
        let source =
            source.or_else(|| PYTHON_FILES.into_iter().find(|name| self.read(name).is_some_and(names_pytest)))?;
        let runners =
            [("uv.lock", "uv run pytest"), ("poetry.lock", "poetry run pytest"), ("pdm.lock", "pdm run pytest")];
        Some(plain(runners.iter().find(|(lock, _)| self.has(lock)).map_or("pytest", |(_, command)| command), source))
    }
}

fn plain(command: &str, source: &'static str) -> TestCommand {
    TestCommand { command: command.to_owned(), source, setup: None }
}

/// `test: build` or `check test::`, but not `test := x`, `X = test: y` or a line of a recipe.
fn has_make_target(line: &str) -> bool {
    let Some((targets, rest)) = line.split_once(':') else { return false };
    !line.starts_with('\t')
        && !targets.contains(['#', '=', '('])
        && !rest.trim_start_matches(':').starts_with('=')
        && targets.split_whitespace().any(|target| target == "test")
}

/// A recipe that runs with no arguments, or an alias.
fn has_just_recipe(line: &str) -> bool {
    let Some((head, rest)) = line.split_once(':').filter(|_| !line.starts_with([' ', '\t'])) else { return false };
    let words: Vec<&str> = head.trim_start_matches('@').split_whitespace().collect();
    match words[..] {
        ["alias", "test"] => true,
        ["test"] => !rest.starts_with('='),
        // A parameter with no default can't follow one that has one.
        ["test", first, ..] => first.starts_with('*') || first.contains('='),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::memory::Memory;

    const PACKAGE: (&str, &str) =
        ("package.json", r#"{"scripts": {"test": "jest"}, "devDependencies": {"jest": "1"}}"#);

    fn search(files: &[(&str, &str)], is_installed: &dyn Fn(&str) -> bool) -> (Option<TestCommand>, Vec<String>) {
        let files: Vec<(&str, &[u8])> = files.iter().map(|(name, text)| (*name, text.as_bytes())).collect();
        let mut warnings = Vec::new();
        let folder = Path::new("/app");
        (Search { files: &Memory(&files), folder, is_installed, warnings: &mut warnings }.find(), warnings)
    }

    #[test]
    fn the_command_follows_from_the_files() {
        type Files<'a> = &'a [(&'a str, &'a str)];
        let cases: &[(Files<'_>, Option<&str>)] = &[
            (&[], None),
            (&[("Cargo.toml", "")], Some("cargo test")),
            (&[("go.mod", "")], Some("go test ./...")),
            (&[PACKAGE], Some("npm test")),
            (&[PACKAGE, ("pnpm-lock.yaml", "")], Some("pnpm test")),
            (&[PACKAGE, ("bun.lockb", "")], Some("bun run test")),
            (&[("package.json", r#"{"packageManager": "yarn@4.1.0", "scripts": {"test": "x"}}"#)], Some("yarn test")),
            (&[("package.json", r#"{"scripts": {"test": "echo \"Error: no test specified\" && exit 1"}}"#)], None),
            (&[("package.json", "[]")], None),
            (&[("pyproject.toml", "[tool.pytest.ini_options]"), ("uv.lock", "")], Some("uv run pytest")),
            (&[("pyproject.toml", "# no pytest here")], None),
            (&[("tests/conftest.py", "")], Some("pytest")),
            (&[("Makefile", "all:\r\ncheck test: all\r\n"), ("Cargo.toml", "")], Some("make test")),
            (&[("Makefile", ".PHONY: test\ntest := 1\n# test:\nunit-test:\n\ttest -f a:b\n")], None),
            (&[("GNUmakefile", "all:"), ("Makefile", "test:")], None),
            (&[("justfile", "@test *args:\n  x")], Some("just test")),
            (&[("justfile", "test := 'x'\ntest name:\n  test:")], None),
        ];
        for (files, expected) in cases {
            assert_eq!(search(files, &|_| true).0.map(|test| test.command).as_deref(), *expected, "{files:?}");
        }
    }

    #[test]
    fn a_command_that_can_run_here_outranks_one_that_cannot() {
        let files = [("justfile", "test:"), ("Cargo.toml", "")];
        assert_eq!(search(&files, &|program| program == "cargo").0.unwrap().command, "cargo test");
        assert_eq!(search(&files, &|_| false).0.unwrap().command, "just test");
    }

    #[test]
    fn packages_are_installed_only_if_there_are_some_and_the_manager_is_there() {
        let locked = [PACKAGE, ("package-lock.json", "")];
        assert_eq!(search(&locked, &|_| true).0.unwrap().setup, Some("npm ci"));
        assert_eq!(search(&locked, &|_| false).0.unwrap().setup, None);
        assert_eq!(search(&[("package.json", r#"{"scripts": {"test": "x"}}"#)], &|_| true).0.unwrap().setup, None);
    }

    #[test]
    fn a_damaged_file_is_a_warning() {
        let (found, warnings) = search(&[("package.json", "{,}"), ("go.mod", "")], &|_| true);
        assert_eq!(found.unwrap().source, "go.mod");
        assert!(warnings[0].contains("package.json: key must be a string at line 1"), "{warnings:?}");
    }
}
