# shellcheck shell=bash
# For `offline --all-agents`: installs the programs besides claude, codex and gemini, and points them at the mock.

# install_others FOLDER PACKAGE...: the programs end up in FOLDER/bin and FOLDER/node_modules/.bin.
install_others() {
  local folder=$1 package name from_npm=()
  shift
  [[ $(cat "$folder/installed" 2>/dev/null) != "$*" ]] || return 0
  mkdir -p "$folder/bin"
  link_node_22 "$folder"
  for package; do
    [[ $package == *==* ]] || { from_npm+=("$package"); continue; }
    # Each pins its own versions of the same libraries.
    name=${package%%-*}
    python3 -m venv "$folder/$name"
    "$folder/$name/bin/pip" install --quiet --disable-pip-version-check "$package"
    ln -sf "../$name/bin/$name" "$folder/bin/$name"
  done
  # npm would keep what an earlier list named, and two packages may have a program of the same name.
  rm -f "$folder"/package{,-lock}.json
  ((${#from_npm[@]} == 0)) || PATH=$folder/bin:$PATH npm install --no-audit --no-fund --prefix "$folder" "${from_npm[@]}"
  echo "$*" >"$folder/installed"
}

# link_node_22 FOLDER: qwen and pi do not start on an older one.
link_node_22() {
  local node
  node=$(command -v node)
  if (($("$node" --print 'parseInt(process.versions.node)') < 22)); then
    node=$1/node/bin/node
    if [[ ! -x $node ]]; then
      command -v micromamba >/dev/null || { echo "offline: qwen and pi need node 22: install that, or micromamba to fetch it" >&2; exit 1; }
      micromamba create --yes --quiet --prefix "$1/node" --channel conda-forge nodejs=22
    fi
  fi
  ln -sf "$node" "$1/bin/node"
}

# set_up_others HOME: writes their settings, and adds to `variables`.
set_up_others() {
  local home=$1 url=http://127.0.0.1:8702/v1
  variables+=(
    OPENAI_API_KEY=made-up LITELLM_LOCAL_MODEL_COST_MAP=True OPENCODE_DISABLE_MODELS_FETCH=1 PI_OFFLINE=1
    COPILOT_OFFLINE=true COPILOT_PROVIDER_BASE_URL="$url" COPILOT_MODEL=mock-model
  )
  mkdir -p "$home"/{.aider/caches,.config/opencode,.cline/data/settings,.hermes,.pi/agent,.qwen}
  # With no price list aider tries to fetch one, and fills the screen with the errors.
  echo '{"unused": {}}' >"$home/.aider/caches/model_prices_and_context_window.json"
  cat >"$home/.aider.conf.yml" <<END
model: openai/gpt-4o
openai-api-base: $url
analytics-disable: true
END
  cat >"$home/.config/opencode/opencode.json" <<END
{"model": "mock/mock-model", "autoupdate": false, "provider": {"mock": {
  "npm": "@ai-sdk/openai-compatible", "options": {"baseURL": "$url", "apiKey": "{env:MOCK_KEY}"},
  "models": {"mock-model": {}, "other-model": {}}}}}
END
  cat >"$home/.cline/data/settings/providers.json" <<END
{"version": 1, "lastUsedProvider": "openai-compatible", "modes": {}, "providers": {"openai-compatible": {
  "settings": {"provider": "openai-compatible", "apiKey": "made-up", "model": "mock-model", "baseUrl": "$url"},
  "updatedAt": "2026-01-01T00:00:00.000Z", "tokenSource": "manual"}}}
END
  cat >"$home/.hermes/config.yaml" <<END
model: {provider: custom, default: mock-model, base_url: "$url", api_key: "\${MOCK_KEY}", context_length: 128000}
END
  cat >"$home/.pi/agent/models.json" <<END
{"providers": {"mock": {"baseUrl": "$url", "api": "openai-completions", "apiKey": "MOCK_KEY",
  "models": [{"id": "mock-model"}, {"id": "other-model"}]}}}
END
  echo '{"defaultProvider": "mock", "defaultModel": "mock-model"}' >"$home/.pi/agent/settings.json"
  echo '{"security": {"auth": {"selectedType": "openai"}}, "model": {"name": "mock-model"}}' >"$home/.qwen/settings.json"
  echo "OPENAI_BASE_URL=$url" >"$home/.qwen/.env"
}
