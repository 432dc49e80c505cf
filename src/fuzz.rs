//! The parsers that are written here, each fed any bytes. `scripts/fuzz` runs libFuzzer on them, and a test replays
//! what that has found.

use std::path::Path;

use crate::agents::transcript::ProgramFiles;
use crate::base::os_text::StoredPath;
use crate::base::template;
use crate::base::time::Time;
use crate::manifest::env_file;
use crate::manifest::memory::Memory;
use crate::model::kind::Program;
use crate::model::usage::meter::{Followed, Tally};

pub fn run(target: &str, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    match target {
        "toml" | "yaml" => manifest(&format!("team.{target}"), bytes),
        "template" => {
            let is_escaped = template::placeholders(&text).any(|(_, name)| name == "{{");
            assert!(is_escaped || template::fill(&text, |_| None) == text);
            template::fill(&text, |name| Some(format!("{{{{ {name} }}}}")));
        }
        "env" => {
            let mut variables = env_file::Variables::default();
            let _ = variables.add(&env_file::parse(&text).unwrap_or_default(), &Default::default());
            assert!(variables.values.keys().all(|key| env_file::is_variable_name(key)));
        }
        "tmux" => crate::sys::tmux::parse_any(&text),
        "transcript" => transcript(bytes),
        _ => panic!("there is no target `{target}`"),
    }
}

/// What passes must also be planned, and stored and read back as the same team.
fn manifest(name: &str, bytes: &[u8]) {
    let Ok(resolved) = Memory(&[(name, bytes), ("prompt.md", b"{{ agent }}")]).resolve() else { return };
    let team = resolved.team("");
    crate::plan::plan(&team, &Default::default(), Default::default(), &Default::default());
    let stored = serde_json::to_string(&team).and_then(|json| serde_json::from_str::<crate::model::team::Team>(&json));
    assert!(stored.as_ref().is_ok_and(|stored| stored.is_same(&team)), "{stored:?} is not {team:?}");
}

fn transcript(bytes: &[u8]) {
    let file = std::env::temp_dir().join(format!("ensemble-fuzz-{}.jsonl", std::process::id()));
    assert!(std::fs::write(&file, bytes).is_ok());
    let file: &Path = &file;
    for program in [Program::Claude, Program::Codex, Program::Gemini].map(ProgramFiles) {
        assert!(program.read_on(file, 0, drop) <= bytes.len() as u64);
        assert!(program.recap(file).preview.is_none_or(|preview| preview.chars().count() <= 200));
        program.last_entry(file);
        program.trace(file, bytes.len() as u64 / 3, "id");
        program.adapter().reset_time(file, &String::from_utf8_lossy(bytes));
        let files = vec![Tally::new(StoredPath(file.to_owned()))];
        program.count(file, &mut Followed { program: program.0, files, floor: Time(0), has_cost: false }, Time(0));
    }
    let _ = std::fs::remove_file(file);
}

#[cfg(all(feature = "fuzz", not(test)))]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    static TARGET: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| std::env::var("FUZZ_TARGET").unwrap_or_default());
    run(&TARGET, bytes);
});

#[test]
fn the_seeds_and_what_fuzzing_has_found_pass() {
    let targets = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/fuzz").read_dir().unwrap().flatten();
    let inputs = targets.flat_map(|target| {
        target.path().read_dir().unwrap().flatten().map(move |file| (target.file_name(), file.path()))
    });
    assert!(inputs.map(|(target, file)| run(target.to_str().unwrap(), &std::fs::read(file).unwrap())).count() >= 6);
}
