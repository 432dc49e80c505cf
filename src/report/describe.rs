//! The words for a plan's actions. Text, JSON and Markdown all use these.

use super::content_diffs::ContentDiffs;
use crate::base::diff::diff;
use crate::base::names::{AgentName, split_copy};
use crate::base::text::{list, list_paths, one_line};
use crate::model::pane::Helper;
use crate::model::team::Agent;
use crate::model::team::change::Change;
use crate::model::team::fallback::Fallback;
use crate::model::team::queue::Task;
use crate::ops::apply::Proposal;
use crate::plan::widening::{self, Widening};
use crate::plan::{Action, Cause, Deliver, Fresh, Kill, Launch, Opening, TaskAction, TaskEffect, Wait, Why};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verb {
    Create,
    Deliver,
    Restart,
    Kill,
    Arrange,
    Update,
    Assign,
    Cancel,
}

impl Verb {
    pub fn word(self) -> &'static str {
        ["create", "deliver", "restart", "kill", "arrange", "update", "assign", "cancel"][self as usize]
    }

    pub fn sign(self) -> char {
        ['+', '>', '~', '-', '=', '*', '+', '-'][self as usize]
    }
}

pub struct Row {
    pub verb: Verb,
    /// `agent`, `window`, `key` or `task`, and its name.
    pub subject: (&'static str, String),
    /// The agent that a task's edit goes to.
    pub worker: Option<AgentName>,
    pub reason: String,
    pub changes: Vec<Change>,
    /// A unified diff of the brief, of the task's text, or of the instructions and files that have changed.
    pub diff: Vec<String>,
    /// The diff only adds a first text, which a terminal does not show.
    pub is_first_text: bool,
    /// An earlier agent that has the very same diff.
    pub same_diff_as: Option<String>,
    pub resumes: Option<bool>,
    pub held: bool,
}

impl Row {
    fn new(verb: Verb, subject: (&'static str, impl ToString), reason: String) -> Row {
        let subject = (subject.0, one_line(&subject.1.to_string(), 200));
        Row {
            verb,
            subject,
            worker: None,
            reason,
            changes: Vec::new(),
            diff: Vec::new(),
            is_first_text: false,
            same_diff_as: None,
            resumes: None,
            held: false,
        }
    }
}

/// Whether `scale` has removed this copy: of its own group, or of a server that follows another.
fn is_scaled_down(agent: &AgentName, proposal: &Proposal) -> bool {
    let Proposal { team, overrides, .. } = proposal;
    let is_declared = |group: &str| !team.named(group).is_empty() || team.turned_off.contains_key(group);
    overrides.scale.keys().any(|group| is_copy_or_self(agent, group))
        || (!overrides.scale.is_empty() && split_copy(agent).is_some_and(|(group, _)| is_declared(group)))
}

pub fn rows(proposal: &Proposal) -> Vec<Row> {
    let mut diffs = ContentDiffs::new(proposal);
    let row = |action: &Action| match action {
        Action::Launch(action) => with_content_diff(launch(action, proposal), action.cause == Cause::New, &mut diffs),
        Action::Deliver(action) => deliver(action, proposal),
        Action::Kill(action) => {
            let why = format!("no longer in {}", one_line(&proposal.team.file_name(), 100));
            let is_off = proposal.team.turned_off.keys().any(|group| is_copy_or_self(&action.agent, group));
            let why =
                match (action.why, proposal.team.agents.get(&action.agent).and_then(|agent| agent.follows.as_ref())) {
                    (Why::Phase, Some(traced)) => format!("it closes with {traced}"),
                    (Why::Phase, None) => format!("not in phase {}", list(&proposal.plan.phase)),
                    _ if is_scaled_down(&action.agent, proposal) => "scaled down".to_owned(),
                    _ if is_off => "turned off".to_owned(),
                    _ => why,
                };
            kill(action, &why, proposal.against.is_none())
        }
        Action::Prompt { agent, .. } => {
            Row::new(Verb::Deliver, ("agent", agent), format!("the prompt of phase {}", list(&proposal.plan.phase)))
        }
        Action::Task(action) => task(action),
        Action::Sweep(helper) => sweep(helper),
        Action::Arrange(window) => {
            let reason = window.host.iter().fold(window.shape.to_string(), |shape, host| format!("{shape}; on {host}"));
            Row::new(Verb::Arrange, ("window", &window.name), reason)
        }
        Action::Rename { from, to } => Row::new(Verb::Update, ("agent", to), format!("{from} goes on under this name")),
        Action::Update { agent, change } => {
            let row = match agent {
                Some(agent) => Row::new(Verb::Update, ("agent", agent), change.to_string()),
                None => Row::new(Verb::Update, ("key", &change.key), change.edit.to_string()),
            };
            with_content_diff(Row { changes: vec![change.clone()], ..row }, false, &mut diffs)
        }
    };
    // The first entry is part of bringing the team up, and the plan's note names the phase.
    let moves = proposal.plan.transition.iter().filter(|moved| moved.from.is_some() || !moved.enters);
    moves
        .map(|moved| Row::new(Verb::Update, ("key", "phase"), moved.line()))
        .chain(proposal.plan.actions.iter().map(row))
        .collect()
}

fn with_content_diff(row: Row, is_new: bool, diffs: &mut ContentDiffs<'_>) -> Row {
    let (first, diff) = diffs.of(&row.subject.1, &row.changes, is_new).clone();
    let same_diff_as = (first != row.subject.1 && !diff.is_empty()).then_some(first);
    Row { diff, is_first_text: is_new, same_diff_as, ..row }
}

/// What the plan lets agents do that they could not before. A first start has nothing to compare with.
pub fn widenings(proposal: &Proposal) -> Vec<Widening> {
    let is_edit = proposal.against.is_some() || (proposal.stored.is_some() && !proposal.plan.actions.is_empty());
    if is_edit { widening::widenings(proposal.stored.as_deref(), &proposal.team) } else { Vec::new() }
}

/// The agents of a widening, of which there may be a thousand.
pub fn widened_agents(Widening { agents, .. }: &Widening) -> String {
    match agents.split_at_checked(8) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", list(first), rest.len()),
        _ => list(agents),
    }
}

/// Each step that prepares a worktree: the worktree's name, and what is done.
pub fn worktree_steps(proposal: &Proposal) -> Vec<(&str, String)> {
    let mut lines = Vec::new();
    for steps in &proposal.worktree_steps {
        let name = steps.name.as_str();
        if let Some(branch) = &steps.removed_branch {
            lines
                .push((name, format!("remove an earlier team's branch {branch} and its worktree, which hold no work")));
        }
        if !steps.copies.is_empty() {
            lines.push((name, format!("copy {}", list_paths(&steps.copies))));
        }
        if let Some(setup) = &steps.setup {
            lines.push((name, format!("run its setup, {}", one_line(&setup.to_string(), 400))));
        }
    }
    lines
}

pub fn sweep(helper: &Helper) -> Row {
    Row::new(
        Verb::Kill,
        ("key", "sweep.titles"),
        format!("pane {}, titled {}", helper.pane, one_line(&helper.title, 200)),
    )
}

fn is_copy_or_self(agent: &AgentName, group: &str) -> bool {
    **agent == *group || split_copy(agent).is_some_and(|(own, _)| own == group)
}

fn wait(wait: &Option<Wait>) -> Option<String> {
    match wait.as_ref()? {
        Wait::After(other) => Some(format!("after {other}")),
        Wait::Held(why) => Some(format!("held back without --force, since {why}")),
        Wait::Backoff(_) => Some("after a pause".into()),
        Wait::GaveUp => Some("not done, since it keeps crashing".into()),
        Wait::NextApply | Wait::Preparing | Wait::Stopping | Wait::Others => None,
        Wait::Unreachable => Some("not done, since its host cannot be reached".into()),
    }
}

fn launch(action: &Launch, proposal: &Proposal) -> Row {
    let agent = proposal.team.agents.get(&action.agent);
    let fallback =
        agent.zip(proposal.plan.fallbacks.roles.get(&action.agent)).and_then(|(agent, role)| agent.fallback(role));
    let spec = fallback.map(|fallback| &fallback.spec).or(agent.map(|agent| &agent.spec)).cloned().unwrap_or_default();
    let role = agent.and_then(|agent| agent.role.as_ref());
    let what = match (&spec.kind, &spec.command) {
        (Some(kind), _) => kind.clone(),
        (None, command) => one_line(&command.as_ref().map(ToString::to_string).unwrap_or_default(), 80),
    };
    let what =
        fallback.map(|fallback| &fallback.role).or(role).iter().fold(what, |what, role| format!("{what} as {role}"));
    let base = one_line(proposal.team.worktree.base(), 100);
    let in_worktree = spec.worktree.as_ref().map(|worktree| {
        let branch = proposal.branches.get(worktree).cloned();
        let branch = branch.unwrap_or_else(|| crate::worktree::usual_branch(&proposal.team.name, worktree));
        format!(", in a worktree on {branch} from {base}")
    });
    let location = in_worktree.or(spec.host.as_ref().map(|host| format!(" on {host}")));
    let place = action
        .pane
        .is_none()
        .then(|| format!("{what}, in window {}{}", list(&action.window), location.unwrap_or_default()));
    let changes = match &action.cause {
        Cause::Edited(changes) => {
            let before = proposal.stored.as_ref().and_then(|stored| stored.agents.get(&action.agent));
            let renamed = before.and_then(|before| Change::shown("role", before.role.clone(), role.cloned()));
            renamed.into_iter().chain(changes.iter().cloned()).collect()
        }
        Cause::New => agent.map(first_keys).unwrap_or_default(),
        _ => Vec::new(),
    };
    let cause = match &action.cause {
        Cause::New | Cause::Asked if action.pane.is_none() => None,
        Cause::New | Cause::Asked => Some("as asked".to_owned()),
        Cause::PaneGone => Some("its pane is gone".to_owned()),
        Cause::WorktreeGone => Some("its worktree is gone".to_owned()),
        Cause::Edited(_) if changes.is_empty() => Some("how it is launched has changed".to_owned()),
        Cause::Edited(_) => Some(list(&changes)),
        Cause::Ended(ending) => Some(format!("it {ending}")),
        Cause::Unfinished => Some("an earlier start or stop was cut short".to_owned()),
        Cause::Task => Some("for its next task".to_owned()),
        Cause::Fallback(switch) => Some(match fallback {
            Some(Fallback { role, .. }) => format!("as its fallback {role}, since the role before {}", switch.why()),
            None => "back in its own role".to_owned(),
        }),
        Cause::LimitOver => Some("it waits at a dialog about a limit that is over".to_owned()),
    };
    let opening = match action.opening {
        Opening::Plain => None,
        Opening::Resume(_) => Some("resumes its conversation"),
        Opening::Fresh(Fresh::NoneYet) => Some("fresh"),
        Opening::Fresh(Fresh::Asked) => Some("fresh, as asked"),
        Opening::Fresh(Fresh::Ended) => Some("fresh (--resume goes on with its earlier conversation)"),
        Opening::Fresh(Fresh::Moved) => Some("fresh, since its kind, folder or host changed"),
        Opening::Fresh(Fresh::KindCannotResume) => Some("fresh, since its kind can't go on with a conversation"),
        Opening::Fresh(Fresh::Gone) => Some("fresh, since its conversation is gone"),
        Opening::Fresh(Fresh::TakesOver) => Some("fresh, with a handover"),
        Opening::Fresh(Fresh::AfterTask) => Some("fresh"),
        Opening::Fresh(Fresh::BriefFailed) => Some("fresh, since its first turn failed"),
    };
    let reason: Vec<String> =
        [place, cause, opening.map(str::to_owned), wait(&action.wait)].into_iter().flatten().collect();
    Row {
        changes,
        resumes: opening.map(|_| matches!(action.opening, Opening::Resume(_))),
        held: matches!(action.wait, Some(Wait::Held(_))),
        ..Row::new(
            if action.pane.is_some() { Verb::Restart } else { Verb::Create },
            ("agent", &action.agent),
            reason.join("; "),
        )
    }
}

/// What a new agent is started with.
fn first_keys(Agent { role, spec, conduct, fallbacks, .. }: &Agent) -> Vec<Change> {
    let others = [
        ("trust", conduct.trust.then(|| "true".to_owned())),
        ("role", role.clone()),
        ("reports_to", Some(list(&conduct.reports_to)).filter(|leads| !leads.is_empty())),
        ("budget", conduct.budget.map(|budget| budget.to_string())),
        ("on_limit", conduct.on_limit.map(|on_limit| on_limit.word().to_owned())),
        ("fallback", Some(list(fallbacks.iter().map(|fallback| &fallback.role))).filter(|roles| !roles.is_empty())),
    ];
    let others = others.into_iter().filter_map(|(key, value)| Change::shown(key, None, value));
    spec.changes_from(&Default::default()).into_iter().chain(others).collect()
}

fn deliver(action: &Deliver, proposal: &Proposal) -> Row {
    let brief = |team: &crate::model::team::Team| team.agents.get(&action.agent).and_then(|agent| agent.brief.clone());
    // An agent that starts fresh gets the whole brief, and a reviewer still wants to see what was edited in it.
    let new = brief(&proposal.team).unwrap_or_default();
    let old = action.replaces.clone().or_else(|| brief(proposal.stored.as_ref()?).filter(|old| *old != new));
    let reason = match (&action.replaces, &old) {
        (Some(_), _) => "prompt changed",
        (None, Some(_)) => "its brief, with the prompt changed",
        (None, None) => "its brief",
    };
    let reason = if action.queued { format!("{reason}; queued until it is ready") } else { reason.to_owned() };
    let diff = diff(old.as_deref().unwrap_or_default(), &new);
    Row { diff, is_first_text: old.is_none(), ..Row::new(Verb::Deliver, ("agent", &action.agent), reason) }
}

fn task(TaskAction { task, old, effect, .. }: &TaskAction) -> Row {
    let (id, title) = (&task.id, one_line(&task.title, 100));
    let keys = |task: &Task| {
        [
            ("title", Some(task.title.clone())),
            ("after", (!task.after.is_empty()).then(|| list(&task.after))),
            ("priority", (task.priority != 0).then(|| task.priority.to_string())),
            ("check", task.check.as_ref().map(ToString::to_string)),
            ("expect_changes", (!task.expect_changes).then(|| "false".to_owned())),
        ]
    };
    let earlier = old.as_ref().map(|old| keys(old).map(|(_, value)| value)).unwrap_or_default();
    let pairs = keys(task).into_iter().zip(earlier).skip(usize::from(old.is_none()));
    let changes: Vec<Change> = pairs.filter_map(|((key, new), old)| Change::shown(key, old, new)).collect();
    let shown = changes.iter().map(|change| if old.is_some() { change.to_string() } else { change.as_new() });
    let details = one_line(&shown.fold(String::new(), |all, change| all + "; " + &change), 1000);
    let (verb, reason) = match effect {
        TaskEffect::Assign if old.is_some() => (Verb::Assign, format!("{title}; edited{details}")),
        TaskEffect::Assign => (Verb::Assign, format!("{title}{details}")),
        TaskEffect::Deliver(worker) => (Verb::Deliver, format!("edited, which {worker} is told{details}")),
        TaskEffect::Note(state) if state.is_in_work() => (Verb::Update, format!("edited while in work{details}")),
        TaskEffect::Note(state) => (
            Verb::Update,
            format!("edited; it stays {}, and is not run again; `ensemble tasks retry {id}` does that", state.word()),
        ),
        TaskEffect::Cancel => {
            return Row::new(Verb::Cancel, ("task", id), "it is removed; any branch of it stays".into());
        }
        TaskEffect::Forget => return Row::new(Verb::Update, ("task", id), "it is removed, and stays landed".into()),
    };
    Row {
        worker: if let TaskEffect::Deliver(worker) = effect { Some(worker.clone()) } else { None },
        changes,
        diff: diff(old.as_ref().map_or("", |old| &old.prompt), &task.prompt),
        is_first_text: old.is_none(),
        ..Row::new(verb, ("task", id), reason)
    }
}

pub fn kill(action: &Kill, why: &str, show_pane: bool) -> Row {
    let why = match action.why {
        Why::Undeclared | Why::Phase => why,
        Why::Stop => "it is to be stopped",
        Why::Double => "a second pane of this agent",
    };
    let pane = action.pane.map_or("it has no pane".to_owned(), |pane| {
        action.location.iter().fold(format!("pane {pane}"), |pane, host| format!("{pane} on {host}"))
    });
    let reason: Vec<String> =
        [Some(why.to_owned()), Some(pane).filter(|_| show_pane), wait(&action.wait)].into_iter().flatten().collect();
    Row {
        held: action.wait.as_ref().is_some_and(|wait| !wait.is_under_way()),
        ..Row::new(Verb::Kill, ("agent", &action.agent), reason.join("; "))
    }
}
