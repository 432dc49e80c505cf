//! The simulator: the real engine, planner and store against a simulated machine. See docs/testing.md.
//!
//! `SIM_SEEDS=FIRST..END` chooses the seeds. `SIM_SEEDS=N` replays one, and prints its trace.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod agent;
mod answers;
mod backlog;
mod calls;
mod calm;
mod commands;
mod computer;
mod contract;
mod disk;
mod effects;
mod facts;
mod machine;
mod manifest;
mod night;
mod person;
mod promises;
mod scenario;
mod supervisor;
mod tasks;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tasks::Scheduler;
use world::with;

const USUAL_SEEDS: Range<u64> = 0..200;
/// It stops looking once it has found this many failures.
const MOST_FAILURES: usize = 20;

/// A fifth of a run's time is otherwise spent in the system's allocator. This replaces SQLite's too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIM_SEEDS") else { return USUAL_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("SIM_SEEDS is a number, or FIRST..END");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end))
}

/// Returns the promise that the seed breaks, if any.
fn run(scheduler: &mut Scheduler, seed: u64, is_traced: bool) -> Option<String> {
    if catch_unwind(AssertUnwindSafe(|| scenario::run(scheduler, seed, is_traced))).is_err() {
        scheduler.end_all();
        return Some("it panics".into());
    }
    with(|world| world.audit.broken.take())
}

fn trace_of(seed: u64) -> String {
    run(&mut Scheduler::default(), seed, true);
    with(|world| world.trace.take()).unwrap_or_default()
}

#[test]
fn the_promises_hold() {
    let (seeds, threads) = (seeds(), std::thread::available_parallelism().map_or(1, usize::from));
    let search = |first: usize| {
        let (mut scheduler, own) = (Scheduler::default(), seeds.clone().skip(first).step_by(threads));
        let failures = own.filter_map(|seed| Some((seed, run(&mut scheduler, seed, false)?)));
        failures.take(MOST_FAILURES).collect::<Vec<_>>()
    };
    let mut failures: Vec<(u64, String)> = std::thread::scope(|scope| {
        let searches: Vec<_> = (0..threads).map(|first| scope.spawn(move || search(first))).collect();
        searches.into_iter().flat_map(|search| search.join().unwrap()).collect()
    });
    failures.sort();
    let only = (seeds.end == seeds.start + 1).then_some(seeds.start);
    if let Some(seed) = failures.first().map(|(seed, _)| *seed).or(only) {
        println!("The trace of seed {seed}:\n{}", trace_of(seed));
    }
    let lines: Vec<String> = failures.iter().map(|(seed, broken)| format!("seed {seed} breaks {broken}")).collect();
    assert!(lines.is_empty(), "\n{}\n`scripts/simulate SEED` replays one", lines.join("\n"));
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        assert_eq!(trace_of(seed), trace_of(seed), "seed {seed}");
    }
    assert_ne!(trace_of(0), trace_of(1));
}
