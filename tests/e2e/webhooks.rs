//! `[[webhooks]]`, against a receiver on loopback.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::http::Receiver;
use crate::support::{World, files_under, signal, wait_until};

const SECRET: &str = "hook-secret-0123456789";

fn world_with(hooks: &str) -> World {
    let mut world = World::new();
    world.set("HOOK_KEY", SECRET);
    world.manifest(&format!("task = 'mend it'\n[agents.a]\nkind = 'bot'\n{hooks}"));
    world
}

fn unsent(world: &World) -> Vec<Value> {
    world.ok("status --json").json()["unsent"].as_array().unwrap().clone()
}

#[test]
fn each_event_is_posted_once_with_its_secret_in_a_header_alone() {
    let receiver = Receiver::start(|_| Some("204 No Content"));
    let world = world_with(&format!(
        "[agents.b]\nkind = 'bot'\n[agents.crash]\ncommand = 'until test -e die; do sleep 0.05; done; exit 7'\n\
         [watchdog]\nnudge_after = '300ms'\nmax_nudges = 0\n[[phases]]\nname = 'one'\nagents = 'a'\n\
         [[webhooks]]\nurl = '{}/{{{{ team }}}}'\nheaders.Authorization = 'Bearer {{{{ env.HOOK_KEY }}}}'",
        receiver.url
    ));
    world.ok("apply");
    receiver.await_posts("stalled", 1);
    world.ok("send b ASK");
    receiver.await_posts("blocked", 1);
    world.write("die", "");
    assert_eq!(receiver.await_posts("failed", 1)[0].body["cause"], "it exited with status 7");
    world.run_as("a", &format!("done 'see https://claude.ai/chat/1-2 with {}'", SECRET)).exits(0);
    receiver.await_posts("phase", 2);
    world.ok("down --force");

    let posts = receiver.posts();
    let mut events: Vec<&str> = posts.iter().map(|post| post.body["event"].as_str().unwrap()).collect();
    events.sort();
    assert_eq!(events, ["blocked", "done", "failed", "finished", "phase", "phase", "stalled", "started"]);
    for post in &posts {
        assert_eq!((&*post.path, &post.headers["authorization"]), ("/app", &format!("Bearer {SECRET}")));
        assert_eq!(post.body["id"], post.headers["idempotency-key"]);
        assert!(!post.body.to_string().contains(SECRET));
    }
    let summary = &posts.last().unwrap().body["summary"];
    assert_eq!(
        (&summary["task"], &summary["agents"][0]["result"]),
        (&json!("mend it"), &json!("see [private link] with [secret]"))
    );
}

#[test]
fn each_service_gets_its_own_form_in_which_an_agent_pings_nobody() {
    let receiver = Receiver::start(|_| Some("204 No Content"));
    let hook = |(path, more)| format!("[[webhooks]]\nurl = '{}{path}'\nevents = ['failed']\n{more}\n", receiver.url);
    let hooks = [("/own", ""), ("/services/T1/B2/x", ""), ("/api/webhooks/1/x", ""), ("/topic", "format = 'ntfy'")];
    let world = world_with(&hooks.map(hook).concat());
    world.ok("apply");
    world.run_as("a", "done --fail '<!channel> & @everyone'").exits(0);
    wait_until("all have it", || receiver.posts().len() == 4);
    let [own, slack, discord, ntfy] =
        hooks.map(|(path, _)| receiver.posts().into_iter().find(|post| post.path == path).unwrap());
    let line = "Team app: a has failed: <!channel> & @everyone";
    assert_eq!((&own.body["text"], own.body.get("content")), (&json!(line), None));
    assert_eq!(slack.body["text"], "Team app: a has failed: &lt;!channel&gt; &amp; @\u{200b}everyone");
    assert_eq!(discord.body["content"], line.replace('<', "\\<"));
    assert_eq!(discord.body["allowed_mentions"], json!({"parse": []}));
    assert_eq!((&ntfy.body, &*ntfy.headers["priority"]), (&json!(line), "high"));
    world.edit("'ntfy'", "'json'");
    assert_eq!(world.plan(), ["update webhooks.4.format"]);
}

#[test]
fn a_proxy_is_used_as_curl_uses_it_and_passwords_are_decoded() {
    let [proxy, receiver] = [(); 2].map(|()| Receiver::start(|_| Some("200 OK")));
    let hook = |url: &str| format!("[[webhooks]]\nurl = '{url}'\nevents = ['started']\n");
    let by_name = receiver.url.replace("127.0.0.1", "localhost") + "/a?b=c";
    let mut world = world_with(&(hook(&by_name) + &hook(&receiver.url.replace("//", "//me:p%40ss@"))));
    world.set("http_proxy", &proxy.url.replace("//", "//me:p%40ss@"));
    world.set("all_proxy", "socks5://127.0.0.1:1");
    world.set("no_proxy", "example.test, 127.0.0.0/8");
    world.ok("apply");
    let [forwarded, direct] = [&proxy, &receiver].map(|mock| mock.await_posts("started", 1).remove(0));
    assert!(forwarded.path == by_name && by_name.contains(&forwarded.headers["host"]), "{forwarded:?}");
    assert_eq!(
        [&forwarded.headers["proxy-authorization"], &direct.headers["authorization"]],
        ["Basic bWU6cEBzcw=="; 2]
    );
    assert!(!forwarded.headers.contains_key("authorization") && !direct.headers.contains_key("proxy-authorization"));
}

