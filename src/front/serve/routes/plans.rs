//! The routes that show a team's plan, and apply it.

use std::sync::Arc;

use axum::extract::{Query, State};

use super::request::{
    Answer, Name, QueryResult, UntilStopped, as_conflict, proven, require_waited, target, wait_policy,
};
use crate::base::digest::digest_json;
use crate::base::error::{Class, Error, Result};
use crate::front::serve::bodies::{Applying, Planning, ShownPlan};
use crate::front::serve::json::Json;
use crate::front::serve::{Server, blocking};
use crate::model::launch::LaunchFlags;
use crate::ops::Quiet;
use crate::ops::apply::{self, ApprovedPlan, Proposal};
use crate::report::{self, wire};

/// The plan that a client was shown.
struct Approval {
    server: Arc<Server>,
    flags: LaunchFlags,
    digest: String,
}

impl ApprovedPlan for Approval {
    fn check(&self, proposal: &Proposal) -> Result<()> {
        if digest(&self.server, proposal, self.flags) == self.digest {
            return Ok(());
        }
        Err(Error::usage("the plan is no longer the one that was shown")
            .hint("nothing was changed; review the new plan, and apply that")
            .of(Class::Conflict))
    }
}

/// It covers the manifest's files too, since a plan hides some of their values. The server's key goes into it, so that
/// nobody can test a guess at such a value.
fn digest(server: &Server, proposal: &Proposal, flags: LaunchFlags) -> String {
    let plan = wire::Plan { notes: Vec::new(), ..report::plan::wire(proposal) };
    let sources: Vec<&String> = proposal.sources.iter().map(|(_, hash)| hash).collect();
    digest_json(&(&server.plan_key, plan, sources, flags))
}

fn flags(force: Option<bool>, resume: Option<bool>) -> LaunchFlags {
    LaunchFlags { force: force == Some(true), resume: resume == Some(true), ..LaunchFlags::default() }
}

pub async fn plan(
    State(server): State<Arc<Server>>,
    name: Name,
    query: QueryResult<Planning>,
) -> Answer<Json<ShownPlan>> {
    let (target, Query(Planning { force, resume })) = (target(name)?, query?);
    let flags = flags(force, resume);
    let proposal = blocking(move || {
        apply::dry_run(&apply::Options { flags, ..apply::Options::of_info(&target.info()?.1) }, &mut Quiet)
    });
    let proposal = proposal.await.map_err(as_conflict)?;
    Ok(Json(ShownPlan { plan: report::plan::wire(&proposal), digest: digest(&server, &proposal, flags) }))
}

pub async fn apply_own(
    State(server): State<Arc<Server>>,
    name: Name,
    query: QueryResult<Applying>,
) -> Answer<Json<wire::Outcome<wire::Plan>>> {
    let (target, Query(Applying { force, resume, wait, timeout, digest })) = (target(name)?, query?);
    let (flags, wait_policy) = (flags(force, resume), wait_policy(wait, timeout));
    let approved = digest.map(|digest| Arc::new(Approval { server: server.clone(), flags, digest }) as _);
    let applied = blocking(move || {
        let options = apply::Options { flags, wait_policy, approved, ..apply::Options::of_info(&target.info()?.1) };
        apply::apply(&options, &mut UntilStopped(server))
    });
    let apply::Applied { proposal, outcome, ctx } = applied.await.map_err(as_conflict)?;
    require_waited(&outcome, wait_policy)?;
    let document = report::outcome::wire(report::plan::wire(&proposal), &outcome, &ctx);
    proven(format!("team {} is not proven to be as declared", ctx.info.name), document, &outcome)
}
