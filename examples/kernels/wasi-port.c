// What WASI's C library lacks and real programs link against. Each is weak, so a program's own definition wins.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define WEAK __attribute__((weak))

// The tags that `longjmp` and C++'s `throw` raise.
__asm__(".weak __c_longjmp\n.tagtype __c_longjmp i32\n__c_longjmp:\n"
        ".weak __cpp_exception\n.tagtype __cpp_exception i32\n__cpp_exception:\n");

// Replaces the last six characters of `pattern`, which must be XXXXXX, so that it names nothing that exists.
static char *unused_name(char *pattern) {
    static unsigned count;
    size_t length = strlen(pattern);
    if (length < 6 || strcmp(pattern + length - 6, "XXXXXX")) return errno = EINVAL, NULL;
    do snprintf(pattern + length - 6, 7, "%06x", count++ & 0xffffff);
    while (!access(pattern, F_OK));
    return pattern;
}

WEAK int mkstemp(char *pattern) { return unused_name(pattern) ? open(pattern, O_RDWR | O_CREAT | O_EXCL, 0600) : -1; }

WEAK char *mkdtemp(char *pattern) { return unused_name(pattern) && !mkdir(pattern, 0700) ? pattern : NULL; }

WEAK char *tmpnam(char *name) {
    static char own[L_tmpnam];
    return unused_name(strcpy(name ? name : own, "/tmp/file-XXXXXX"));
}

WEAK FILE *tmpfile(void) {
    char name[] = "/tmp/file-XXXXXX";
    FILE *file = fopen(unused_name(name), "w+");
    unlink(name);
    return file;
}

// A kernel cannot start a program. `system(NULL)` asks whether there is a shell.
WEAK int system(const char *command) { return command ? (errno = ENOSYS, -1) : 0; }

WEAK FILE *popen(const char *command, const char *mode) { return (void)command, (void)mode, errno = ENOSYS, NULL; }

WEAK int pclose(FILE *file) { return (void)file, errno = ECHILD, -1; }
