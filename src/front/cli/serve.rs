//! The front for `serve`.

use std::io::IsTerminal;

use serde_json::json;

use super::args;
use super::console::{Console, eprint, print, print_json, print_json_line};
use crate::base::error::{Exit, Result};
use crate::front::serve::{self, Listening};
use crate::report::JSON_FORMAT;

pub fn serve(args: args::Serve, console: &Console) -> Result<Exit> {
    if args.openapi {
        print_json(&serve::openapi_document());
        return Ok(Exit::Done);
    }
    let options = serve::Options { port: args.port, rate_limit: args.rate_limit, hosts: args.hosts };
    serve::serve(options, |Listening { url, stored_token }| {
        if console.json {
            let file = stored_token.as_ref().map(|(_, file)| file.to_string_lossy());
            print_json_line(&json!({"format": JSON_FORMAT, "url": url, "token_file": file}));
            return;
        }
        print(format!("Listening on {url}"));
        match stored_token {
            None => eprint("Its token is ENSEMBLE_TOKEN."),
            // A log must not get the token.
            Some((token, file)) if std::io::stderr().is_terminal() => {
                eprint(format!("Its token is in {}. The page: {url}/#token={token}", file.display()))
            }
            Some((_, file)) => eprint(format!("Its token is in {}", file.display())),
        }
    })?;
    Ok(Exit::Done)
}
