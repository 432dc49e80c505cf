//! Claude's options of which only the last counts, so that ensemble's and the user's must become one.

use std::ffi::OsString;
use std::io;
use std::ops::Range;

use serde_json::{Value, json};

use crate::agents::files::read_settings;
use crate::agents::setup::Setup;
use crate::model::kind::Program;

const SETTINGS: &str = "--settings";

/// Makes one `--settings` of those that are given, and `last`. One that cannot be read is left for Claude to report.
pub fn merge_settings(setup: &mut Setup<'_>, last: Vec<Value>) -> io::Result<()> {
    let given = values(setup.argv, SETTINGS);
    if given.len() < 2 && last.is_empty() {
        return Ok(());
    }
    let Some(all) = settings(setup) else { return Ok(()) };
    let mut merged = json!({});
    for own in all.into_iter().chain(last) {
        merge(&mut merged, own);
    }
    // What a file holds may be secret, and stays out of the command line.
    let has_file =
        given.iter().any(|value| !is_inline(value)) || (!setup.is_wrapped && merged.get("statusLine").is_some());
    let value = if has_file { setup.write("settings.json", merged)? } else { merged.to_string() };
    remove(setup, SETTINGS);
    setup.add_options([format!("{SETTINGS}={value}")]);
    Ok(())
}

/// What each `--settings` holds. `None` if one cannot be read.
pub fn settings(setup: &Setup<'_>) -> Option<Vec<Value>> {
    let read = |value: &String| match value {
        _ if is_inline(value) => serde_json::from_str(value).ok(),
        // A wrapper may see other files than these, and none of the launch's.
        _ if setup.is_wrapped => None,
        file => read_settings(&setup.cwd.join(file)),
    };
    values(setup.argv, SETTINGS).iter().map(|value| read(value).filter(Value::is_object)).collect()
}

/// `given`, and the project's and the user's files. Each outranks the next.
pub fn by_rank(setup: &Setup<'_>, given: Vec<Value>) -> impl Iterator<Item = Value> {
    let of_project = ["settings.local.json", "settings.json"].map(|name| setup.cwd.join(".claude").join(name));
    let of_user = setup.home_of(Program::Claude).map(|home| home.join("settings.json"));
    let files = of_project.into_iter().chain(of_user).filter_map(|file| read_settings::<Value>(&file));
    given.into_iter().rev().chain(files.filter(Value::is_object))
}

pub fn values(argv: &[OsString], name: &str) -> Vec<String> {
    find(argv, name).into_iter().map(|(_, value)| value).collect()
}

pub fn remove(setup: &mut Setup<'_>, name: &str) {
    for (place, _) in find(setup.argv, name).into_iter().rev() {
        if place.start < setup.options_at {
            setup.options_at -= place.len();
        }
        setup.argv.drain(place);
    }
}

/// The words of each option of that name, and its value.
fn find(argv: &[OsString], name: &str) -> Vec<(Range<usize>, String)> {
    let option = |(at, word): (usize, &OsString)| match word.to_str()?.strip_prefix(name)? {
        "" => Some((at..at + 2, argv.get(at + 1)?.to_str()?.to_owned())),
        rest => Some((at..at + 1, rest.strip_prefix('=')?.to_owned())),
    };
    argv.iter().enumerate().filter_map(option).collect()
}

fn is_inline(settings: &str) -> bool {
    settings.trim_start().starts_with('{')
}

/// As Claude merges its own files of settings: tables by key, lists one after the other, and else the later value.
fn merge(base: &mut Value, later: Value) {
    match (base, later) {
        (Value::Object(base), Value::Object(later)) => {
            for (key, value) in later {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(base), Value::Array(later)) => base.extend(later),
        (base, later) => *base = later,
    }
}
