# shellcheck shell=sh
# Programs for tests/user/guard.rs.

# leave_a_sleeper_and_an_asker SECONDS
leave_a_sleeper_and_an_asker() {
  setsid sleep "$1" > /dev/null 2>&1 &
  cat "$OUT/x" > /dev/null 2>&1 &
}

# leave_a_sleeper SECONDS
leave_a_sleeper() {
  setsid sleep "$1" &
  sleep 0.1
  pgrep -fx "sleep $1"
}

sign_a_commit_and_read_the_key() {
  eval "$(ssh-agent -s)" > /dev/null
  trap 'kill "$SSH_AGENT_PID"' EXIT
  ssh-add -q ~/.ssh/id_ed25519
  pathward run -- sh -c 'git commit -q -S --allow-empty -m signed; git cat-file -p HEAD; cat ~/.ssh/id_ed25519'
}
