// Zig builds the C++ library for WASI without exceptions. This compiles the parts that throw and catch again, from
// Zig's copy of their sources.
#define _LIBCPP_BUILDING_LIBRARY
#define _LIBCXXABI_BUILDING_LIBRARY
#define _LIBCXXABI_HAS_NO_THREADS
#define _LIBUNWIND_HIDE_SYMBOLS
#define LIBCXX_BUILDING_LIBCXXABI
#define NDEBUG
#pragma clang diagnostic ignored "-Weverything"

#include <libcxxabi/src/cxa_exception.cpp>
#include <libcxxabi/src/cxa_exception_storage.cpp>
#include <libcxxabi/src/cxa_personality.cpp>

#include <libcxx/src/string.cpp>

// Included as C++ first, so that its templates stay out of the block below.
#include <libunwind/src/config.h>
extern "C" {
#include <libunwind/src/Unwind-wasm.c>
}
