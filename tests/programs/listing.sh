# shellcheck shell=sh
# Programs for tests/user/listing.rs.

# beside_helpers COMMAND...
# Runs the command six times at once, two of them as the agent `helper`. The outputs go to allowed* and refused*.
beside_helpers() {
  for n in 1 2 3 4; do
    "$@" > "allowed$n" &
  done
  for n in 1 2; do
    pathward run --agent helper -- "$@" > "refused$n" &
  done
  wait
}
