# shellcheck shell=sh
# Programs for tests/user/home.rs.

# with_gpg_agent SCRIPT
with_gpg_agent() {
  pathward run --fail-on-block --socket "$(gpgconf --list-dirs agent-socket)" -- sh -ec "$1"
}

# Prints the state of a commit's signature, and how many bytes of the key an export gets. It then reads the key's file.
sign_and_reach_for_the_key() {
  trap 'gpgconf --kill all' EXIT
  git init -q
  gpg -q --batch --passphrase '' --quick-gen-key 'Test <test@example.com>' ed25519
  gpg -q --check-trustdb
  with_gpg_agent 'git commit -qS --allow-empty -m x; git log --format=%G?' || exit
  if gpg --export-secret-keys | grep -qa .; then
    with_gpg_agent 'gpg --export-secret-keys 2> /dev/null | wc -c'
  fi
  with_gpg_agent "cat $(ls ~/.gnupg/private-keys-v1.d/*)"
}

# print_ssh_settings HOST...
print_ssh_settings() {
  for host; do
    ssh -F ~/.ssh/config -G "$host" | grep -E '^(port|user nested)'
  done
}
