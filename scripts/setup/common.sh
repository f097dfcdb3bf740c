# shellcheck shell=bash
# Installs what is missing. The scripts source this, and then run in the project's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/h5shim-dev
PATH=$PATH:$HOME/.cargo/bin

# Debian packages, by name.
need_packages() {
    local package missing=() as_root=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    echo "installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# A Rust as new as Cargo.toml asks for. Debian's is too old.
need_rust() {
    local wanted found
    wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    found=$(rustc --version 2>/dev/null | cut -d' ' -f2) || true
    printf '%s\n' "$wanted" "$found" | sort --version-sort --check=quiet && return 0
    need_packages build-essential ca-certificates curl
    curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path
    PATH=$HOME/.cargo/bin:$PATH
}

# A Python environment of this name with the packages in a file, first on PATH.
need_python() {
    if ! cmp -s "$2" "$TOOLS/$1/requirements.txt"; then
        /usr/bin/python3 -m venv "$TOOLS/$1"
        "$TOOLS/$1/bin/pip" install --quiet -r "$2"
        cp "$2" "$TOOLS/$1/requirements.txt"
    fi
    PATH=$TOOLS/$1/bin:$PATH
}

# All that the tests and benchmarks use: Debian's packages, a Python environment, and each HDF5 from conda-forge.
need_everything() {
    local packages
    mapfile -t packages <scripts/setup/apt.txt
    need_packages "${packages[@]}"
    need_rust
    need_python venv scripts/setup/requirements.txt
    python scripts/setup/conda.py "$TOOLS/conda"
}
