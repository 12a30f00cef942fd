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

#include <sched.h>

#ifdef _OPENMP
#include <omp.h>
#else /* The calling thread is then the only worker, and takes the others' shares too. */
#define omp_get_thread_num() 0
#define omp_get_num_threads() 1
#endif

#include "context.h"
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
    return work < TC_WORK_FOR_THREADS ? 1 : (int)tc_max(1, tc_min(tc->threads, tasks));
}

static inline tc_team tc_form_team(tc_context *tc, tc_share *shares, int size, int64_t tasks, double work) {
    tasks = tc_max(tasks, 0);
    if (work < TC_WORK_FOR_THREADS) {
        shares[0].next = 0, shares[0].end = tasks;
        return (tc_team){tc, shares, 1, 0, 0};
    }
    for (int64_t worker = 0, start = 0; worker < size; worker++) {
        shares[worker].next = start;
        shares[worker].end = start += tasks / size + (worker < tasks % size);
    }
    int64_t grab = work > TC_WORK_PER_GRAB ? (int64_t)((double)tasks * (TC_WORK_PER_GRAB / work)) : tasks;
    return (tc_team){tc, shares, size, tc_max(grab, 1), 0};
}

/* Grabs shrink as a share runs out, so that the workers finish together. */
static __attribute__((noinline, unused)) bool tc_grab(tc_team *team, int worker, int64_t *task, int64_t *end) {
    if (worker == 0 ? tc_check(team->tc) : tc_status(team->tc)) return false;
    for (int turn = 0; turn < team->size; turn++) {
        tc_share *share = &team->shares[(worker + turn) % team->size];
        *task = __atomic_load_n(&share->next, __ATOMIC_RELAXED);
        while (*task < share->end) {
            int64_t left = share->end - *task;
            *end = *task + tc_min(team->size == 1 ? left : (left + 2) / 3, team->largest_grab);
            if (__atomic_compare_exchange_n(&share->next, task, *end, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
                return true;
        }
    }
    return false;
}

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
static __attribute__((noinline, unused)) void tc_finish(tc_team *team, int worker) {
    enum { SPINS = 20000, YIELDS = 20000 };
    if (worker != 0) {
        __atomic_fetch_add(&team->finished, 1, __ATOMIC_RELAXED);
        return;
    }
    int others = omp_get_num_threads() - 1;
    for (int64_t turn = 0; __atomic_load_n(&team->finished, __ATOMIC_RELAXED) < others; turn++) {
        if (turn < SPINS) continue;
        if (turn < SPINS + YIELDS) sched_yield();
        else nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
        tc_check(team->tc);
    }
}

/* Runs `function(tc, team, worker, ...)` on each worker, then returns from the kernel if it has to stop. */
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
            _Pragma("omp parallel num_threads(tc_size)") { \
                const int tc_worker = omp_get_thread_num(); \
                tc_context tc_own = {.threads = (tc)->threads, .caller = tc_caller(tc)}; \
                function(tc_worker ? &tc_own : (tc), &tc_crew, tc_worker, ##__VA_ARGS__); \
                tc_finish(&tc_crew, tc_worker); \
            } \
        } \
        if (TC_UNLIKELY(tc_status(tc))) return tc_status(tc); \
    } while (0)

#endif
