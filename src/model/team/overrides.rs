//! Values from flags and variables. They stay with a team until `down` or `apply --reset`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::names::TeamName;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overrides {
    pub name: Option<TeamName>,
    pub task: Option<String>,
    pub vars: BTreeMap<String, String>,
    pub min_cols: Option<u32>,
    pub min_rows: Option<u32>,
    pub max_columns: Option<u32>,
    /// From `scale`: the numbers of a group's copies. Scaling down takes idle ones, so there may be gaps.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub scale: BTreeMap<String, BTreeSet<u32>>,
}

impl Overrides {
    pub fn over(self, mut kept: Overrides) -> Overrides {
        kept.vars.extend(self.vars);
        kept.scale.extend(self.scale);
        Overrides {
            name: self.name.or(kept.name),
            task: self.task.or(kept.task),
            vars: kept.vars,
            scale: kept.scale,
            min_cols: self.min_cols.or(kept.min_cols),
            min_rows: self.min_rows.or(kept.min_rows),
            max_columns: self.max_columns.or(kept.max_columns),
        }
    }

    /// Each as the manifest key that it replaces.
    pub fn listed(&self) -> Vec<(String, String)> {
        let number = |number: Option<u32>| number.map(|number| number.to_string());
        let keys = [
            ("name", self.name.as_ref().map(TeamName::to_string)),
            ("task", self.task.clone()),
            ("layout.min_cols", number(self.min_cols)),
            ("layout.min_rows", number(self.min_rows)),
            ("layout.max_columns", number(self.max_columns)),
        ];
        let vars = self.vars.iter().map(|(name, value)| (format!("vars.{name}"), value.clone()));
        let counts = self.scale.iter().map(|(name, copies)| (format!("agents.{name}.count"), copies.len().to_string()));
        keys.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).chain(vars).chain(counts).collect()
    }
}
