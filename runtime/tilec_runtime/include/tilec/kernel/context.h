/* One call of a kernel: how it fails, prints, talks to other ranks and is interrupted. */
#ifndef TILEC_KERNEL_CONTEXT_H
#define TILEC_KERNEL_CONTEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "host.h"

#define TC_UNLIKELY(test) __builtin_expect(!!(test), 0)
#define TC_COLD __attribute__((cold))

/* Routines in .c files are built once, and shared. An exported kernel includes them, and keeps them to itself. */
#ifdef TC_EXPORTED
#define TC_LINKAGE static
#else
#define TC_LINKAGE
#endif

static inline int64_t tc_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tc_max(int64_t a, int64_t b) { return a > b ? a : b; }

/* Floor division. Gives 0 for a divisor of 0, and wraps where the instruction would trap. */
static inline int64_t tc_div(int64_t a, int64_t b) {
    if (b == 0) return 0;
    if (b == -1) return (int64_t)(0 - (uint64_t)a);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

/* Messages */

static inline tc_value tc_int(int64_t i) { return (tc_value){.kind = TC_INT, .integer = i}; }
static inline tc_value tc_float(double x) { return (tc_value){.kind = TC_FLOAT, .real = x}; }
static inline tc_value tc_bool(bool b) { return (tc_value){.kind = TC_BOOL, .integer = b}; }

enum { TC_NO_SITE = -1 };

/* The dummy first value keeps the array from being empty. */
#define TC_MESSAGE(site, format, ...)                                                                       \
    (&(const tc_message){site, sizeof((const tc_value[]){{0}, __VA_ARGS__}) / sizeof(tc_value) - 1, format, \
                         (const tc_value[]){{0}, __VA_ARGS__} + 1})

/* The context */

enum { TC_OK, TC_FAILED, TC_STOPPED_BY_HOST };
enum { TC_FAILURE_VALUES = 32 };

/* An OpenMP runtime: GOMP_parallel, omp_get_thread_num and omp_get_num_threads. */
typedef struct {
    void (*parallel)(void (*member)(void *), void *argument, unsigned threads, unsigned flags);
    int (*thread_number)(void), (*team_size)(void);
} tc_openmp;

typedef struct tc_context {
    int threads;
    /* If set, it may lower the size of each team, and gives the runtime whose threads to borrow, if any. */
    const tc_openmp *(*find_openmp)(int *size);
    const tc_host *host;
    struct tc_block *scratch; /* from malloc, and the caller's to free */
    bool is_frugal;           /* Large scratch is freed after each call, so it should be plain memory of the heap. */

    /* Each further thread has a context of its own, so that counting polls shares no cache line. */
    struct tc_context *caller;
    unsigned polls;
    int64_t next_host_poll; /* when to ask the host about interrupts, in nanoseconds */

    tc_value failure_values[TC_FAILURE_VALUES];
    tc_message failure; /* set if the status is TC_FAILED */
    int status;
} tc_context;

static inline tc_context *tc_caller(tc_context *tc) { return tc->caller ? tc->caller : tc; }
static inline int tc_status(tc_context *tc) { return __atomic_load_n(&tc_caller(tc)->status, __ATOMIC_RELAXED); }

/* Sets the status, and returns whether this was the first reason to stop. */
static inline bool tc_stop(tc_context *tc, int status) {
    int ok = TC_OK;
    return __atomic_compare_exchange_n(&tc_caller(tc)->status, &ok, status, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

TC_LINKAGE TC_COLD int tc_fail(tc_context *tc, const tc_message *message);

/* `return TC_FAIL(tc, site, "index {} is out of range", tc_int(i));` on any thread. The first failure wins. */
#define TC_FAIL(tc, site, format, ...) tc_fail(tc, TC_MESSAGE(site, format, __VA_ARGS__))

#define TC_ASK_HOST(tc, question)            \
    do {                                     \
        if (question) {                      \
            tc_stop(tc, TC_STOPPED_BY_HOST); \
            return tc_status(tc);            \
        }                                    \
    } while (0)

#define TC_PRINT(tc, site, format, ...) \
    TC_ASK_HOST(tc, (tc)->host && (tc)->host->print && (tc)->host->print(TC_MESSAGE(site, format, __VA_ARGS__)))

/* The arguments from `site` on are those of tc_host's `collective`. */
#define TC_COLLECTIVE(tc, site, ...)                                                                                 \
    do {                                                                                                             \
        if (!(tc)->host || !(tc)->host->collective) return TC_FAIL(tc, site, "there are no other ranks to talk to"); \
        TC_ASK_HOST(tc, (tc)->host->collective(site, __VA_ARGS__));                                                  \
    } while (0)

/* Interrupts. A kernel installs no signal handler: once it has run for a while it asks the host, now and then. */

enum { TC_POLLS_PER_CHECK = 64, TC_NANOSECONDS_PER_HOST_POLL = 100000000 };

/* Polls for an interrupt. Returns the status, which is non-zero if the kernel should stop. */
TC_LINKAGE TC_COLD int tc_check(tc_context *tc);

/* For the body of a loop that may run long, on any thread. */
#define TC_POLL(tc)                                                                                     \
    do {                                                                                                \
        if (TC_UNLIKELY(++(tc)->polls % TC_POLLS_PER_CHECK == 0) && tc_check(tc)) return tc_status(tc); \
    } while (0)

#endif
