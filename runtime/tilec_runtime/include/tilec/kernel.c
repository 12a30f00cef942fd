/* Errors, scratch and threads: the target-independent support code that is built once and shared by all kernels. */
#include "kernel/platform.h"
#include "kernel/threads.h"
#include "threads/borrowed.h"

/* An exported kernel that is built with neither -fopenmp nor -pthread may have no library of threads to link with. */
#if defined(TC_EXPORTED) && !defined(_REENTRANT)
static void tc_run_on_pool(tc_team *team) { team->function(team->tc, team, 0, team->captured); }
#else
#include "threads/pool.h"
#endif

int tc_fail(tc_context *tc, const tc_message *message) {
    tc = tc_caller(tc);
    if (tc_stop(tc, TC_FAILED)) {
        int count = (int)tc_min(message->count, TC_FAILURE_VALUES);
        for (int i = 0; i < count; i++) tc->failure_values[i] = message->values[i];
        tc->failure = (tc_message){message->site, count, message->format, tc->failure_values};
    }
    return tc_status(tc);
}

int tc_check(tc_context *tc) {
    if (tc->host && tc->host->interrupted && !tc_status(tc) && tc_coarse_now() >= tc->next_host_poll) {
        if (tc->next_host_poll && tc->host->interrupted()) tc_stop(tc, TC_STOPPED_BY_HOST);
        tc->next_host_poll = tc_coarse_now() + TC_NANOSECONDS_PER_HOST_POLL;
    }
    return tc_status(tc);
}

bool tc_grow_scratch(tc_context *tc, int64_t bytes) {
    if (bytes > TC_SCRATCH_LIMIT) {
        TC_FAIL(tc, TC_NO_SITE, "the kernel needs at least {} bytes of scratch memory, which is past the limit of {}",
                tc_int(bytes), tc_int(TC_SCRATCH_LIMIT));
        return false;
    }
    int64_t alignment = bytes >= TC_HUGE_PAGE && !tc->is_frugal ? TC_HUGE_PAGE : TC_CACHE_LINE;
    int64_t total = (TC_CACHE_LINE + bytes + alignment - 1) & -alignment;
    free(tc->scratch);
    tc->scratch = aligned_alloc(alignment, total);
    if (!tc->scratch) {
        TC_FAIL(tc, TC_NO_SITE, "out of memory for the kernel's {} bytes of scratch", tc_int(bytes));
        return false;
    }
    if (alignment == TC_HUGE_PAGE) tc_ask_for_huge_pages(tc->scratch, total);
    tc->scratch->bytes = total - TC_CACHE_LINE;
    return true;
}

int tc_parallel(tc_context *tc, int64_t tasks, double work, tc_worker *function, const void *captured) {
    tasks = tc_max(tasks, 0);
    int size = work < TC_WORK_FOR_THREADS ? 1 : (int)tc_max(1, tc_min(tc->threads, tasks));
    const tc_openmp *openmp = size > 1 && tc->find_openmp ? tc->find_openmp(&size) : NULL;

    tc_task_range ranges[size];
    for (int64_t worker = 0, start = 0; worker < size; worker++) {
        ranges[worker].next = start;
        ranges[worker].end = start += size == 1 ? tasks : tasks / size + (worker < tasks % size);
    }
    tc_team team = {.tc = tc, .function = function, .captured = captured, .ranges = ranges, .size = size};
    if (work >= TC_WORK_FOR_THREADS)
        team.largest_claim = tc_max(work > TC_WORK_PER_CLAIM ? (int64_t)((double)tasks * (TC_WORK_PER_CLAIM / work)) : tasks, 1);
    if (size == 1) {
        function(tc, &team, 0, captured);
    } else {
        tc_get_float_mode(&team.callers_mode);
        if (!openmp || !tc_run_on_openmp(&team, openmp)) tc_run_on_pool(&team);
    }
    return tc_status(tc);
}

bool tc_claim(tc_team *team, int worker, int64_t *task, int64_t *end) {
    if (worker == 0 ? tc_check(team->tc) : tc_status(team->tc)) return false;
    for (int step = 0; step < team->size; step++) {
        tc_task_range *range = &team->ranges[(worker + step) % team->size];
        *task = __atomic_load_n(&range->next, __ATOMIC_RELAXED);
        while (*task < range->end) {
            int64_t left = range->end - *task;
            *end = *task + tc_min(team->size == 1 ? left : (left + 2) / 3, team->largest_claim);
            if (__atomic_compare_exchange_n(&range->next, task, *end, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
                return true;
        }
    }
    return false;
}
