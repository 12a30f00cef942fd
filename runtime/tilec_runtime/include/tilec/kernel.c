/* What every kernel needs, and need not compile again. It knows neither the target nor OpenMP. */
#include <sched.h>
#include <sys/mman.h>
#include <time.h>

#include "kernel/threads.h"

int tc_fail(tc_context *tc, const tc_message *message) {
    tc = tc_caller(tc);
    if (tc_stop(tc, TC_FAILED)) {
        int count = (int)tc_min(message->count, TC_FAILURE_VALUES);
        for (int i = 0; i < count; i++) tc->failure_values[i] = message->values[i];
        tc->failure = (tc_message){message->site, count, message->format, tc->failure_values};
    }
    return tc_status(tc);
}

/* The coarse clock is read from memory, with no system call. */
static inline int64_t tc_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

int tc_check(tc_context *tc) {
    if (tc->host && tc->host->interrupted && !tc_status(tc) && tc_now() >= tc->next_question) {
        if (tc->next_question && tc->host->interrupted()) tc_stop(tc, TC_STOPPED_BY_HOST);
        tc->next_question = tc_now() + TC_NANOSECONDS_PER_QUESTION;
    }
    return tc_status(tc);
}

bool tc_grow_scratch(tc_context *tc, int64_t bytes) {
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

tc_team tc_form_team(tc_context *tc, tc_share *shares, int size, int64_t tasks, double work) {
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

bool tc_grab(tc_team *team, int worker, int64_t *task, int64_t *end) {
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

void tc_finish(tc_team *team, int worker, int workers) {
    enum { SPINS = 20000, YIELDS = 20000 };
    if (worker != 0) {
        __atomic_fetch_add(&team->finished, 1, __ATOMIC_RELAXED);
        return;
    }
    for (int64_t turn = 0; __atomic_load_n(&team->finished, __ATOMIC_RELAXED) < workers - 1; turn++) {
        if (turn < SPINS) continue;
        if (turn < SPINS + YIELDS) sched_yield();
        else nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
        tc_check(team->tc);
    }
}
