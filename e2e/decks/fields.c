/* Holds argv[2] GiB of doubles, and sweeps over some of them for ever.
   "stencil": heat diffuses in a box, through two fields that make up 62% of its memory.
   "slab": 12% of its memory is updated, and the rest is only read.
   It prints each sweep, and each time that it has been held up, with when it went on. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { ROW = 256, PLANE = ROW * ROW };

static void tick(void) {
    static double last;
    struct timespec clock;
    clock_gettime(CLOCK_REALTIME, &clock);
    double now = clock.tv_sec + clock.tv_nsec / 1e9;
    if (last > 0 && now - last > 0.1) printf("held %f %f\n", now - last, now);
    last = now;
}

int main(int argc, char **argv) {
    int stencil = strcmp(argv[1], "stencil") == 0;
    long all = atol(argv[2]) << 27, changing = all * (stencil ? 0.31 : 0.12);
    double *memory = malloc(all * sizeof(double)), *from = memory, *to = memory + stencil * changing;
    double *weight = memory + all - changing;
    setlinebuf(stdout);
    for (long at = 0; at < all; at++) memory[at] = 2 + sin(at % ROW * 0.05) * cos(at / ROW * 0.003);
    for (;;) {
        for (long at = PLANE; at < changing - PLANE; at++) {
            if (at % PLANE == 0) tick();
            double around = from[at - 1] + from[at + 1] + from[at - ROW] + from[at + ROW] + from[at - PLANE] + from[at + PLANE];
            to[at] = from[at] + 0.03 * weight[at] * (around - 6 * from[at]);
        }
        double *swap = from;
        from = to, to = swap;
        puts("sweep");
    }
}
