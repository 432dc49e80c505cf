//! `.env` files: `KEY=value`, with `export`, quotes and comments. Nothing is expanded.

/// An error in an env file. It never quotes the file, which holds secrets.
#[derive(Clone, Debug, PartialEq)]
pub struct SyntaxError {
    pub line: usize,
    pub cause: &'static str,
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

pub fn parse(text: &str) -> Result<Vec<(String, String)>, SyntaxError> {
    let mut pairs = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        if rest.starts_with('#') {
            rest = split_line(rest).1;
        } else {
            let line = || 1 + text[..text.len() - rest.len()].matches('\n').count();
            let (pair, after) = assignment(rest).map_err(|cause| SyntaxError { line: line(), cause })?;
            pairs.push(pair);
            rest = after;
        }
        rest = rest.trim_start();
    }
    Ok(pairs)
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() && c != '\n'
}

fn assignment(text: &str) -> Result<((String, String), &str), &'static str> {
    let text = match text.strip_prefix("export") {
        Some(rest) if rest.starts_with(is_blank) => rest,
        _ => text,
    };
    let equals = split_line(text).0.find('=').ok_or("it is not of the form KEY=value")?;
    let key = text[..equals].trim();
    if !is_variable_name(key) {
        return Err("what stands before `=` is no variable name");
    }
    let spaced = &text[equals + 1..];
    let value = spaced.trim_start_matches(is_blank);
    let (value, rest) = match value.chars().next() {
        Some(quote @ ('"' | '\'')) => quoted(&value[1..], quote)?,
        Some('“' | '”' | '‘' | '’') => return Err("its value starts with a curly quote; use a straight one"),
        _ => {
            let (line, rest) = split_line(spaced);
            let comment = line.match_indices('#').find(|&(at, _)| line[..at].ends_with(is_blank));
            (line[..comment.map_or(line.len(), |(at, _)| at)].trim().to_owned(), rest)
        }
    };
    Ok(((key.to_owned(), value), rest))
}

fn quoted(text: &str, quote: char) -> Result<(String, &str), &'static str> {
    let mut value = String::new();
    let mut chars = text.chars();
    loop {
        match chars.next().ok_or("its quote is never closed")? {
            c if c == quote => break,
            '\\' if quote == '"' => match chars.next() {
                Some('n') => value.push('\n'),
                Some(c @ ('"' | '\\' | '$')) => value.push(c),
                other => value.extend(std::iter::once('\\').chain(other)),
            },
            c => value.push(c),
        }
    }
    let (tail, rest) = split_line(chars.as_str());
    if tail.trim().is_empty() || tail.trim().starts_with('#') {
        Ok((value, rest))
    } else {
        Err("text follows the closing quote")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_forms() {
        let text = "# note\nexport A=1\n\tB = two words # why\nC=\"a\\n#\\\"b\" # c\nD='$x\\n'\nE=\nF=a#b=c\nG=\"x\ny\"\nexported= #";
        let pairs: Vec<String> =
            parse(text).unwrap().into_iter().map(|(key, value)| format!("{key}={value}")).collect();
        assert_eq!(pairs, ["A=1", "B=two words", "C=a\n#\"b", "D=$x\\n", "E=", "F=a#b=c", "G=x\ny", "exported="]);
    }

    #[test]
    fn an_error_names_its_line() {
        for text in ["A=1\n\nsecret", "A=1\n\nB=\"open", "A=1\n\nB=“x”", "A=1\n\n1=2", "A=1\n\nB='x'y"] {
            assert_eq!(parse(text).unwrap_err().line, 3, "{text}");
        }
    }
}
