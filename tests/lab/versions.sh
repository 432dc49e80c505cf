# shellcheck shell=bash disable=SC2034
# The versions that the lab installs: NAME@VERSION is from npm, and NAME==VERSION from PyPI.

# By kind.
declare -A pinned=(
  [claude]=@anthropic-ai/claude-code@2.1.358
  [codex]=@openai/codex@0.177.3
  [gemini]=@google/gemini-cli@0.72.0
  [aider]=aider-chat==0.86.2
  [cline]=cline@3.0.76
  [copilot]=@github/copilot@1.0.102
  [hermes]=hermes-agent==0.19.0
  [opencode]=opencode-ai@1.19.5
  [pi]=@earendil-works/pi-coding-agent@1.11.0
  [qwen]=@qwen-code/qwen-code@0.24.4
)
main_kinds=(claude codex gemini)
other_kinds=(aider cline copilot hermes opencode pi qwen)
test_clients='@modelcontextprotocol/sdk@1.32.3 playwright-core@1.66.1'

# packages_of TABLE KIND...: those kinds' packages in `pinned`, or in a table like it, on one line.
packages_of() {
  local -n table=$1
  local kind packages=()
  for kind in "${@:2}"; do packages+=("${table[$kind]}"); done
  echo "${packages[*]}"
}
