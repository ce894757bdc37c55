# Go: a module whose dependency is in the host's module cache.
# shellcheck shell=bash disable=SC2154

prepare() {
  need_conda go-nocgo
  # A folder serves as the module proxy.
  local versions=$PWD/proxy/example.test/greet/@v module=example.test/greet@v1.0.0
  echo 'module example.test/greet' | put "$module/go.mod"
  printf 'package greet\n\nconst Word = "hello"\n' >"$module/greet.go"
  put "$versions/v1.0.0.mod" <"$module/go.mod"
  echo '{"Version": "v1.0.0"}' >"$versions/v1.0.0.info"
  jar --create --no-manifest --file "$versions/v1.0.0.zip" "$module"/*
  put main.go <<'END'
package main

import "example.test/greet"

func main() { println(greet.Word) }
END
  put main_test.go <<'END'
package main

import "testing"

func TestMainRuns(t *testing.T) { t.Chdir(t.TempDir()); main() }
END
  fetch go mod init example.test/app
  fetch env GOPROXY="file://$PWD/proxy" GONOSUMDB=example.test go get "$module"
  rm -r proxy example.test
  fetch go test ./...
}

check() {
  inside 'echo "// Changed." >>main.go; go test ./...; go build -o app .; ./app; go mod verify'
}
