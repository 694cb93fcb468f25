// Uses what real programs use, and what a bare WASI compiler refuses: errno, setjmp, signals, clocks and temporary files.
#include <assert.h>
#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static jmp_buf landing;

// Each frame is read by the next, so the compiler cannot turn this into a loop.
__attribute__((noinline)) static int descend(int levels, const volatile char *above) {
    volatile char frame[1024];
    frame[0] = *above;
    return levels ? descend(levels - 1, frame) + *above : 0;
}

int main(int argc, char **argv) {
    assert(argc > 1);
    if (!strcmp(argv[1], "overflow")) return descend(100000, "\1");
    signal(SIGINT, SIG_IGN);
    if (!setjmp(landing)) longjmp(landing, 1);
    int has_scratch = !fclose(tmpfile());
    int is_absent = remove("absent") && errno == ENOENT;
    printf("%d %d %d %d", is_absent, has_scratch, clock() > 0, descend(4000, "\1"));
}
