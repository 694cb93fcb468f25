// Has the habits of the tools that people sweep. The first argument picks one; any other prints the arguments.
// zig cc --target=wasm32-wasi -O2 -s habits.c -o habits.wasm
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static FILE *open_or_exit(const char *name, const char *mode) {
    FILE *file = fopen(name, mode);
    if (!file) {
        perror(name);
        exit(1);
    }
    return file;
}

static unsigned entropy(void) {
    unsigned value = 0;
    getentropy(&value, sizeof value);
    return value;
}

int main(int count, char **arguments) {
    const char *habit = count > 1 ? arguments[1] : "", *first = count > 2 ? arguments[2] : "0";
    if (!strcmp(habit, "cat")) {
        static char buffer[1 << 16];
        for (int i = 2; i < count; i++) {
            char *after_option = strchr(arguments[i], '=');
            FILE *file = open_or_exit(after_option ? after_option + 1 : arguments[i], "r");
            for (size_t length; (length = fread(buffer, 1, sizeof buffer, file));) fwrite(buffer, 1, length, stdout);
        }
    } else if (!strcmp(habit, "dice")) {
        printf("%u\n", entropy());
    } else if (!strcmp(habit, "flaky")) { // fails three times in four
        return entropy() % 4 != 0;
    } else if (!strcmp(habit, "solve")) { // leaves an answer, a log and a file, and then exits, crashes or hangs
        FILE *model = open_or_exit(count > 3 ? arguments[3] : "model", "w");
        fputs("a model", model);
        fclose(model);
        printf("answer %s\n", first);
        fflush(stdout);
        fputs("a log\n", stderr);
        if (!strcmp(first, "crash")) abort();
        for (volatile int hangs = !strcmp(first, "hang"); hangs;) {}
        return atoi(first);
    } else {
        for (int i = 1; i < count; i++) printf("[%s]", arguments[i]);
    }
}
