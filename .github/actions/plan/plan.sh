#!/usr/bin/env bash
# Writes a team's plan to the job's log and summary, and keeps one comment on the pull request current with it.
# action.yml has the inputs. It needs ensemble, git, curl and jq, and runs on macOS's bash 3.2 too.
set -euo pipefail
token=$INPUT_TOKEN manifest=${INPUT_MANIFEST:-.}
unset INPUT_TOKEN
work=$(mktemp -d "$RUNNER_TEMP/ensemble-plan.XXXXXX")

# annotate LEVEL TEXT
annotate() {
  jq --null-input --raw-output --arg text "$2" --arg level "$1" \
    '"::\($level)::" + ($text | gsub("%"; "%25") | gsub("\r"; "%0D") | gsub("\n"; "%0A"))'
}

fail() {
  annotate error "$1"
  exit 1
}

# Prints a file. The runner would otherwise obey any workflow command in it.
log() {
  local resume
  resume=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
  printf '::stop-commands::%s\n' "$resume"
  cat "$1"
  printf '\n::%s::\n' "$resume"
}

# Prints a file as a block of code that fits in a comment. No text can close a block that is made by indenting.
as_code() {
  jq --raw-input --slurp --raw-output '
    .[:15000] | split("\r") | join("\n") | split("\n") | map("    " + .) | join("\n")
    | if length > 15000 then .[:15000] + "\n    [cut short]" else . end' "$1"
}

event() {
  jq --raw-output "$1 // empty" "$GITHUB_EVENT_PATH"
}

is_shallow() {
  [[ $(git rev-parse --is-shallow-repository) == true ]]
}

fetch() {
  git fetch --quiet --no-tags --no-recurse-submodules "$@" 2>"$work/fetch" && return
  log "$work/fetch"
  fail "The version to plan against could not be fetched. Check the input 'against', or give actions/checkout 'fetch-depth: 0'."
}

# Sets `base` to a revision's commit. It is fetched if the checkout lacks it.
resolve() {
  base=$(git rev-parse --verify --quiet --end-of-options "$1^{commit}") && return
  base=$(git rev-parse --verify --quiet "refs/remotes/origin/$1^{commit}") && return
  git check-ref-format --allow-onelevel "$1" || fail "The input 'against' is no branch, tag or commit: $1"
  if is_shallow; then fetch --depth 1 -- origin "$1"; else fetch -- origin "$1"; fi
  base=$(git rev-parse "FETCH_HEAD^{commit}")
}

# Sets `base` so that the plan has the pull request's changes alone, however far its base branch has moved.
find_base() {
  local parents tip
  # `git log` hides the parents of a shallow checkout.
  parents=$(git cat-file commit HEAD | sed -n '1,/^$/s/^parent //p' | tr '\n' ' ')
  if [[ $INPUT_AGAINST ]]; then
    resolve "$INPUT_AGAINST"
  elif [[ -z $number ]]; then
    fail "This event has no pull request. Set the input 'against'."
  elif [[ $parents == *" $head " ]]; then
    # GitHub's trial merge, which actions/checkout takes by default.
    resolve "${parents%% *}"
  else
    tip=$(event .pull_request.base.sha)
    if is_shallow; then fetch --unshallow -- origin "$tip" "$head"; else resolve "$tip"; fi
    git merge-base --is-ancestor "$head" HEAD 2>/dev/null ||
      fail "The checkout is not of this pull request. Leave out 'ref' in actions/checkout, or set the input 'against'."
    base=$(git merge-base "$tip" HEAD) || fail "The pull request shares no commit with its base. Set the input 'against'."
  fi
  base=$(git rev-parse --short=12 "$base")
  # `--against` would read that file instead of the commit.
  [[ ! -e $base ]] || fail "The checkout has a file named $base, as the commit to plan against is. Rename the file."
}

plan() {
  ensemble plan --no-color "$@" -- "$manifest"
}

# Writes plan.md, and sets `outcome` to unchanged, changed, incomparable or invalid.
write_plan() {
  local code=0 heading
  plan --against "$base" --check --format markdown >"$work/plan.md" 2>"$work/log" || code=$?
  if ((code == 0 || code == 4)); then
    if ((code == 0)); then outcome=unchanged; else outcome=changed; fi
    # The Markdown of a large plan leaves parts out, and the text never has a new agent's brief.
    { plan --against "$base" && printf '\nThe whole plan:\n' && plan --against "$base" --json; } >"$work/log"
    return
  fi
  # A pull request that mends a broken manifest must be able to pass.
  if ((code == 2)) && plan --against HEAD >/dev/null 2>&1; then
    outcome=incomparable heading="The manifest is valid, but its version in $base cannot be read."
  else
    outcome=invalid heading="There is no plan, because of this error."
  fi
  printf '### ensemble plan\n\n**%s**\n\n%s\n' "$heading" "$(as_code "$work/log")" >"$work/plan.md"
}

