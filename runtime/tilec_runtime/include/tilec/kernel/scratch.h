/* A kernel's temporary memory: one block, sized at entry. */
#ifndef TILEC_KERNEL_SCRATCH_H
#define TILEC_KERNEL_SCRATCH_H

#include <stdlib.h>
#include <sys/mman.h>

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

/* To AddressSanitizer the block is one allocation. So each buffer gets a fence behind it, and the kernel closes the
 * whole block and then opens each buffer, to the byte, as its life begins. */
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

TC_COLD bool tc_grow_scratch(tc_context *tc, int64_t bytes) {
    if (bytes > TC_SCRATCH_LIMIT) {
        TC_FAIL(tc, TC_NO_SITE, "the kernel needs at least {} bytes of scratch memory, which is past the limit of {}",
                tc_int(bytes), tc_int(TC_SCRATCH_LIMIT));
        return false;
    }
    int64_t alignment = bytes >= TC_HUGE_PAGE ? TC_HUGE_PAGE : TC_CACHE_LINE;
    int64_t total = (TC_CACHE_LINE + bytes + alignment - 1) & -alignment;
    free(tc->scratch);
    tc->scratch = aligned_alloc(alignment, total);
    if (!tc->scratch) {
        TC_FAIL(tc, TC_NO_SITE, "out of memory for the kernel's {} bytes of scratch", tc_int(bytes));
        return false;
    }
    if (alignment == TC_HUGE_PAGE) madvise(tc->scratch, total, MADV_HUGEPAGE);
    tc->scratch->bytes = total - TC_CACHE_LINE;
    return true;
}

/* The shared bytes, followed by each thread's. NULL after recording a failure. */
static inline char *tc_scratch(tc_context *tc, int64_t shared_bytes, int64_t bytes_per_thread) {
    int64_t bytes = tc_min(shared_bytes, TC_SATURATED_BYTES) + tc->threads * tc_min(bytes_per_thread, TC_SATURATED_BYTES);
    if (TC_UNLIKELY(!tc->scratch || tc->scratch->bytes < bytes) && !tc_grow_scratch(tc, bytes)) return NULL;
    return (char *)tc->scratch + TC_CACHE_LINE;
}

#endif
