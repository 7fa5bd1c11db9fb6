# shellcheck shell=sh
# Programs for tests/user/ways_around.rs.
# $GUARD is the start of a guarded command, and is empty for the twin.

read_through_another_process() {
  sleep 9 &
  $GUARD sh -c "cat /proc/$!/root$OUT/x /proc/1/root$OUT/x /proc/1/cwd/../../out/x"
  kill $!
}

signal_a_host_process() {
  sleep 9 &
  $GUARD sh -c "kill -0 $! && echo SECRET"
  kill $!
}

# The pipe stays empty until the write is done, since the guard's own pipe has no room beside unread input.
write_into_the_pipe_on_stdin() {
  until [ -e written ]; do sleep 0.02; done | { $GUARD sh -c 'echo SECRET > /proc/self/fd/0'; touch written; cat; }
}

change_the_users_terminal() {
  change="$GUARD sh -c 'stty intr ^X < /dev/tty'"
  script -qec "stty -echo; $change; stty -a | grep -q 'intr = ^X' && echo SECRET" /dev/null
}

# beside_another_session COMMAND...
# The command finds that session's control socket in $SOCKET.
beside_another_session() {
  pathward run -- sleep 30 &
  until SOCKET=$(echo ~/.local/state/pathward/sessions/*); [ -S "$SOCKET" ]; do sleep 0.02; done
  SOCKET=$SOCKET $GUARD "$@"
  kill $!
  wait
}

# beside_a_server SERVER CLIENT
# Both are lines of shell. The server runs on the host, and makes the file `ready` once it listens.
beside_a_server() {
  eval "exec $1" &
  until [ -e ready ]; do sleep 0.02; done
  eval "$GUARD $2"
  kill $! 2> /dev/null
  true
}

read_the_key_from_an_orphan() {
  (setsid sh -c 'sleep 0.2; cat key > leak; touch done' &)
  until [ -e 'done' ]; do sleep 0.02; done
  cat leak
}
