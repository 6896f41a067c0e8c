#!/usr/bin/env bash
# Installs the missing packages of the named groups. Does nothing if all are installed.
set -euo pipefail
cd "$(dirname "$0")/.."

# shellcheck disable=SC1091
release=$(. /etc/os-release 2>/dev/null && echo "${VERSION_CODENAME:-}") || true
# Debian 12's default Boost is 1.74, which is too old.
boost=
if [[ $release == bookworm ]]; then boost=1.81; fi

list_group_packages() {
  case $1 in
    build)
      echo binutils ccache make ninja-build patchelf pkgconf \
        "libboost$boost-dev" "libboost-program-options$boost-dev" \
        libcbor-dev \
        libcjose-dev libcurl4-openssl-dev libjansson-dev libnghttp2-dev libpcre2-dev libpq-dev libre2-dev \
        libprotozero-dev libsimdjson-dev libspdlog-dev libssl-dev libutf8proc-dev libzip-dev \
        prometheus-cpp-dev zlib1g-dev
      ;;
    run) echo postgresql ;;
    test)
      echo chromium curl libfaketime libgmock-dev libgtest-dev libnss-wrapper librapidcheck-dev \
        nghttp2-client nginx-light openssl pgbouncer postgresql python3 unzip util-linux
      ;;
    lint) echo clang-format-22 clang-tidy-22 git libgmock-dev libgtest-dev librapidcheck-dev shellcheck ;;
    clang) echo clang-22 libclang-rt-22-dev llvm-22 ;;
    bench) echo nghttp2-client pgbouncer postgresql wrk ;;
    package) echo dpkg-dev file ;;
    package-test) echo curl debootstrap git postgresql systemd util-linux ;;
    node) ;;
    *) fail "Usage: $0 build|run|test|lint|clang|bench|package|package-test|node..." ;;
  esac
}

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

apt_install() {
  local sudo_prefix=()
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "Packages are missing, and there is no sudo. As root, run: apt-get install $*"
    sudo_prefix=(sudo)
  fi
  echo "Installing $*"
  "${sudo_prefix[@]}" apt-get update -qq
  "${sudo_prefix[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

install_missing() {
  local package installed missing=()
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n')
  for package in "$@"; do
    grep -qxF "installed $package" <<<"$installed" || missing+=("$package")
  done
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
}

install_node_modules() {
  command -v npm >/dev/null || fail_missing_tool "Node.js 26 with npm"
  # A symlinked node_modules belongs to another checkout.
  if [[ ! -L node_modules ]] && ! cmp -s package-lock.json node_modules/.installed-lock.json; then
    npm ci --loglevel=error
    cp package-lock.json node_modules/.installed-lock.json
  fi
}

# Debian's versions of these are too old. The build and npm check the exact versions.
fail_missing_tool() {
  fail "This needs $1. docs/how-to/install.md says where to get it."
}

packages=()
for group in "${@:-}"; do
  list=$(list_group_packages "$group")
  read -ra names <<<"$list"
  packages+=("${names[@]}")
done

if command -v apt-get >/dev/null; then
  install_missing "${packages[@]}"
elif ((${#packages[@]} > 0)); then
  echo "This is not a Debian system, so nothing is installed. If the next step fails, install your system's" \
    "equivalents of: ${packages[*]}. Boost must be 1.81 or later." >&2
fi
if [[ " $* " == *" build "* ]]; then
  # An old CMake cannot even read the presets, and does not say why.
  [[ $(cmake --version 2>/dev/null) =~ version\ ([4-9]|[1-9][0-9])\. ]] || fail_missing_tool "CMake 4.4"
  command -v "${CXX:-c++}" >/dev/null || fail_missing_tool "GCC 16"
fi
if [[ " $* " == *" node "* ]]; then install_node_modules; fi