#[test]
fn a_retry_keeps_its_id_heeds_retry_after_and_outlives_the_supervisor() {
    let answers = ["429 Slow Down\r\nRetry-After: 2", "503 Unavailable", "200 OK"];
    let receiver = Receiver::start(move |posts| Some(answers[(posts.len() - 1).min(2)]));
    let world = world_with(&format!("[[webhooks]]\nurl = '{}'\nevents = ['done']", receiver.url));
    world.ok("apply");
    world.run_as("a", "done").exits(0);
    wait_until("the second attempt is on record", || unsent(&world)[0]["attempts"] == 2);
    signal(world.ok("status --json").json()["supervisor"]["pid"].as_i64().unwrap() as i32, Signal::SIGKILL);
    wait_until("it has gone", || world.ok("status --json").json()["supervisor"]["running"] == false);
    world.ok("apply");
    wait_until("it is sent", || unsent(&world).is_empty());
    let posts = receiver.posts();
    assert!(posts.len() == 3 && posts.iter().all(|post| post.body == posts[0].body));
    assert!(posts[1].at - posts[0].at >= Duration::from_millis(1990));
}

#[test]
fn what_is_refused_or_unanswered_is_kept_through_down_and_gc_and_sent_again() {
    let receiver = Receiver::start(|posts| match posts.last().unwrap() {
        post if post.headers["key"] == "the-new-key" || post.path == "/good" => Some("200 OK"),
        post if post.path == "/refuses" => Some("401 Unauthorized"),
        _ => None,
    });
    let hook =
        |path| format!("[[webhooks]]\nurl = '{}/{path}'\nheaders.Key = '{{{{ env.HOOK_KEY }}}}'\n", receiver.url);
    let mut world = world_with(&["hangs", "refuses", "good"].map(hook).concat());
    world.ok("apply");
    world.run_as("a", "done --fail").exits(0);
    wait_until("two are refused", || unsent(&world).iter().filter(|event| event["state"] == "failed").count() == 2);
    world.ok("status").says("HTTP 401");
    world.ok("down").says("6 webhook events unsent");
    assert_eq!(receiver.posts().iter().filter(|post| post.path == "/good").count(), 3);
    world.ok("gc --force").says("6 unsent events");
    assert!(
        !files_under(&world.state())
            .iter()
            .any(|file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(SECRET))
    );

    let ids: Vec<Value> = unsent(&world).iter().map(|event| event["id"].clone()).collect();
    world.unset("HOOK_KEY");
    world.run("webhooks --resend").exits(1).says("HOOK_KEY is not set");
    world.set("HOOK_KEY", "the-new-key");
    world.ok("webhooks --resend").says("6 events sent, 0 unsent");
    let resent = receiver.posts().into_iter().filter(|post| post.headers["key"] == "the-new-key");
    assert_eq!(resent.map(|post| post.body["id"].clone()).collect::<Vec<_>>(), ids);
}

#[test]
fn events_for_a_mistyped_address_can_go_to_the_mended_one() {
    let receiver =
        Receiver::start(|posts| Some(if posts.last().unwrap().path == "/right" { "200 OK" } else { "404 Not Found" }));
    let world = world_with(&format!("[[webhooks]]\nurl = '{}/wrong'", receiver.url));
    world.ok("apply");
    wait_until("it has failed", || unsent(&world)[0]["state"] == "failed");
    world.edit("/wrong", "/right");
    assert!(!world.ok("apply").out.contains("right"));
    world.run("webhooks --resend --to 2").exits(2);
    world.ok("webhooks --resend --to 1").says("1 event sent, 0 unsent");
}

#[test]
fn edits_show_in_a_plan_without_values_and_faults_are_refused() {
    let mut world =
        world_with("[[webhooks]]\nurl = 'http://127.0.0.1:1/a'\nevents = ['done']\nheaders.Key = '{{ env.HOOK_KEY }}'");
    world.ok("apply");
    world.set("HOOK_KEY", "another-secret");
    world.edit("1/a'", "1/b'\nheaders.More = 'literal-value'");
    assert_eq!(
        world.plan(),
        ["update webhooks.1.url", "update webhooks.1.env.HOOK_KEY", "update webhooks.1.headers.More"]
    );
    let plan = world.ok("plan").out;
    assert!(!plan.contains("another-secret") && !plan.contains("literal-value"), "{plan}");
    world.edit(":1/", ":90000/");
    world.edit("headers.More", "headers.'a b'");
    world.run("validate").exits(2).says("no http or https address").says("no valid header name");
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn https_is_posted_only_to_a_certificate_that_is_trusted() {
    let mut world = world_with("[[webhooks]]\nurl = 'https://localhost:8743/'\nevents = ['finished']");
    let make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=localhost \
                -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
    assert!(world.command("sh").args(["-c", make]).output().unwrap().status.success());
    let serve = "const fs = require('fs'), tls = { key: fs.readFileSync('key.pem'), cert: fs.readFileSync('cert.pem') };
                 require('https').createServer(tls, (request, response) => request.resume().on('end', () => response.end()))
                   .listen(8743, '127.0.0.1', () => fs.writeFileSync('pid', process.pid + '\\n'))";
    let mut receiver = world.command("node").args(["-e", serve]).spawn().unwrap();
    world.pid_in("pid");
    world.ok("apply");
    world.ok("down");
    world.run("webhooks --resend").exits(1).says("certificate");
    world.set("SSL_CERT_FILE", "cert.pem");
    world.ok("webhooks --resend").says("1 event sent");
    receiver.kill().and_then(|()| receiver.wait()).unwrap();
}
