//! A running `ensemble serve`, and a receiver of webhooks. Both are on loopback.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{World, wait_until};

pub struct Server {
    pub child: Child,
    pub url: String,
    pub token: String,
    client: ureq::Agent,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub json: Value,
}

impl Answer {
    #[track_caller]
    pub fn is(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.json);
        assert!(status < 400 || self.json["error"].is_string(), "{self:?}");
        self.json
    }
}

impl Server {
    pub fn start(world: &World, flags: &str) -> Server {
        let mut child = world.spawn(&format!("serve --port 0 --json {flags}"));
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let said: Value = serde_json::from_str(&line).unwrap();
        let token = match said["token_file"].as_str() {
            Some(file) => std::fs::read_to_string(file).unwrap().trim().to_owned(),
            None => world.env.iter().find(|(key, _)| key == "ENSEMBLE_TOKEN").unwrap().1.clone(),
        };
        let client = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .timeout_global(Some(Duration::from_secs(120)));
        Server { child, url: said["url"].as_str().unwrap().to_owned(), token, client: client.build().into() }
    }

    /// `line` is a method and a path under /api/v1. The token is sent unless `headers` has an Authorization.
    fn request(&self, line: &str, headers: &[(&str, &str)], body: &str) -> ureq::http::Response<ureq::Body> {
        let (method, path) = line.split_once(' ').unwrap();
        let mut request = ureq::http::Request::builder().method(method).uri(format!("{}/api/v1/{path}", self.url));
        if !headers.iter().any(|(name, _)| *name == "Authorization") {
            request = request.header("Authorization", format!("Bearer {}", self.token));
        }
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        if method == "POST" {
            self.client.run(request.body(body).unwrap())
        } else {
            self.client.run(request.body(()).unwrap())
        }
        .unwrap()
    }

    pub fn call(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        let (head, mut body) = self.request(line, headers, body).into_parts();
        Answer {
            status: head.status.as_u16(),
            headers: head.headers,
            json: serde_json::from_reader(body.as_reader()).unwrap(),
        }
    }

    /// The status and the text that `/metrics` gives for this token.
    pub fn metrics(&self, token: &str) -> (u16, String) {
        let request =
            self.client.get(format!("{}/metrics", self.url)).header("Authorization", format!("Bearer {token}"));
        let mut response = request.call().unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    pub fn ask(&self, line: &str) -> Answer {
        self.call(line, &[], "")
    }

    /// Each event's fields.
    pub fn events(
        &self,
        query: &str,
        headers: &[(&str, &str)],
    ) -> impl Iterator<Item = HashMap<String, String>> + use<> {
        self.stream(&format!("GET teams/app/events{query}"), headers)
    }

    /// The data of each event of this name, in the stream of all teams.
    pub fn overview(&self, name: &'static str) -> impl Iterator<Item = Value> + use<> {
        let events = self.stream("GET events", &[]).filter(move |event| event["event"] == name);
        events.map(|event| serde_json::from_str(&event["data"]).unwrap())
    }

    fn stream(&self, line: &str, headers: &[(&str, &str)]) -> impl Iterator<Item = HashMap<String, String>> + use<> {
        let response = self.request(line, headers, "");
        assert_eq!(response.status(), 200);
        let mut lines = BufReader::new(response.into_body().into_reader()).lines().map(Result::unwrap).peekable();
        let events = std::iter::from_fn(move || {
            lines.peek()?;
            let fields = lines.by_ref().take_while(|line| !line.is_empty());
            Some(
                fields
                    .filter_map(|line| line.split_once(": ").map(|(name, value)| (name.to_owned(), value.to_owned())))
                    .collect(),
            )
        });
        events.filter(|event: &HashMap<String, String>| event.contains_key("event"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Clone, Debug)]
pub struct Post {
    pub at: Instant,
    pub path: String,
    pub headers: HashMap<String, String>,
    /// A body that is not JSON is a string.
    pub body: Value,
}

pub struct Receiver {
    pub url: String,
    posts: Arc<Mutex<Vec<Post>>>,
}

impl Receiver {
    /// `answer` is given all posts so far, the newest last. It returns a status and headers, or `None` to hang.
    pub fn start(answer: impl Fn(&[Post]) -> Option<&'static str> + Send + 'static) -> Receiver {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Receiver { url: format!("http://{}", listener.local_addr().unwrap()), posts: Arc::default() };
        let posts = receiver.posts.clone();
        std::thread::spawn(move || {
            let mut hanging = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let Some(post) = read_post(&mut BufReader::new(&stream)) else { continue };
                let mut posts = posts.lock().unwrap();
                posts.push(post);
                match answer(&posts) {
                    Some(head) => {
                        _ = write!(stream, "HTTP/1.1 {head}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
                    }
                    None => hanging.push(stream),
                }
            }
        });
        receiver
    }

    pub fn posts(&self) -> Vec<Post> {
        self.posts.lock().unwrap().clone()
    }

    /// Waits for that many posts of an event.
    #[track_caller]
    pub fn await_posts(&self, event: &str, count: usize) -> Vec<Post> {
        let of_event = || self.posts().into_iter().filter(|post| post.body["event"] == event).collect::<Vec<_>>();
        wait_until(&format!("{event} is posted {count} times"), || of_event().len() >= count);
        of_event()
    }
}

fn read_post(stream: &mut impl BufRead) -> Option<Post> {
    let mut head = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let path = head.next()?.split(' ').nth(1)?.to_owned();
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let headers: HashMap<String, String> = head.filter_map(header).collect();
    let mut bytes = vec![0; headers.get("content-length")?.parse().ok()?];
    stream.read_exact(&mut bytes).ok()?;
    let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
    Some(Post { at: Instant::now(), path, headers, body })
}
