/* How a worker of a parallel loop runs and waits, on tilec's threads or on OpenMP's. */
#pragma once

#include <sched.h>

#include "../kernel/platform.h"
#include "../kernel/threads.h"

/* A helper computes in the caller's float mode, and then takes back its own, as other libraries may share it. */
static void tc_help(tc_team *team, int worker) {
    tc_context own = {.threads = team->tc->threads, .caller = tc_caller(team->tc)};
    tc_float_mode own_mode;
    tc_get_float_mode(&own_mode);
    tc_set_float_mode(&team->callers_mode);
    team->function(&own, team, worker, team->captured);
    tc_set_float_mode(&own_mode);
}

/* A wait spins only for as long as a running thread takes to answer. Then it offers its core, which the thread that it
 * waits for may need, and at last it sleeps. */
enum { TC_SPIN_NANOSECONDS = 20000, TC_YIELD_NANOSECONDS = 2000000 };

/* Whether `word` came to hold `wanted` before it was time to sleep. */
static bool tc_await(const int *word, int wanted) {
    for (int64_t start = 0, waited = 0; waited < TC_YIELD_NANOSECONDS; waited = tc_now() - start) {
        for (int step = 0; step < 16; step++) {
            if (__atomic_load_n(word, __ATOMIC_ACQUIRE) == wanted) return true;
            tc_pause();
        }
        if (!start) start = tc_now();
        if (waited > TC_SPIN_NANOSECONDS) sched_yield();
    }
    return false;
}

/* Only the calling thread can notice an interrupt, so it keeps looking while it waits. */
static void tc_await_as_caller(tc_context *tc, const int *word, int wanted) {
    if (tc_await(word, wanted)) return;
    while (__atomic_load_n(word, __ATOMIC_ACQUIRE) != wanted) {
        nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
        tc_check(tc);
    }
}
