/* tilec's thread pool. A caller offers its team's job to each pool thread (a helper), works, and then withdraws the
 * offers not yet accepted, so it never waits for a helper that has not started. Concurrent callers get different
 * helpers. */
#pragma once

#include <pthread.h>
#include <signal.h>

#include "member.h"

enum { TC_UNBORN, TC_FREE, TC_RESERVED, TC_OFFERED, TC_WORKING, TC_DONE };
enum { TC_HELPERS_STACK_BYTES = 8 << 20 }; /* macOS would give half a megabyte */

typedef struct {
    int state, worker;
    tc_team *team; /* NULL tells it to end */
    bool is_asleep;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t alarm;
} __attribute__((aligned(TC_CACHE_LINE))) tc_helper;

static tc_helper tc_pool[TC_MOST_THREADS];

static bool tc_move(tc_helper *helper, int from, int to) {
    return __atomic_compare_exchange_n(&helper->state, &from, to, false, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
}

static void tc_sleep(tc_helper *helper) {
    pthread_mutex_lock(&helper->lock);
    __atomic_store_n(&helper->is_asleep, true, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&helper->state, __ATOMIC_SEQ_CST) != TC_OFFERED) pthread_cond_wait(&helper->alarm, &helper->lock);
    __atomic_store_n(&helper->is_asleep, false, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&helper->lock);
}

static void *tc_serve(void *self) {
    for (tc_helper *helper = self;;) {
        if (!tc_await(&helper->state, TC_OFFERED)) tc_sleep(helper);
        if (!tc_move(helper, TC_OFFERED, TC_WORKING)) continue;
        if (!helper->team) return NULL;
        tc_help(helper->team, helper->worker);
        __atomic_store_n(&helper->state, TC_DONE, __ATOMIC_RELEASE);
    }
}

static void tc_offer(tc_helper *helper, tc_team *team, int worker) {
    helper->team = team, helper->worker = worker;
    __atomic_store_n(&helper->state, TC_OFFERED, __ATOMIC_SEQ_CST);
    if (__atomic_exchange_n(&helper->is_asleep, false, __ATOMIC_SEQ_CST)) {
        /* Whoever gets the lock knows that the helper has begun to wait. */
        pthread_mutex_lock(&helper->lock);
        pthread_mutex_unlock(&helper->lock);
        pthread_cond_signal(&helper->alarm);
    }
}

/* A forked child has none of the threads. */
static void tc_forget_pool(void) {
    for (int i = 0; i < TC_MOST_THREADS; i++)
        if (tc_pool[i].state != TC_UNBORN) tc_pool[i] = (tc_helper){0};
}

__attribute__((constructor)) static void tc_open_pool(void) { pthread_atfork(NULL, NULL, tc_forget_pool); }

#ifdef TC_EXPORTED
/* A library that holds an exported kernel may be unloaded, and the helpers' code with it. */
__attribute__((destructor)) static void tc_close_pool(void) {
    for (tc_helper *helper = tc_pool; helper < tc_pool + TC_MOST_THREADS; helper++)
        if (helper->state == TC_FREE && tc_move(helper, TC_FREE, TC_RESERVED)) {
            tc_offer(helper, NULL, 0);
            pthread_join(helper->thread, NULL);
        }
}
#endif

/* Signals are for the program's own threads, so a helper starts with all of them blocked. */
static bool tc_start(tc_helper *helper) {
    pthread_attr_t attributes;
    sigset_t all, callers;
    pthread_mutex_init(&helper->lock, NULL);
    pthread_cond_init(&helper->alarm, NULL);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, TC_HELPERS_STACK_BYTES);
    sigfillset(&all);
    sigdelset(&all, SIGSEGV), sigdelset(&all, SIGBUS); /* or a fault would bypass the program's handler */
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    const bool started = pthread_create(&helper->thread, &attributes, tc_serve, helper) == 0;
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

static void tc_run_on_pool(tc_team *team) {
    tc_helper *helpers[team->size];
    int count = 0;
    for (tc_helper *helper = tc_pool; helper < tc_pool + TC_MOST_THREADS && count < team->size - 1; helper++) {
        if (!tc_move(helper, TC_FREE, TC_RESERVED)) {
            if (!tc_move(helper, TC_UNBORN, TC_RESERVED)) continue;
            if (!tc_start(helper)) { /* The team makes do with those that it has. */
                tc_move(helper, TC_RESERVED, TC_UNBORN);
                break;
            }
        }
        helpers[count++] = helper;
        tc_offer(helper, team, count);
    }
    team->function(team->tc, team, 0, team->captured);
    for (int i = 0; i < count; i++) {
        if (!tc_move(helpers[i], TC_OFFERED, TC_RESERVED)) tc_await_as_caller(team->tc, &helpers[i]->state, TC_DONE);
        __atomic_store_n(&helpers[i]->state, TC_FREE, __ATOMIC_RELEASE);
    }
}
