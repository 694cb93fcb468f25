// Loops of the kinds that scientific programs are made of. The argument names one, and it prints a checksum.
#include <stdint.h>
#include <stdio.h>
#include <string.h>

static double mandelbrot(void) {
    double turns = 0;
    for (double y = -1; y < 1; y += 0.002)
        for (double x = -2; x < 1; x += 0.002) {
            int n = 0;
            for (double a = 0, b = 0; n < 500 && a * a + b * b < 4; n++) {
                double next = a * a - b * b + x;
                b = 2 * a * b + y, a = next;
            }
            turns += n;
        }
    return turns;
}

static double matrix(void) {
    enum { N = 300 };
    static double a[N][N], product[N][N];
    for (int i = 0; i < N * N; i++) a[i / N][i % N] = i % 7;
    for (int round = 0; round < 80; round++)
        for (int i = 0; i < N; i++)
            for (int k = 0; k < N; k++)
                for (int j = 0; j < N; j++) product[i][j] += a[i][k] * a[k][j];
    return product[N / 2][N / 3];
}

static void sort(uint32_t *first, int count) {
    if (count < 2) return;
    uint32_t pivot = first[count / 2];
    int low = 0, high = count - 1;
    while (low <= high) {
        while (first[low] < pivot) low++;
        while (first[high] > pivot) high--;
        if (low > high) break;
        uint32_t moved = first[low];
        first[low++] = first[high], first[high--] = moved;
    }
    sort(first, high + 1), sort(first + low, count - low);
}

static double quicksort(void) {
    enum { N = 5000000 };
    static uint32_t numbers[N];
    for (uint32_t i = 0, x = 1; i < N; i++) numbers[i] = x = x * 1664525 + 1013904223;
    sort(numbers, N);
    return numbers[N / 2];
}

static double sieve(void) {
    enum { N = 1000000 };
    static char is_composite[N];
    int primes = 0;
    for (int round = 0; round < 150; round++) {
        memset(is_composite, 0, N);
        for (int n = 2; n < N; n++) {
            if (is_composite[n]) continue;
            primes++;
            for (int multiple = 2 * n; multiple < N; multiple += n) is_composite[multiple] = 1;
        }
    }
    return primes;
}

static int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

int main(int argc, char **argv) {
    const char *name = argv[argc - 1];
    if (!strcmp(name, "mandelbrot")) printf("%.0f", mandelbrot());
    if (!strcmp(name, "matrix")) printf("%.0f", matrix());
    if (!strcmp(name, "quicksort")) printf("%.0f", quicksort());
    if (!strcmp(name, "sieve")) printf("%.0f", sieve());
    if (!strcmp(name, "fibonacci")) printf("%d", fibonacci(39 + argc));
}
