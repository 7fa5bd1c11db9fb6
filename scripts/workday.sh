#!/usr/bin/env bash
# A day's work with real toolchains under the default policy, which must block nothing.
# It downloads packages. go is used from the PATH if it is there.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need git:git cc:gcc npm:npm /usr/share/doc/python3-venv:python3-venv
[[ -n ${PATHWARD_BIN:-} ]] || build_release
# shellcheck disable=SC2016
as_user_in_new_home '
step() { echo "== $1"; pathward run --fail-on-block --read "$CHECKOUT" -- bash -euc "$2" || { pathward review; exit 1; }; }
git init -q
# go takes one small module from a directory that is laid out as a proxy.
mkdir -p example.com/m@v1.0.0 proxy/example.com/m/@v
echo "module example.com/m" | tee example.com/m@v1.0.0/go.mod > proxy/example.com/m/@v/v1.0.0.mod
echo "package m" > example.com/m@v1.0.0/m.go
echo "{\"Version\": \"v1.0.0\"}" > proxy/example.com/m/@v/v1.0.0.info
python3 -c "import glob, zipfile; z = zipfile.ZipFile(\"proxy/example.com/m/@v/v1.0.0.zip\", \"w\"); [z.write(f) for f in glob.glob(\"example.com/*/*\")]; z.close()"
export GOPROXY=file://$PWD/proxy GOSUMDB=off
# What a session makes is its own, so only a later session shows what existing caches need.
for _ in first later; do
  rm -rf crate js pn venv py g
  step "cargo" "cargo new -q --vcs none --name demo crate; cd crate; cargo add -q itoa; cargo test -q > /dev/null; cargo run -q"
  step "npm" "mkdir js; cd js; npm init -y > /dev/null; npm install --silent typescript@5 pnpm@9; echo \"console.log(1 as number)\" > a.ts; npx tsc a.ts; node a.js"
  step "npx" "npx --yes semver@7 1.2.3"
  step "pnpm" "mkdir pn; cd pn; echo {} > package.json; ../js/node_modules/.bin/pnpm add --silent is-number; node -p \"require(\\\"is-number\\\")(1)\""
  step "pip" "python3 -m venv venv; venv/bin/pip install -q requests uv; venv/bin/python -c \"import requests; print(requests.__name__)\""
  step "uv" "venv/bin/uv init -q --vcs none --package py; cd py; ../venv/bin/uv add -q six; ../venv/bin/uv run -q py; ../venv/bin/uv build -q; ../venv/bin/uv run -q --with pyflakes pyflakes src"
  if command -v go > /dev/null; then
    step "go" "mkdir g; cd g; go mod init g; echo \"package main; func main() { println(1) }\" > m.go; go get example.com/m@v1.0.0; go build; ./g"
  else
    echo "NOT RUN: go is not on the PATH"
  fi
done
step "empty the caches and fill them again" "rm -rf ~/.cargo/registry ~/.npm/_npx; venv/bin/uv cache clean -q; npm cache clean --force --silent
  npx --yes semver@7 1.2.3; cd crate; cargo clean -q; cargo build -q; cd ../py; rm -r .venv; ../venv/bin/uv sync -q"
if command -v go > /dev/null; then step "the same for go" "cd g; go clean -modcache; go mod download example.com/m"; fi
step "commit" "git add crate/src js/a.ts py/src; git commit -qm day; git status --short | wc -l"
step "clone and build pathward" "git clone -q file://$CHECKOUT self; cd self; cargo build -q --locked; target/debug/pathward --version; git commit -qm same --allow-empty"
'
