#!/usr/bin/env bash
# Makes a tarball, on Linux a Python wheel, and where dpkg is installed a Debian package, for this machine's platform.
# Usage: packaging/release.sh [FOLDER]   (default: target/dist). BROWNIAN names a binary to pack in place of a new build;
# there is then no wheel, since that needs a binary linked for older systems.
set -euo pipefail
umask 022
root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${1:-$root/target/dist}"
out=$(cd "${1:-$root/target/dist}" && pwd)

if [ -z "${BROWNIAN:-}" ]; then
  [ "$(uname -s)" != Linux ] || "$root/packaging/wheel.sh" "$out"
  (cd "$root" && cargo build --release --locked -p brownian --target-dir target)
  BROWNIAN=$root/target/release/brownian
fi
version=$("$BROWNIAN" --version | cut -d ' ' -f 2)
name=brownian-$version-$(uname -m)-$(uname -s | tr '[:upper:]' '[:lower:]')
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# Both packages hold this tree. The tarball's unpacks over ~/.local or /usr/local.
tree=$stage/$name
share=$tree/share
mkdir -p "$tree/bin" "$share"/{doc/brownian,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}
install -s -m 755 "$BROWNIAN" "$tree/bin/brownian"
"$BROWNIAN" completions bash > "$share/bash-completion/completions/brownian"
"$BROWNIAN" completions zsh > "$share/zsh/site-functions/_brownian"
"$BROWNIAN" completions fish > "$share/fish/vendor_completions.d/brownian.fish"
"$BROWNIAN" man --output "$share/man/man1"
gzip -9n "$share"/man/man1/*.1
cp -R "$root/README.md" "$root/docs" "$root/examples" "$share/doc/brownian"
cp "$root/LICENSE" "$share/doc/brownian/copyright"
tar --owner=0 --group=0 -C "$stage" -czf "$out/$name.tar.gz" "$name"
echo "$out/$name.tar.gz"

if ! command -v dpkg-deb > /dev/null; then
  echo "dpkg-deb is not installed, so there is no Debian package" >&2
  exit 0
fi
package=$stage/debian/brownian
mkdir -p "$package/DEBIAN"
mv "$tree" "$package/usr"
mv "$package/usr/share/zsh/site-functions" "$package/usr/share/zsh/vendor-completions"
mkdir -p "$package/usr/share/apparmor/extra-profiles"
"$BROWNIAN" doctor --apparmor /usr/bin/brownian > "$package/usr/share/apparmor/extra-profiles/brownian"
for script in postinst prerm; do
  install -m 755 "$root/packaging/debian/$script.sh" "$package/DEBIAN/$script"
done
touch "$stage/debian/control"
depends=$(cd "$stage" && dpkg-shlibdeps -O "$package/usr/bin/brownian")
architecture=$(dpkg --print-architecture)
cat > "$package/DEBIAN/control" << CONTROL
Package: brownian
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-Brownian packager} <${DEBEMAIL:-root@localhost}>
Installed-Size: $(du -sk "$package/usr" | cut -f 1)
Depends: ${depends#shlibs:Depends=}
Section: science
Priority: optional
Description: volunteer computing grid with no server
 Runs programs of chemical rules on the idle time of ordinary machines.
 Installing it starts nothing, unless BROWNIAN_TICKET_FILE names a ticket;
 "brownian service install" does.
CONTROL
deb=$out/brownian_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip --build "$package" "$deb" > /dev/null
echo "$deb"
