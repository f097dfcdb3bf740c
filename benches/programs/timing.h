/* What the benchmark programs share. */
#include "../../tests/programs/common.h"
#include <fcntl.h>
#include <math.h>
#include <sys/mman.h>
#include <time.h>

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

/* Touches every byte. It is compiled with -Ofast, so it runs at the speed of memory. */
static inline double sum(const double *values, size_t count) {
    double sums[16] = {0}, total = 0;
    for (size_t n = 0; n < count; n += 16)
        for (int lane = 0; lane < 16; lane++) sums[lane] += values[n + lane];
    for (int lane = 0; lane < 16; lane++) total += sums[lane];
    return total;
}
