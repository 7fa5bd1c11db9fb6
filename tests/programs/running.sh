# shellcheck shell=sh
# Programs for tests/user/running.rs.

# ignoring_usr2 COMMAND...
ignoring_usr2() {
  trap '' USR2
  "$@"
}

clone_build_and_commit() {
  rm -rf copy
  git clone -q "file://$OUT/origin" copy
  cd copy || exit
  cargo run -q --offline
  cc -o target/c hello.c
  target/c
  git add -A
  git commit -qm second
  git fsck
  git rev-parse 'HEAD^{tree}'
  git status --short
}
