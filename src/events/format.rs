//! An event in the form that its receiver takes. What an agent said stays text there, and notifies nobody.

use serde_json::{Value, json};
use ureq::http::Uri;

use crate::model::outbox::PendingEvent;
use crate::model::team::webhook::{Format, Topic, Webhook};

pub struct Payload {
    pub body: String,
    pub headers: Vec<(&'static str, String)>,
}

/// `url` is the webhook's, with its variables filled.
pub fn payload(pending: &PendingEvent, url: &Uri) -> Payload {
    let as_json = |body: String| Payload { body, headers: vec![("Content-Type", "application/json".into())] };
    let format = pending.hook.format.unwrap_or_else(|| detect(&pending.hook, url));
    let Ok(mut event @ Value::Object(_)) = serde_json::from_str(&pending.body) else {
        return as_json(pending.body.to_string());
    };
    let text = event["text"].as_str().unwrap_or_default().to_owned();
    match format {
        Format::Json => return as_json(pending.body.to_string()),
        Format::Ntfy => return Payload { body: text, headers: ntfy_headers(pending, url) },
        Format::Slack => {
            escape_for_slack(&mut event);
            event["mrkdwn"] = false.into();
        }
        Format::Discord => {
            // Escapes at most double the 500 characters of `text`, and Discord takes 2,000.
            event["content"] = escape_markdown(&text).into();
            event["allowed_mentions"] = json!({"parse": []});
        }
    }
    as_json(event.to_string())
}

/// Slack and Discord are also known by their paths, which a relay under another name keeps.
fn detect(hook: &Webhook, url: &Uri) -> Format {
    let host = url.host().unwrap_or_default().trim_end_matches('.').to_ascii_lowercase();
    let is_under = |domain: &str| host == domain || host.ends_with(&format!(".{domain}"));
    let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
    let path: Vec<&str> = url.path().split('/').filter(|part| !part.is_empty()).collect();
    let is_discord = is_under("discord.com") || is_under("discordapp.com");
    match path[..] {
        _ if is_under("slack.com") || is_under("slack-gov.com") => Format::Slack,
        ["services", team, bot, _] if team.starts_with('T') && bot.starts_with('B') => Format::Slack,
        ["api", .., "webhooks", _, _, "slack"] => Format::Slack,
        _ if is_discord => Format::Discord,
        ["api", .., "webhooks", id, _] if is_number(id) => Format::Discord,
        // With a template of the user's, ntfy makes the message from the JSON.
        _ if host.starts_with("ntfy.") && !sets(hook, url, &["x-template", "template", "tpl"]) => Format::Ntfy,
        _ => Format::Json,
    }
}

/// Whether the user has given one of ntfy's settings, which has several names, as a header or in the query.
fn sets(hook: &Webhook, url: &Uri, names: &[&str]) -> bool {
    let in_query = url.query().unwrap_or_default().split('&').filter_map(|pair| pair.split('=').next());
    hook.headers.keys().map(String::as_str).chain(in_query).any(|name| names.contains(&&*name.to_ascii_lowercase()))
}

fn ntfy_headers(PendingEvent { hook, topic, .. }: &PendingEvent, url: &Uri) -> Vec<(&'static str, String)> {
    let mut headers = vec![("Content-Type", "text/plain; charset=utf-8".to_owned())];
    if !sets(hook, url, &["x-title", "title", "t"]) {
        headers.push(("Title", format!("ensemble: {}", topic.word())));
    }
    let needs_a_person =
        matches!(topic, Topic::Blocked | Topic::Failed | Topic::Stalled | Topic::Message | Topic::Notice);
    if needs_a_person && !sets(hook, url, &["x-priority", "priority", "prio", "p"]) {
        headers.push(("Priority", "high".into()));
    }
    headers
}

/// Every string, since a Slack workflow can show any field.
fn escape_for_slack(value: &mut Value) {
    match value {
        Value::String(text) => {
            *text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            // Services that copy Slack's format notify on the bare words. A zero-width space prevents that.
            for word in ["channel", "here", "everyone", "all"] {
                *text = text.replace(&format!("@{word}"), &format!("@\u{200b}{word}"));
            }
        }
        Value::Array(items) => items.iter_mut().for_each(escape_for_slack),
        Value::Object(fields) => fields.values_mut().for_each(escape_for_slack),
        _ => {}
    }
}

/// For one line. An address is left as it is, since a backslash would become part of the link.
fn escape_markdown(text: &str) -> String {
    let mut escaped = String::new();
    for word in text.split_inclusive(' ') {
        let is_address = (word.starts_with("https://") || word.starts_with("http://")) && !word.contains(['<', '[']);
        for c in word.chars() {
            if !is_address && "\\*_~`|[<".contains(c) {
                escaped.push('\\');
            }
            escaped.push(c);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_is_known_by_its_address() {
        for (url, format) in [
            ("https://hooks.slack.com/triggers/1/2/x", Format::Slack),
            ("https://relay.test/services/T01/B02/x", Format::Slack),
            ("https://discord.com/api/webhooks/1/x/slack", Format::Slack),
            ("https://canary.discord.com/api/webhooks/1/x?wait=true", Format::Discord),
            ("https://relay.test/api/v10/webhooks/1/x", Format::Discord),
            ("https://ntfy.sh/topic", Format::Ntfy),
            ("https://ntfy.sh/topic?tpl=yes&m=%7B%7B.text%7D%7D", Format::Json),
            ("https://notslack.com/api/webhooks/team/x", Format::Json),
        ] {
            assert_eq!(detect(&Webhook::default(), &url.parse().unwrap()), format, "{url}");
        }
    }

    #[test]
    fn markdown_stays_text_and_an_address_stays_a_link() {
        assert_eq!(escape_markdown("__init__ [a](b) https://x.test/a_b"), r"\_\_init\_\_ \[a](b) https://x.test/a_b");
    }
}
