/* What an exported kernel needs in place of Python: its messages as text, and a context for each call.
 * Include it before anything else. */
#pragma once

/* The meaning of the kernel must not depend on the flags that it happens to be built with. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#ifdef __FAST_MATH__
#error "-ffast-math would change this kernel's results"
#endif
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#else
#pragma GCC optimize("fp-contract=off", "wrapv", "no-strict-aliasing")
#endif
#pragma GCC diagnostic ignored "-Wunknown-pragmas"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-value"
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#define TC_EXPORTED

#include <stdio.h>
#include <unistd.h>

#include "kernel.c"
#include "kernel.h"

enum { TC_MESSAGE_BYTES = 1024, TC_BAD_SIZES = 2 };

/* Fills in the fields, ignoring their format specifications. */
static void tc_format_message(char text[TC_MESSAGE_BYTES], const char *site, const tc_message *message) {
    enum { LONGEST_FIELD = 32 };
    int length = snprintf(text, TC_MESSAGE_BYTES / 2, "%.400s", site), field = 0;
    for (const char *c = message->format; *c && length < TC_MESSAGE_BYTES - LONGEST_FIELD; c++) {
        if (*c != '{' || c[1] == '{') {
            text[length++] = *c;
            c += *c == '{' || *c == '}';
            continue;
        }
        c = strchr(c, '}');
        if (field == message->count) continue;
        tc_value value = message->values[field++];
        length += value.kind == TC_FLOAT ? snprintf(text + length, LONGEST_FIELD, "%g", value.real)
                                         : snprintf(text + length, LONGEST_FIELD, "%lld", (long long)value.integer);
    }
    text[length] = 0;
}

static int tc_print_text(const tc_message *message) {
    char text[TC_MESSAGE_BYTES];
    tc_format_message(text, "", message);
    fputs(text, stdout);
    return 0;
}

static __thread char tc_last_error[TC_MESSAGE_BYTES];

static inline int tc_argument_error(const char *reason) {
    snprintf(tc_last_error, TC_MESSAGE_BYTES, "%.1000s", reason);
    return TC_BAD_SIZES;
}

#ifdef _OPENMP
#include <omp.h>

static void tc_openmp_parallel(void (*member)(void *), void *argument, unsigned threads, unsigned flags) {
#pragma omp parallel num_threads(threads)
    member(argument);
}

static const tc_openmp *tc_linked_openmp(int *size) {
    static const tc_openmp linked = {tc_openmp_parallel, omp_get_thread_num, omp_get_num_threads};
    if (omp_in_parallel() && omp_get_active_level() >= omp_get_max_active_levels()) *size = 1;
    return &linked;
}
#endif

static inline tc_context tc_begin_call(int threads) {
    static const tc_host host = {.print = tc_print_text};
    tc_context tc = {.threads = 1, .host = &host};
#if defined(_OPENMP)
    tc.find_openmp = tc_linked_openmp;
    tc.threads = (int)tc_min(threads > 0 ? threads : omp_get_max_threads(), TC_MOST_THREADS);
#elif defined(_REENTRANT)
    tc.threads = (int)tc_min(threads > 0 ? threads : tc_max(sysconf(_SC_NPROCESSORS_ONLN), 1), TC_MOST_THREADS);
#endif
    return tc;
}

/* `sites` has the file and line of each check, by its number. */
static inline int tc_end_call(tc_context *tc, const char *const *sites) {
    free(tc->scratch);
    if (tc->status)
        tc_format_message(tc_last_error, tc->failure.site < 0 ? "" : sites[tc->failure.site], &tc->failure);
    return tc->status;
}

/* The end of a kernel's entry point. `call` may use `tc_call`. */
#define TC_RUN(threads, sites, call)      \
    tc_context tc_call = tc_begin_call(threads); \
    call;                                  \
    return tc_end_call(&tc_call, sites)
