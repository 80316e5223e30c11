# Sourced by each script. Nothing is built in the checkout: $work is a temporary folder, or the
# folder CHECKS_WORK, which is kept, so that a second run compiles only what has changed.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$root"
if [[ -n ${CHECKS_WORK:-} ]]; then
    work=$CHECKS_WORK
    mkdir -p "$work"
else
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
fi

jobs=${JOBS:-$(nproc)} # compilers that run at once
native_tests=(tests/kernels tests/compiler)
arrow_for_numpy_1="pyarrow<22" # the newest needs NumPy 2, and does not tell pip

step() { printf '\n== [%d s] %s\n' "$SECONDS" "$*"; }

# The checkout's files as they are now, without anything that was built in it.
copy_checkout() {
    mkdir -p "$1"
    git -C "$root" ls-files -z --cached --others --exclude-standard |
        tar -C "$root" --null --ignore-failed-read -T - -c | tar -C "$1" -x
}

# build NAME [VARIABLE=value...] TARGET: a target of checks/Makefile, in $work/NAME.
build() { make -s -j"$jobs" -C "$root" -f checks/Makefile OUT="$work/$1" "${@:2}"; }

# Those that this machine runs, fastest first.
instruction_sets() {
    python -c 'import tinygrad_mlp as tm
print(*tm.kernels.settings.available_instruction_sets(), sep="\n")'
}

# Zig brings Clang, libc++ and the headers of macOS and Windows. This sets $zig to its folder.
install_zig() {
    [[ -d $work/zig ]] || pip install -q --no-compile --target "$work/zig" ziglang==0.17.1
    zig=$work/zig/ziglang
    export ZIG_GLOBAL_CACHE_DIR=$work/zig/cache ZIG_LOCAL_CACHE_DIR=$work/zig/cache
}

# install_wheels FOLDER PYTHON_VERSION PIP_ARGUMENT...: what the build and the tests need, for another
# platform's Python. A folder that is already there is kept.
install_wheels() {
    [[ -d $1 ]] && return
    python - >"$work/requirements.txt" <<'PYTHON'
import tomllib

with open("pyproject.toml", "rb") as file:
    settings = tomllib.load(file)
project = settings["project"]
extras = project["optional-dependencies"]
needed = settings["build-system"]["requires"] + project["dependencies"]
needed += extras["plot"] + extras["onnx"] + extras["test"]
# These drive a browser and a Jupyter kernel. Their tests are skipped.
left_out = ("tinygrad_mlp", "playwright", "ipykernel", "nbclient")
print(*(name for name in needed if not name.startswith(left_out)), sep="\n")
PYTHON
    pip install -q --target "$1" --python-version "$2" --only-binary :all: \
        -r "$work/requirements.txt" "${@:3}"
}
