//! Budgets and prices as they are written.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Give `tokens`, `usd` or both. Work stops once either is spent.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    /// Input, cache writes and output. Cache reads do not count.
    #[schemars(range(min = 1))]
    pub tokens: Option<u64>,
    /// Dollars, as the program reports them, else by [prices].
    pub usd: Option<f64>,
    /// A sliding window over all of the team's runs, such as "24h". Default: since its last fresh start.
    pub per: Option<String>,
}

/// Dollars for a million tokens.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    /// For input and cache writes.
    #[schemars(required)]
    pub input: Option<f64>,
    /// For output, reasoning included.
    #[schemars(required)]
    pub output: Option<f64>,
    /// For cache reads. Default: as `input`.
    pub cached: Option<f64>,
}
