//! The fronts for `send`, `done` and `feed`.

use std::io::Read;

use serde_json::json;

use super::apply::show_outcome;
use super::args;
use super::console::{Console, eprint, print, print_json, print_json_line, try_print};
use crate::base::error::{Context, Error, Exit, Result};
use crate::engine::converge::Listener;
use crate::model::message::{MAX_MESSAGE, Manner, USER};
use crate::model::team_info::TeamInfo;
use crate::ops::messages::feed::{Feed, Item};
use crate::ops::messages::{cancel, reply, send};
use crate::ops::select::Target;
use crate::report::{BOLD, GREY, JSON_FORMAT, feed, paint};
use crate::store::{TeamDir, TeamInfoFile};

pub fn text_of(given: &str) -> Result<String> {
    if given != "-" {
        return Ok(given.to_owned());
    }
    let mut bytes = Vec::new();
    std::io::stdin().take(MAX_MESSAGE as u64 + 3).read_to_end(&mut bytes).context(|| "read standard input".into())?;
    if bytes.len() > MAX_MESSAGE + 2 {
        return Err(send::too_long());
    }
    let text = String::from_utf8(bytes)
        .map_err(|_| Error::usage("standard input is not UTF-8 text").hint("convert it, or send the file's path"))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
    Ok(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text).to_owned())
}

pub fn send(target: &Target, args: &args::Send, console: &mut Console) -> Result<Exit> {
    if let Some(id) = args.cancel {
        return withdraw(target, id, console);
    }
    let to = args.to.as_deref().unwrap_or_default();
    if args.reply && to == USER {
        return Err(Error::usage("--reply waits for an agent's answer").hint("the user's answer comes as a new prompt"));
    }
    if args.reply {
        TeamInfo::read(&TeamDir::of(&target.name)?)?.map(TeamInfo::refuse_on_host).transpose()?;
    }
    let wait_policy = args::wait_policy(args.no_wait, args.timeout);
    let words = args.more.after(args.command.iter().chain(&args.text));
    let (manner, text) = match args.command {
        Some(_) => (Manner::Command, words.trim().to_owned()),
        None if args.interrupt => (Manner::Interrupt, text_of(&words)?),
        None => (Manner::Plain, text_of(&words)?),
    };
    let options = send::Options { to, text: &text, manner, key: args.id.as_deref(), wait_policy, is_from_user: false };
    let started = std::time::Instant::now();
    let sent = send::send(target, &options, &mut console.warnings_only())?;
    let mut document = json!(feed::sent_wire(&sent));
    let mut answered = Ok(());
    if args.reply && sent.exit() == Exit::Done {
        let (mut replies, timeout) = (Vec::new(), args.timeout.unwrap_or(reply::USUAL_WAIT));
        answered =
            reply::replies(target, &sent, started, timeout, &mut |name, text| match sent.message.recipients.len() {
                _ if console.json => replies.push(json!({"from": name, "text": text})),
                1 => print(feed::clean(&text)),
                _ => print(format!("{}:\n{}\n", paint(BOLD, name), feed::clean(&text))),
            });
        document["replies"] = replies.into();
    } else if !console.json {
        print(feed::stored_line(&sent));
        sent.outcome.iter().for_each(|outcome| show_outcome(outcome, &sent.ctx, false, || json!({}), console));
    }
    if console.json {
        print_json(&document);
    }
    answered.map(|()| sent.exit())
}

fn withdraw(target: &Target, id: i64, console: &mut Console) -> Result<Exit> {
    let message = cancel::cancel_as_caller(target, id, console)?;
    let has_missed = message.withdrawn.len() < message.recipients.len();
    if console.json {
        let mut document = json!(feed::wire(&message));
        (document["format"], document["team"]) = (JSON_FORMAT.into(), json!(target.name));
        print_json(&document);
    } else if has_missed {
        print(format!("Message {id} is withdrawn only in part: {}.", feed::deliveries(&message)));
    } else {
        print(format!("Message {id} to {} is withdrawn.", message.to));
    }
    Ok(if has_missed { Exit::Unproven } else { Exit::Done })
}

pub fn done(target: &Target, text: &str, fail: bool, console: &mut Console) -> Result<Exit> {
    let message = send::done(target, &text_of(text)?, fail, console)?;
    if console.json {
        print_json(
            &json!({"format": JSON_FORMAT, "team": target.name, "id": message.id, "agent": message.from, "fail": fail}),
        );
    } else {
        print(format!("{}.", feed::heading(&message).1));
    }
    Ok(Exit::Done)
}

/// A line or a few for an item.
pub fn feed_lines(item: &Item<'_>) -> String {
    match item {
        Item::New(message) => feed::text(message),
        Item::Settled(message) => format!("{}  {}", paint(GREY, format!("#{}", message.id)), feed::deliveries(message)),
    }
}

pub fn feed(target: &Target, since: i64, tail: Option<u32>, follow: bool, console: &mut Console) -> Result<Exit> {
    let mut feed = Feed::open(target, since)?;
    if let Some(count) = tail {
        feed.keep_last(count)?;
    }
    // A reader that has gone, such as `head`, ends the following.
    let mut show = |item: Item<'_>| match item {
        Item::New(message) if console.json => print_json_line(&feed::wire(message)),
        // In JSON each message has one line only.
        Item::Settled(_) if console.json => true,
        item => try_print(feed_lines(&item)),
    };
    if follow {
        feed.follow(target, &mut show)?;
    } else {
        feed.read(&mut show)?;
        feed.revive(target);
        if feed.since == 0 && !console.json {
            eprint(format!("Team {} has no messages.", target.name));
        }
    }
    if let Some(warning) = feed.take_warning() {
        console.warn(&warning);
    }
    Ok(Exit::Done)
}
