#!/usr/bin/env bash
# Runs the tests on each supported version of Node, which it takes from npm's `node` package.
#   scripts/test-on-nodes.sh [--versions '22 24'] [--no-build] [arguments for Vitest, such as test/library]
set -euo pipefail
cd "$(dirname "$0")/.."

versions='20 22 24'
if [ "${1:-}" = --versions ]; then
  versions=${2:?--versions needs a list of major versions}
  shift 2
fi
cache=${XDG_CACHE_HOME:-$HOME/.cache}/klamm/nodes

if [ "${1:-}" = --no-build ]; then shift; else npm run --silent build; fi
failed=()
for version in $versions; do
  bin=$cache/$version/node_modules/node/bin
  if [ ! -x "$bin/node" ]; then
    mkdir -p "$cache/$version"
    (cd "$cache/$version" && echo '{}' >package.json && npm install --prefix . --no-audit --no-fund "node@$version")
  fi
  found=$("$bin/node" --version)
  [[ $found == v${version%%.*}.* ]] || { echo "$bin/node is $found, not $version." >&2 && exit 1; }
  echo "Node $found"
  PATH=$bin:$PATH node node_modules/vitest/vitest.mjs run --project core "$@" || failed+=("$found")
done
[ ${#failed[@]} -eq 0 ] || { echo "Failed on Node ${failed[*]}." >&2 && exit 1; }
