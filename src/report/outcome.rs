//! How a run went: a line for each agent, and for those in trouble their screen and what to do next.

use anstyle::Style;

use super::{BOLD, GREEN, GREY, PLAIN, RED, YELLOW, aligned, paint, wire};
use crate::base::error::Exit;
use crate::base::text::one_line;
use crate::engine::converge::Outcome;
use crate::machine::context::TeamContext;
use crate::model::inbox::ItemType;
use crate::model::message::LONGEST_LINE;
use crate::model::pause::Pause;
use crate::model::secrets::Redacted;
use crate::ops::status::hook_refusal;
use crate::plan::Hold;
use crate::plan::messages::{MessageStatus, Queue};
use crate::plan::verdict::{Finding, Standing, Verdict};

const SCREEN_LINES: usize = 15;

pub fn words(finding: &Finding) -> String {
    match finding {
        Finding::Running => "running".into(),
        Finding::Ready => "ready".into(),
        Finding::Briefed => "has its brief".into(),
        Finding::Unanswered | Finding::AwaitsAnswer => "brief taken, no answer yet".into(),
        Finding::CutShort => "its last turn was cut short, and it waits".into(),
        Finding::Finished(ending) => format!("finished: it {ending}"),
        Finding::Stopped => "stopped".into(),
        Finding::CrashLoop => "failed: it keeps crashing, and is not restarted again".into(),
        Finding::Starting => "starting, not ready yet".into(),
        Finding::Stopping => "stopping".into(),
        Finding::BetweenTasks => "starting anew for its next task".into(),
        Finding::After(other, Standing::Failed) => format!("not started: it comes after {other}, which failed"),
        Finding::After(other, _) => format!("waits for {other}"),
        Finding::QueuedBehindTurn => "its brief is queued until its turn ends".into(),
        Finding::Sending => "sending its brief".into(),
        Finding::AwaitsEvidence => "brief submitted, no evidence yet".into(),
        Finding::Hindered(hold) => format!("blocked: {hold}"),
        Finding::Paused(pause) => format!("waits, since {pause}"),
        Finding::InputOff => "blocked: input to its pane is turned off".into(),
        Finding::Held(hold) => format!("held back: {hold}"),
        Finding::Uncertain => "uncertain: its brief was sent, but there is no evidence that it was taken".into(),
        Finding::Superseded => "another command has started or stopped it meanwhile".into(),
        Finding::LeftToApply => "differs from the stored team".into(),
        Finding::Unreachable => "unknown: its host cannot be reached".into(),
        Finding::Died { ending: None, .. } => "failed: its pane was closed".into(),
        Finding::Died { ending: Some(ending), was_ready: true } => format!("failed: it {ending}"),
        Finding::Died { ending: Some(ending), .. } => format!("failed: it {ending} before it was ready"),
        Finding::Refused(Some(refusal)) if refusal.is_login() => "failed: its login or key is refused".into(),
        Finding::Refused(_) => "failed: its model refused the brief".into(),
        Finding::RefusedByHook(reason) => format!("failed: {}", hook_refusal(reason)),
        Finding::LineTooLong => "failed: its terminal reads whole lines, and would cut a long line of its brief".into(),
        Finding::TakenBack => "failed: an interrupt took its brief back before any answer".into(),
        Finding::ActionFailed(cause) => format!("failed: {cause}"),
        Finding::Message(status) => status.to_string(),
    }
}

/// The same, with the size of the agent's pane where that may be the cause.
pub fn explained(Verdict { agent, finding }: &Verdict, outcome: &Outcome) -> String {
    let is_unproven = matches!(finding.standing(), Standing::Pending | Standing::Stuck)
        || *finding == Finding::Message(MessageStatus::Queued(Queue::NotReady));
    match outcome.last.snapshot.agents.get(agent).and_then(|observed| observed.squeeze) {
        Some(squeeze) if is_unproven => format!("{}; {squeeze}", words(finding)),
        _ => words(finding),
    }
}

pub fn sign(finding: &Finding) -> (Style, &'static str) {
    match finding.standing() {
        _ if *finding == Finding::CutShort => (YELLOW, "!"),
        Standing::Proven => (GREEN, "✓"),
        Standing::Pending => (GREY, "·"),
        Standing::Stuck => (YELLOW, "!"),
        Standing::Failed => (RED, "✗"),
    }
}

