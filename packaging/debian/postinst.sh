#!/bin/sh
# Installs the AppArmor profile.
# Enrols the machine if BROWNIAN_TICKET_FILE names a ticket. Otherwise it only restarts a service that is running.
set -e
[ "$1" = configure ] || exit 0

# The profile needs AppArmor 4. An older one restricts no namespaces, and would fail to load it at every boot.
profiles=${DPKG_ROOT:-}/etc/apparmor.d
if [ -e "$profiles/abi/4.0" ]; then
  ln -sf /usr/share/apparmor/extra-profiles/brownian "$profiles/brownian"
  if [ -z "${DPKG_ROOT:-}" ] && aa-enabled --quiet 2> /dev/null; then
    apparmor_parser --replace --write-cache --skip-read-cache "$profiles/brownian" ||
      echo "the AppArmor profile did not load, so native commands cannot run; see \"brownian doctor\"" >&2
  fi
fi

if [ -n "${BROWNIAN_TICKET_FILE:-}" ]; then
  brownian service install --system --join - < "$BROWNIAN_TICKET_FILE"
elif [ -e "${DPKG_ROOT:-}/etc/systemd/system/brownian.service" ] && [ -d "${DPKG_ROOT:-}/run/systemd/system" ]; then
  systemctl try-restart brownian.service
fi