# api METHOD PATH [CURL-ARG...]: leaves the answer in $work/answer and its code in `status`, and succeeds on 2xx.
api() {
  : >"$work/answer"
  # The token stays out of the arguments, which other processes can read.
  status=$(curl --silent --show-error --max-time 60 --request "$1" --output "$work/answer" --write-out '%{http_code}' \
    --header @- --header 'Accept: application/vnd.github+json' --header 'Content-Type: application/json' \
    "${@:3}" "$GITHUB_API_URL/$2" <<<"Authorization: Bearer $token") || status=000
  [[ $status == 2* ]]
}

# Sets `comment_id`, if the pull request has a comment that starts with the marker and that this token wrote.
find_comment() {
  local login='' page=1
  # Only a person's token has a user. A workflow's or an app's comments as a bot.
  if api GET user; then login=$(jq --raw-output .login "$work/answer"); fi
  while api GET "repos/$GITHUB_REPOSITORY/issues/$number/comments?per_page=100&page=$page"; do
    comment_id=$(jq --arg marker "$marker" --arg login "$login" '
      map(select((.body // "" | startswith($marker)) and if $login == "" then .user.type == "Bot" else .user.login == $login end))
      | .[0].id // empty' "$work/answer") || return
    [[ -z $comment_id && $(jq length "$work/answer") == 100 ]] || return 0
    page=$((page + 1))
  done
  return 1
}

post_comment() {
  local marker comment_id run=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID
  marker="<!-- ensemble plan $(git hash-object --stdin <<<"${manifest#./}") -->"
  printf '%s\n%s\n\nFor commit %s. The [log of its job](%s) has all of it.\n' "$marker" "$(<"$work/plan.md")" "$head" "$run" |
    jq --raw-input --slurp '{body: .}' >"$work/comment.json"
  find_comment || return
  if [[ $comment_id ]]; then
    api PATCH "repos/$GITHUB_REPOSITORY/issues/comments/$comment_id" --data-binary "@$work/comment.json"
  elif [[ $outcome != unchanged ]]; then
    api POST "repos/$GITHUB_REPOSITORY/issues/$number/comments" --data-binary "@$work/comment.json"
  fi
}

explain_refusal() {
  local cause
  cause="GitHub answered $status: $(jq --raw-output .message "$work/answer" 2>/dev/null || true)"
  if [[ $status == 403 && ($(event .pull_request.head.repo.full_name) != "$GITHUB_REPOSITORY" || $GITHUB_ACTOR == 'dependabot[bot]') ]]; then
    annotate notice "A pull request from a fork or from Dependabot has a read-only token, so the plan is only in the job's summary."
  elif [[ $status == 40[134] ]]; then
    fail "The comment was not posted. $cause. Give the job 'permissions: pull-requests: write', or check the input 'token'."
  elif [[ $status == 000 ]]; then
    fail "The comment was not posted, since GitHub could not be reached. Run the job again."
  else
    fail "The comment was not posted. $cause. Run the job again."
  fi
}

for program in jq curl git ensemble; do
  command -v "$program" >/dev/null || { echo "::error::$program is missing. Install it in an earlier step." && exit 1; }
done
[[ $INPUT_COMMENT == true || $INPUT_COMMENT == false ]] || fail "The input 'comment' must be true or false, not: $INPUT_COMMENT"
[[ $GITHUB_EVENT_NAME != pull_request_target ]] ||
  fail "A manifest can name any file on the runner as a prompt, so a fork's is not planned beside secrets. Use the event pull_request."
git rev-parse --verify --quiet HEAD >/dev/null 2>&1 || fail "There is no checkout here. Run actions/checkout first."
number=$(event .pull_request.number) head=$(event .pull_request.head.sha)

find_base
write_plan
log "$work/log"
cat "$work/plan.md" >>"$GITHUB_STEP_SUMMARY"
if [[ $outcome == unchanged ]]; then changes=false; else changes=true; fi
printf 'changes=%s\nfile=%s\n' "$changes" "$work/plan.md" >>"$GITHUB_OUTPUT"

if [[ $INPUT_COMMENT == true && $number ]]; then
  post_comment || explain_refusal
fi
case $outcome in
  incomparable) annotate warning "There is no plan, since the manifest cannot be read as $base has it. Review the whole manifest." ;;
  invalid) fail "There is no plan. The job's summary has the error, and 'ensemble validate' shows it on your machine." ;;
esac
