#!/usr/bin/env bash
# Makes the benchmark's second workspace in DIR/template: a JavaScript and a Python project with real dependencies.
# npm's cache goes to DIR/npm-cache.
#
# usage: scripts/bench-apps.sh DIR
set -euo pipefail

mkdir -p "$1"/template/{js,py}
cd "$1/template"
printf '%s\n' node_modules .venv __pycache__ .pytest_cache > .gitignore

(
  cd js
  echo '{"private": true}' > package.json
  npm install --silent --ignore-scripts --omit-lockfile-registry-resolved=false --cache ../../npm-cache \
    jest@29 eslint@8 typescript@5 lodash@4
  for number in $(seq 10); do
    cat > "part$number.test.js" << END
const chunk = require("lodash/chunk");
const { Linter } = require("eslint");
test("chunks", () => expect(chunk(Array(2 * $number), 2)).toHaveLength($number));
test("lints", () => expect(new Linter().verify("let a", { rules: { semi: 2 } })).toHaveLength(1));
END
  done
)

(
  cd py
  /usr/bin/python3 -m venv .venv
  .venv/bin/pip install --quiet 'pytest==8.*' 'flask==3.*' 'sqlalchemy==2.*' 'requests==2.*'
  for number in $(seq 10); do
    cat > "test_part$number.py" << END
import flask, requests, sqlalchemy

def test_page():
    assert flask.Flask("app").test_client().get("/$number").status_code == requests.codes.not_found

def test_query():
    with sqlalchemy.create_engine("sqlite://").connect() as connection:
        assert connection.scalar(sqlalchemy.select($number)) == $number
END
  done
)

git init -q
git add -A
git -c user.name=Bench -c user.email=bench@example.com commit -qm projects
