# What the container's and the microVM's parts share.
# shellcheck shell=bash
# shellcheck source=scripts/parts/common.sh
source "$(dirname "$0")/common.sh"
lists=$root/crates/sandpen-cli/tests/walls

# Podman and QEMU leave processes and files in /tmp, which end with these namespaces.
offline() {
  # shellcheck source=/dev/null
  source "$suite/env"
  exec unshare --mount --pid --fork --kill-child --mount-proc "${isolate[@]}" "$self" run "$@"
}
new_temp_folders() { for folder in /tmp /dev/shm; do mount -t tmpfs tmpfs $folder; done; }

# The back end's tests in limits.txt.
left_out() { awk -v backend="$SANDPEN_TEST_BACKEND" '$1 == backend { print $2 }' "$lists/limits.txt"; }

run_suite() {
  local tests
  mapfile -t tests < <(left_out)
  "${ordinary[@]}" "$suite/backends" --quiet "${tests[@]/#/--skip=}" "$@"
}

# A test that passes meets no limit any more, and must not stay left out.
left_out_tests_fail() {
  local tests results
  mapfile -t tests < <(left_out)
  # In the background the shell would have them ignore Ctrl-C, and fail for that.
  results=$(env --default-signal=INT,QUIT "${ordinary[@]}" "$suite/backends" --exact "${tests[@]}" "$@" 2>&1)
  for test in "${tests[@]}"; do
    grep -qxF "    $test" <<<"$results" || echo "$test did not fail: take it out of limits.txt"
  done | { ! grep .; }
}

# The tests that are particular to the back end.
run_walls() { env -u SANDPEN_TEST_BACKEND -u SANDPEN_TEST_FLAGS "${ordinary[@]}" "$suite/walls" --quiet --ignored --test-threads 1 "$@"; }
