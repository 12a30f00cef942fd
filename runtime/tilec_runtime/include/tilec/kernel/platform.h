/* Clocks, huge pages and busy waits, which differ between operating systems and CPUs. */
#pragma once

#include <stdint.h>
#include <sys/mman.h>
#include <time.h>

static inline int64_t tc_read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Both count nanoseconds. The coarse one is cheaper, and moves every few milliseconds. */
static inline int64_t tc_now(void) { return tc_read_clock(CLOCK_MONOTONIC); }

static inline int64_t tc_coarse_now(void) {
#if defined(CLOCK_MONOTONIC_COARSE)
    return tc_read_clock(CLOCK_MONOTONIC_COARSE);
#elif defined(__APPLE__)
    return tc_read_clock(CLOCK_MONOTONIC_RAW_APPROX);
#else
    return tc_now();
#endif
}

static inline void tc_ask_for_huge_pages(void *memory, int64_t bytes) {
#ifdef MADV_HUGEPAGE
    madvise(memory, bytes, MADV_HUGEPAGE);
#endif
}

/* One iteration of a busy wait. It leaves the core to its other hardware thread. */
static inline void tc_pause(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}
