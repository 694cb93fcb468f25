// A stochastic epidemic in a town where everyone is susceptible, infectious or recovered.
//
//   epidemic --beta 0.3 --seed 1 [--gamma 0.1] [--people 100000]
//
// Prints how many fell ill, and writes the course of the epidemic to days.csv. It knows nothing of Brownian.
//
// clang --target=wasm32-wasi --sysroot=/usr -O2 -Wl,--strip-all epidemic.c -o epidemic.wasm
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint64_t state;

static double uniform(void) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 11) * 0x1p-53;
}

static long how_many(long people, double chance) {
    long count = 0;
    while (people--) count += uniform() < chance;
    return count;
}

int main(int argc, char **argv) {
    double beta = 0.3, gamma = 0.1;
    long people = 100000;
    for (int i = 1; i < argc; i += 2) {
        char *end = NULL;
        double value = i + 1 < argc ? strtod(argv[i + 1], &end) : 0;
        if (!end || *end || !(value > 0 && value <= 1e9))
            return fprintf(stderr, "%s needs a number above 0\n", argv[i]), 2;
        if (!strcmp(argv[i], "--beta")) beta = value;
        else if (!strcmp(argv[i], "--gamma")) gamma = value;
        else if (!strcmp(argv[i], "--people")) people = value;
        else if (!strcmp(argv[i], "--seed")) state = value;
        else return fprintf(stderr, "unknown option %s\n", argv[i]), 2;
    }

    FILE *days = fopen("days.csv", "w");
    if (!days) return perror("days.csv"), 1;
    fputs("day,susceptible,infectious,recovered\n", days);
    long infectious = people < 10 ? people : 10, susceptible = people - infectious;
    for (int day = 0; infectious > 0; day++) {
        fprintf(days, "%d,%ld,%ld,%ld\n", day, susceptible, infectious, people - susceptible - infectious);
        long infected = how_many(susceptible, 1 - exp(-beta * infectious / people));
        susceptible -= infected;
        infectious += infected - how_many(infectious, 1 - exp(-gamma));
    }
    printf("%ld\n", people - susceptible);
    return fclose(days);
}
