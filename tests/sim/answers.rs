//! A user who reads the inbox and answers later, while the dialog may change. Promise 9 is checked as each key lands.

use ensemble::base::error::{Exit, Result};
use ensemble::base::names::PaneId;
use ensemble::engine::converge::WaitPolicy;
use ensemble::machine::calls::Sight;
use ensemble::model::dialog::form::Stroke;
use ensemble::model::dialog::keyed::Keyed;
use ensemble::model::inbox::Reply;
use ensemble::model::kind::Kind;
use ensemble::model::pane::Depth;
use ensemble::ops::{Quiet, answer, status};

use crate::agent::State;
use crate::calls::computer_of;
use crate::commands::{Command, target};
use crate::manifest::Manifest;
use crate::tasks::sleep;
use crate::world::{World, trace, with};

const ONLY_A_PERSON: &str = "9 only a person answers";

impl World {
    /// An agent asks. Users answer from outside, and perhaps in the pane too.
    pub fn ask_and_answer(&mut self, manifest: &Manifest) {
        let agents = self.agents().filter(|(_, agent)| agent.kind != crate::agent::Kind::Plain && agent.turns > 0);
        let agents: Vec<i32> = agents.map(|(pid, _)| pid).collect();
        let Some(pid) = self.rng.choice(agents) else { return };
        self.open_dialog(pid);
        for _ in 0..self.rng.u8(1..=3) {
            self.run(Command::Answer, manifest, drop);
        }
        for _ in 0..self.rng.u8(..3) {
            let delay = self.delay(400);
            self.after(delay, move |world| world.person_finishes(pid));
        }
    }

    /// The dialogs whose place in the pane's history this task has read.
    pub fn note_dialogs(&mut self, computer: usize, panes: &[(PaneId, Depth)]) {
        for (pane, _) in panes.iter().filter(|(_, depth)| *depth == Depth::Rows) {
            let pid = self.computers[computer].panes.get(pane).map(|pane| pane.pid);
            let dialog = pid.and_then(|pid| Some((pid, self.agent(pid)?.dialog.0)));
            self.task().looks[computer].dialogs.extend(dialog);
        }
    }

    /// The last look that a real computer takes before such a key.
    pub fn shows(&self, pid: i32, sight: &Sight) -> bool {
        let kind = Kind::resolve(&sight.kind.0, sight.kind.1.as_ref()).unwrap();
        let is_dialog =
            self.programs[&pid].agent.as_ref().is_some_and(|agent| matches!(agent.state, State::Dialog { .. }));
        sight.dialog.as_ref().map_or(!is_dialog, |state| kind.dialog_state(&self.screen(pid, Depth::Rows)).1 == *state)
    }

    pub fn strike(&mut self, pid: i32, stroke: &Stroke, keyed: Option<&Keyed>) {
        trace!(self, "types {stroke:?} into {}", self.describe(pid));
        let open =
            self.agent(pid).filter(|agent| matches!(agent.state, State::Dialog { .. })).map(|agent| agent.dialog.0);
        let shown = keyed.and_then(|keyed| self.audit.answers.get(&keyed.by)).copied();
        if open != shown {
            self.breaks(ONLY_A_PERSON, format!("a key for dialog {shown:?} goes into dialog {open:?}"));
        }
        self.audit.answered.extend(open);
        if *stroke == Stroke::key("y") { self.enter(pid) } else { self.escape(pid) }
    }
}

pub fn answer() -> Result<Exit> {
    let Some((_, pass)) = status::look(&target(), status::Detail::States, &mut Quiet)? else { return Ok(Exit::Done) };
    let Some(item) = pass.plan.items.iter().find(|item| item.kind.is_dialog()) else { return Ok(Exit::Done) };
    let observed = &pass.snapshot.agents[item.agent.as_ref().unwrap()];
    let (reply, pause, shown) = with(|world| {
        let shown =
            world.task().looks[computer_of(&observed.host)].dialogs.get(&observed.pane.as_ref().unwrap().pid).copied();
        world.task().answers = shown;
        trace!(world, "is shown dialog {shown:?} as {}", item.id);
        (world.pick(&[Reply::Allow, Reply::Allow, Reply::Deny("not now".into())]), world.delay(500), shown)
    });
    sleep(pause);
    let options = answer::Options { id: &item.id, reply, is_from_user: true, wait_policy: WaitPolicy::Usual };
    let exit = answer::answer(&target(), &options, &mut Quiet)?.exit;
    with(|world| {
        if exit == Exit::Done && !shown.is_some_and(|dialog| world.audit.answered.remove(&dialog)) {
            world.breaks("2 success has evidence", format!("answer exits 0, and has not answered dialog {shown:?}"));
        }
    });
    Ok(exit)
}
