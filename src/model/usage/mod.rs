//! Tokens and money.

pub mod log;
pub mod meter;
pub mod shown;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::base::is_default;

const NANOS: f64 = 1e9;

/// Whole billionths of a dollar, so that sums are exact and a stored amount reads back the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "f64", into = "f64")]
pub struct Usd(pub u64);

impl From<f64> for Usd {
    fn from(dollars: f64) -> Usd {
        Usd((dollars * NANOS).round() as u64)
    }
}

impl From<Usd> for f64 {
    fn from(usd: Usd) -> f64 {
        usd.0 as f64 / NANOS
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dollars = f64::from(*self);
        write!(f, "${dollars:.*}", if self.0 > 0 && dollars < 0.1 { 4 } else { 2 })
    }
}

impl AddAssign for Usd {
    fn add_assign(&mut self, other: Usd) {
        self.0 = self.0.saturating_add(other.0);
    }
}

/// Cache writes count as input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cached: u64,
}

impl Tokens {
    /// What these have beyond `counted`.
    pub fn beyond(self, counted: Tokens) -> Tokens {
        Tokens {
            input: self.input.saturating_sub(counted.input),
            output: self.output.saturating_sub(counted.output),
            cached: self.cached.saturating_sub(counted.cached),
        }
    }

    pub fn all(self) -> u64 {
        self.input.saturating_add(self.output).saturating_add(self.cached)
    }
}

impl AddAssign for Tokens {
    fn add_assign(&mut self, other: Tokens) {
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
        self.cached = self.cached.saturating_add(other.cached);
    }
}

/// Dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub input: Usd,
    pub output: Usd,
    /// Without it, a cache read costs as much as input.
    pub cached: Option<Usd>,
}

impl Price {
    fn of(&self, tokens: Tokens) -> Usd {
        let parts = [
            (tokens.input, self.input),
            (tokens.output, self.output),
            (tokens.cached, self.cached.unwrap_or(self.input)),
        ];
        let nanos: u128 = parts.iter().map(|(count, price)| u128::from(*count) * u128::from(price.0) / 1_000_000).sum();
        Usd(u64::try_from(nanos).unwrap_or(u64::MAX))
    }
}

/// By a model's name, or by its start and a `*`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prices(pub BTreeMap<String, Price>);

impl Prices {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(&self, model: &str) -> Option<&Price> {
        let starts =
            self.0.iter().filter(|(key, _)| key.strip_suffix('*').is_some_and(|start| model.starts_with(start)));
        self.0.get(model).or_else(|| starts.max_by_key(|(key, _)| key.len()).map(|(_, price)| price))
    }
}

/// What was used, as it is stored. Prices are put on it as it is read, so that a new price covers the past too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// The tokens of programs that report their cost, and that cost.
    #[serde(skip_serializing_if = "is_default")]
    pub reported: Tokens,
    #[serde(skip_serializing_if = "is_default")]
    pub usd: Usd,
    /// The other tokens.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub by_model: BTreeMap<String, Tokens>,
}

/// What was used, as it is shown.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[schemars(rename = "Usage")]
pub struct Amount {
    /// Input, cache writes and output.
    pub tokens: u64,
    /// Cache reads.
    pub cached: u64,
    /// Dollars. Null if some of it is unknown.
    #[schemars(with = "Option<f64>")]
    pub usd: Option<Usd>,
}

impl Amount {
    pub fn with_cached(self) -> u64 {
        self.tokens.saturating_add(self.cached)
    }

    pub fn cost(self) -> String {
        self.usd.map_or("unknown".to_owned(), |usd| usd.to_string())
    }
}

impl Usage {
    pub fn amount(&self, prices: &Prices) -> Amount {
        let (mut all, mut usd) = (self.reported, self.usd);
        for (model, tokens) in &self.by_model {
            all += *tokens;
            usd += prices.of(model).map(|price| price.of(*tokens)).unwrap_or_default();
        }
        let usd = self.unpriced(prices).is_none().then_some(usd);
        Amount { tokens: all.input.saturating_add(all.output), cached: all.cached, usd }
    }

    /// A model whose cost is not known.
    pub fn unpriced(&self, prices: &Prices) -> Option<&String> {
        self.by_model.keys().find(|model| prices.of(model).is_none())
    }
}

impl AddAssign<&Usage> for Usage {
    fn add_assign(&mut self, other: &Usage) {
        self.reported += other.reported;
        self.usd += other.usd;
        for (model, tokens) in &other.by_model {
            *self.by_model.entry(model.clone()).or_default() += *tokens;
        }
    }
}

impl<'a> std::iter::Sum<&'a Usage> for Usage {
    fn sum<I: Iterator<Item = &'a Usage>>(parts: I) -> Usage {
        let mut all = Usage::default();
        for part in parts {
            all += part;
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cost_is_unknown_until_every_model_has_a_price() {
        let tokens = Tokens { input: 1_000_000, output: 100_000, cached: 2_000_000 };
        let usage = Usage { usd: 1.0.into(), by_model: [("pro-2".to_owned(), tokens)].into(), ..Usage::default() };
        let price = |input: f64, cached: Option<f64>| Price {
            input: input.into(),
            output: 10.0.into(),
            cached: cached.map(Usd::from),
        };
        let usd = |prices: &[(&str, Price)]| {
            usage.amount(&Prices(prices.iter().map(|(key, price)| (key.to_string(), *price)).collect())).cost()
        };
        assert_eq!(usd(&[("pro", price(3.0, None))]), "unknown");
        assert_eq!(usd(&[("*", price(9.0, None)), ("pro-*", price(3.0, None))]), "$11.00");
        assert_eq!(usd(&[("pro-2*", price(9.0, None)), ("pro-2", price(3.0, Some(0.3)))]), "$5.60");
    }
}
