# conda: an environment of the host's is used through micromamba.
# shellcheck shell=bash disable=SC2154

variables+=(MAMBA_ROOT_PREFIX="$home/micromamba")

prepare() {
  install -D "$(command -v micromamba)" "$home/.local/bin/micromamba"
  fetch micromamba create --quiet --yes --name json --override-channels -c conda-forge jq
}

check() {
  inside 'micromamba run --name json jq -n "6 * 7" | grep -x 42'
}
