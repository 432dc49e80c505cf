//! Which variables hold secrets. An inherited one does, unless it is known not to.

/// Shorter values would hide ordinary words.
const SHORTEST_SECRET: usize = 6;
const SHORTEST_INHERITED: usize = 8;
const SHORTEST_CREDENTIAL: usize = 12;

/// They describe the user's session or a CI job. A prefix is not enough: `GITHUB_PAT` has one.
const PUBLIC_NAMES: &str = "USER LOGNAME HOSTNAME LANG LANGUAGE EDITOR VISUAL PAGER \
    LC_ALL LC_ADDRESS LC_COLLATE LC_CTYPE LC_IDENTIFICATION LC_MEASUREMENT LC_MESSAGES LC_MONETARY LC_NAME LC_NUMERIC \
    LC_PAPER LC_TELEPHONE LC_TERMINAL LC_TIME \
    XDG_CURRENT_DESKTOP XDG_MENU_PREFIX XDG_SESSION_CLASS XDG_SESSION_DESKTOP XDG_SESSION_TYPE \
    GITHUB_ACTION GITHUB_ACTION_REF GITHUB_ACTION_REPOSITORY GITHUB_ACTOR GITHUB_ACTOR_ID GITHUB_API_URL GITHUB_BASE_REF \
    GITHUB_EVENT_NAME GITHUB_GRAPHQL_URL GITHUB_HEAD_REF GITHUB_JOB GITHUB_REF GITHUB_REF_NAME GITHUB_REPOSITORY \
    GITHUB_REPOSITORY_ID GITHUB_REPOSITORY_OWNER GITHUB_REPOSITORY_OWNER_ID GITHUB_RUN_ID GITHUB_SERVER_URL GITHUB_SHA \
    GITHUB_TRIGGERING_ACTOR GITHUB_WORKFLOW GITHUB_WORKFLOW_REF GITHUB_WORKFLOW_SHA RUNNER_ENVIRONMENT RUNNER_NAME \
    CI_API_V4_URL CI_COMMIT_BEFORE_SHA CI_COMMIT_MESSAGE CI_COMMIT_REF_NAME CI_COMMIT_REF_SLUG CI_COMMIT_SHA \
    CI_COMMIT_SHORT_SHA CI_COMMIT_TAG CI_COMMIT_TITLE CI_ENVIRONMENT_NAME CI_JOB_ID CI_JOB_NAME CI_JOB_STAGE CI_JOB_URL \
    CI_MERGE_REQUEST_SOURCE_BRANCH_NAME CI_MERGE_REQUEST_TARGET_BRANCH_NAME CI_MERGE_REQUEST_TITLE CI_PIPELINE_ID \
    CI_PIPELINE_SOURCE CI_PIPELINE_URL CI_PROJECT_ID CI_PROJECT_NAME CI_PROJECT_NAMESPACE CI_PROJECT_PATH \
    CI_PROJECT_TITLE CI_PROJECT_URL CI_SERVER_HOST CI_SERVER_URL";

/// Its name says that it is a secret, or it is an address with a password.
pub fn is_marked_secret(key: &str, value: &str) -> bool {
    const WORDS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASS", "CREDENTIAL", "AUTH"];
    /// These are also the start of other words, such as `PATH`.
    const ENDINGS: [&str; 4] = ["_PAT", "_PWD", "_DSN", "_COOKIE"];
    let key = key.to_uppercase();
    (WORDS.iter().any(|word| key.contains(word)) && !key.ends_with("_MODE") && !key.contains("AUTHOR_"))
        || ENDINGS.iter().any(|ending| key.ends_with(ending))
        || value.split_once("://").is_some_and(|(_, rest)| rest.contains('@'))
}

/// Hiding paths and what describes the session, the checkout or a CI job would hide what went wrong.
pub fn is_inherited_secret(key: &str, value: &str) -> bool {
    let names_a_setting = || ["_ENV", "_MODE", "BRANCH"].iter().any(|end| key.ends_with(end)) && !looks_random(value);
    let is_public = value.len() < SHORTEST_INHERITED
        || value.starts_with('/')
        || names_a_setting()
        || PUBLIC_NAMES.split(' ').any(|name| name == key);
    !is_public || is_marked_secret(key, value)
}

/// A secret that no word, name or path is likely to equal, so that it can be looked for in ensemble's own output too.
pub fn is_credential(key: &str, value: &str) -> bool {
    value.len() >= SHORTEST_CREDENTIAL
        && !value.starts_with('/')
        && value.contains(|c: char| c.is_ascii_digit())
        && is_marked_secret(key, value)
}

/// What is looked for of a value: each line that is long enough, since a screen may show only some.
pub fn parts(value: &str) -> impl Iterator<Item = String> {
    value.lines().filter(|line| line.len() >= SHORTEST_SECRET).map(str::to_owned)
}

fn looks_random(value: &str) -> bool {
    value.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| run.len() >= 20)
}
