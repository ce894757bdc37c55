# C with make: a parallel build of a static library and its test.
# shellcheck shell=bash disable=SC2154

prepare() {
  local part
  for part in {1..16}; do
    echo "int part$part(void) { return $part; }" >"part$part.c"
  done
  echo 'int part1(void), part16(void); int main(void) { return part1() + part16() != 17; }' >main.c
  printf '%s\n' 'CFLAGS = -MMD' 'test: main; ./main' 'main: main.o parts.a' \
    'parts.a: $(patsubst %.c,%.o,$(wildcard part*.c)); $(AR) rcs $@ $^' >Makefile
}

check() {
  inside 'make -j8'
}
