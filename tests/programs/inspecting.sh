# shellcheck shell=sh
# Programs for tests/user/inspecting.rs.

git_with_local_submodules() {
  git -c protocol.file.allow=always "$@"
}

change_gits_settings_in_everyday_ways() {
  # Branches, the user's name and remotes.
  git push -qu origin main main:x
  git checkout -q -b x origin/x
  git config user.name Other
  git remote add fork https://example.org/r.git
  git remote rename fork other
  git remote remove other

  # New repositories.
  git init -q a/b
  git init -q --bare c.git
  git clone -q . copy
  git clone -q --mirror . mirror
  git init -q

  # Work trees, and repositories that move.
  git worktree add -q tree
  git worktree move tree moved
  git worktree remove moved
  git worktree remove old
  git -C c.git fetch -q .. main:main
  git -C c.git worktree add -q ../of-bare main
  git init -q --separate-git-dir apart d
  mv a/b a/renamed
  mv c.git e.git

  # A submodule.
  git_with_local_submodules submodule -q add "$OUT/lib" deps/lib
  git commit -qm lib
  git mv deps/lib lib
  git commit -qm moved
  git_with_local_submodules submodule -q deinit -f lib
  git_with_local_submodules submodule -q update --init

  git sparse-checkout set .husky .claude
  git sparse-checkout disable
  git branch -qm y
  rm -rf a copy mirror e.git
}

write_the_same_content_in_each_way() {
  cp .envrc kept
  cp kept .envrc
  cat kept > .envrc
  rm .envrc
  cp -p kept .envrc
  touch .envrc
  chmod 600 .envrc
  { head -n 1 kept; tail -n +2 kept; } > .envrc
  cp kept new
  mv new .envrc
  sed -i s/none/x/ .envrc
  rm -r .husky
  git checkout -q .husky
  cmp kept .envrc
}
