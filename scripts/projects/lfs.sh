# Git LFS: a repository without its hooks gets them, so a push sends the files and not only their pointers.
# shellcheck shell=bash disable=SC2154

prepare() {
  need_conda git-lfs
  fetch git lfs install --skip-repo
  echo '/*.git' >.gitignore
}

check() {
  # shellcheck disable=SC2016
  inside 'git init -q --bare hub.git; git remote add origin "file://$PWD/hub.git"
    git lfs track "*.bin"; head -c 100000 /dev/urandom >data.bin; git add -A; git commit -qm data; git push -q origin HEAD'
  inside 'git clone -q "$(git remote get-url origin)" copy.git; cmp data.bin copy.git/data.bin
    cd copy.git; git lfs install --local; echo more >>data.bin; git commit -qam more; git push -q'
  outside git pull -q origin HEAD
  cmp data.bin copy.git/data.bin
}
