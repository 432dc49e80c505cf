//! Speed and memory, each as a ratio to a baseline that is measured in the same run. Run it with `scripts/bench`.
//!
//! Contenders take turns, and each figure is a median. Every round checks that the work was really done.

#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../../tests/support/mod.rs"]
mod support;

mod applying;
mod backlog;
mod counting;
mod looking;
mod measure;
mod planning;
mod serving;
mod supervising;
mod talking;

fn main() {
    let benchmarks: &[(&str, fn())] = &[
        ("cold", applying::cold),
        ("no-op", applying::no_op),
        ("down", applying::down),
        ("scale", applying::scale),
        ("hosts", applying::hosts),
        ("real", applying::real),
        ("plan", planning::plan),
        ("refusal", planning::refusal),
        ("backlog", backlog::land),
        ("tasks", backlog::plan),
        ("restart", supervising::restart),
        ("idle", supervising::idle),
        ("phase", supervising::phase),
        ("hook", supervising::hook),
        ("list", looking::list),
        ("monitor", looking::monitor),
        ("counting", counting::count),
        ("send", talking::send),
        ("inbox", talking::inbox),
        ("answer", talking::answer),
        ("store", talking::store),
        ("feed", talking::feed),
        ("serve", serving::serve),
        ("page", serving::page),
    ];
    let chosen: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    for (name, run) in
        benchmarks.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|chosen| chosen == name))
    {
        println!("{name}");
        run();
    }
}
