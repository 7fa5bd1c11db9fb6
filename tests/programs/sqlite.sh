# shellcheck shell=sh
# Programs for tests/user/sqlite.rs.

# twice_at_once COMMAND...
twice_at_once() {
  "$@" &
  "$@"
  wait
}
