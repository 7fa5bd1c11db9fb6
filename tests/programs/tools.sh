# shellcheck shell=sh
# Programs for tests/user/tools.rs.

# give_to_the_hook FILE...
# Each file holds an event. It prints the status of each hook that fails.
give_to_the_hook() {
  for event; do
    pathward hook claude < "$event" || echo "status $?"
  done
}
