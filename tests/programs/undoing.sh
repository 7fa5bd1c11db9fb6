# shellcheck shell=sh
# Programs for tests/user/undoing.rs.

# write_to_each TEXT FILE...
# The shell itself writes them, so no command of its own becomes a step.
write_to_each() {
  text=$1
  shift
  for name; do echo "$text" > "$name"; done
}
