//! Removes secrets from text.

use super::kind::Pattern;

pub fn without_secrets(text: &str, secrets: &[String]) -> String {
    secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[secret]"))
}

/// For text that leaves the machine: without secrets, nor links to conversations with agents, which may open for anyone.
pub fn redacted(text: &str, secrets: &[String]) -> String {
    const LINK: &str = concat!(
        r"(?i-u:(?:https?://)?(?:www\.)?\b(?:claude\.(?:ai|com)/(?:chat|code|share|project)|(?:chatgpt|chat\.openai)\.com/",
        r"(?:c|g|s|share|codex/tasks)|gemini\.google\.com/(?:u/\d+/)?(?:app|share)|g\.co/gemini/share|",
        r"aistudio\.google\.com/(?:u/\d+/)?(?:app/)?prompts|(?:opencode|opncd)\.ai/(?:s|share))/[\w./?=&%#~+-]*[\w/-])"
    );
    let mut text = without_secrets(text, secrets);
    if text.contains('/') {
        Pattern::new(LINK).matches(&text).into_iter().rev().for_each(|link| text.replace_range(link, "[private link]"));
    }
    text
}

/// The last lines of a screen that are not blank, without the team's secrets, which a dialog or a crash may show.
pub fn quote_screen(screen: &str, secrets: &[String], lines: usize) -> Vec<String> {
    let text = without_secrets(screen, secrets);
    let mut last: Vec<String> = text
        .lines()
        .rev()
        .filter(|line| !line.trim().is_empty())
        .take(lines)
        .map(|line| line.chars().take(400).collect())
        .collect();
    last.reverse();
    last
}
