# Dart: packages are resolved inside, and the program then runs on the host too.
# shellcheck shell=bash disable=SC2154

prepare() {
  need_conda dart-sdk
  printf 'name: app\nenvironment: {sdk: ^3.0.0}\ndependencies: {twice: {path: twice}}\n' >pubspec.yaml
  printf 'name: twice\nenvironment: {sdk: ^3.0.0}\n' | put twice/pubspec.yaml
  echo 'int twice(int number) => 2 * number;' | put twice/lib/twice.dart
  echo 'import "package:twice/twice.dart"; void main() => print(twice(21));' | put bin/app.dart
  fetch dart --disable-analytics
}

check() {
  inside 'dart pub get --offline; dart run | grep -x 42'
  outside dart bin/app.dart
}
