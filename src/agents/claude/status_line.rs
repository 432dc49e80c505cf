//! Claude tells its cost only to its status line. Ours notes that, and passes its input on to the user's own.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::options;
use crate::agents::files::write_atomically;
use crate::agents::setup::Setup;
use crate::agents::transcript::{MAX_SEARCH_BYTES, lines};
use crate::base::shell;
use crate::model::usage::Usd;
use crate::model::usage::meter::CostReport;

/// The first argument of the status line. The path of the launch's journal follows it.
pub const COMMAND: &str = "__status";
const FILE: &str = "cost.json";
const SCRIPT_BYTES: u64 = 64 << 10;

#[derive(Default, PartialEq, Clone, Serialize, Deserialize)]
struct Report {
    /// For each conversation of the launch: what it had cost before, and what it has cost by now.
    costs: BTreeMap<String, (Usd, Usd)>,
    window: Option<u64>,
}

#[derive(Deserialize)]
struct Input {
    session_id: String,
    transcript_path: PathBuf,
    cost: Cost,
    #[serde(default)]
    context_window: Value,
}

#[derive(Deserialize)]
struct Cost {
    total_cost_usd: Usd,
}

/// The settings that install our status line. `None` where they might replace the user's, such as a wrapper's.
pub fn settings(setup: &Setup<'_>) -> io::Result<Option<Value>> {
    let is_possible = setup.kind.hooks != Some(false)
        && setup.folder.to_str().is_some()
        && !setup.is_wrapped
        && options::values(setup.argv, "--setting-sources").is_empty()
        && !is_script_with_settings(setup);
    let Some(given) = options::settings(setup).filter(|_| is_possible) else { return Ok(None) };
    let own = options::by_rank(setup, given).map(|mut all| all["statusLine"].take()).find(Value::is_object);
    let mut line = own.unwrap_or(json!({}));
    let ours = format!("{} {COMMAND} {} 2>/dev/null", shell::quote(setup.ensemble), shell::quote(setup.journal));
    // Theirs runs even once ensemble is gone.
    let command = match line["command"].as_str().filter(|command| !command.trim().is_empty()) {
        Some(theirs) => format!("{{ {ours} || cat; }} | (\n{theirs}\n)"),
        None => format!("{ours} >/dev/null || true"),
    };
    (line["type"], line["command"]) = ("command".into(), command.into());
    setup.write(FILE, "")?;
    Ok(Some(json!({"statusLine": line})))
}

/// Whether the program is a wrapper script that may pass a `--settings` of its own, which ours would replace.
fn is_script_with_settings(setup: &Setup<'_>) -> bool {
    let program =
        setup.argv.first().and_then(|program| shell::find_program(program.to_str()?, setup.search_path(), setup.cwd));
    let mut start = Vec::new();
    let _ = program.map(|program| File::open(program)?.take(SCRIPT_BYTES).read_to_end(&mut start));
    let is_shell = start.starts_with(b"#!") && !start.starts_with(b"#!/usr/bin/env node");
    is_shell && memchr::memmem::find(&start, b"--settings").is_some()
}

/// Notes what Claude has written to its status line. Returns whether that is news.
pub fn record(journal: &Path, input: &[u8]) -> io::Result<bool> {
    let (input, file): (Input, _) = (serde_json::from_slice(input)?, journal.with_file_name(FILE));
    let before: Report = serde_json::from_slice(&std::fs::read(&file)?).unwrap_or_default();
    let (mut report, total) = (before.clone(), input.cost.total_cost_usd);
    let first = || (restored_cost(&input.transcript_path).min(total), total);
    let (_, latest) = report.costs.entry(input.session_id.clone()).or_insert_with(first);
    *latest = total.max(*latest);
    report.window = input.context_window["context_window_size"].as_u64();
    if report == before {
        return Ok(false);
    }
    write_atomically(&file, &serde_json::to_string(&report)?).map(|()| true)
}

/// A resumed conversation starts from the cost that was written at its last exit. After a kill, that is an earlier one.
fn restored_cost(transcript: &Path) -> Usd {
    let cost = |line: &lines::Line<'_>| {
        let row: Value = line.may_contain("\"cost-state\"").then(|| line.parse())??;
        row["totalCostUSD"].as_f64().filter(|_| row["type"] == "cost-state")
    };
    File::open(transcript).ok().and_then(|file| lines::backwards(&file, MAX_SEARCH_BYTES, cost)).unwrap_or(0.0).into()
}

pub fn read(journal: &Path) -> CostReport {
    let Ok(bytes) = std::fs::read(journal.with_file_name(FILE)) else { return CostReport::Absent };
    let Ok(Report { costs, window }) = serde_json::from_slice(&bytes) else { return CostReport::Silent };
    let nanos = costs.values().map(|(before, latest)| latest.0.saturating_sub(before.0)).fold(0, u64::saturating_add);
    CostReport::Given { usd: Usd(nanos), window }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_costs_what_it_adds_to_each_of_its_conversations() {
        let folder = tempfile::tempdir().unwrap();
        let (journal, resumed) = (folder.path().join("hooks.jsonl"), folder.path().join("resumed"));
        assert_eq!(read(&journal), CostReport::Absent);
        std::fs::write(folder.path().join(FILE), "").unwrap();
        assert_eq!(read(&journal), CostReport::Silent);
        std::fs::write(resumed, "{\"type\":\"cost-state\",\"totalCostUSD\":4}\n{\"type\":\"user\"}\n").unwrap();
        for (id, usd) in [("resumed", 4.5), ("resumed", 5.0), ("resumed", 4.75), ("cleared", 0.25)] {
            let input =
                json!({"session_id": id, "transcript_path": folder.path().join(id), "cost": {"total_cost_usd": usd}});
            record(&journal, input.to_string().as_bytes()).unwrap();
        }
        assert_eq!(read(&journal), CostReport::Given { usd: 1.25.into(), window: None });
    }
}
