#!/usr/bin/env bash
# Puts ensemble on the job's PATH, unless it is there: the release that the action's tag names, or else a build of the action's source.
set -euo pipefail
command -v ensemble && exit
prefix=$(mktemp -d "$RUNNER_TEMP/ensemble.XXXXXX")

case $(uname -sm) in
  "Linux x86_64") platform=x86_64-unknown-linux-gnu ;;
  "Darwin arm64") platform=aarch64-apple-darwin ;;
  "Darwin x86_64") platform=x86_64-apple-darwin ;;
  *) platform= ;;
esac
tarball=ensemble-agents-${ACTION_REF#v}-$platform.tar.gz

download() {
  curl --fail --silent --show-error --location --retry 3 --max-time 120 --output "$prefix/$1" \
    "$GITHUB_SERVER_URL/$ACTION_REPOSITORY/releases/download/$ACTION_REF/$1"
}

if [[ $platform && $ACTION_REF == v[0-9]* ]] && download "$tarball" && download "$tarball.sha256"; then
  if ! (cd "$prefix" && shasum --algorithm 256 --check "$tarball.sha256"); then
    echo "::error::The release of ensemble does not match its checksum. Run the job again, or install ensemble in an earlier step."
    exit 1
  fi
  tar -xzf "$prefix/$tarball" --strip-components 1 -C "$prefix"
else
  echo "There is no release to download for this version of the action. Building ensemble takes a few minutes."
  # From its own folder, so that the toolchain and cargo settings of the repository under review do not count.
  cd "$(dirname "$0")/../../.."
  if ! cargo install --locked --root "$prefix" --path .; then
    echo "::error::ensemble could not be built. Update Rust or install ensemble in an earlier step, or use a release's tag of the action."
    exit 1
  fi
fi
echo "$prefix/bin" >>"$GITHUB_PATH"
