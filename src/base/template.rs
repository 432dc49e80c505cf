//! `{{ name }}` in text. There is no logic, and placeholders inside a value are not expanded.

use std::ops::Range;

/// Every `{{ name }}`, with where it stands. `{{ "{{" }}` has the name `{{`, and stands for that.
pub fn placeholders(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    let mut from = 0;
    std::iter::from_fn(move || {
        loop {
            let start = from + text[from..].find("{{")?;
            match name_at(&text[start + 2..]) {
                Some((name, length)) => {
                    from = start + 2 + length;
                    return Some((start..from, name));
                }
                None => from = start + 1,
            }
        }
    })
}

/// The name at the start of `text`, and the length up to and including the closing braces.
fn name_at(text: &str) -> Option<(&str, usize)> {
    let inner = text.trim_start_matches([' ', '\t']);
    let (name, rest) = match inner.strip_prefix("\"{{\"") {
        Some(rest) => ("{{", rest),
        None => inner.split_at(inner.find(|c: char| !c.is_alphanumeric() && !"_-.".contains(c))?),
    };
    let rest = rest.trim_start_matches([' ', '\t']).strip_prefix("}}")?;
    (!name.is_empty()).then_some((name, text.len() - rest.len()))
}

/// Whether the placeholder at `at` follows a `$`, as an expression of a GitHub workflow does.
pub fn follows_dollar(text: &str, at: &Range<usize>) -> bool {
    text[..at.start].ends_with('$')
}

/// `text` with each placeholder replaced. One that has no value stays as typed.
pub fn fill(text: &str, mut value: impl FnMut(&str) -> Option<String>) -> String {
    fill_at(text, usize::MAX, &mut |name, _| value(name))
}

/// Like `fill`, but tells `value` where the placeholder is, and stops once the result is longer than `limit`.
pub fn fill_at(text: &str, limit: usize, value: &mut dyn FnMut(&str, Range<usize>) -> Option<String>) -> String {
    let (mut out, mut done) = (String::new(), 0);
    for (at, name) in placeholders(text) {
        if let Some(value) = if name == "{{" { Some(name.to_owned()) } else { value(name, at.clone()) } {
            out.extend([&text[done..at.start], &value]);
            done = at.end;
        }
        if out.len() > limit {
            return out;
        }
    }
    out + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_names_are_filled() {
        let fill = |text| fill(text, |name| (name == "a").then(|| "{{ a }}!".to_owned()));
        assert_eq!(fill("{{a}} {{ a }} {{{ a }}}"), "{{ a }}! {{ a }}! {{{ a }}!}");
        assert_eq!(fill("{{ b }} {{ a b }} {{}} {{ a"), "{{ b }} {{ a b }} {{}} {{ a");
        assert_eq!(fill(r#"{{ "{{" }} a }}"#), "{{ a }}");
    }
}
