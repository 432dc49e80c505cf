//! What the engine may assume of a `Machine`. The same clauses run against this computer and the simulator, so that the
//! two cannot drift apart.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ensemble::base::error::Result;
use ensemble::base::names::{AgentName, Token};
use ensemble::engine::Pass;
use ensemble::machine::calls::{Input, Keys, ListProcesses, PlacePanes, SendKeys, Sight, SignalProcesses};
use ensemble::machine::context::TeamContext;
use ensemble::machine::{Alarms, Calls, Machine, Replies, System};
use ensemble::model::dialog::form::Stroke;
use ensemble::model::mark::Mark;
use ensemble::model::process::Ending;
use ensemble::model::snapshot::{Activity, ObservedAgent, OwnPane, Presence, Snapshot};
use ensemble::model::stop::StopSignal;
use ensemble::model::team::Team;
use ensemble::ops::{Quiet, apply};
use ensemble::plan::Intent;
use ensemble::store::TeamDir;

use crate::agent::Kind;
use crate::machine::{SimulatedMachine, team_dir};
use crate::tasks::{Scheduler, Task};
use crate::world::{HERE, World, with};
use crate::{commands, manifest, support};

const AGENTS: &str = "[layout]\nlabels = false\n[windows.main]\nrows = [['victim', 'typist', 'stubborn', 'taken']]\n\
                      [agents.typist]\nkind = 'bot'\n[agents.taken]\nkind = 'bot'\n[agents.victim]\nkind = 'bot'\n";
const TEXT: &str = "words for the contract";
/// Set for the process that runs the clauses against this computer. It has the team's folder.
const FOLDER_VARIABLE: &str = "CONTRACT_TEAM_FOLDER";

#[test]
fn the_simulator_keeps_the_contract() {
    let text = format!("{AGENTS}[agents.stubborn]\ncommand = ['program']\n{}", manifest::kind_table(Kind::Bot));
    let body = move || {
        let (options, loaded) = commands::load(&format!("name = 'app'\ndefaults.args = ['any']\n{text}"));
        apply::apply_loaded(&options, loaded, &mut Quiet).unwrap();
        with(|world| {
            let (pid, _) = world.agents().find(|(_, agent)| &*agent.name == "stubborn").unwrap();
            world.programs.get_mut(&pid).unwrap().ignores_term = true;
        });
        Contract::open(&SimulatedMachine, &team_dir()).check(|pane| {
            with(|world| {
                let own = world.add_program(HERE, None, String::new());
                world.respawn_pane(HERE, pane.id, own, None);
            })
        });
    };
    let (task, limit) = with(|world| {
        *world = World::new(0, false);
        // The clauses stop agents for no cause, and type at will.
        world.audit.is_off = true;
        (world.spawn(Task::default(), body), world.now + 600_000)
    });
    let mut scheduler = Scheduler::default();
    assert!(scheduler.run(limit, |world| world.tasks[task].has_ended));
    scheduler.end_all();
}

/// It starts the team, and runs itself again in that team's cleared environment.
#[test]
fn this_computer_keeps_the_contract() {
    if let Some(folder) = std::env::var_os(FOLDER_VARIABLE) {
        return Contract::open(&System, &TeamDir::at(folder.as_ref())).check(|pane| {
            let respawn = ["respawn-pane", "-k", "-t", &pane.id.to_string(), "sleep 1000"];
            assert!(std::process::Command::new("tmux").args(respawn).status().unwrap().success());
        });
    }
    let world = support::World::new();
    world.manifest(&format!(
        "{AGENTS}[agents.stubborn]\ncommand = \"trap '' TERM; echo deaf; exec sleep 1000\"\nready = 'deaf'\n"
    ));
    world.ok("apply");
    let mut again = world.command(std::env::current_exe().unwrap());
    again.arg("this_computer_keeps_the_contract").env(FOLDER_VARIABLE, world.state().join("teams/app"));
    support::Ran::from(again.output().unwrap()).exits(0).says("1 passed");
}

struct Contract {
    ctx: TeamContext,
    team: Arc<Team>,
}