fn next_step(Verdict { agent, finding }: &Verdict, outcome: &Outcome) -> Option<String> {
    let team = &outcome.last.team.name;
    let own = outcome.last.plan.items.iter().filter(|item| item.agent.as_ref() == Some(agent));
    let item = own.filter(|item| item.kind != ItemType::Message).min_by_key(|item| !item.kind.is_dialog());
    let answer =
        |how: &str| item.map_or("`ensemble answer`".to_owned(), |item| format!("`ensemble answer {}{how}`", item.id));
    let cancel = outcome.message.map(|id| format!("; `ensemble send --cancel {id}` withdraws it")).unwrap_or_default();
    let command = |verb: &str| format!("`ensemble {verb} {agent} --team {team}`");
    let spent = || outcome.last.snapshot.budgets.iter().find(|budget| budget.stops(agent));
    let (attach, redeliver) = (command("attach"), command("redeliver"));
    Some(match finding {
        Finding::Finished(_) | Finding::Stopped | Finding::CrashLoop => format!("{} runs it again", command("start")),
        Finding::Starting => format!(
            "look with {attach}; if it is only slow, apply again or raise --timeout; if it is up, check its `ready` regex"
        ),
        Finding::QueuedBehindTurn | Finding::Sending => {
            "the supervisor sends it when it can; apply again to wait for that".into()
        }
        Finding::Hindered(Hold::Draft) => format!("send or clear the draft ({attach}); a queued brief then follows"),
        Finding::Hindered(Hold::Question | Hold::Turn) => {
            format!(
                "see `ensemble inbox`, and reply with {} or in its pane ({attach}); a queued brief then follows",
                answer(" …")
            )
        }
        Finding::CutShort => format!("{} tells it to go on", answer(" --choice 1")),
        Finding::Message(MessageStatus::Held(Hold::Question)) => format!(
            "a message is no answer: see `ensemble inbox`, and reply with {}. The message is stored and then follows as a prompt{cancel}",
            answer(" …")
        ),
        Finding::Hindered(Hold::Suspended) => format!("close its editor, or run `fg` in its shell ({attach})"),
        Finding::RefusedByHook(_) => "no turn ran for it; change the text or the hook, and send it again".into(),
        Finding::InputOff => "turn it on with tmux's `select-pane -e`, then apply again".into(),
        Finding::Held(_) => {
            "run the command again when it is free, pass --timeout to wait for that, or --force to end it now".into()
        }
        Finding::Uncertain | Finding::AwaitsEvidence => {
            format!("look with {attach}; if it does not have the brief, {redeliver} sends it again")
        }
        Finding::TakenBack => format!("{redeliver} sends it again"),
        Finding::LineTooLong => "break the brief into lines of under 1,000 bytes, then apply again".into(),
        Finding::Hindered(Hold::Unreadable) => {
            format!("look with {attach}; a dialog may be open, or the pane too small for its input box")
        }
        Finding::Unreachable => "nothing is done to it meanwhile; run the command again when its host is back".into(),
        Finding::Superseded => {
            "`ensemble status` shows how it stands; run the command again if it is still wanted".into()
        }
        Finding::LeftToApply => "run `ensemble apply`".into(),
        Finding::Paused(Pause::Budget(_)) => one_line(&spent()?.line(), 600),
        Finding::Paused(Pause::Limit { .. }) => format!(
            "nothing is lost; see `ensemble inbox`. If the limit is over sooner, {} tries at once",
            answer(" --choice 1")
        ),
        Finding::Message(MessageStatus::Queued(Queue::Paused(Pause::Budget(_)))) => format!(
            "{}. The message is stored and then follows, so don't send it again{cancel}",
            one_line(&spent()?.line(), 600)
        ),
        Finding::Died { .. } | Finding::ActionFailed(_) => "mend the cause, then run the command again".into(),
        Finding::Refused(_) => format!(
            "mend the key under `env` or `env_file` and apply again; or log in there ({attach}), then {redeliver}"
        ),
        Finding::Message(MessageStatus::Held(_) | MessageStatus::InputOff) => {
            format!("see to it with {attach}; the message is stored and then follows, so don't send it again{cancel}")
        }
        Finding::Message(MessageStatus::Uncertain) => {
            format!("look with {attach}; if it does not have the message, send it again")
        }
        Finding::Message(MessageStatus::Failed) if item.is_some_and(|item| item.kind == ItemType::Failed) => {
            "`ensemble inbox` has the cause; mend that, and send it again".into()
        }
        Finding::Message(MessageStatus::Failed) => format!(
            "look with {attach}, and send it again; for a terminal in line mode, in lines of under {LONGEST_LINE} bytes"
        ),
        _ => return None,
    })
}

