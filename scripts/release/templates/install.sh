#!/bin/sh
# Installs sandpen @VERSION@, with its manual page and completions. It needs no root, and edits none of your files.
#
#   SANDPEN_PREFIX      where to: ~/.local, or else a folder such as /usr/local
#   SANDPEN_DOWNLOADS   a mirror of the release's files, or their folder. The checksums below hold for any source.
set -eu

oldest_glibc=@GLIBC@
checksums='
@CHECKSUMS@
'

checksum_of() { printf '%s' "$checksums" | sed -n "s/ $1\$//p"; }

fail() {
  printf 'nothing was installed: %s\n' "$*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

# The builds that may run here, the best first.
targets() {
  machine=$(uname -m)
  case $machine in arm64) machine=aarch64 ;; amd64) machine=x86_64 ;; esac
  case $(uname -s) in
    Darwin)
      # A shell under Rosetta says x86_64.
      [ "$(/usr/sbin/sysctl -n hw.optional.arm64 2>/dev/null)" != 1 ] || machine=aarch64
      echo "$machine-apple-darwin"
      ;;
    Linux)
      glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null | sed -n 's/^glibc 2\.\([0-9]*\).*/\1/p')
      [ "${glibc:-0}" -lt "$oldest_glibc" ] || echo "$machine-unknown-linux-gnu"
      echo "$machine-unknown-linux-musl"
      ;;
  esac
}

# Unpacks a target's archive in $draft, if it is the one that was released.
fetch() {
  place=${SANDPEN_DOWNLOADS:-@DOWNLOADS@}/sandpen-@VERSION@-$1.tar.gz
  url=$(printf '%s' "$place" | sed 's/ /%20/g')
  if [ -f "${place#file://}" ]; then
    url=${place#file://}
    cp -- "$url" "$draft/archive" || fail "can't read $url"
  elif [ "${place#*://}" = "$place" ]; then
    fail "there is no $place"
  elif has curl; then
    curl --globoff --fail --silent --show-error --location --output "$draft/archive" -- "$url" || fail "can't download $url"
  elif has wget; then
    wget -q -O "$draft/archive" -- "$url" || fail "can't download $url"
  else
    fail "it takes curl or wget to download it"
  fi
  if has sha256sum; then
    found=$(sha256sum <"$draft/archive")
  elif has shasum; then
    found=$(shasum -a 256 <"$draft/archive")
  else
    fail "it takes sha256sum or shasum to check the download"
  fi
  [ "${found%% *}" = "$(checksum_of "$1")" ] || fail "$url is not the file that was released: its checksum differs"
  (cd "$draft" && tar -xzof archive) || fail "can't unpack $url in $prefix"
}

main() {
  [ $# = 0 ] || fail "this script takes no arguments; to choose the folder, set SANDPEN_PREFIX"
  prefix=${SANDPEN_PREFIX:-${HOME:+$HOME/.local}}
  case $prefix in /?*/) prefix=${prefix%/} ;; /*) ;; *) fail "set SANDPEN_PREFIX to an absolute path" ;; esac
  umask 022
  # Not in the temp folder, where programs may be forbidden to run.
  draft=$(mkdir -p "$prefix" && mktemp -d "$prefix/.sandpen.XXXXXX") ||
    fail "can't write in $prefix; set SANDPEN_PREFIX to another folder"
  trap 'rm -rf "$draft"' EXIT
  trap 'exit 1' HUP INT TERM

  tree='' problem="there is no build for $(uname -sm)"
  for target in $(targets); do
    [ -n "$(checksum_of "$target")" ] || continue
    fetch "$target"
    # NixOS, for one, has glibc, and can't start others' programs that use it.
    if said=$("$draft/sandpen-@VERSION@-$target/bin/sandpen" --version 2>&1); then
      tree=$draft/sandpen-@VERSION@-$target
      break
    fi
    problem="the build for $target doesn't start in $prefix: $said"
  done
  [ -n "$tree" ] || fail "$problem"

  # The program comes last, and by a rename, so that running sandboxes go on with the old one.
  cd "$tree"
  files="$(find share -type f) bin/sandpen"
  for file in $files; do
    [ ! -d "$prefix/$file" ] || fail "$prefix/$file is a folder"
    folder=$prefix/${file%/*}
    while [ ! -e "$folder/." ] && [ ! -f "$folder" ]; do folder=${folder%/*}; done
    if [ ! -d "$folder/." ] || [ ! -w "$folder/." ]; then fail "can't write in $folder"; fi
  done
  for file in $files; do
    { mkdir -p "$prefix/${file%/*}" && mv -f "$file" "$prefix/$file"; } || {
      printf "it is only partly installed: can't write %s\n" "$prefix/$file" >&2
      exit 1
    }
  done

  printf 'Installed sandpen @VERSION@ as %s\n' "$prefix/bin/sandpen"
  case :$PATH: in
    *:"$prefix/bin":*)
      first=$(command -v sandpen || true)
      [ "$first" = "$prefix/bin/sandpen" ] || printf 'Another one comes first on your PATH: %s\n' "$first"
      ;;
    *) printf 'Add %s to your PATH.\n' "$prefix/bin" ;;
  esac
  echo "To see what this machine can enforce, run: sandpen doctor"
}

# One call at the end, so that a download which is cut short does nothing.
{ main "$@"; }
