/* Spreads numbered tasks over threads.
 *
 *     struct rows { float *x; };
 *     static int rows(tc_context *tc, tc_team *team, int worker, const void *captured) {
 *         for (int64_t task, end; tc_take(team, worker, &task, &end);)
 *             for (; task < end; task++) ...
 *         return 0;
 *     }
 *     TC_PARALLEL(tc, tasks, work, rows, x);
 *
 * A worker starts on the same contiguous range in every call, which its cache may still hold, and then steals from the
 * others. So a thread that comes late, or never, leaves nothing undone. */
#ifndef TILEC_KERNEL_THREADS_H
#define TILEC_KERNEL_THREADS_H

#include "context.h"
#include "float_mode.h"
#include "scratch.h"

/* Work is counted in cheap operations on one element. */
#define TC_WORK_FOR_THREADS 1e5
#define TC_WORK_PER_CLAIM 1e8

enum { TC_MOST_THREADS = 1024 };

typedef struct {
    int64_t next, end;
} __attribute__((aligned(TC_CACHE_LINE))) tc_task_range;

typedef struct tc_team tc_team;
typedef int tc_worker(tc_context *tc, tc_team *team, int worker, const void *captured);

struct tc_team {
    tc_context *tc;
    tc_worker *function;
    const void *captured;
    tc_task_range *ranges;
    int size;
    int64_t largest_claim; /* bounds the time between checks; 0 for a job that is too short to need any */
    tc_float_mode callers_mode;
};

/* Runs `function` on each worker, and returns the kernel's status. */
TC_LINKAGE int tc_parallel(tc_context *tc, int64_t tasks, double work, tc_worker *function, const void *captured);

/* Claims shrink as a range runs out, so that the workers finish together. */
TC_LINKAGE bool tc_claim(tc_team *team, int worker, int64_t *task, int64_t *end);

/* Claims the tasks [*task, *end). False once none is left, or the kernel has to stop. */
static inline bool tc_take(tc_team *team, int worker, int64_t *task, int64_t *end) {
    if (!team->largest_claim) {
        *task = team->ranges->next, *end = team->ranges->next = team->ranges->end;
        return *task < *end;
    }
    /* The caller's counters stay in registers only if their addresses go no further. */
    int64_t first, last;
    if (!tc_claim(team, worker, &first, &last)) return false;
    *task = first, *end = last;
    return true;
}

/* As `tc_parallel`, but a short job costs only a call, as it may be in an inner loop. */
static inline int tc_spread(tc_context *tc, int64_t tasks, double work, tc_worker *function, const void *captured) {
    if (work >= TC_WORK_FOR_THREADS) return tc_parallel(tc, tasks, work, function, captured);
    tc_task_range range = {0, tasks};
    tc_team team;
    team.ranges = &range, team.largest_claim = 0;
    return function(tc, &team, 0, captured);
}

/* The further arguments fill the struct that has the function's name. It returns from a kernel that has to stop. */
#define TC_PARALLEL(tc, tasks, work, function, ...)                                                  \
    do {                                                                                             \
        const struct function tc_captured = {__VA_ARGS__};                                           \
        if (TC_UNLIKELY(tc_spread(tc, tasks, work, function, &tc_captured))) return tc_status(tc);   \
    } while (0)

#endif
