//! A team whose manifest is edited while its agents get messages. One of them may be on the host.

use super::Team;
use super::mail::Mail;
use super::rig::{Rig, apply, noted};
use crate::support::bot_program;

/// These two are always in the team.
const TALKERS: [&str; 2] = ["lead", "peer"];
const WINDOWS: [&str; 3] =
    ["", "[windows.w]\ncolumns = [['peer'], ['lead']]", "[windows.w]\nrows = [['lead', 'job'], ['worker']]"];
const POLICIES: [&str; 3] = ["never", "on-failure", "always"];

pub struct Edits {
    name: &'static str,
    /// Where `peer` runs.
    host: &'static str,
    /// The manifest is made from these, each from 0 to 2: workers, brief, model, layout and restart policy.
    knobs: [usize; 5],
    mail: Mail,
}

impl Edits {
    pub fn new(name: &'static str, host: &'static str) -> Edits {
        let knobs = if host.is_empty() { [2, 0, 0, 1, 1] } else { [0, 0, 0, 2, 2] };
        Edits { name, host, knobs, mail: Mail::default() }
    }

    fn edit(&mut self, rig: &mut Rig) {
        let knob = rig.random.usize(..self.knobs.len());
        self.knobs[knob] = rig.random.usize(..3);
        if knob == 2 {
            // A new model restarts it.
            rig.hit.insert((self.name, Some("peer".into())));
        }
        rig.write_manifest(self);
        if rig.random.bool() {
            rig.racing.push(rig.world.spawn(&apply(self.name, "--timeout 20s")));
            rig.count("an edit is applied beside other commands", &format!("{} {:?}", self.name, self.knobs));
        } else {
            rig.cut_short(&apply(self.name, ""));
        }
    }
}

impl Team for Edits {
    fn name(&self) -> &'static str {
        self.name
    }

    fn manifest(&self, rig: &Rig) -> String {
        let ([workers, brief, model, layout, policy], host) = (self.knobs, self.host);
        let (bot, sleep) = (noted(&format!("{:?}", bot_program())), noted("'sleep', '9999'"));
        format!(
            "[defaults]\nrestart = '{}'\nstop_timeout = '500ms'\n\
             [agents.lead]\nkind = 'bot'\ncommand = {bot}\nprompt = 'brief {brief}'\n\
             [agents.peer]\nkind = 'bot'\ncommand = {bot}\nargs = ['--model', '{model}']\nhost = '{host}'\n\
             [agents.worker]\nkind = 'bot'\ncommand = {bot}\ncount = {workers}\nprompt = 'work'\nafter = 'job'\n\
             [agents.job]\ncommand = {sleep}\n{}\n{}",
            POLICIES[policy],
            WINDOWS[layout],
            if host.is_empty() { "" } else { &rig.host.table }
        )
    }

    fn work(&mut self, rig: &mut Rig) {
        match TALKERS.get(rig.random.usize(..3)) {
            Some(talker) => self.mail.send(rig, self.name, talker, ""),
            None => self.edit(rig),
        }
    }

    fn check(&mut self, rig: &mut Rig) {
        self.mail.check(rig, self.name, &TALKERS);
        let agents = rig.list(self.name, "status", "agents");
        assert_eq!(agents.iter().filter(|agent| agent["pane"].is_string()).count(), 3 + self.knobs[0], "{agents:#?}");
    }
}
