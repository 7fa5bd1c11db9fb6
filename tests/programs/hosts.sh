# shellcheck shell=sh
# Programs for tests/user/hosts.rs.

# answer_late QUESTIONS ANSWER
# An --ask-command that adds its question to a file, and answers once the file ~/go exists.
answer_late() {
  cat >> "$1"
  until [ -e ~/go ]; do sleep 0.02; done
  echo "$2"
}

# Installs and runs `tiny` from each registry of tests/support/registries.sh.
install_with_cargo_npm_and_pip() {
  export CARGO_REGISTRIES_LAB_INDEX=sparse+https://index.example.test/crates/
  export NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt
  cargo run -q
  npm install --silent --registry https://npm.example.test/npm/ tiny
  node -p 'require("tiny")'
  /usr/bin/pip install -q --target site --index-url https://simple.example.test/simple/ tiny
  PYTHONPATH=site /usr/bin/python3 -m tiny
}
