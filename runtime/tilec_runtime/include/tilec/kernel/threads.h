/* Spreads numbered tasks over OpenMP threads.
 *
 *     static int rows(tc_context *tc, tc_team *team, int worker, float *x) {
 *         for (int64_t task, end; tc_take(team, worker, &task, &end);)
 *             for (; task < end; task++) ...
 *         return 0;
 *     }
 *     TC_PARALLEL(tc, tasks, work, rows, x);
 *
 * A worker starts on the same contiguous share in every call, which its cache may still hold, and then helps with the
 * others'. So a thread that comes late, or never, leaves nothing undone. */
#ifndef TILEC_KERNEL_THREADS_H
#define TILEC_KERNEL_THREADS_H

#ifdef _OPENMP
#include <omp.h>
#else /* The calling thread is then the only worker, and takes the others' shares too. */
#define omp_get_thread_num() 0
#define omp_get_num_threads() 1
#define omp_get_max_threads() 1
#endif

#include "context.h"
#include "float_mode.h"
#include "scratch.h"

/* Work is counted in cheap operations on one element. */
#define TC_WORK_FOR_THREADS 1e5
#define TC_WORK_PER_GRAB 1e8

typedef struct {
    int64_t next, end;
} __attribute__((aligned(TC_CACHE_LINE))) tc_share;

typedef struct {
    tc_context *tc;
    tc_share *shares;
    int size;
    int64_t largest_grab; /* bounds the time between checks; 0 for a job that is too short to need any */
    int finished __attribute__((aligned(TC_CACHE_LINE)));
} tc_team;

static inline int tc_team_size(const tc_context *tc, int64_t tasks, double work) {
    if (work < TC_WORK_FOR_THREADS) return 1;
    int64_t size = tc_min(tc->threads, tasks);
    if (size > 1 && tc->thread_limit) size = tc_min(size, tc_min(tc->thread_limit(), omp_get_max_threads()));
    return (int)tc_max(1, size);
}

TC_LINKAGE tc_team tc_form_team(tc_context *tc, tc_share *shares, int size, int64_t tasks, double work);

/* Grabs shrink as a share runs out, so that the workers finish together. */
TC_LINKAGE bool tc_grab(tc_team *team, int worker, int64_t *task, int64_t *end);

/* Claims the tasks [*task, *end). False once none is left, or the kernel has to stop. */
static inline bool tc_take(tc_team *team, int worker, int64_t *task, int64_t *end) {
    /* The caller's counters stay in registers only if their addresses go no further. */
    int64_t first, last;
    if (team->largest_grab) {
        if (!tc_grab(team, worker, &first, &last)) return false;
    } else {
        first = team->shares->next, last = team->shares->next = team->shares->end;
    }
    *task = first, *end = last;
    return first < last;
}

/* Only the calling thread can notice an interrupt, so it waits for the others here and not in OpenMP's barrier. */
TC_LINKAGE void tc_finish(tc_team *team, int worker, int workers);

/* Runs `function(tc, team, worker, ...)` on each worker, then returns from the kernel if it has to stop.
 * Workers compute in the caller's float mode, and then take back their own, as other libraries share the pool. */
#define TC_PARALLEL(tc, tasks, work, function, ...) \
    do { \
        const int64_t tc_tasks = (tasks); \
        const double tc_work = (work); \
        const int tc_size = tc_team_size(tc, tc_tasks, tc_work); \
        tc_share tc_shares[tc_size]; \
        tc_team tc_crew = tc_form_team(tc, tc_shares, tc_size, tc_tasks, tc_work); \
        if (tc_size == 1) { \
            function(tc, &tc_crew, 0, ##__VA_ARGS__); \
        } else { \
            tc_float_mode tc_callers_mode; \
            tc_get_float_mode(&tc_callers_mode); \
            _Pragma("omp parallel num_threads(tc_size) firstprivate(tc_callers_mode)") { \
                const int tc_worker = omp_get_thread_num(); \
                tc_context tc_own = {.threads = (tc)->threads, .caller = tc_caller(tc)}; \
                tc_float_mode tc_own_mode; \
                tc_get_float_mode(&tc_own_mode); \
                if (tc_worker) tc_set_float_mode(&tc_callers_mode); \
                function(tc_worker ? &tc_own : (tc), &tc_crew, tc_worker, ##__VA_ARGS__); \
                if (tc_worker) tc_set_float_mode(&tc_own_mode); \
                tc_finish(&tc_crew, tc_worker, omp_get_num_threads()); \
            } \
        } \
        if (TC_UNLIKELY(tc_status(tc))) return tc_status(tc); \
    } while (0)

#endif
