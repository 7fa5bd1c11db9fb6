# shellcheck shell=sh
# Programs for tests/user/parties.rs.

# Prints two letters of each verdict on `a` and `b`: for the agent, for its commands, and with no party named.
check_for_each_party() {
  for party in agent children ''; do
    for name in a b; do
      pathward check ${party:+--by "$party"} read "$name" | head -c 2
    done
  done
}
