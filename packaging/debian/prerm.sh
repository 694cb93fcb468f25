#!/bin/sh
# Removing the package stops the system service. The node's account, key and results stay.
set -e
if [ "$1" = remove ]; then
  brownian service uninstall --system
fi
