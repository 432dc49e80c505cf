//! The keys at the top of a Markdown file: a task's or a skill's.

use super::diagnostic::Problem;
use super::tree::{Node, Span};
use super::{toml_tree, yaml_tree};

/// A file's front matter, and where its body starts.
pub struct FrontMatter {
    pub keys: Option<Node>,
    pub body: usize,
    pub problems: Vec<Problem>,
}

/// YAML between two lines of `---`, or TOML between two of `+++`. Only empty lines may come before it.
pub fn front_matter(text: &str, file: u32) -> FrontMatter {
    let mut lines = text.split_inclusive('\n').scan(0, |end, line| {
        *end += line.len();
        Some((*end - line.len()..*end, line.trim_end()))
    });
    let (first, opening) = lines.find(|(_, line)| !line.is_empty()).unwrap_or_default();
    let broken = |cause: &str, hint: &str| FrontMatter {
        keys: None,
        body: 0,
        problems: vec![Problem::new(Span::new(file, first.clone()), cause).hint(hint)],
    };
    let closings: &[&str] = match opening {
        "---" => &["---", "..."],
        "+++" => &["+++"],
        // Its keys would pass for text.
        _ if !opening.is_empty() && opening.chars().all(|c| c.is_whitespace() || "-–—".contains(c)) => {
            return broken("this line is not quite the start of front matter", "write exactly ---");
        }
        _ => return FrontMatter { keys: None, body: 0, problems: Vec::new() },
    };
    let Some((last, _)) = lines.find(|(_, line)| closings.contains(line)) else {
        return broken("this front matter never ends", &format!("close it with a line of {opening}"));
    };
    // Empty lines stand for what is before it, so that positions stay those of the file.
    let keys = "\n".repeat(first.end) + &text[first.end..last.start];
    let (keys, problems) = if opening == "+++" { toml_tree::parse(&keys, file) } else { yaml_tree::parse(&keys, file) };
    let at_start = |keys: Node| Node { at: Span::new(file, first.clone()), ..keys };
    FrontMatter { keys: keys.map(at_start), body: last.end, problems }
}
