# shellcheck shell=bash
# Shared by the scripts: goes to the project's root, and installs what is missing.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# need PROGRAM [PACKAGE]
need() {
  command -v "$1" >/dev/null && return
  local package=${2:-$1} as_root=()
  echo "$1 is missing: installing the package $package" >&2
  ((EUID == 0)) || as_root=(sudo)
  if command -v brew >/dev/null; then
    brew install "$package"
  elif command -v apt-get >/dev/null; then
    [[ -n ${is_apt_fresh:-} ]] || "${as_root[@]}" apt-get update -qq
    is_apt_fresh=1
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$package"
  elif command -v dnf >/dev/null; then
    "${as_root[@]}" dnf install -y "$package"
  elif command -v pacman >/dev/null; then
    "${as_root[@]}" pacman -S --noconfirm "$package"
  elif command -v apk >/dev/null; then
    "${as_root[@]}" apk add "$package"
  else
    echo "no known package manager: install $package, then run this again" >&2
    exit 1
  fi >&2
}

tools=${XDG_CACHE_HOME:-$HOME/.cache}/ensemble-tools

# need_python PROGRAM VERSION: installs it from PyPI, as $tools/bin/PROGRAM.
need_python() {
  [[ -e $tools/$1-$2/bin/$1 ]] || {
    need python3
    python3 -m venv "$tools/$1-$2"
    "$tools/$1-$2/bin/pip" install --quiet --disable-pip-version-check --no-compile "$1==$2"
  }
  mkdir -p "$tools/bin"
  ln -sf "../$1-$2/bin/$1" "$tools/bin/$1"
}

# Whether this user can make the lab's process and network namespaces.
has_lab() {
  [[ $(uname) == Linux ]] && unshare --net --pid --fork --mount-proc true 2>/dev/null
}

# in_lab LAB-FLAGS CARGO-COMMAND [ARG...]: cargo builds outside the lab, and runs what it built inside.
in_lab() {
  local runner="'$PWD/tests/lab/offline'" command=$2
  [[ -z $1 ]] || runner+=", '$1'"
  shift 2
  LAB_PATH=${LAB_PATH:-$(dirname "$(command -v tmux)")}:$tools/bin cargo "$command" --locked --config "target.'cfg(unix)'.runner = [$runner]" "$@"
}
