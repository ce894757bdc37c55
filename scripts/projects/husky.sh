# husky: the first install leaves the hooks to the host, and later ones, also in a new worktree, put them in place.
# shellcheck shell=bash disable=SC2154

prepare() {
  echo '{"name": "app", "scripts": {"prepare": "husky"}}' >package.json
  echo 'touch ran' | put .husky/pre-commit
  printf 'node_modules\nran\ntree\n' >.gitignore
  fetch npm install --save-dev --ignore-scripts husky@9
  rm -r node_modules
}

check() {
  local said
  outside sh -c 'git add -A && git commit -qm first'
  said=$(inside 'npm install --offline' 2>&1)
  [[ $said == *'npx husky'* && -z $(outside git config core.hooksPath) ]]
  outside node_modules/.bin/husky
  inside 'rm -r node_modules; npm install --offline; git commit -q --allow-empty -m second; test -e ran'
  outside git worktree add -q tree
  cd tree || return
  inside 'npm install --offline'
  outside git commit -q --allow-empty -m third
  test -e ran
}
