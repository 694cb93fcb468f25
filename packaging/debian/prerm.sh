#!/bin/sh
# Removing the package stops the system service. The node's account, key and results stay.
set -e
if [ "$1" = remove ]; then
  brownian service uninstall --system
  profile=${DPKG_ROOT:-}/etc/apparmor.d/brownian
  if [ -L "$profile" ]; then
    [ -n "${DPKG_ROOT:-}" ] || apparmor_parser --remove "$profile" 2> /dev/null || true
    rm "$profile"
  fi
fi
