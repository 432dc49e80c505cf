//! Expands a glob from a folder. `glob::glob` cannot: it takes the folder as text, and skips names that are not UTF-8.

use std::path::{Path, PathBuf};

use glob::Pattern;
use walkdir::WalkDir;

use super::files;

/// The paths under `top` that match `pattern` and exist. Links to folders are followed, and a folder that cannot be
/// read is skipped.
pub fn expand(top: &Path, pattern: &str) -> Vec<PathBuf> {
    let parts: Vec<&str> = pattern.split('/').filter(|part| !["", "."].contains(part)).collect();
    let mut found = vec![top.to_owned()];
    for (index, part) in parts.iter().enumerate() {
        let is_last = index + 1 == parts.len();
        found = found.iter().flat_map(|folder| matches_in(folder, part, is_last)).collect();
    }
    found.retain(|path| if pattern.ends_with('/') { path.is_dir() } else { path.exists() });
    found
}

fn matches_in(folder: &Path, part: &str, is_last: bool) -> Vec<PathBuf> {
    if part == "**" {
        // At the end of a pattern it stands for at least one folder.
        let all = WalkDir::new(folder).follow_links(true).min_depth(usize::from(is_last)).into_iter().flatten();
        return all.filter(|entry| entry.file_type().is_dir()).map(walkdir::DirEntry::into_path).collect();
    }
    if !part.contains(['*', '?', '[']) {
        return vec![folder.join(part)];
    }
    let Ok(pattern) = Pattern::new(part) else { return Vec::new() };
    let mut entries = files::entries(folder).unwrap_or_default();
    entries.retain(|path| path.file_name().is_some_and(|name| pattern.matches(&name.to_string_lossy())));
    entries
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_the_glob_crate_on_utf8_names() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path();
        std::fs::create_dir_all(top.join("a/b/c")).unwrap();
        for name in [".env", ".env.local", "x.txt", "a/.env", "a/y.txt", "a/b/c/.env"] {
            std::fs::write(top.join(name), "").unwrap();
        }
        std::os::unix::fs::symlink("a/b", top.join("link")).unwrap();
        let patterns = [
            ".env",
            "./a/y.txt",
            "missing",
            ".env*",
            "*",
            "*/",
            "*/.env",
            "**/.env",
            "a/**",
            "a/**/*",
            "[xy].t?t",
            "link/*",
        ];
        for pattern in patterns {
            let expected: BTreeSet<_> =
                glob::glob(&format!("{}/{pattern}", top.display())).unwrap().flatten().collect();
            assert_eq!(BTreeSet::from_iter(expand(top, pattern)), expected, "{pattern}");
        }
    }
}
