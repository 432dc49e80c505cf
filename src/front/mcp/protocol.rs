//! The part of the Model Context Protocol that a server of tools needs: JSON-RPC, with one message on each line.
//!
//! The official crate has the whole protocol, and is slower to compile than any other Rust dependency.

use std::io::{self, BufRead, Write};
use std::sync::{Mutex, PoisonError};

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::model::secrets::Redacted;

/// The versions in which a session begins with `initialize`, oldest first.
const SESSION_VERSIONS: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];
/// The version in which each request names its version instead.
const STATELESS_VERSION: &str = "2026-07-28";

const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const UNSUPPORTED_VERSION: i32 = -32022;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    pub input_schema: Map<String, Value>,
}

pub struct ToolResult {
    pub texts: Vec<Redacted>,
    pub is_error: bool,
}

pub trait Tools: Sync {
    fn list(&self) -> Vec<Tool>;
    /// `None` if there is no such tool.
    fn call(&self, name: &str, arguments: Value) -> Option<ToolResult>;
}

/// Answers requests until the input ends, and the calls under way have returned.
pub fn serve(tools: &dyn Tools, input: impl BufRead, output: impl Write + Send) -> io::Result<()> {
    let output = Mutex::new(output);
    let reply = |message: Value| {
        if let Some(response) = respond(tools, &message) {
            let mut output = output.lock().unwrap_or_else(PoisonError::into_inner);
            // A client that has stopped reading closes the input too.
            let _ = output.write_all(format!("{response}\n").as_bytes()).and_then(|()| output.flush());
        }
    };
    std::thread::scope(|scope| {
        for line in input.split(b'\n') {
            // A line that is no JSON has no id to answer to.
            let Ok(message) = serde_json::from_slice::<Value>(&line?) else { continue };
            if message["method"] == "tools/call" {
                // A call can take seconds, and a client may ping or call again meanwhile.
                scope.spawn(|| reply(message));
            } else {
                reply(message);
            }
        }
        Ok(())
    })
}

/// `None` for a notification or a response.
fn respond(tools: &dyn Tools, message: &Value) -> Option<Value> {
    let is_response = message.get("result").or(message.get("error")).is_some();
    let outcome = match (message["method"].as_str(), message.get("id")) {
        (Some(method), Some(_)) => answer(tools, method, &message["params"]),
        (None, _) if !is_response => Err(error(INVALID_REQUEST, "Invalid request")),
        _ => return None,
    };
    let mut response = json!({"jsonrpc": "2.0"});
    if let Some(id) = message.get("id") {
        response["id"] = id.clone();
    }
    match outcome {
        Ok(result) => response["result"] = result,
        Err(error) => response["error"] = error,
    }
    Some(response)
}

