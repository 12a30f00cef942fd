/* Runs the kernels of kernels.inc on request, so that native and emulated targets are tested the same way.
 *
 * A request on stdin is followed by its arrays, which are written back to stdout after the kernel has run. Each array
 * starts or ends at an inaccessible page. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "tilec/routines/order.c"
#include "tilec/simd.h"

enum { ARRAYS = 4, ARENA_BYTES = 1 << 22, GUARD_BYTES = 1 << 16 };

typedef struct {
    int64_t kernel, guard_in_front, n, stride, count, origin, bytes[ARRAYS];
} Request;

/* Address space in which only `count` islands, `distance` bytes apart, can be touched. */
static void *map_islands(int64_t count, int64_t distance, int64_t island_bytes) {
    size_t total = (size_t)((count - 1) * distance + island_bytes + 2 * GUARD_BYTES);
    char *start = mmap(NULL, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) abort();
    start += GUARD_BYTES;
    for (int64_t i = 0; i < count; i++)
        if (mprotect(start + i * distance, (size_t)island_bytes, PROT_READ | PROT_WRITE)) abort();
    return start;
}

#include "kernels.inc"

int main(void) {
    char *arenas = map_islands(ARRAYS, ARENA_BYTES + GUARD_BYTES, ARENA_BYTES);
    Request request;
    while (fread(&request, sizeof request, 1, stdin) == 1) {
        void *arrays[ARRAYS];
        for (int i = 0; i < ARRAYS; i++) {
            size_t bytes = (size_t)request.bytes[i];
            arrays[i] = arenas + i * (ARENA_BYTES + GUARD_BYTES) + (request.guard_in_front ? 0 : ARENA_BYTES - bytes);
            if (fread(arrays[i], 1, bytes, stdin) != bytes) return 1;
        }
        kernels[request.kernel](&request, arrays);
        for (int i = 0; i < ARRAYS; i++) fwrite(arrays[i], 1, (size_t)request.bytes[i], stdout);
        fflush(stdout);
    }
    return 0;
}
