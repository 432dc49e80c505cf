//! The panes that no table under `[agents]` declares: the monitor's, and one for each `trace`.
//!
//! Each is added as a plain process, so that it is started, placed, verified and closed like any other.

use std::collections::BTreeMap;
use std::path::Path;

use super::Resolver;
use super::roster::Roster;
use crate::base::names::AgentName;
use crate::base::shell;
use crate::manifest::diagnostic::Problem;
use crate::manifest::tree::Span;
use crate::model::kind::Pattern;
use crate::model::team::spec::{Command, Spec};
use crate::model::team::{Agent, Conduct};

impl Resolver<'_> {
    /// Adds the monitor's pane if `[layout]` asks for it, and returns its name.
    pub fn monitor(&mut self, roster: &mut Roster) -> Option<AgentName> {
        let name = AgentName::parse("monitor")?;
        let is_on = self.raw.layout.as_ref()?.monitor?;
        if !is_on {
            // With `monitor = false`, a window may still list it.
            roster.groups.entry(name.to_string()).or_default();
            return None;
        } else if roster.groups.keys().any(|group| group.eq_ignore_ascii_case(&name)) {
            let problem = Problem::new(
                self.tree.get_or_self("layout").get_or_self("monitor").key_at,
                "the monitor's pane is named `monitor`, and so is an agent",
            );
            self.report(problem.hint("rename the agent"));
            return None;
        }
        let spec =
            Spec { command: Some(Command::Direct(vec!["ensemble".into(), "monitor".into()])), ..Spec::default() };
        let conduct = Conduct { ready: Some(Pattern::new(crate::model::team::MONITOR_READY)), ..Conduct::default() };
        self.team.agents.insert(name.clone(), Agent { is_monitor: true, ..Agent::added(spec, conduct) });
        roster.groups.insert(name.to_string(), vec![name.clone()]);
        Some(name)
    }

    /// Adds the pane that follows `file` beside the agent `of`.
    pub fn trace(
        &mut self,
        of: &AgentName,
        file: &str,
        at: Span,
        roster: &Roster,
        env: &mut BTreeMap<AgentName, BTreeMap<String, String>>,
    ) {
        let is_free = |name: &AgentName| !roster.groups.contains_key(&**name) && !roster.group_of.contains_key(name);
        let name = match AgentName::parse(&format!("{of}-trace")) {
            Some(name) if is_free(&name) && !file.is_empty() => name,
            _ => {
                let message = format!("`trace` needs a file, and the name {of}-trace for its pane");
                return self.report(Problem::new(at, message));
            }
        };
        let file = file
            .strip_prefix("~/")
            .map_or_else(|| shell::quote(Path::new(".").join(file)), |rest| format!("~/{}", shell::quote(rest)));
        let spec = Spec {
            command: Some(Command::Shell(format!("exec tail -n 100 -F {file}"))),
            host: self.team.location_of(of),
            ..Spec::default()
        };
        let agent = Agent { follows: Some(of.clone()), ..Agent::added(spec, Conduct::default()) };
        env.insert(name.clone(), BTreeMap::new());
        self.team.agents.insert(name, agent);
    }
}
