// Tries the parts of the C library that scientific programs lean on. Built with:
// examples/kernels/wasi-cc.sh -Os -s probe.c -o probe.wasm
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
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

// Prints each expectation that does not hold. All of them hold on Linux, in an empty directory.
#define EXPECT(holds) ((holds) ? 0 : printf("line %d ", __LINE__))
#define FAILS(call, error) EXPECT((call) < 0 && errno == (error))

static void posix(void) {
    struct stat one, other;
    char bytes[8] = "";
    put("file", "w", "abc"), mkdir("dir", 0777), mkdir("dir/inner", 0777);
    FAILS(stat("file/x", &one), ENOTDIR);
    FAILS(stat("file/", &one), ENOTDIR);
    FAILS(stat("absent/../file", &one), ENOENT);
    FAILS(open("dir", O_WRONLY), EISDIR);
    FAILS(open("new/", O_WRONLY | O_CREAT, 0666), EISDIR);
    FAILS(mkdir("dir/.", 0777), EEXIST);
    FAILS(rmdir("dir/inner/."), EINVAL);
    FAILS(rename("dir", "dir/inner/dir"), EINVAL);
    FAILS(rename("file", "dir"), EISDIR);
    FAILS(readlink("absent", bytes, 8), ENOENT);
    FAILS(readlink("file", bytes, 8), EINVAL);
    EXPECT(!stat("/..", &one) && !stat("/", &other) && one.st_ino == other.st_ino);
    int directory = open("dir", O_RDONLY | O_DIRECTORY);
    EXPECT(!rename("dir", "moved") && !fstatat(directory, "inner/../../file", &one, 0) && one.st_size == 3);
    EXPECT(!chdir("moved/inner") && !access("../../file", R_OK) && !chdir("../.."));

    FILE *appended = fopen("file", "a");
    EXPECT(ftell(appended) == 3 && !fclose(appended));
    int file = open("file", O_RDWR | O_APPEND);
    EXPECT(write(file, "", 0) == 0 && read(file, bytes, 1) == 1 && write(file, "d", 1) == 1);
    EXPECT(lseek(file, 0, SEEK_CUR) == 4 && !unlink("file") && pread(file, bytes, 7, 0) == 4 && !strcmp(bytes, "abcd"));
    EXPECT(read(open("/dev/urandom", O_RDONLY), bytes, 8) == 8 && read(open("/dev/zero", O_RDONLY), bytes, 8) == 8);
    EXPECT(!bytes[3] && lseek(open("/dev/null", O_WRONLY), 5, SEEK_SET) == 0);

    put("tmp", "w", "a file of its own");
    EXPECT(!unlink("tmp") && !stat("/tmp", &one) && S_ISDIR(one.st_mode));
    FILE *scratch = tmpfile();
    EXPECT(scratch && fputs("x", scratch) >= 0 && !fclose(scratch));
}

// Reads, writes and resizes more files than the host keeps open, at random, and compares each with a copy in memory.
static void scribble(void) {
    enum { FILES = 40, SIZE = 300000 };
    static char copies[FILES][SIZE], bytes[SIZE];
    int files[FILES], lengths[FILES];
    for (int i = 0; i < FILES; i++) {
        sprintf(bytes, "%d", i);
        files[i] = open(bytes, O_RDWR | O_CREAT, 0666);
        lengths[i] = read(files[i], copies[i], SIZE);
    }
    for (int turn = 0, i = 0, at = 0; turn < 3000; turn++) {
        if (rand() % 4 == 0) i = rand() % FILES;
        if (rand() % 2 || at > SIZE / 2) at = rand() % (SIZE / 2);
        int count = 1 + rand() % (rand() % 8 ? 2000 : SIZE / 2), end = at + count, act = rand() % 16;
        if (act == 0) {
            EXPECT(!ftruncate(files[i], at));
            memset(copies[i] + at, 0, SIZE - at), lengths[i] = at;
        } else if (act < 8) {
            EXPECT(pwrite(files[i], memset(copies[i] + at, turn, count), count, at) == count);
            if (end > lengths[i]) lengths[i] = end;
        } else {
            int there = at >= lengths[i] ? 0 : end > lengths[i] ? lengths[i] - at : count;
            EXPECT(pread(files[i], bytes, count, at) == there && !memcmp(bytes, copies[i] + at, there));
        }
        at = end;
    }
    fwrite(copies[0], 1, lengths[0], stdout);
}

static jmp_buf landing;

static void jump(int depth) {
    if (!depth) longjmp(landing, 7);
    jump(depth - 1);
    puts("came back");
}

static void world(void) {
    unsigned long long noise;
    getentropy(&noise, sizeof noise);
    time_t before = time(NULL);
    sleep(3600);
    printf("%lld %d %d %lld %llx", (time(NULL) - before) / 10, getenv("PATH") != NULL, isatty(1), before, noise);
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
    if (!strcmp(mode, "posix")) posix();
    if (!strcmp(mode, "scribble")) scribble();
    if (!strcmp(mode, "jump")) {
        if (!setjmp(landing)) jump(100);
        printf("landed");
    }
    if (!strcmp(mode, "fail")) return put("/tmp/part", "w", "kept"), puts("answer"), fputs("log", stderr), 10;
    if (!strcmp(mode, "world")) world();
    if (!strcmp(mode, "abort")) fputs("\033[2Jgiving up\n", stderr), abort();
    if (!strcmp(mode, "spin")) for (volatile int n = 0;; n = 1) {}
    if (!strcmp(mode, "print")) for (;;) puts("again");
    if (!strcmp(mode, "hoard")) for (void *volatile block;;) block = malloc(1 << 16);
    if (!strcmp(mode, "fill")) for (;;) put("big", "a", "0123456789012345678901234567890123456789");
    return 0;
}
