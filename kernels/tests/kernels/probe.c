// Tries the parts of the C library that scientific programs lean on. Built with:
// clang --target=wasm32-wasi --sysroot=/usr -Os -Wl,--strip-all probe.c -o probe.wasm
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static void copy(FILE *from, FILE *to) {
    for (int c; (c = getc(from)) != EOF;) putc(c, to);
}

static void put(const char *path, const char *mode, const char *text) {
    FILE *file = fopen(path, mode);
    if (!file) perror(path), exit(1);
    fputs(text, file);
    fclose(file);
}

static void list(const char *path) {
    DIR *directory = opendir(path);
    for (struct dirent *entry; (entry = readdir(directory));)
        printf("%s%s ", entry->d_name, entry->d_type == DT_DIR ? "/" : "");
    closedir(directory);
}

static void files(void) {
    struct stat status;
    put("data/log.txt", "a", "+more");
    mkdir("out", 0777);
    put("out/draft", "w", "0123456789");
    FILE *file = fopen("./out/../out/draft", "r+");
    fseek(file, -2, SEEK_END);
    fputs("xyz", file);
    rewind(file);
    putchar(getc(file));
    fclose(file);
    rename("out/draft", "out/final");
    rename("out", "results");
    put("gone", "w", "temporary");
    remove("gone");
    stat("/results/final", &status);
    printf(" %d ", (int)status.st_size);
    // cppcheck-suppress leakReturnValNotUsed ; the call must fail
    printf("%d%d%d ", rmdir("data") && errno == ENOTEMPTY, !fopen("no/such", "w") && errno == ENOENT,
           open("kept", O_CREAT | O_EXCL | O_WRONLY) < 0 && errno == EEXIST);
    list(".");
}

// Makes more files than one listing holds, and deletes each as it is listed.
static void sweep(int count) {
    char name[32];
    for (int i = 0; i < count; i++) sprintf(name, "file-number-%d", i), put(name, "w", "x");
    DIR *directory = opendir(".");
    for (struct dirent *entry; (entry = readdir(directory));) count -= !unlink(entry->d_name);
    printf("%d left", count);
}

static void world(void) {
    unsigned long long noise;
    getentropy(&noise, sizeof noise);
    time_t before = time(NULL);
    sleep(3600);
    printf("%lld %lld %d %d %llx", before, time(NULL), getenv("PATH") != NULL, isatty(1), noise);
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    if (!strcmp(mode, "echo")) for (int i = 0; i < argc; i++) printf("[%s]", argv[i]);
    if (!strcmp(mode, "cat")) {
        FILE *from = argc > 2 ? fopen(argv[2], "r") : stdin;
        if (!from) return perror(argv[2]), 3;
        copy(from, fopen("/dev/stdout", "w"));
    }
    if (!strcmp(mode, "files")) files();
    if (!strcmp(mode, "sweep")) sweep(atoi(argv[2]));
    if (!strcmp(mode, "world")) world();
    if (!strcmp(mode, "abort")) fputs("\033[2Jgiving up\n", stderr), abort();
    if (!strcmp(mode, "spin")) for (volatile int n = 0;; n = 1) {}
    if (!strcmp(mode, "print")) for (;;) puts("again");
    if (!strcmp(mode, "hoard")) for (void *volatile block;;) block = malloc(1 << 16);
    if (!strcmp(mode, "fill")) for (;;) put("big", "a", "0123456789012345678901234567890123456789");
    return 0;
}
