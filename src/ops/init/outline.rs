//! A template as tables and keys that can be changed while its comments stay. It reads only the forms that the
//! templates use: a key on one line, or a string between lines with `"""`.

use std::fmt;

const QUOTES: &str = "\"\"\"";

pub struct Outline {
    pub entries: Vec<Entry>,
}

/// A key with its value, or any other line.
pub struct Entry {
    /// Such as `agents.lead`. A header belongs to the table that it opens.
    pub table: String,
    /// Without the last line break.
    pub text: String,
}

impl Entry {
    pub fn key(&self) -> Option<&str> {
        self.text.split_once(" = ").map(|(key, _)| key).filter(|key| !key.contains('#'))
    }

    /// Its value, if that is a string.
    pub fn string(&self) -> Option<String> {
        let table: toml::Table = self.text.parse().ok()?;
        Some(table.get(self.key()?)?.as_str()?.to_owned())
    }

    pub fn comment_out(&mut self, reason: &str) {
        let without_comment = self.text.split(" # ").next().unwrap_or_default();
        self.text = format!("# {without_comment} # {reason}");
    }
}

impl Outline {
    pub fn parse(text: &str) -> Outline {
        let (mut entries, mut table) = (Vec::<Entry>::new(), "");
        for line in text.lines() {
            if let Some(open) = entries.last_mut().filter(|entry| entry.text.matches(QUOTES).count() == 1) {
                open.text += &format!("\n{line}");
                continue;
            } else if line.starts_with('[') {
                table = line.trim_start_matches('[').split(']').next().unwrap_or_default();
            }
            entries.push(Entry { table: table.to_owned(), text: line.to_owned() });
        }
        Outline { entries }
    }

    pub fn position(&self, table: &str, key: &str) -> Option<usize> {
        self.entries.iter().position(|entry| entry.table == table && entry.key() == Some(key))
    }

    pub fn string(&self, table: &str, key: &str) -> Option<String> {
        self.entries[self.position(table, key)?].string()
    }

    /// Puts lines before those of the table's `prompt`, which is added if there is none.
    pub fn prepend_to_prompt(&mut self, table: &str, lines: &str) {
        let rest = self.string(table, "prompt").unwrap_or_default();
        let entry = Entry { table: table.to_owned(), text: format!("prompt = {QUOTES}\n{lines}{rest}{QUOTES}") };
        if let Some(at) = self.position(table, "prompt") {
            self.entries[at] = entry;
        } else if let Some(last) = self.entries.iter().rposition(|own| own.table == table && own.key().is_some()) {
            self.entries.insert(last + 1, entry);
        }
    }
}

impl fmt::Display for Outline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entries.iter().try_for_each(|entry| writeln!(f, "{}", entry.text))
    }
}
