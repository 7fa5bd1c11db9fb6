# shellcheck shell=sh
# Programs for tests/user/locks.rs.

# Holds a lock until 40 processes wait for it, interrupts one more, and then counts those that got it.
queue_for_a_lock() {
  exec 9> lock
  flock 9
  for n in $(seq 40); do
    (exec 9>&-; touch "ready$n"; flock lock sh -c 'echo got >> log') &
  done
  until set -- ready*; [ $# = 40 ]; do sleep 0.05; done
  timeout 0.3 flock lock true 9>&- || echo interrupted
  flock -u 9
  wait
  wc -l < log
  for n in $(seq 100); do flock -n lock true; done
}
