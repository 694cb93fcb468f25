// Rust's standard library takes its random bytes from ProcessPrng, which Windows 10 has and Wine 8 lacks. This library
// is for the trial alone, and forwards the call to the older function that does the same.
#include <windows.h>
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE bytes, SIZE_T length) {
    return length <= MAXLONG && RtlGenRandom(bytes, (ULONG)length);
}
