# shellcheck shell=sh
# Programs for tests/user/git.rs.

# It prints the number of commits, and then the status, which should be empty.
a_day_of_git() {
  git switch -qc topic
  echo b > b
  git add b
  git commit -qm second

  echo c >> b
  git stash -q
  git stash pop -q
  git commit -qam third

  git switch -qc side HEAD~2
  echo d > d
  git add d
  git commit -qm fourth
  git rebase -q topic

  git branch -q spare
  git tag v1
  git gc -q
  git log --oneline | wc -l
  git status --short
}
