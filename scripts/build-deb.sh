#!/usr/bin/env bash
# Builds a Debian package with the man pages, completions and the AppArmor profile, and prints its path.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need dpkg-deb:dpkg strip:binutils
build_release
version=$("$PATHWARD_BIN" --version | cut -d ' ' -f 2)
architecture=$(dpkg --print-architecture)
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
umask 022
chmod 755 "$root"
share=$root/usr/share

install -Ds "$PATHWARD_BIN" "$root/usr/bin/pathward"
install -Dm644 -t "$share/pathward" packaging/pathward.apparmor docs/policy.schema.json
install -Dm644 -t "$share/doc/pathward" README.md
install -Dm644 -t "$share/doc/pathward/docs" docs/*.md docs/*.png
install -D -t "$share/doc/pathward/examples" examples/*
install -Dm644 LICENSE "$share/doc/pathward/copyright"
"$PATHWARD_BIN" manpages "$share/man/man1"
gzip -9n "$share"/man/man1/*
"$PATHWARD_BIN" completions bash | install -Dm644 /dev/stdin "$share/bash-completion/completions/pathward"
"$PATHWARD_BIN" completions zsh | install -Dm644 /dev/stdin "$share/zsh/vendor-completions/_pathward"
"$PATHWARD_BIN" completions fish | install -Dm644 /dev/stdin "$share/fish/vendor_completions.d/pathward.fish"

install -Dm644 /dev/stdin "$root/DEBIAN/control" << END
Package: pathward
Version: $version
Architecture: $architecture
Maintainer: The pathward contributors
Section: utils
Priority: optional
Depends: libc6 (>= $(getconf GNU_LIBC_VERSION | cut -d ' ' -f 2)), libgcc-s1, fuse3, nftables
Description: file access guard for coding agents
 Judges each file operation of a command and all its children by an
 allow, ask or deny policy, without root.
END
# The profile's syntax needs AppArmor 4, which is also the first to restrict user namespaces.
install -D /dev/stdin "$root/DEBIAN/postinst" << 'END'
#!/bin/sh
set -e
if [ "$1" = configure ] && [ -e /etc/apparmor.d/abi/4.0 ]; then
  [ -e /etc/apparmor.d/pathward ] || ln -s /usr/share/pathward/pathward.apparmor /etc/apparmor.d/pathward
  apparmor_parser -r /etc/apparmor.d/pathward || echo "pathward: the AppArmor profile is not loaded; see pathward doctor" >&2
fi
END
install -D /dev/stdin "$root/DEBIAN/prerm" << 'END'
#!/bin/sh
set -e
if [ "$1" = remove ] && [ -L /etc/apparmor.d/pathward ]; then
  apparmor_parser -R /etc/apparmor.d/pathward 2> /dev/null || true
  rm /etc/apparmor.d/pathward
fi
END

package=$target/pathward_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$root" "$package" > /dev/null
echo "$package"
