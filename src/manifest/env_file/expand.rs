//! `$NAME`, `${NAME}` and `${NAME:-default}` in a value, and its escapes. What is put in is not expanded again.

use std::collections::BTreeSet;

const MAX_DEPTH: usize = 16;
const ESCAPES: [(char, char); 6] = [('n', '\n'), ('r', '\r'), ('t', '\t'), ('"', '"'), ('\\', '\\'), ('$', '$')];

type Lookup<'a> = &'a dyn Fn(&str) -> Result<Option<&'a str>, String>;

/// The expansion of one value.
pub struct Expansion<'a> {
    lookup: Lookup<'a>,
    /// The longest result. A few lines that each double the last would otherwise fill the memory.
    max_bytes: usize,
    is_quoted: bool,
    out: String,
    /// Names that are not set. `None` for one without braces, which may be the rest of a password.
    unknown: BTreeSet<Option<String>>,
}

/// `$NAME` or `${NAME…}`.
struct Reference<'t> {
    typed: &'t str,
    name: &'t str,
    /// As in `:-default`: whether a colon makes an empty value count as unset, the sign, and the word after it.
    operator: Option<(bool, char, &'t str)>,
}

impl<'a> Expansion<'a> {
    pub fn new(lookup: Lookup<'a>, max_bytes: usize) -> Self {
        Expansion { lookup, max_bytes, is_quoted: false, out: String::new(), unknown: BTreeSet::new() }
    }

    pub fn unquoted(&mut self, text: &str) -> Result<String, String> {
        self.push(text, 0).map(|()| std::mem::take(&mut self.out))
    }

    pub fn double_quoted(&mut self, text: &str) -> Result<String, String> {
        self.is_quoted = true;
        self.push(text, 0).map(|()| std::mem::take(&mut self.out))
    }

    pub fn warnings(self, key: &str) -> impl Iterator<Item = String> {
        self.unknown.into_iter().map(move |name| {
            let what = name.map_or("the name after a `$`".to_owned(), |name| format!("`{name}`"));
            format!("{what} is not set, so it stays as typed in {key}; set it, or put the value in single quotes")
        })
    }

    fn push(&mut self, mut text: &str, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("its `${{…}}` are nested more than {MAX_DEPTH} deep"));
        }
        while let Some(first) = text.chars().next() {
            let length = if let Some(meaning) = self.escape(text) {
                self.out.push(meaning);
                2
            } else if text.starts_with("$$") {
                // Compose makes one `$` of these and the dotenv libraries do not. They are common in passwords.
                self.out.push_str("$$");
                2
            } else if let Some(reference) = Reference::at(text) {
                self.substitute(&reference, depth)?;
                reference.typed.len()
            } else {
                self.out.push(first);
                first.len_utf8()
            };
            if self.out.len() > self.max_bytes {
                return Err("once expanded, the file's values are over the limit of 1 MiB".into());
            }
            text = &text[length..];
        }
        Ok(())
    }

    /// What the escape at the start of `text` stands for. Without quotes, only a reference can be escaped.
    fn escape(&self, text: &str) -> Option<char> {
        let rest = text.strip_prefix('\\')?;
        if self.is_quoted {
            ESCAPES.into_iter().find(|&(letter, _)| rest.starts_with(letter)).map(|(_, meaning)| meaning)
        } else {
            Reference::at(rest).map(|_| '$')
        }
    }

    fn substitute(&mut self, reference: &Reference<'_>, depth: usize) -> Result<(), String> {
        let (Reference { typed, name, operator }, value) = (reference, (self.lookup)(reference.name)?);
        let Some((is_empty_unset, sign, word)) = *operator else {
            if value.is_none() {
                self.unknown.insert(typed.starts_with("${").then(|| name.to_string()));
            }
            self.out.push_str(value.unwrap_or(typed));
            return Ok(());
        };
        match (sign, value.filter(|value| !(is_empty_unset && value.is_empty()))) {
            ('-', None) | ('+', Some(_)) => self.push(word, depth + 1)?,
            ('?', None) => {
                return Err(format!("it needs a value for `{name}`; export that, or set it in a line above"));
            }
            (_, value) => self.out.push_str(value.unwrap_or_default()),
        }
        Ok(())
    }
}

impl<'t> Reference<'t> {
    /// The one that `text` starts with. Other forms, such as `${NAME/a/b}` and `${{ name }}`, are none.
    fn at(text: &'t str) -> Option<Self> {
        let after_dollar = text.strip_prefix('$')?;
        let braced = after_dollar.strip_prefix('{');
        let start = braced.unwrap_or(after_dollar);
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_' || (c == '.' && braced.is_some());
        let (name, rest) = start.split_at(start.find(|c| !is_in_name(c)).unwrap_or(start.len()));
        if !super::is_variable_name(name) {
            return None;
        }
        let (operator, rest) = if braced.is_none() {
            (None, rest)
        } else if let Some(rest) = rest.strip_prefix('}') {
            (None, rest)
        } else {
            let signed = rest.strip_prefix(':').unwrap_or(rest);
            let sign = signed.chars().next().filter(|sign| "-+?".contains(*sign))?;
            let end = closing_brace(signed)?;
            (Some((rest.starts_with(':'), sign, &signed[1..end])), &signed[end + 1..])
        };
        Some(Reference { typed: &text[..text.len() - rest.len()], name, operator })
    }
}

/// The search ends at a great depth, so that a value with many open braces does not take quadratic time.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0;
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'}' if depth == 0 => return Some(at),
            b'}' => depth -= 1,
            b'{' if depth > 4 * MAX_DEPTH => return None,
            b'{' => depth += 1,
            _ => {}
        }
    }
    None
}

/// A value in double quotes as the release without expansion read it. That knew neither `\r` nor `\t`.
pub fn without_expansion(text: &str) -> String {
    let (mut value, mut chars) = (String::new(), text.chars());
    while let Some(c) = chars.next() {
        match if c == '\\' { chars.next() } else { None } {
            Some('n') => value.push('\n'),
            Some(escaped @ ('"' | '\\' | '$')) => value.push(escaped),
            other => value.extend(std::iter::once(c).chain(other)),
        }
    }
    value
}
