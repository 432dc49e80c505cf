//! Which launches are planned for an agent that is stopped early, or that runs as a fallback.

use std::sync::Arc;

use super::*;
use crate::base::names::LaunchId;
use crate::model::backlog::ObservedBacklog;
use crate::model::backlog::progress::{Outcome, TaskProgress};
use crate::model::outage::Outage;
use crate::model::record::{Closure, History};
use crate::model::refusal::{Limit, RefusalCause};
use crate::model::snapshot::Activity;
use crate::testing::team;

const NOW: Time = Time(1_000_000);
const WITH_FALLBACK: &str = "roles.spare.kind = 'codex'\n[agents.a]\nkind = 'claude'\nfallback = ['spare']\n";

fn name() -> AgentName {
    AgentName::parse("a").unwrap()
}

fn agent(snapshot: &mut Snapshot) -> &mut ObservedAgent {
    snapshot.agents.get_mut("a").unwrap()
}

#[test]
fn stop_of_an_agent_that_is_not_launched_yet_does_not_launch_it() {
    let team = team("agents.a.command = 'run'");
    let stop = Intent { asked: [(name(), Ask::Stop)].into(), ..Intent::requested() };
    let mut snapshot = Snapshot { stored: Some(Arc::new(team.clone())), ..Snapshot::default() };
    assert!(plan(&team, &snapshot, NOW, &Intent::default()).will_launch(&name()));
    assert!(!plan(&team, &snapshot, NOW, &stop).will_launch(&name()));

    // `stop` stores an empty record, which its kill marks as stopped.
    snapshot.agents.insert(name(), ObservedAgent::new(name(), History::default()));
    let stopping = plan(&team, &snapshot, NOW, &stop);
    assert_eq!(stopping.launches().count(), 0);
    assert_eq!(stopping.due_kills().map(|kill| kill.why.closure()).collect::<Vec<_>>(), [Some(Closure::Stop)]);
    agent(&mut snapshot).history.record.close(Closure::Stop, NOW);
    assert!(!plan(&team, &snapshot, NOW, &Intent::default()).will_launch(&name()));
}

/// The agent is ready as `spare`, and its own account is limited until `reset`.
fn on_fallback(team: &Team, reset: Time) -> Snapshot {
    let mut snapshot = ideal::snapshot(team.with_fallbacks(&[(name(), "spare".into())].into()).unwrap());
    (snapshot.now, snapshot.stored) = (NOW, Some(Arc::new(team.clone())));
    let record = &mut agent(&mut snapshot).history.record;
    record.launch.as_mut().unwrap().fallback = Some("spare".into());
    record.outages.push(Outage {
        account: team.agents["a"].spec.account(),
        model: None,
        cause: RefusalCause::Limit(Limit::default()),
        since: Time(0),
        failures: 1,
        launch: LaunchId::of_parts(&[]),
        recorded_at: None,
        answered_at: None,
        seen_at: Time(0),
        due: reset,
    });
    snapshot
}

fn launch(team: &Team, snapshot: &Snapshot) -> Option<(Cause, Opening)> {
    let plan = plan(team, snapshot, NOW, &Intent::supervisor());
    plan.launches().next().map(|launch| (launch.cause.clone(), launch.opening.clone()))
}

#[test]
fn an_agent_leaves_its_fallback_once_it_is_done_and_at_rest_and_its_limit_is_over() {
    let team = team(&format!("{WITH_FALLBACK}prompt = 'work'"));
    let back = Some((Cause::Fallback(Switch::Back), Opening::Fresh(Fresh::AfterTask)));
    for (reset, is_done, activity, expected) in [
        (NOW, true, Activity::Ready, back),
        (NOW, false, Activity::Ready, None),
        (NOW, true, Activity::Busy, None),
        (Time(NOW.0 + 1), true, Activity::Ready, None),
    ] {
        let mut snapshot = on_fallback(&team, reset);
        let observed = agent(&mut snapshot);
        observed.presence = Presence::Running(activity);
        (observed.mail.done, observed.mail.done_at) = is_done.then_some(((1, false), Time(1))).unzip();
        assert_eq!(launch(&team, &snapshot), expected, "{reset:?} {is_done} {activity:?}");
        assert_eq!(plan(&team, &snapshot, NOW, &Intent::supervisor()).delivers().count(), 0);
    }
}

#[test]
fn a_worker_leaves_its_fallback_only_when_its_task_has_ended() {
    let team =
        team(&format!("{WITH_FALLBACK}worktree = true\n[queue]\nworkers = 'a'\n[[tasks]]\nid = 't'\nprompt = 'p'"));
    let (task, mut snapshot) = (&team.queue.as_ref().unwrap().tasks[0], on_fallback(&team, NOW));
    let launch_id = agent(&mut snapshot).launch().unwrap().id.clone();
    let mut launch_with = |progress: &TaskProgress| {
        let mut backlog = ObservedBacklog::default();
        backlog.record.tasks.insert(task.id.clone(), progress.clone());
        snapshot.backlog = Some(backlog);
        launch(&team, &snapshot)
    };
    let mut progress = TaskProgress::default();
    progress.assign(task, name(), "tip", Time(0));
    progress.awaited_mut().unwrap().note_told(1, launch_id, Time(0));
    assert_eq!(launch_with(&progress), None);
    progress.end(Outcome::Landed, NOW);
    progress.release_worker();
    assert_eq!(launch_with(&progress), Some((Cause::Fallback(Switch::Back), Opening::Fresh(Fresh::TakesOver))));
}
