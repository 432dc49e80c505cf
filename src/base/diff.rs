//! The difference between two texts, in the lines of a unified diff.

use similar::TextDiff;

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
    let diff = TextDiff::from_slices(&old, &new);
    let mut lines = Vec::new();
    for hunk in diff.unified_diff().context_radius(3).iter_hunks() {
        let header = hunk.header().to_string();
        let is_whole = hunk.iter_changes().filter(|change| change.old_index().is_some()).count() == old.len();
        lines.extend(Some(header).filter(|_| !is_whole));
        lines.extend(hunk.iter_changes().map(|change| format!("{}{}", change.tag(), change.value())));
    }
    lines
}
