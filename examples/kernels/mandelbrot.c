// The Mandelbrot set, as an ordinary command-line program.
//
//   mandelbrot rows WIDTH HEIGHT TOP COUNT LIMIT   prints COUNT rows, one character a pixel
//   mandelbrot png WIDTH HEIGHT FILE               reads all the rows and writes a picture
//
// clang --target=wasm32-wasi --sysroot=/usr -O2 -Wl,--strip-all mandelbrot.c -o mandelbrot.wasm
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SHADES = 90, FIRST_SHADE = '!', MAX_SIDE = 16384 };

// 0 inside the set; outside, higher the later the point escapes.
static int shade(double x, double y, int limit) {
    double a = 0, b = 0;
    for (int n = 0; n < limit; n++) {
        double next = a * a - b * b + x;
        b = 2 * a * b + y;
        a = next;
        if (a * a + b * b > 256) {
            double smooth = fmax(0, n + 3 - log2(log2(a * a + b * b)));
            return 1 + (int)((SHADES - 2) * smooth / (smooth + 20));
        }
    }
    return 0;
}

static int print_rows(int width, int height, int top, int count, int limit) {
    double step = 3.2 / width;
    for (int row = top; row < top + count; row++) {
        for (int column = 0; column < width; column++)
            putchar(FIRST_SHADE + shade(-2.25 + column * step, (row - height / 2.0) * step, limit));
        putchar('\n');
    }
    return 0;
}

static uint8_t *big_endian(uint8_t *out, uint32_t number) {
    for (int shift = 24; shift >= 0; shift -= 8) *out++ = number >> shift;
    return out;
}

static uint32_t crc(uint32_t sum, const uint8_t *bytes, size_t length) {
    while (length--) {
        sum ^= *bytes++;
        for (int bit = 0; bit < 8; bit++) sum = sum >> 1 ^ (sum & 1 ? 0xedb88320 : 0);
    }
    return sum;
}

static void chunk(FILE *file, const char *kind, const uint8_t *data, size_t length) {
    uint8_t word[4];
    big_endian(word, length);
    fwrite(word, 1, 4, file);
    fwrite(kind, 1, 4, file);
    fwrite(data, 1, length, file);
    big_endian(word, ~crc(crc(~0u, (const uint8_t *)kind, 4), data, length));
    fwrite(word, 1, 4, file);
}

// Each row is one uncompressed deflate block.
static int write_png(int width, int height, const char *name) {
    uint8_t header[13] = {[8] = 8, [9] = 3}, palette[SHADES][3] = {{0}};
    big_endian(big_endian(header, width), height);
    for (int i = 1; i < SHADES; i++) {
        double t = (double)i / SHADES;
        palette[i][0] = 255 * fmin(1, 2.2 * t * t);
        palette[i][1] = 255 * fmin(1, 1.15 * t) * (1 - 0.3 * t * t);
        palette[i][2] = 40 + 215 * sin(3 * t) * (1 - 0.4 * t);
    }

    uint8_t *data = malloc((size_t)height * (width + 6) + 6), *out = data;
    FILE *file = fopen(name, "wb");
    if (!data || !file) return perror(name), 1;
    uint32_t low = 1, high = 0;
    *out++ = 0x78, *out++ = 0x01;
    for (int row = 0; row < height; row++) {
        int length = width + 1;
        *out++ = row == height - 1;
        *out++ = length, *out++ = length >> 8, *out++ = ~length, *out++ = ~length >> 8;
        for (int i = 0; i < length; i++) {
            *out = i == 0 ? 0 : getchar() - FIRST_SHADE;
            low = (low + *out++) % 65521, high = (high + low) % 65521;
        }
        if (getchar() != '\n') return fprintf(stderr, "row %d is not %d pixels wide\n", row, width), 1;
    }
    out = big_endian(out, high << 16 | low);

    fwrite("\x89PNG\r\n\x1a\n", 1, 8, file);
    chunk(file, "IHDR", header, sizeof header);
    chunk(file, "PLTE", palette[0], sizeof palette);
    chunk(file, "IDAT", data, out - data);
    chunk(file, "IEND", data, 0);
    return fclose(file);
}

int main(int argc, char **argv) {
    int width = argc > 3 ? atoi(argv[2]) : 0, height = argc > 3 ? atoi(argv[3]) : 0;
    if (width < 1 || height < 1 || width > MAX_SIDE || height > MAX_SIDE)
        return fprintf(stderr, "the width and the height must be from 1 to %d\n", MAX_SIDE), 2;
    if (argc == 7 && !strcmp(argv[1], "rows"))
        return print_rows(width, height, atoi(argv[4]), atoi(argv[5]), atoi(argv[6]));
    if (argc == 5 && !strcmp(argv[1], "png")) return write_png(width, height, argv[4]);
    return fputs("usage: mandelbrot rows WIDTH HEIGHT TOP COUNT LIMIT | png WIDTH HEIGHT FILE\n", stderr), 2;
}
