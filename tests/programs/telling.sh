# shellcheck shell=sh
# Programs for tests/user/telling.rs.

# Stands in for Claude Code. A read is refused, and it then runs the hook from its --settings twice.
claude() {
  cat "$OUT/x" 2> /dev/null
  [ "$1" = --settings ] || exit 0
  hook=$(jq -r '.hooks.PostToolUseFailure[0].hooks[0].command' "$2")
  for _ in 1 2; do
    echo '{"hook_event_name": "PostToolUseFailure"}' | sh -c "$hook"
  done
}

# Stands in for pi, as `pi -e EXTENSION PROMPT`. A read is refused, and it then does what the extension would.
pi() {
  cat "$OUT/x" 2> /dev/null
  echo "$1" "$3"
  grep -c tool_result "$2"
  pathward hook pi
}
