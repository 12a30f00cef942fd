/* Clocks, caches, huge pages and busy waits, which differ between operating systems and CPUs. */
#pragma once

#include <stdint.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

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

/* The size of a core's first-level data cache, or of its second-level one. A system that does not say has small ones. */
static inline int64_t tc_cache_bytes(int level) {
    static int64_t known[2];
    int64_t bytes = __atomic_load_n(&known[level - 1], __ATOMIC_RELAXED);
    if (bytes) return bytes;
#if defined(_SC_LEVEL2_CACHE_SIZE)
    bytes = sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE);
#elif defined(__APPLE__)
    sysctlbyname(level == 1 ? "hw.l1dcachesize" : "hw.l2cachesize", &bytes, &(size_t){sizeof bytes}, NULL, 0);
#endif
    if (bytes <= 0) bytes = level == 1 ? 32 << 10 : 512 << 10;
    __atomic_store_n(&known[level - 1], bytes, __ATOMIC_RELAXED);
    return bytes;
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
