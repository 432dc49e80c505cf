//! The team of a night. Every agent has a transcript, and its argument names its account.

use std::fmt::Write;

use crate::agent::Kind;
use crate::backlog::manifest as queue;
use crate::manifest::{Manifest, kind_table};
use crate::world::World;

pub const ACCOUNTS: [&str; 3] = ["profile-one", "profile-two", "profile-spare"];
/// It never meets a limit.
pub const NEW_ACCOUNT: &str = "profile-new";
pub const HOUR: i64 = 3_600_000;
/// Far longer than any turn, and far shorter than a limit.
const TIMEOUT: i64 = 300_000;

#[derive(Clone)]
pub struct Settings {
    /// Each with its account, and whether it is on the host.
    pub agents: Vec<(&'static str, &'static str, bool)>,
    /// Without any, the team has no queue.
    pub tasks: Vec<String>,
    pub has_phase: bool,
    pub waits: bool,
    pub has_fallback: bool,
    pub budget: Option<u64>,
    /// The budget is for a sliding hour.
    pub has_window: bool,
}

impl Settings {
    pub fn random(world: &mut World) -> Settings {
        let (has_queue, may_use_host) = (world.rng.bool(), world.one_in(3));
        let names = &["ann", "bob", "cy"][..world.rng.usize(1..=3)];
        let agent = |name: &&'static str| {
            (
                *name,
                world.pick(&[ACCOUNTS[0], ACCOUNTS[0], ACCOUNTS[1]]),
                !has_queue && may_use_host && world.rng.bool(),
            )
        };
        let agents = names.iter().map(agent).collect();
        if has_queue {
            world.backlog.settings = Some(queue::Settings { attempts: 1, timeout: TIMEOUT, ..Default::default() });
            world.commit_on_base(false);
        }
        let tasks = if has_queue { world.rng.u8(3..=9) } else { 0 };
        let has_phase = !has_queue && world.one_in(3);
        Settings {
            agents,
            tasks: (0..tasks).map(|_| world.new_task(None)).collect(),
            has_phase,
            waits: has_queue || has_phase || !world.one_in(3),
            has_fallback: world.one_in(3),
            budget: world.one_in(3).then(|| world.rng.u64(200..2000)),
            has_window: world.rng.bool(),
        }
    }

    pub fn manifest(&self) -> Manifest {
        let names: Vec<&str> = self.agents.iter().map(|(name, ..)| *name).collect();
        let (has_queue, timeout) = (!self.tasks.is_empty(), format!("timeout = '{}s'", TIMEOUT / 1000));
        let mut text = format!("name = 'app'\n[layout]\nlabels = false\n{}", kind_table(Kind::Claude));
        let mut add = |is_there: bool, lines: String| text.extend(is_there.then(|| lines + "\n"));
        add(true, format!("[defaults]\nkind = 'claude'\nworktree = {has_queue}"));
        add(!has_queue && self.waits, "on_limit = 'wait'".into());
        add(self.has_fallback, format!("fallback = ['spare']\n[roles.spare]\nargs = ['{}']", ACCOUNTS[2]));
        add(self.agents.iter().any(|(.., is_on_host)| *is_on_host), "[hosts.far]\nssh = 'far'".into());
        add(self.budget.is_some(), format!("[budget]\ntokens = {}", self.budget.unwrap_or(0)));
        add(self.budget.is_some() && self.has_window, "per = '1h'".into());
        for (index, (name, account, is_on_host)) in self.agents.iter().enumerate() {
            add(true, format!("[agents.{name}]\nargs = ['{account}']"));
            add(!has_queue, format!("prompt = 'brief-{index}'"));
            add(*is_on_host, "host = 'far'".into());
        }
        add(self.has_phase, format!("[[phases]]\nname = 'only'\nagents = {names:?}\n{timeout}"));
        add(has_queue, format!("[queue]\nworkers = {names:?}\nattempts = 1\n{timeout}"));
        for id in &self.tasks {
            writeln!(text, "[[tasks]]\nid = '{id}'\nprompt = 'Do it.'").unwrap();
        }
        Manifest::of_text(text)
    }
}
