#!/bin/sh
# Enrols the machine if BROWNIAN_TICKET_FILE names a ticket. Otherwise it only restarts a service that is running.
set -e
[ "$1" = configure ] || exit 0

if [ -n "${BROWNIAN_TICKET_FILE:-}" ]; then
  brownian service install --system --join - < "$BROWNIAN_TICKET_FILE"
elif [ -e "${DPKG_ROOT:-}/etc/systemd/system/brownian.service" ] && [ -d "${DPKG_ROOT:-}/run/systemd/system" ]; then
  systemctl try-restart brownian.service
fi