struct Entry<'a> {
    verdict: &'a Verdict,
    detail: String,
    screen: Vec<Redacted>,
    next: Option<String>,
}

fn entries<'a>(outcome: &'a Outcome, ctx: &TeamContext) -> Vec<Entry<'a>> {
    let secrets = std::cell::LazyCell::new(|| ctx.dir.secrets());
    let entry = |verdict: &'a Verdict| {
        let is_trouble = verdict.finding.exit() != Exit::Done
            && !matches!(
                verdict.finding,
                Finding::After(..)
                    | Finding::ActionFailed(_)
                    | Finding::Paused(Pause::Budget(_))
                    | Finding::Message(MessageStatus::Queued(_))
            );
        let screen = outcome
            .last
            .snapshot
            .agents
            .get(&verdict.agent)
            .and_then(|observed| observed.screen.as_ref())
            .filter(|_| is_trouble);
        let screen = screen.map(|screen| secrets.redact_screen(&screen.text).last_lines(SCREEN_LINES));
        Entry {
            verdict,
            detail: explained(verdict, outcome),
            screen: screen.unwrap_or_default(),
            next: next_step(verdict, outcome),
        }
    };
    let is_known = |verdict: &&Verdict| {
        outcome.waited
            || matches!(
                verdict.finding,
                Finding::Held(_) | Finding::ActionFailed(_) | Finding::Finished(_) | Finding::Unreachable
            )
    };
    outcome.last.verdicts.iter().filter(is_known).map(entry).collect()
}

pub fn line_cells(verdict: &Verdict) -> Vec<super::Cell> {
    cells(verdict, &words(&verdict.finding))
}

fn cells(verdict: &Verdict, detail: &str) -> Vec<super::Cell> {
    let (style, sign) = sign(&verdict.finding);
    vec![(style, sign.to_owned()), (BOLD, verdict.agent.to_string()), (PLAIN, one_line(detail, 400))]
}

/// The results, for standard output, and the failures, for standard error. `brief` leaves out the agents that are fine.
pub fn text(outcome: &Outcome, ctx: &TeamContext, brief: bool) -> (Vec<String>, Vec<String>) {
    let entries = entries(outcome, ctx);
    let (mut results, mut troubles) = (Vec::new(), Vec::new());
    for (entry, line) in entries
        .iter()
        .zip(aligned(&entries.iter().map(|entry| cells(entry.verdict, &entry.detail)).collect::<Vec<_>>()))
    {
        let into = if entry.verdict.finding.exit() == Exit::Done { &mut results } else { &mut troubles };
        if !brief || !matches!(entry.verdict.finding, Finding::Running | Finding::Ready | Finding::Briefed) {
            into.push(format!("  {line}"));
            into.extend(entry.screen.iter().map(|line| format!("       {} {line}", paint(GREY, "│"))));
            into.extend(entry.next.iter().map(|next| format!("       {} {next}", paint(BOLD, "next:"))));
        }
    }
    for fault in &outcome.faults {
        troubles.push(format!("  {} {}", paint(YELLOW, "!"), one_line(&fault.message, 500)));
        troubles
            .extend(fault.hints.iter().map(|hint| format!("       {} {}", paint(BOLD, "next:"), one_line(hint, 500))));
    }
    (results, troubles)
}

pub fn wire<T>(planned: T, outcome: &Outcome, ctx: &TeamContext) -> wire::Outcome<T> {
    let agent = |Entry { verdict, detail, screen, next }: Entry<'_>| {
        let result = match verdict.finding.exit() {
            Exit::Done => "proven",
            Exit::Failed => "failed",
            _ => "unproven",
        };
        wire::Verdict { name: verdict.agent.to_string(), result, detail, screen, next }
    };
    wire::Outcome {
        planned,
        unreachable: outcome.faults.iter().map(|fault| fault.message.clone()).collect(),
        exit: outcome.exit().code(),
        waited: outcome.waited,
        session: outcome.last.snapshot.here.session.as_ref().map(|session| session.name.clone()),
        agents: entries(outcome, ctx).into_iter().map(agent).collect(),
    }
}
