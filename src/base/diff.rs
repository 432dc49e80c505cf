//! The difference between two texts, in the lines of a unified diff.

use std::ops::Range;

use similar::algorithms::{Capture, Compact, Replace, myers};

/// A hunk that shows all of the old text has no `@@` header. Too large a change is all removals, then all additions.
pub fn diff(old: &str, new: &str) -> Vec<String> {
    /// The time for a diff can grow with the square of this. A time limit would make the result depend on the machine.
    const MAX_LINES: usize = 20_000;
    let (old, new): (Vec<&str>, Vec<&str>) = (old.lines().collect(), new.lines().collect());
    let same_start = old.iter().zip(&new).take_while(|(a, b)| a == b).count();
    let same_end =
        old[same_start..].iter().rev().zip(new[same_start..].iter().rev()).take_while(|(a, b)| a == b).count();
    let (cut, added) = (&old[same_start..old.len() - same_end], &new[same_start..new.len() - same_end]);
    if old.is_empty() || cut.len() + added.len() > MAX_LINES {
        return cut.iter().map(|line| format!("-{line}")).chain(added.iter().map(|line| format!("+{line}"))).collect();
    }
    // `TextDiff` would compile each of the crate's algorithms into the program.
    let mut steps = Compact::new(Replace::new(Capture::new()), &old, &new);
    let Ok(()) = myers::diff(&mut steps, &old, 0..old.len(), &new, 0..new.len());
    let mut lines = Vec::new();
    for hunk in similar::group_diff_ops(steps.into_inner().into_inner().into_ops(), 3) {
        let (Some(first), Some(last)) = (hunk.first(), hunk.last()) else { continue };
        let from = first.old_range().start..last.old_range().end;
        if from.len() < old.len() {
            lines.push(format!("@@ -{} +{} @@", place(from), place(first.new_range().start..last.new_range().end)));
        }
        let changes = hunk.iter().flat_map(|step| step.iter_changes(&old, &new));
        lines.extend(changes.map(|change| format!("{}{}", change.tag(), change.value())));
    }
    lines
}

/// A hunk's lines as its header has them. An empty range names the line before it.
fn place(lines: Range<usize>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => format!("{}", lines.start + 1),
        count => format!("{},{count}", lines.start + 1),
    }
}
