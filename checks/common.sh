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

native_tests=(tests/kernels tests/compiler)

step() { printf '\n== [%d s] %s\n' "$SECONDS" "$*"; }

# The checkout's files as they are now, without anything that was built in it.
copy_checkout() {
    mkdir -p "$1"
    git -C "$root" ls-files -z --cached --others --exclude-standard |
        tar -C "$root" --null --ignore-failed-read -T - -c | tar -C "$1" -x
}

# build NAME [VARIABLE=value...] TARGET: a target of checks/Makefile, in $work/NAME.
build() { make -s -j"$(nproc)" -C "$root" -f checks/Makefile OUT="$work/$1" "${@:2}"; }

# Those that this machine runs, fastest first.
instruction_sets() {
    python -c 'import tinygrad_mlp as tm
print(*tm.kernels.settings.available_instruction_sets(), sep="\n")'
}
