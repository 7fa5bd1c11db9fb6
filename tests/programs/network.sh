# shellcheck shell=sh
# Programs for tests/user/network.rs.

push_and_clone_over_ssh() {
  export GIT_SSH_COMMAND='ssh -i deploy'
  git push -q "git.example.test:$OUT/remote.git" main
  git clone -q "git.example.test:$OUT/remote.git" copy
  git -C copy log --format=%s
}
