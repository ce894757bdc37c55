# R: a package is built, tested and installed into the user's own library, and the console works.
# shellcheck shell=bash disable=SC2154

prepare() {
  need_conda r-base
  printf '%s\n' 'Package: twice' 'Version: 1.0' 'Title: Doubles Numbers' 'Description: Doubles the numbers given.' \
    'Author: Test' 'Maintainer: Test <test@example.test>' 'License: Unlimited' | put twice/DESCRIPTION
  echo 'export(twice)' >twice/NAMESPACE
  echo 'twice <- function(x) 2 * x' | put twice/R/twice.R
  echo 'stopifnot(unlist(parallel::mclapply(1:2, twice::twice)) == c(2, 4))' | put twice/tests/twice.R
}

check() {
  # Its name has R's version, which another project's packages may have changed.
  outside Rscript -e 'dir.create(Sys.getenv("R_LIBS_USER"), FALSE, TRUE)'
  inside 'R CMD build twice'
  inside 'Rscript -e "install.packages(\"twice_1.0.tar.gz\", Sys.getenv(\"R_LIBS_USER\"), NULL)"'
  inside 'Rscript twice/tests/twice.R'
  printf 'twice::twice(21)\nq("no")\n' | console R --quiet >screen
  cat screen && grep -aq '\[1\] 42' screen
}
