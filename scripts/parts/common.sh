# What the parts of scripts/test share. A part is a script that defines `run`, and any of the next three functions that it
# needs. scripts/test calls one by giving its name as the script's first argument.
# shellcheck shell=bash disable=SC2034
set -euo pipefail
self=$(realpath "$0")
cd "${self%/*}/../.."
root=$PWD
tools=${XDG_CACHE_HOME:-$HOME/.cache}/sandpen-ci
suite=${SANDPEN_TEST_SUITE:-}

# Prints what the host lacks: `package NAME`, `cannot WHY` for the whole part, or `without WHAT: WHY` for some of it.
needs() { basics; }
# Downloads into $tools. Nothing later has a network.
fetch() { :; }
# Prints a word for each job. `run` gets that word, and then the names of tests.
variants() { echo -; }

# Takes pairs of a program, or a pattern for a file, and the Debian package that has it.
need() {
  while (($#)); do
    case $1 in
      /*) compgen -G "$1" ;;
      # The tests give their commands only the system's folders, so a program in the user's doesn't count.
      *) PATH=/usr/bin:/bin:/usr/local/bin:/usr/sbin:/sbin command -v "$1" ;;
    esac >/dev/null || echo "package $2"
    shift 2
  done
}
basics() {
  need cc gcc /usr/include/stdio.h libc6-dev strip binutils git git curl curl make make python3 python3 \
    bwrap bubblewrap ip iproute2 pgrep procps setpriv util-linux gpg gpg gpg-agent gpg-agent \
    ssh-keygen openssh-client
}
need_venv() { /usr/bin/python3 -c 'import ensurepip' 2>/dev/null || echo package python3-venv; }

# Those of the given back ends that SANDPEN_TEST_BACKENDS leaves.
narrowed() {
  for backend; do
    [[ " ${SANDPEN_TEST_BACKENDS:-$*} " != *" $backend "* ]] || echo "$backend"
  done
}
need_one_of() { [[ $(narrowed "$@") ]] || echo "cannot SANDPEN_TEST_BACKENDS leaves out $*"; }

# Keeps the Python environment $tools/$1 in step with the requirements in $2.
fetch_venv() {
  cmp -s "$2" "$tools/$1/requirements.txt" && return
  /usr/bin/python3 -m venv "$tools/$1"
  "$tools/$1/bin/pip" install --quiet --disable-pip-version-check --requirement "$2"
  cp "$2" "$tools/$1/requirements.txt"
}

ordinary=()
((EUID != 0)) || ordinary=(setpriv --reuid 65534 --regid 65534 --clear-groups)

# Runs a command under a title. If it fails the job goes on, and `exit $status` fails it in the end.
status=0
step() {
  echo "-- $1"
  "${@:2}" || { status=1 && echo "-- FAILED: $1"; }
}

isolate=(unshare --net) drop=()
if ((EUID != 0)); then
  isolate+=(--map-current-user --keep-caps) drop=(setpriv --inh-caps=-all --ambient-caps=-all)
fi
# shellcheck disable=SC2016
isolate+=(sh -c 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"' sh "${drop[@]}")
has_namespaces() { unshare --net --map-current-user true 2>/dev/null; }

# Calls `run` in a network namespace that has only loopback.
offline() {
  # shellcheck source=/dev/null
  source "$suite/env"
  "${isolate[@]}" true 2>/dev/null && exec "${isolate[@]}" "$self" run "$@"
  echo "This host allows no network namespace, so the tests use its own loopback."
  run "$@"
}

root_has_cgroups() { [[ $EUID == 0 && (-w /sys/fs/cgroup/memory || -w /sys/fs/cgroup/cgroup.procs) ]]; }
# Where limits can be enforced, their tests must not pass on a refusal.
expect_cgroups() { ! root_has_cgroups || export SANDPEN_TEST_CGROUPS=1; }

# Sets `selection` to pytest's options for the tests with any of these in their names.
select_by_name() {
  local names="$*"
  selection=(-k "${names// / or }")
}