fn answer(tools: &dyn Tools, method: &str, params: &Value) -> Result<Value, Value> {
    let server = json!({"name": "ensemble", "version": env!("CARGO_PKG_VERSION")});
    let capabilities = json!({"tools": {}});
    if method == "initialize" {
        let [.., newest] = SESSION_VERSIONS;
        let version = SESSION_VERSIONS.into_iter().find(|own| params["protocolVersion"] == *own).unwrap_or(newest);
        return Ok(json!({"protocolVersion": version, "capabilities": capabilities, "serverInfo": server}));
    }
    let supported = [&SESSION_VERSIONS[..], &[STATELESS_VERSION]].concat();
    let version = params["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str();
    if let Some(requested) = version.filter(|requested| !supported.contains(requested)) {
        let mut error = error(UNSUPPORTED_VERSION, "Unsupported protocol version");
        error["data"] = json!({"requested": requested, "supported": supported});
        return Err(error);
    }
    let mut result = match method {
        "ping" => return Ok(json!({})),
        "server/discover" => json!({
            "supportedVersions": supported,
            "capabilities": capabilities,
            "_meta": {"io.modelcontextprotocol/serverInfo": server},
        }),
        "tools/list" => json!({"tools": tools.list()}),
        "tools/call" => call(tools, params)?,
        _ => return Err(error(METHOD_NOT_FOUND, method)),
    };
    if version == Some(STATELESS_VERSION) || method == "server/discover" {
        result["resultType"] = "complete".into();
        if method != "tools/call" {
            result["ttlMs"] = 0.into();
            result["cacheScope"] = "private".into();
        }
    }
    Ok(result)
}

fn call(tools: &dyn Tools, params: &Value) -> Result<Value, Value> {
    let (name, arguments) = match (&params["name"], &params["arguments"]) {
        (Value::String(name), Value::Null) => (name, json!({})),
        (Value::String(name), arguments @ Value::Object(_)) => (name, arguments.clone()),
        _ => return Err(error(INVALID_PARAMS, "tools/call needs a `name`, and `arguments` must be an object")),
    };
    let ToolResult { texts, is_error } =
        tools.call(name, arguments).ok_or_else(|| error(INVALID_PARAMS, &format!("there is no tool `{name}`")))?;
    let content: Vec<Value> = texts.iter().map(|text| json!({"type": "text", "text": &**text})).collect();
    Ok(json!({"content": content, "isError": is_error}))
}

fn error(code: i32, message: &str) -> Value {
    json!({"code": code, "message": message})
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    /// Its tool `meet` returns only once two calls are under way.
    struct Meeting(Barrier);

    impl Tools for Meeting {
        fn list(&self) -> Vec<Tool> {
            vec![Tool { name: "meet", description: "", input_schema: Map::new() }]
        }

        fn call(&self, name: &str, _: Value) -> Option<ToolResult> {
            (name == "meet").then(|| ToolResult { texts: Vec::new(), is_error: self.0.wait().is_leader() })
        }
    }

    fn session(input: &str) -> Vec<Value> {
        let mut output = Vec::new();
        serve(&Meeting(Barrier::new(2)), input.as_bytes(), &mut output).unwrap();
        output.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect()
    }

    fn ask(method: &str, params: Value) -> Value {
        session(&json!({"jsonrpc": "2.0", "id": "a", "method": method, "params": params}).to_string()).remove(0)
    }

    #[test]
    fn a_session_has_the_clients_version_or_the_newest() {
        let agreed =
            |version| ask("initialize", json!({"protocolVersion": version}))["result"]["protocolVersion"].clone();
        assert_eq!(agreed("2024-11-05"), "2024-11-05");
        assert_eq!(agreed("2099-01-01"), "2025-11-25");
    }

    #[test]
    fn a_stateless_request_gets_the_fields_of_its_version() {
        let of = |version| json!({"_meta": {"io.modelcontextprotocol/protocolVersion": version}});
        assert_eq!(ask("server/discover", of("2026-07-28"))["result"]["supportedVersions"][4], "2026-07-28");
        let listed = &ask("tools/list", of("2026-07-28"))["result"];
        assert!(listed["resultType"] == "complete" && listed["ttlMs"] == 0 && listed["tools"][0]["name"] == "meet");
        assert_eq!(ask("tools/list", json!({}))["result"].as_object().unwrap().len(), 1);
        assert_eq!(ask("tools/list", of("2099-01-01"))["error"]["data"]["requested"], "2099-01-01");
    }

    #[test]
    fn a_bad_request_gets_an_error_with_its_id() {
        assert_eq!(
            ask("prompts/list", Value::Null),
            json!({"jsonrpc": "2.0", "id": "a", "error": {"code": -32601, "message": "prompts/list"}})
        );
        for params in [Value::Null, json!({"name": "other"}), json!({"name": "meet", "arguments": [1]})] {
            assert_eq!(ask("tools/call", params)["error"]["code"], -32602);
        }
    }

    #[test]
    fn only_requests_are_answered_and_no_line_ends_the_session() {
        let replies = session(
            "{oops\n\n[1]\n{\"method\":\"notifications/initialized\"}\n{\"id\":1,\"result\":{}}\n{\"id\":2,\"method\":\"ping\"}\r\n",
        );
        assert!(replies.len() == 2 && replies[0]["error"]["code"] == -32600 && replies[1]["id"] == 2, "{replies:?}");
    }

    #[test]
    fn calls_run_side_by_side() {
        let replies = session(&"{\"id\":1,\"method\":\"tools/call\",\"params\":{\"name\":\"meet\"}}\n".repeat(2));
        assert_eq!(replies.iter().filter(|reply| reply["result"]["content"].is_array()).count(), 2);
    }
}
