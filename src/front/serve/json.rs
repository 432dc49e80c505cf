//! JSON as the server sends it, in a response or in an event. All of it is redacted.

use axum::http::header::CONTENT_TYPE;
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use crate::front::output;
use crate::model::secrets::Redacted;

pub struct Json<T>(pub T);

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "application/json")], String::from(output::json(&self.0))).into_response()
    }
}

pub fn event(name: &str, id: Option<i64>, data: &Redacted) -> Event {
    let event = id.map_or_else(Event::default, |id| Event::default().id(id.to_string()));
    event.event(name).data(&**data)
}

/// The start of every stream. Some clients show nothing, not even the headers, before a first byte.
pub fn opening() -> Event {
    Event::default().comment("open")
}
