//! Timing one run of a program, and reporting medians.

use std::process::{Command, Stdio};
use std::time::Instant;

#[derive(Clone, Copy)]
pub struct Sample {
    pub ms: f64,
    /// The peak of resident memory, in the program or any child that it waited for.
    pub mb: f64,
}

pub fn ms_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.0
}

#[expect(clippy::zombie_processes, reason = "wait4 reaps it")]
pub fn run(command: &mut Command, expected_exit: i32) -> Sample {
    let start = Instant::now();
    let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let mut status = 0;
    // SAFETY: all zeroes are a valid `rusage`, and both pointers are to live values.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(child.id().cast_signed(), &mut status, 0, &mut usage);
        usage
    };
    let ms = ms_since(start);
    assert!(
        libc::WIFEXITED(status) && libc::WEXITSTATUS(status) == expected_exit,
        "{command:?} ended with {status:#x}"
    );
    let unit = if cfg!(target_os = "macos") { 1.0 } else { 1024.0 };
    Sample { ms, mb: usage.ru_maxrss as f64 * unit / 1e6 }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn compare(what: &str, baseline: &str, rounds: usize, mut round: impl FnMut() -> (Sample, Sample)) {
    let (ours, theirs): (Vec<Sample>, Vec<Sample>) = (0..rounds).map(|_| round()).unzip();
    let (time, floor) = (median(ours.iter().map(|sample| sample.ms)), median(theirs.iter().map(|sample| sample.ms)));
    let peak = ours.iter().map(|sample| sample.mb).fold(0.0, f64::max);
    let memory = if peak > 0.0 { format!(", {peak:.1} MB") } else { String::new() };
    println!(
        "  {what}: {time:.1} ms{memory}; {baseline}: {floor:.1} ms; {:.2}x, {:+.0} ms ({rounds} rounds)",
        time / floor,
        time - floor
    );
}
