/* A kernel's temporary memory: one block, sized at entry. */
#ifndef TILEC_KERNEL_SCRATCH_H
#define TILEC_KERNEL_SCRATCH_H

#include <stdlib.h>

#include "context.h"

#ifndef TC_SCRATCH_LIMIT
#define TC_SCRATCH_LIMIT (INT64_C(16) << 30)
#endif
#define TC_SATURATED_BYTES (INT64_C(1) << 48)

enum { TC_CACHE_LINE = 64, TC_HUGE_PAGE = 2 << 20 };

/* The header of a block. The bytes start on the next cache line. */
typedef struct tc_block {
    int64_t bytes;
} tc_block;

#ifdef TC_SANITIZE
#include <sanitizer/asan_interface.h>

/* To AddressSanitizer the block is one allocation. So each buffer gets a red zone behind it. The kernel poisons the
 * whole block, and then unpoisons each buffer, to the byte, as its life begins. */
enum { TC_FENCE_BYTES = 2 * TC_CACHE_LINE };

static inline void tc_fence_off(tc_block *block) {
    __asan_poison_memory_region(block + 1, TC_CACHE_LINE - sizeof *block + block->bytes);
}

static inline void tc_fence_in(void *buffer, int64_t bytes) {
    __asan_poison_memory_region(buffer, tc_max(bytes, 0) + TC_FENCE_BYTES);
    __asan_unpoison_memory_region(buffer, tc_max(bytes, 0));
}
#else
enum { TC_FENCE_BYTES = 0 };
#endif

/* The size of a tensor in whole cache lines. It saturates, so that sums of sizes cannot overflow. */
static inline int64_t tc_bytes(int64_t element_size, int rank, const int64_t *sizes) {
    int64_t bytes = element_size;
    for (int axis = 0; axis < rank; axis++)
        if (__builtin_mul_overflow(bytes, tc_max(sizes[axis], 0), &bytes) || bytes > TC_SATURATED_BYTES)
            bytes = TC_SATURATED_BYTES;
    return (bytes + TC_FENCE_BYTES + TC_CACHE_LINE - 1) & -TC_CACHE_LINE;
}

#define TC_BYTES(element_size, ...) \
    tc_bytes(element_size, sizeof((const int64_t[]){1, __VA_ARGS__}) / sizeof(int64_t), (const int64_t[]){1, __VA_ARGS__})

TC_LINKAGE TC_COLD bool tc_grow_scratch(tc_context *tc, int64_t bytes);

/* The shared bytes, followed by each thread's. NULL after recording a failure. */
static inline char *tc_scratch(tc_context *tc, int64_t shared_bytes, int64_t bytes_per_thread) {
    int64_t bytes = tc_min(shared_bytes, TC_SATURATED_BYTES) + tc->threads * tc_min(bytes_per_thread, TC_SATURATED_BYTES);
    if (TC_UNLIKELY(!tc->scratch || tc->scratch->bytes < bytes) && !tc_grow_scratch(tc, bytes)) return NULL;
    return (char *)tc->scratch + TC_CACHE_LINE;
}

#endif
