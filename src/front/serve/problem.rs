//! Errors as JSON, and their status codes.

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::json::Json;
use crate::base::error::{Class, Error, Exit};
use crate::report::JSON_FORMAT;

#[derive(Serialize, JsonSchema)]
pub struct Problem {
    #[serde(skip)]
    status: StatusCode,
    format: u32,
    /// What failed, and why.
    error: String,
    /// What to do next.
    hints: Vec<String>,
    /// The faults of a manifest, as `validate --json` gives them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    problems: Vec<Value>,
    /// For an apply, a stop, a start or a down that did not get all the way: what a success would have answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<Box<Value>>,
}

impl Problem {
    pub fn new(status: StatusCode, error: impl Into<String>) -> Problem {
        Problem {
            status,
            format: JSON_FORMAT,
            error: error.into(),
            hints: Vec::new(),
            problems: Vec::new(),
            outcome: None,
        }
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Problem {
        self.hints.push(hint.into());
        self
    }

    pub fn unfinished(error: String, outcome: &impl Serialize) -> Problem {
        Problem {
            outcome: serde_json::to_value(outcome).ok().map(Box::new),
            ..Problem::new(StatusCode::CONFLICT, error)
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Problem {
        let status = match (error.class, error.exit) {
            (Class::Missing, _) => StatusCode::NOT_FOUND,
            (Class::TooLarge, _) => StatusCode::PAYLOAD_TOO_LARGE,
            (Class::Conflict, _) | (_, Exit::Unproven) => StatusCode::CONFLICT,
            (_, Exit::Usage) => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let problems = error.detail.map(|detail| detail.json).unwrap_or_default();
        Problem { hints: error.hints, problems, ..Problem::new(status, error.message) }
    }
}

impl From<QueryRejection> for Problem {
    fn from(rejection: QueryRejection) -> Problem {
        Problem::new(StatusCode::BAD_REQUEST, rejection.body_text())
    }
}

impl From<PathRejection> for Problem {
    fn from(rejection: PathRejection) -> Problem {
        Problem::new(StatusCode::BAD_REQUEST, rejection.body_text())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}
