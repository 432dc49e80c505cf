//! Cuts a shell line into commands and words, and keeps how each was typed. shlex can't tell `'$HOME'` from `$HOME`.

/// One command of a line such as `a && b; c`.
pub struct Command<'a> {
    pub words: Vec<Word<'a>>,
    /// Whether `&&` follows it.
    pub guards_next: bool,
}

pub struct Word<'a> {
    pub typed: &'a str,
    /// What the program gets. `None` if only a shell can tell, as for `$HOME`, `~` or `*.rs`.
    pub value: Option<String>,
}

impl Word<'_> {
    pub fn is(&self, text: &str) -> bool {
        self.value.as_deref() == Some(text)
    }

    /// Whether it holds a pipe, a redirection, a subshell or the like.
    pub fn is_operator(&self) -> bool {
        scan(self.typed).any(|(_, c, quoting)| quoting == Quoting::Bare && "|&<>()".contains(c))
    }
}

impl Command<'_> {
    pub fn typed(&self) -> String {
        self.words.iter().map(|word| word.typed).collect::<Vec<_>>().join(" ")
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    Bare,
    /// In double quotes, backquotes or `$( )`.
    Expanded,
    /// In single quotes, or after a backslash.
    Quoted,
}

/// Each character with its offset and its quoting.
fn scan(text: &str) -> impl Iterator<Item = (usize, char, Quoting)> {
    let (mut closers, mut is_escaped, mut previous) = (Vec::new(), false, ' ');
    text.char_indices().map(move |(at, c)| {
        let open = closers.last().copied();
        let follows_dollar = std::mem::replace(&mut previous, c) == '$';
        if std::mem::take(&mut is_escaped) || (open == Some('\'') && c != '\'') {
            return (at, c, Quoting::Quoted);
        }
        match c {
            '\\' => is_escaped = true,
            _ if open == Some(c) => _ = closers.pop(),
            '\'' if open == Some('"') => {}
            '\'' | '"' | '`' => closers.push(c),
            '(' if follows_dollar => closers.push(')'),
            _ => {}
        }
        (at, c, if open.is_none() && closers.is_empty() { Quoting::Bare } else { Quoting::Expanded })
    })
}

fn word(typed: &str) -> Word<'_> {
    let is_expanded = |(at, c, quoting): (usize, char, Quoting)| match quoting {
        Quoting::Bare => "$*?[{|&<>()".contains(c) || (c == '~' && (at == 0 || typed[..at].ends_with(['=', ':']))),
        Quoting::Expanded => "$`".contains(c),
        Quoting::Quoted => false,
    };
    let words = shlex::split(typed).filter(|_| !scan(typed).any(is_expanded));
    Word { typed, value: words.and_then(|words| words.into_iter().next()) }
}

pub fn commands(line: &str) -> Vec<Command<'_>> {
    let (mut commands, mut words, mut rest) = (Vec::new(), Vec::new(), line);
    loop {
        rest = rest.trim_start_matches([' ', '\t']);
        if let Some(next_line) = rest.strip_prefix("\\\n") {
            rest = next_line;
            continue;
        } else if rest.starts_with('#') {
            rest = rest.trim_start_matches(|c| c != '\n');
        }
        let ends_word = |&(at, c, quoting): &(usize, char, Quoting)| {
            quoting == Quoting::Bare && (" \t\n;".contains(c) || rest[at..].starts_with("&&"))
        };
        let (typed, after) = rest.split_at(scan(rest).find(ends_word).map_or(rest.len(), |(at, ..)| at));
        if !typed.is_empty() {
            words.push(word(typed));
            rest = after;
            continue;
        }
        let guards_next = rest.starts_with("&&");
        if !words.is_empty() {
            commands.push(Command { words: std::mem::take(&mut words), guards_next });
        }
        let Some(after) = rest.get(if guards_next { 2 } else { 1 }..) else { return commands };
        rest = after;
    }
}
