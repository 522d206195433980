#!/usr/bin/env bash
# Installs what `npm run test:interop` and `npm run bench` need: Java, Maven, kcat, Chromium, Apache Kafka, the JMX
# exporter, promtool, etcd 3.4 and 3.6, MinIO, HDFS, a schema registry, Python's libraries, the Spring Boot example and
# Klamm's last release. It needs Go.
# A step whose inputs have not changed is skipped.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
# test/support/kafka-install.ts looks in the same place.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/klamm/interop

has() { command -v "$1" >/dev/null; }

has_jdk_17() {
  local major
  has javac && major=$(javac -version 2>&1 | sed -n 's/^javac \([0-9]*\).*/\1/p') && [ "${major:-0}" -ge 17 ]
}

install_programs() {
  local missing=() as_root=()
  has_jdk_17 || missing+=(openjdk-17-jdk-headless)
  has mvn || missing+=(maven)
  has kcat || missing+=(kcat)
  # test/support/browser.ts looks for the same.
  has chromium || has chromium-browser || has google-chrome || [ -n "${KLAMM_CHROMIUM:-}" ] || missing+=(chromium)
  python3 -m pip --version >/dev/null 2>&1 || missing+=(python3-pip)
  # The cluster's fault test cuts links with these, and says so where it cannot.
  if has apt-get; then
    has nft || [ -x /usr/sbin/nft ] || missing+=(nftables)
    has ip || missing+=(iproute2)
    # Completion is tried in these.
    has zsh || missing+=(zsh)
    has fish || missing+=(fish)
  fi
  [ ${#missing[@]} -gt 0 ] || return 0
  if ! has apt-get; then
    echo "Missing: ${missing[*]}. Install a JDK (17 or later), Maven, kcat, Chromium and Python 3 with pip, then run this again." >&2
    echo 'With Homebrew: brew install openjdk maven kcat python, and set KLAMM_CHROMIUM to Chrome.' >&2
    exit 1
  fi
  [ "$(id -u)" -eq 0 ] || as_root=(sudo)
  echo "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# build NAME FUNCTION SOURCE...: has FUNCTION fill $cache/NAME, unless that was made from the same sources.
build() {
  local name=$1 fill=$2 stamp partial
  shift 2
  stamp=$(cd "$root" && find "$@" -type f | LC_ALL=C sort | xargs cat | cksum)
  [ "$(cat "$cache/$name/stamp" 2>/dev/null)" != "$stamp" ] || return 0
  echo "Building $cache/$name"
  partial=$cache/$name.partial
  rm -rf "$partial"
  mkdir -p "$partial"
  "$fill" "$partial"
  echo "$stamp" >"$partial/stamp"
  rm -rf "${cache:?}/$name"
  mv "$partial" "$cache/$name"
}

fetch_kafka() {
  mvn -q -B -f "$root/test/interop/java/pom.xml" dependency:copy-dependencies -DoutputDirectory="$1"
}

# One swap is with the Kafka before the reference.
fetch_earlier_kafka() {
  mvn -q -B -f "$root/test/interop/java/pom.xml" dependency:copy-dependencies -Dkafka.version=4.3.2 -DoutputDirectory="$1"
}

fetch_mirror_maker() {
  mvn -q -B -f "$root/test/interop/mirror-maker/pom.xml" dependency:copy-dependencies -DexcludeTransitive -DoutputDirectory="$1"
}

compile_launchers() {
  javac -proc:none -cp "$cache/kafka/*" -d "$1/classes" "$root"/test/interop/java/*.java
  cp "$root/test/interop/java/log4j2.properties" "$1/classes"
  jar --create --file "$1/launchers.jar" -C "$1/classes" .
  rm -r "$1/classes"
}

# Built in a copy, which keeps Maven's output out of the checkout.
package_example() {
  mkdir "$1/project"
  cp -R "$root/examples/spring-boot/pom.xml" "$root/examples/spring-boot/src" "$1/project"
  mvn -q -B -f "$1/project/pom.xml" package
  mv "$1/project/target/orders.jar" "$1"
  rm -r "$1/project"
}

package_registry() {
  mkdir "$1/project"
  cp -R "$root/examples/schema-registry/pom.xml" "$root/examples/schema-registry/src" "$1/project"
  mvn -q -B -f "$1/project/pom.xml" package
  mv "$1/project/target/registry-1-runner.jar" "$1/project/target/lib" "$1"
  rm -r "$1/project"
}

# Confluent's serializers, DuckDB and pandas.
fetch_python_libraries() {
  python3 -m pip install -q --only-binary :all: --no-compile --no-warn-conflicts --target "$1" -r "$root/test/interop/python/requirements.txt"
}

fetch_jmx_exporter() {
  (cd "$1" && mvn -q -B dependency:copy -Dartifact=io.prometheus.jmx:jmx_prometheus_javaagent:1.0.1 \
    -DoutputDirectory="$1" -Dmdep.stripVersion)
}

# Unpacked and not installed, since Debian 12 has it only in the package that starts a Prometheus server.
fetch_promtool() {
  if has promtool; then
    ln -s "$(command -v promtool)" "$1/promtool"
    return
  fi
  if ! has apt-get; then
    echo 'Missing: promtool. Install Prometheus (brew install prometheus), then run this again.' >&2
    exit 1
  fi
  local as_root=()
  [ "$(id -u)" -eq 0 ] || as_root=(sudo)
  apt-cache show prometheus >/dev/null 2>&1 || "${as_root[@]}" apt-get update -qq
  (cd "$1" && { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; })
  dpkg-deb -x "$1"/*.deb "$1/package"
  mv "$1/package/usr/bin/promtool" "$1"
  rm -r "$1/package" "$1"/*.deb
}

fetch_jest() {
  local version
  version=$(node -p 'require(process.argv[1]).devDependencies.jest' "$root/examples/jest/package.json")
  npm install --silent --ignore-scripts --no-audit --no-fund --prefix "$1" "jest@$version"
}

fetch_pytest() {
  python3 -m pip install -q --only-binary :all: --target "$1" -r "$root/examples/pytest/requirements.txt"
}

# from_conda PROGRAM PACKAGE FOLDER: links the program on the PATH, or else copies conda-forge's.
from_conda() {
  if has "$1"; then
    ln -s "$(command -v "$1")" "$3/$1"
    return
  fi
  if ! has micromamba; then
    echo "Missing: $1. Install it, or micromamba to fetch it from conda-forge, then run this again." >&2
    exit 1
  fi
  micromamba create -q -y -p "$3/env" -c conda-forge "$2"
  cp "$3/env/bin/$1" "$3"
  rm -r "$3/env"
}

fetch_etcd() {
  from_conda etcd etcd "$1"
  from_conda etcdctl etcd "$1"
}

# Debian and conda-forge stop at 3.4, and the rights of users have changed since.
compile_recent_etcd() {
  local version=v3.6.18 modules=go.etcd.io/etcd
  if ! has go; then
    echo 'Missing: go. Install Go (brew install go), then run this again.' >&2
    exit 1
  fi
  cp -R "$root/test/interop/etcd" "$1/source"
  (
    cd "$1/source"
    export CGO_ENABLED=0
    go mod init recent-etcd
    go get "$modules/server/v3@$version" "$modules/etcdctl/v3@$version" "$modules/etcdutl/v3@$version"
    go build -mod=mod -ldflags='-s -w' -o ../etcd .
    for tool in etcdctl etcdutl; do go build -mod=mod -ldflags='-s -w' -o "../$tool" "$modules/$tool/v3"; done
  )
  rm -r "$1/source"
}

fetch_httpfs() {
  mvn -q -B -f "$root/test/interop/httpfs/pom.xml" dependency:copy-dependencies -DoutputDirectory="$1"
}

fetch_minio() { from_conda minio minio-server "$1"; }

fetch_hdfs() {
  mvn -q -B -f "$root/test/interop/hdfs/pom.xml" dependency:copy-dependencies -DoutputDirectory="$1"
  javac -proc:none -nowarn -cp "$1/*" -d "$1" "$root/test/interop/hdfs/MiniHdfs.java"
}

# The last release, from this repository's history, for the upgrade test.
build_release() {
  local commit
  commit=$(cat "$root/test/interop/released-commit")
  # A shallow clone lacks it.
  if ! git -C "$root" cat-file -e "$commit^{commit}" 2>/dev/null && ! git -C "$root" fetch -q origin "$commit"; then
    echo "Missing: commit $commit, which the upgrade test builds. Run this in a full clone of the repository." >&2
    exit 1
  fi
  git -C "$root" archive "$commit" | tar -x -C "$1"
  (cd "$1" && npm ci --silent --ignore-scripts --no-audit --no-fund && npm run --silent build >/dev/null &&
    npm prune --silent --ignore-scripts --no-audit --no-fund --omit=dev)
}

install_programs
build released build_release test/interop/released-commit
build etcd fetch_etcd /dev/null
build etcd-3.6 compile_recent_etcd test/interop/etcd
build minio fetch_minio /dev/null
build hdfs fetch_hdfs test/interop/hdfs
build httpfs fetch_httpfs test/interop/httpfs
build jest fetch_jest examples/jest/package.json
build pytest fetch_pytest examples/pytest/requirements.txt
build python fetch_python_libraries test/interop/python/requirements.txt
build schema-registry package_registry examples/schema-registry/pom.xml examples/schema-registry/src
build jmx-exporter fetch_jmx_exporter test/interop/jmx-exporter
build promtool fetch_promtool examples/prometheus/prometheus.yml
build kafka fetch_kafka test/interop/java/pom.xml
build kafka-4.3 fetch_earlier_kafka test/interop/java/pom.xml
build mirror-maker fetch_mirror_maker test/interop/mirror-maker
build launchers compile_launchers test/interop/java
build spring-boot package_example examples/spring-boot/pom.xml examples/spring-boot/src
