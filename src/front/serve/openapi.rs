//! A route with its description, and the OpenAPI file that is made from them.

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodFilter, MethodRouter, on};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::Server;
use super::guard::Access;
use super::problem::Problem;
use crate::model::message::MessageId;

type Describe = fn(&mut SchemaGenerator) -> Schema;

pub(super) struct Route {
    id: &'static str,
    method: Method,
    pub path: &'static str,
    pub access: Access,
    pub handler: MethodRouter<Arc<Server>>,
    query: Option<Describe>,
    headers: Vec<Value>,
    body: Option<Describe>,
    /// A stream has no schema.
    answers: Vec<(u16, &'static str, Option<Describe>)>,
}

impl Route {
    pub fn new<T: 'static>(
        id: &'static str,
        method: &Method,
        path: &'static str,
        access: Access,
        handler: impl Handler<T, Arc<Server>>,
    ) -> Route {
        let handler = on(MethodFilter::try_from(method.clone()).unwrap_or(MethodFilter::GET), handler);
        Route {
            id,
            method: method.clone(),
            path,
            access,
            handler,
            query: None,
            headers: Vec::new(),
            body: None,
            answers: Vec::new(),
        }
    }

    pub fn query<T: JsonSchema>(self) -> Route {
        Route { query: Some(T::json_schema), ..self }
    }

    pub fn header(mut self, name: &str, pattern: &str, description: &str) -> Route {
        self.headers.push(json!({"name": name, "in": "header", "description": description, "schema": {"type": "string", "pattern": pattern}}));
        self
    }

    pub fn takes<T: JsonSchema>(self) -> Route {
        Route { body: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    pub fn gives<T: JsonSchema>(mut self, status: u16, description: &'static str) -> Route {
        self.answers.push((status, description, Some(SchemaGenerator::subschema_for::<T>)));
        self
    }

    pub fn streams(mut self, description: &'static str) -> Route {
        self.answers.push((200, description, None));
        self
    }

    fn parameters(&self, schemas: &mut SchemaGenerator) -> Vec<Value> {
        let name = json!({"type": "string", "pattern": "^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"});
        let parts = [
            ("name", "The team's name", name.clone()),
            ("agent", "An agent. To stop or start several, a counted group or `all`", name),
            ("item", "The id of an item in the inbox", json!({"type": "string", "pattern": "^[A-Za-z0-9]{1,64}$"})),
            ("task", "A task's id", json!({"type": "string", "pattern": "^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"})),
            ("message", "A message's id", json!({"type": "integer", "minimum": 1, "maximum": MessageId::MAX})),
        ];
        let parts = parts.into_iter().filter(|(name, ..)| self.path.contains(&format!("{{{name}}}"))).map(|(name, description, schema)| {
            json!({"name": name, "in": "path", "required": true, "description": description, "schema": schema})
        });
        let query = self.query.map(|describe| describe(schemas).to_value()).unwrap_or_default();
        let query = query["properties"].as_object().cloned().into_iter().flatten().map(|(name, mut schema)| {
            // A parameter is left out, and never null.
            schema["type"] = schema["type"][0].take();
            let description = schema.as_object_mut().and_then(|schema| schema.shift_remove("description"));
            json!({"name": name, "in": "query", "description": description, "schema": schema})
        });
        parts.chain(query).chain(self.headers.iter().cloned()).collect()
    }

    fn is_about_a_team(&self) -> bool {
        self.path.contains("{name}")
    }

    fn operation(&self, schemas: &mut SchemaGenerator) -> Value {
        let problems = [
            (400, "The request is malformed", true),
            (401, "The token is missing or wrong", self.access != Access::Open),
            (403, "The Host or Origin is foreign", true),
            (404, "There is no such team, agent, task or message", self.is_about_a_team()),
            (
                409,
                "The manifest, the team's state or an earlier key stands in the way, an id or a digest is stale, or the result is not proven",
                self.is_about_a_team(),
            ),
            (413, "The body or the message is over the limit", true),
            (429, "The rate limit is reached; see Retry-After", self.access == Access::Metered),
            (500, "tmux or the ledger has failed", self.access != Access::Open),
            (503, "The server is stopping", ["apply", "stop", "start", "restart"].contains(&self.id)),
        ];
        let problem: Describe = SchemaGenerator::subschema_for::<Problem>;
        let problems = problems
            .into_iter()
            .filter(|(.., applies)| *applies)
            .map(|(status, words, _)| (status, words, Some(problem)));
        let mut operation = json!({"operationId": self.id, "summary": self.answers.first().map(|answer| answer.1), "parameters": self.parameters(schemas)});
        let mut content = |describe: Option<Describe>| match describe {
            Some(describe) => json!({"application/json": {"schema": describe(schemas)}}),
            None => json!({"text/event-stream": {"schema": {"type": "string"}}}),
        };
        if self.body.is_some() {
            operation["requestBody"] = json!({"required": true, "content": content(self.body)});
        }
        for (status, description, describe) in self.answers.iter().copied().chain(problems) {
            operation["responses"][status.to_string()] =
                json!({"description": description, "content": content(describe)});
        }
        if self.access == Access::Open {
            operation["security"] = json!([]);
        }
        operation
    }
}

/// `prefix` is the start of every route's path.
pub(super) fn document(prefix: &str, routes: impl IntoIterator<Item = Route>) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .for_serialize()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let (mut schemas, mut paths) = (settings.into_generator(), json!({}));
    for route in routes {
        paths[format!("{prefix}{}", route.path)][route.method.as_str().to_lowercase()] = route.operation(&mut schemas);
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "ensemble", "version": "1", "description": "Teams of AI coding agents in tmux. Fields may be added to any answer."},
        "servers": [{"url": format!("http://127.0.0.1:{}", crate::store::server::USUAL_PORT)}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}, "schemas": schemas.take_definitions(true)},
    })
}
