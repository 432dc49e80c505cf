//! `validate` and `schema`, and the manifests and links in what the project ships.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;
use serde_json::Value;

use crate::support::{World, files_under};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn validator() -> jsonschema::Validator {
    jsonschema::validator_for(&World::new().ok("schema").json()).unwrap()
}

/// The README, the list of changes, and every page under `docs`, at any depth.
fn pages() -> Vec<PathBuf> {
    let mut pages = files_under(&Path::new(ROOT).join("docs"));
    pages.retain(|file| file.extension().is_some_and(|ending| ending == "md"));
    pages.extend(["README.md", "CHANGES.md"].map(|name| Path::new(ROOT).join(name)));
    pages
}

/// A page without its code blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("\n```").step_by(2).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let mut title = heading.trim().to_lowercase().replace(' ', "-");
        title.retain(|letter| letter.is_alphanumeric() || matches!(letter, '-' | '_'));
        title
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(|line| anchor(line.trim_start_matches('#'))).collect()
}

/// Every example, and every TOML or YAML block in the docs that has agents, with its file's ending.
fn shipped() -> Vec<(String, String)> {
    let read = |file: &Path| fs::read_to_string(file).unwrap();
    let examples = files_under(&Path::new(ROOT).join("examples"))
        .into_iter()
        .filter(|file| file.extension().is_some_and(|ending| ending == "toml"));
    let mut manifests: Vec<(String, String)> = examples.map(|file| ("toml".into(), read(&file))).collect();
    for page in pages() {
        for (language, text) in read(&page).split("\n```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
        {
            let is_manifest = (language == "toml" && !text.starts_with("# team.local"))
                || (language == "yaml" && text.contains("\nagents:"));
            manifests.extend(is_manifest.then(|| (language.to_owned(), text.to_owned())));
        }
    }
    manifests
}

#[test]
fn the_schema_file_is_what_the_command_prints() {
    let stored = fs::read_to_string(Path::new(ROOT).join("schema/team.schema.json")).unwrap();
    assert!(World::new().ok("schema").out == stored, "stale: run scripts/generate");
}

#[test]
fn every_example_and_every_manifest_in_the_docs_is_valid() {
    let (world, validator, manifests) = (World::new(), validator(), shipped());
    world.write("prompts/worker.md", "Work.");
    world.write("review.md", "Review.");
    world.write("roles/reviewer.md", "Review.");
    world.write("skills/review/SKILL.md", "Review.");
    world.write("../shared/roles.toml", "roles.reviewer.kind = 'claude'");
    world.write(".env", "");
    assert!(manifests.len() >= 8);
    for (ending, text) in manifests {
        world.write(format!("sample.{ending}"), &text);
        world.ok(&format!("validate sample.{ending}"));
        let document: Value = if ending == "toml" {
            toml::from_str(&text).unwrap()
        } else {
            let mut yaml: serde_yaml::Value = serde_yaml::from_str(&text).unwrap();
            yaml.apply_merge().unwrap();
            serde_json::to_value(yaml).unwrap()
        };
        assert!(validator.is_valid(&document), "{text}");
    }
}

#[test]
fn every_link_in_the_docs_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^)\s]+)\)").unwrap();
    let (mut count, mut broken) = (0, Vec::new());
    for page in pages() {
        let text = prose(&page);
        for found in link.captures_iter(&text) {
            let target = &found[1];
            if target.contains("://") {
                continue;
            }
            let (path, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if path.is_empty() { page.clone() } else { page.parent().unwrap().join(path) };
            let exists = file.exists() && (anchor.is_empty() || anchors(&file).iter().any(|known| known == anchor));
            if !exists {
                broken.push(format!("{}: {target}", page.display()));
            }
            count += 1;
        }
    }
    assert!(count > 100);
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn an_independent_validator_rejects_what_a_schema_can_judge() {
    let (world, validator) = (World::new(), validator());
    let of_agent = [
        "comand = 'y'",
        "count = -1",
        "count = 'two'",
        "count = 1001",
        "permissions = 'some'",
        "args = 'x'",
        "env.A = []",
        "trust = 'yes'",
        "settle = 5",
        "model = 4.5",
    ];
    let of_team = [
        "name = 'a b'",
        "tasks = ''",
        "watchdog = ['30s', 2, '1h', 5]",
        "agents.all.command = 'x'",
        "agents.'a b'.command = 'x'",
        "layout.max_columns = 0",
        "layout.size = 'big'",
        "tmux.socket = '/a/path'",
        "kinds.k.redy = 'x'",
        "windows.w = { panes = ['a'], layout = 'nice' }",
        "windows.w = { columns = ['a'], widths = [0] }",
    ];
    let samples = of_agent
        .iter()
        .map(|key| format!("agents.a.{key}"))
        .chain(of_team.map(str::to_owned))
        .map(|line| format!("agents.a.command = 'x'\n{line}"));
    for text in samples.chain(["task = 'no agents'".into(), "[[agents]]\nkind = 'claude'".into()]) {
        assert!(!validator.is_valid(&toml::from_str(&text).unwrap()), "{text}");
        world.write("team.toml", &text);
        world.run("validate").exits(2);
    }
}

#[test]
fn validate_needs_no_secret_and_only_warns_of_this_machine() {
    let world = World::new();
    world.manifest("[agents.a]\ncommand = ['not-installed']\nenv_file = { path = 'absent.env', required = false }\nenv.KEY = '{{ env.ABSENT }}'");
    world.ok("validate").says("warning: the program `not-installed`").says("team.toml is valid");
    world.edit("env_file", "envfile");
    let problems = world.run("validate --json").exits(2).json()["problems"].clone();
    assert_eq!((&problems[1]["line"], &problems[1]["help"]), (&3.into(), &"did you mean `env_file`?".into()));
}

#[test]
fn the_demo_team_comes_up() {
    let world = World::new();
    world.ok(&format!("apply '{ROOT}/examples/demo/team.toml'")).says("is up with 4 agents");
    world.ok("down demo");
}