type Method<C, R> = fn(&(dyn Machine + 'static), &mut TeamContext, &Team, Calls<C>) -> Replies<R>;

impl Contract {
    fn open(machine: &'static dyn Machine, dir: &TeamDir) -> Contract {
        let mut ctx = TeamContext::open(machine, dir).unwrap().unwrap();
        let team = ctx.ledger.generation().unwrap().unwrap().team;
        Contract { ctx, team }
    }

    /// `respawn` is a person who starts a process of their own in a pane.
    fn check(mut self, respawn: impl Fn(&OwnPane)) {
        self.until("the supervisor has ended", |this| !this.ctx.machine.has_supervisor(&this.ctx.dir));
        self.launched_agents_are_marked_and_in_order();
        self.a_lock_has_one_holder();
        self.there_is_one_supervisor_and_a_call_wakes_it();
        self.a_changed_file_ends_a_wait();
        self.keys_for_another_server_are_dropped();
        self.a_paste_needs_the_mark_that_was_seen_and_sets_the_next();
        self.a_key_for_a_dialog_needs_that_dialog();
        self.a_respawned_pane_is_not_ours(respawn);
        self.term_leaves_a_dead_pane_and_ends_a_wait();
        self.only_kill_ends_a_process_that_ignores_term();
        self.a_doomed_pane_is_closed();
    }

    fn launched_agents_are_marked_and_in_order(&mut self) {
        let snapshot = self.observe();
        let order = ["victim", "typist", "stubborn", "taken"].map(|name| self.pane(name).id);
        assert_eq!(snapshot.here.windows.iter().map(|window| &window.panes[..]).collect::<Vec<_>>(), [order]);
        assert_eq!(snapshot.here.session.unwrap().name, "app");
        for observed in snapshot.agents.values() {
            let activity = if observed.kind.is_some() { Activity::Ready } else { Activity::Plain };
            assert_eq!((observed.presence, observed.stale_mark), (Presence::Running(activity), false));
            let process = observed.launch().unwrap().process;
            assert_eq!(self.ctx.machine.live_process(observed.pane.as_ref().unwrap().pid), process);
        }
    }

    fn a_lock_has_one_holder(&self) {
        let dir = &self.ctx.dir;
        let downs = [dir.lock_closing().unwrap().unwrap(), dir.lock_closing().unwrap().unwrap()];
        assert!(dir.is_down_at_work());
        drop(downs);
        assert!(!dir.is_down_at_work());
    }

    fn there_is_one_supervisor_and_a_call_wakes_it(&self) {
        let (machine, dir) = (self.ctx.machine, &self.ctx.dir);
        assert!(!machine.wake_supervisor(dir));
        let claim = machine.claim_supervisor(dir).unwrap();
        assert!(claim.is_some() && machine.claim_supervisor(dir).unwrap().is_none());
        let alarms = Alarms { after: Duration::from_millis(1), claim: claim.as_ref(), ..Alarms::default() };
        assert!(machine.has_supervisor(dir) && machine.wake_supervisor(dir) && machine.wake_supervisor(dir));
        // Calls from before the wait are not lost, and count as one.
        assert_eq!([machine.wait(&alarms), machine.wait(&alarms)], [true, false]);
        drop(claim);
        assert!(!machine.has_supervisor(dir));
    }

    fn a_changed_file_ends_a_wait(&self) {
        let (disk, file) = (self.ctx.dir.disk, self.ctx.dir.path().join("contract"));
        disk.replace(&file, b"same").unwrap();
        let files = [(file.clone(), disk.stamp(&file))];
        disk.replace(&file, b"same").unwrap();
        self.assert_ends_early(Alarms { files: &files, ..Alarms::default() });
    }

    fn keys_for_another_server_are_dropped(&mut self) {
        let input = Input { pane: self.pane("typist"), keys: Keys::Command("stray".into()), mark: None };
        let server = self.observe().here.server.map(|server| server + 1);
        self.call(Machine::send_keys, SendKeys { server, inputs: vec![input], ..SendKeys::default() }).unwrap();
        // The next clause, whose keys would arrive after these, checks this again.
        assert!(!self.screen("typist").contains("stray"));
    }

    fn a_paste_needs_the_mark_that_was_seen_and_sets_the_next(&mut self) {
        let before = self.pane("typist");
        let mark = |enters| Some(Mark { sent: Some((Token::of_parts(&[]), enters)), ..before.mark.clone().unwrap() });
        self.type_into(&before, Keys::Paste(TEXT.into()), mark(0));
        self.type_into(&before, Keys::Paste("stray".into()), mark(0));
        self.type_into(&before, Keys::Enter, mark(1));
        let pasted = self.pane("typist");
        assert_eq!(pasted.mark, mark(0));
        // Keys arrive in order, so any that were not dropped show before these.
        self.type_into(&pasted, Keys::Command(" too".into()), None);
        self.until("the text shows", |this| this.screen("typist").ends_with("too"));
        assert_eq!(self.screen("typist").lines().last(), Some(&*format!("READY> {TEXT} too")));
        self.type_into(&pasted, Keys::Enter, mark(1));
        self.until("it is taken", |this| this.screen("typist").contains("GOT 1"));
        assert_eq!(self.pane("typist").mark, mark(1));
    }

    fn a_key_for_a_dialog_needs_that_dialog(&mut self) {
        let (pane, observed) = (self.pane("typist"), self.agent("typist"));
        let launch = observed.launch().unwrap();
        let (kind, hooks) =
            (("bot".to_owned(), launch.kind_keys.as_deref().cloned()), (launch.id.clone(), observed.signals.hooks));
        let sight = Box::new(Sight { kind, dialog: Some("of another screen".into()), input: String::new(), hooks });
        let mark = Mark { sent: None, ..pane.mark.clone().unwrap() };
        self.type_into(&pane, Keys::Stroke(Stroke::key("y"), sight), Some(mark));
        assert_eq!(self.pane("typist").mark, pane.mark);
    }

    fn a_respawned_pane_is_not_ours(&mut self, respawn: impl Fn(&OwnPane)) {
        let pane = self.pane("taken");
        respawn(&pane);
        assert_eq!(self.agent("taken").presence, Presence::Gone);
        self.type_into(&pane, Keys::Paste(TEXT.into()), pane.mark.clone());
        self.close(&pane);
        let listed = self.ctx.list_panes().unwrap().panes.into_iter().find(|listed| listed.id == pane.id).unwrap();
        assert!(listed.claim.is_none() && !listed.dead && listed.pid != pane.pid);
    }

    fn term_leaves_a_dead_pane_and_ends_a_wait(&mut self) {
        let (pane, process) = (self.pane("victim"), self.agent("victim").launch().unwrap().process.unwrap());
        self.signal("victim", StopSignal::Term);
        self.assert_ends_early(Alarms { processes: vec![process], ..Alarms::default() });
        self.until("it has ended", |this| this.agent("victim").presence == Presence::Ended(Ending::Signal(15)));
        self.until("its pane is dead", |this| {
            this.ctx.list_panes().unwrap().panes.iter().any(|listed| listed.id == pane.id && listed.dead)
        });
        let mark = Mark { sent: Some((Token::of_parts(&[]), 0)), ..pane.mark.clone().unwrap() };
        self.type_into(&pane, Keys::Paste(TEXT.into()), Some(mark));
        assert_eq!(self.pane("victim").mark, pane.mark);
        assert_eq!(self.ctx.machine.live_process(pane.pid), None);
    }

    fn only_kill_ends_a_process_that_ignores_term(&mut self) {
        self.signal("stubborn", StopSignal::Term);
        self.signal("stubborn", StopSignal::Kill);
        self.until("it has ended", |this| !this.agent("stubborn").is_running());
        assert_eq!(self.agent("stubborn").presence, Presence::Ended(Ending::Signal(9)));
    }

    fn a_doomed_pane_is_closed(&mut self) {
        let pane = self.pane("victim");
        self.close(&pane);
        assert_eq!((self.agent("victim").presence, self.ctx.list_panes().unwrap().panes.len()), (Presence::Gone, 3));
    }

    fn observe(&mut self) -> Snapshot {
        Pass::take(&mut self.ctx, self.team.clone(), None, &Intent::default()).unwrap().snapshot
    }

    fn agent(&mut self, name: &str) -> ObservedAgent {
        self.observe().agents.remove(&AgentName::parse(name).unwrap()).unwrap()
    }

    fn pane(&mut self, name: &str) -> OwnPane {
        self.agent(name).pane.unwrap()
    }

    fn screen(&mut self, name: &str) -> String {
        self.agent(name).screen.unwrap().text.trim_end().to_owned()
    }

    fn call<C, R>(&mut self, method: Method<C, R>, call: C) -> Result<R> {
        let calls = BTreeMap::from([(None, (call, Default::default()))]);
        method(self.ctx.machine, &mut self.ctx, &self.team, calls).remove(&None).unwrap().map(|(reply, _)| reply)
    }

    fn type_into(&mut self, pane: &OwnPane, keys: Keys, mark: Option<Mark>) {
        let (server, inputs) = (self.observe().here.server, vec![Input { pane: pane.clone(), keys, mark }]);
        self.call(Machine::send_keys, SendKeys { server, inputs, ..SendKeys::default() }).unwrap();
    }

    fn signal(&mut self, name: &str, signal: StopSignal) {
        let (server, family) = (self.observe().here.server, self.agent(name).family(&self.ctx.info.id).unwrap());
        let root = family.root.unwrap();
        let family =
            self.call(Machine::list_processes, ListProcesses { server, families: vec![family] }).unwrap().remove(0);
        assert_eq!(family.members, [root]);
        let call = SignalProcesses { server, families: vec![(family, signal)], ..SignalProcesses::default() };
        assert_eq!(self.call(Machine::signal, call).unwrap()[0].members, [root]);
    }

    fn close(&mut self, pane: &OwnPane) {
        let call = PlacePanes { tmux_state: self.observe().here, doomed: vec![pane.clone()], ..PlacePanes::default() };
        self.call(Machine::place, call).unwrap();
    }

    fn assert_ends_early(&self, alarms: Alarms<'_>) {
        let (began, after) = (self.ctx.now(), Duration::from_secs(60));
        self.ctx.machine.wait(&Alarms { after, ..alarms });
        assert!(self.ctx.now().since(began) < after);
    }

    #[track_caller]
    fn until(&mut self, what: &str, condition: impl Fn(&mut Contract) -> bool) {
        let deadline = self.ctx.now() + Duration::from_secs(60);
        while !condition(self) {
            assert!(self.ctx.now() < deadline, "gave up waiting until {what}");
            self.ctx.dir.disk.sleep(Duration::from_millis(10));
        }
    }
}
