#!/usr/bin/env bash
# Type-checks `brownian` for Apple silicon, on Linux. Nothing is linked or run. It needs micromamba.
set -euo pipefail

# Some dependencies compile C and C++, which would need Apple's SDK. A type check reads none of their objects.
export CC_aarch64_apple_darwin=true CXX_aarch64_apple_darwin=true AR_aarch64_apple_darwin=true
exec "$(dirname "$0")/cross.sh" check aarch64-apple-darwin "$@"
