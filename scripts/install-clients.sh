#!/usr/bin/env bash
# Installs what `npm run test:clients` needs: all that install-interop.sh does, Go, Python, and the client libraries
# at the versions pinned in test/clients. A step whose inputs have not changed is skipped.
set -euo pipefail

# Also defines `root`, `cache`, `has` and `build`.
source "$(dirname "$0")/install-interop.sh"
clients=$root/test/clients

install_languages() {
  local missing=() as_root=()
  # Go 1.21 and later fetch the toolchain that go.mod asks for.
  has go || missing+=(golang-go)
  python3 -m pip --version >/dev/null 2>&1 || missing+=(python3-pip)
  [ ${#missing[@]} -gt 0 ] || return 0
  if ! has apt-get; then
    echo "Missing: ${missing[*]}. Install Go (1.21 or later) and Python 3 with pip, then run this again." >&2
    exit 1
  fi
  [ "$(id -u)" -eq 0 ] || as_root=(sudo)
  echo "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

fetch_java() {
  mvn -q -B -f "$clients/java/pom.xml" dependency:copy-dependencies -DexcludeTransitive -DoutputDirectory="$1"
}

compile_java() {
  javac -proc:none -cp "$cache/kafka/*:$cache/java-libraries/*" -d "$1" "$clients"/java/*.java
}

compile_go() {
  go build -C "$clients/go" -buildvcs=false -o "$1/" ./...
}

# franz-go's own tests, as one program. They build and run only inside its module, which Go keeps read-only.
compile_franz_suite() {
  go mod download -C "$clients/go" github.com/twmb/franz-go
  cp -R "$(go list -C "$clients/go" -m -f '{{.Dir}}' github.com/twmb/franz-go)" "$1/module"
  chmod -R u+w "$1/module"
  go test -C "$1/module" -buildvcs=false -vet=off -c -o "$1/kgo.test" ./pkg/kgo
}

fetch_python() {
  python3 -m pip install -q --only-binary :all: --target "$1" -r "$clients/python/requirements.txt"
}

# The programs are copied too, as Node looks for packages beside the file that imports them.
fetch_node() {
  cp "$clients"/node/* "$1"
  (cd "$1" && npm install --silent --ignore-scripts --no-audit --no-fund)
}

install_languages
build java-libraries fetch_java test/clients/java/pom.xml
build java-programs compile_java test/clients/java test/interop/java/pom.xml
build go-programs compile_go test/clients/go
build franz-suite compile_franz_suite test/clients/go/go.mod
build python-libraries fetch_python test/clients/python/requirements.txt
build node-programs fetch_node test/clients/node
