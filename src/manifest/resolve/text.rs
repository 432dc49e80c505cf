//! Templates in the manifest's text, and the values that they may use.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use super::references::reference;
use super::{Resolver, Scrutiny};
use crate::base::template;
use crate::base::text::{nearest, suggestion};
use crate::manifest::MAX_PROMPT;
use crate::manifest::diagnostic::Problem;
use crate::manifest::tree::Span;

pub const MAX_TEAM_TEXT: usize = 32 << 20;

/// What a piece of text may refer to, beside `team`, `task` and `vars`.
#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    /// The values of `{{ agent }}` and `{{ index }}`.
    pub agent: Option<(&'a str, u32)>,
    /// Whether `{{ env.NAME }}` is allowed.
    pub env: bool,
    /// Variables in which that looks before the environment.
    pub declared: Option<&'a BTreeMap<String, String>>,
}

impl Resolver<'_> {
    pub fn vars(&mut self) {
        let declared = self.raw.vars.iter().flatten().map(|(name, value)| (name, &value.0));
        let all = declared.chain(&self.inputs.overrides.vars);
        self.team.values = all.map(|(name, value)| (format!("vars.{name}"), value.clone())).collect();
    }

    pub fn team_task(&mut self) {
        let task = match (&self.inputs.overrides.task, &self.raw.task) {
            (None, Some(task)) => Some(self.expand_untracked(task, self.tree.get_or_self("task").at)),
            (given, _) => given.clone(),
        };
        self.team.values.extend(task.map(|task| ("task".to_owned(), task)));
    }

    /// Like `expand`, but the values that it takes are not added to the team's `used_values`. It is for text whose edit
    /// neither restarts nor prompts anybody by itself, so that a plan shows the edit of such a value as an `update`.
    pub fn expand_untracked(&mut self, text: &str, at: Span) -> String {
        let used = self.team.used_values.clone();
        let filled = self.expand(text, at, Scope::default());
        self.team.used_values = used;
        filled
    }

    /// `text` with its placeholders filled. `at` is where it was written.
    pub fn expand(&mut self, text: &str, at: Span, scope: Scope<'_>) -> String {
        if self.text_left == 0 {
            return String::new();
        }
        let filled = template::fill_at(text, MAX_PROMPT, &mut |name, span| {
            let referred = reference(name, scope.agent.map(|(name, _)| name));
            // `${{ }}` may be a quote from a GitHub workflow, so with no value it stays as typed and is no problem.
            if template::follows_dollar(text, &span) {
                return match referred {
                    Some((agent, key)) if self.can_refer(agent, key, at) => self.referred_value(agent, key, at),
                    _ => self.value(name, scope).ok().flatten(),
                };
            } else if let Some((agent, key)) = referred {
                let at = self.diagnostics.narrow(at, &text[span]);
                return self.referred_value(agent, key, at);
            }
            self.value(name, scope).unwrap_or_else(|(message, help)| {
                if !self.diagnostics.is_full() {
                    let at = self.diagnostics.narrow(at, &text[span]);
                    self.report(Problem::new(at, message).help(help));
                }
                None
            })
        });
        if filled.len() > MAX_PROMPT {
            self.text_left = self.text_left.saturating_sub(filled.len());
            self.report(Problem::new(at, "this text is over the limit of 1 MiB for a prompt or any other value"));
            return String::new();
        } else if self.count_text(filled.len(), at) && filled.contains('\0') {
            self.report(Problem::new(at, "this text holds a NUL character, which no program can be given"));
        }
        filled
    }

    /// Counts a text against the team's limit, and returns whether it fits.
    pub fn count_text(&mut self, bytes: usize, at: Span) -> bool {
        self.text_left = self.text_left.saturating_sub(bytes + 32);
        if self.text_left == 0 {
            self.report(Problem::new(at, "with all their copies, the team's texts are over the limit of 32 MiB"));
        }
        self.text_left > 0
    }

    /// The value of one placeholder. `None` leaves it as it was typed, and an error is a message with its help.
    fn value(&mut self, name: &str, scope: Scope<'_>) -> Result<Option<String>, (String, Option<String>)> {
        if let Some(value) = self.team.values.get(name) {
            self.team.used_values.insert(name.to_owned());
            return Ok(Some(value.clone()));
        }
        let running = self.inputs.scrutiny == Scrutiny::Run;
        match (name, name.split_once('.')) {
            _ if self.diagnostics.is_full() => Ok(None),
            ("team", _) => Ok(Some(self.team.name.to_string())),
            ("agent", _) => Ok(scope.agent.map(|(name, _)| name.to_owned())),
            ("index", _) => Ok(scope.agent.map(|(_, index)| index.to_string())),
            ("task", _) if running => Err((
                "this text uses the task, but there is none".into(),
                Some("set `task` in the manifest, or pass --task".into()),
            )),
            (_, Some(("vars", variable))) => {
                let known = self.team.values.keys().filter_map(|key| key.strip_prefix("vars."));
                let help = suggestion(variable, known)
                    .unwrap_or(format!("set it under [vars], or pass --var {variable}=VALUE"));
                Err((format!("unknown variable `{name}`"), Some(help)))
            }
            (_, Some(("env", _))) if !scope.env => Err((
                format!(
                    "`{name}` can be used only in values under `env` and `headers`, and in [[webhooks]], so that secrets reach no screen or argv"
                ),
                Some(r#"to keep the braces as text, write {{ "{{" }} for the first two"#.into()),
            )),
            (_, Some(("env", variable))) if let Some(value) = scope.declared.and_then(|all| all.get(variable)) => {
                Ok(Some(value.clone()))
            }
            (_, Some(("env", variable))) if running => match self.inputs.environment.get(OsStr::new(variable)) {
                Some(value) => {
                    let value =
                        value.to_str().ok_or_else(|| (format!("the value of {variable} is not UTF-8"), None))?;
                    self.secret_values.insert(value.to_owned());
                    Ok(Some(value.to_owned()))
                }
                None => {
                    let near = nearest(variable, self.inputs.environment.keys().filter_map(|key| key.to_str()));
                    let help = near.map_or(format!("export {variable} before you run ensemble"), |near| {
                        format!("did you mean `{near}`?")
                    });
                    Err((format!("the environment has no variable `{variable}`"), Some(help)))
                }
            },
            _ => Ok(None),
        }
    }
}
