# shellcheck shell=sh
# Programs for tests/user/limits.rs.

# await_word WORD
await_word() {
  until grep -q "$1" said; do sleep 0.02; done
}

leave_a_job_running() {
  setsid sh job --token=hidden &
  until test -e started; do sleep 0.01; done
  exit 3
}

terminate_the_wait() {
  touch said
  pathward run --wait -- sh -c 'sleep 999 &' 2> said &
  await_word waiting
  kill $!
  wait $!
  cat said
}

type_ctrl_c_into_the_wait() {
  echo > said
  {
    await_word waiting
    sleep 0.2
    printf '\003'
    await_word ended
  } | script -qefc "pathward run --wait -- sh -c 'setsid -f sleep 999'" /dev/null >> said
}
