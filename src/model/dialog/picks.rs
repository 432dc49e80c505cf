//! What a person's reply means in one dialog.

use super::screen::ONCE;
use super::{Dialog, Pick, Purpose};
use crate::model::inbox::Reply;
use crate::model::snapshot::ObservedAgent;
use crate::model::team::spec::Permissions;

impl Dialog {
    /// `None` if the dialog takes no such reply.
    pub fn pick(&self, reply: &Reply, observed: &ObservedAgent) -> Option<Pick> {
        let has = |pick: Pick| self.choices.iter().any(|choice| choice.pick == pick).then_some(pick);
        let takes_line = || {
            let kind = observed.kind.as_ref().filter(|kind| kind.dialog_program().is_none());
            kind.and_then(|kind| kind.keys(|keys| &keys.submit)).is_some()
        };
        match (reply, &self.form) {
            (Reply::Choice(number), _) => Some(self.choices.get(number.checked_sub(1)?)?.pick.clone()),
            (Reply::Dismiss, _) => None,
            (Reply::Allow, None) => has(Pick::Allow),
            (Reply::Deny(_), None) => has(Pick::Deny),
            (Reply::Text(text), None) => takes_line().then(|| Pick::Text(text.clone())),
            (Reply::Allow, Some(_)) => self.allow(observed),
            (Reply::Deny(reason), Some(form))
                if self.purpose == Purpose::Plan && form.takes_text && !reason.is_empty() =>
            {
                Some(Pick::Text(reason.clone()))
            }
            (Reply::Deny(_), Some(_)) => Some(Pick::Refuse),
            (Reply::Text(text), Some(form)) => form.takes_text.then(|| Pick::Text(text.clone())),
        }
    }

    /// A row is known by its whole label, so that no row of a later version can pass for one that allows once.
    fn allow(&self, observed: &ObservedAgent) -> Option<Pick> {
        let row = |labels: &[&str]| {
            self.choices.iter().find(|choice| labels.contains(&choice.label.as_str())).map(|choice| choice.pick.clone())
        };
        let declared = observed.launch().and_then(|launch| launch.spec.as_ref()?.permissions);
        let as_declared = match (self.purpose, declared) {
            (Purpose::Permission, _) => return row(&ONCE),
            (Purpose::Question | Purpose::Menu, _) => return None,
            (Purpose::Plan, Some(Permissions::All)) => {
                row(&["Yes, and switch to BYPASS PERMISSIONS (no further prompts) for this session"])
            }
            (Purpose::Plan, Some(Permissions::Edits)) => {
                row(&["Yes, auto-accept edits"]).or(self.awaited.as_ref().map(|_| Pick::ApproveWithEdits))
            }
            (Purpose::Plan, Some(Permissions::Ask) | None) => None,
        };
        as_declared.or_else(|| row(&["Yes, manually approve edits"]))
    }
}
