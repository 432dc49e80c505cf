//! The routes that show a team's backlog, and steer it.

use axum::body::Bytes;

use super::request::{Answer, Name, NameAnd, as_conflict, json_object, target, target_and};
use crate::base::error::Result;
use crate::front::serve::blocking;
use crate::front::serve::bodies::NewTask;
use crate::front::serve::json::Json;
use crate::ops::tasks::{self, Request, Tasks};
use crate::report::{self, wire};

async fn answer(work: impl FnOnce() -> Result<Tasks> + Send + 'static) -> Answer<Json<wire::Tasks>> {
    Ok(Json(report::tasks::wire(&blocking(work).await.map_err(as_conflict)?)))
}

pub async fn list(name: Name) -> Answer<Json<wire::Tasks>> {
    let target = target(name)?;
    answer(move || tasks::list(&target)).await
}

pub async fn add(name: Name, body: Bytes) -> Answer<Json<wire::Tasks>> {
    let target = target(name)?;
    let NewTask { text, id, after } =
        json_object(&body, "task", r#"send {"text": "…"}, and if you like "id" and "after""#)?;
    answer(move || {
        let task = tasks::new_task(&target.dir()?, &text, id.as_deref(), &after.unwrap_or_default())?;
        tasks::steer(&target, &Request::Add(&task))
    })
    .await
}

pub async fn retry(path: NameAnd<String>) -> Answer<Json<wire::Tasks>> {
    let (target, id) = target_and(path)?;
    answer(move || tasks::steer(&target, &Request::Retry(&id))).await
}

pub async fn cancel(path: NameAnd<String>) -> Answer<Json<wire::Tasks>> {
    let (target, id) = target_and(path)?;
    answer(move || tasks::steer(&target, &Request::Cancel(&id))).await
}
