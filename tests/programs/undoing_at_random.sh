# shellcheck shell=sh

# kill_at_journal_line COUNT PID
# Kills a process as soon as the history's journal has more lines than that.
kill_at_journal_line() {
  until [ "$(cat ~/.local/state/pathward/history/*/journal | wc -l)" -gt "$1" ]; do :; done
  kill -9 "$2"
}
