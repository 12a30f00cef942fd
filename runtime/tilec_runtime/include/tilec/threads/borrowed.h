/* Runs a team on OpenMP's threads. A program that uses them keeps them spinning between its own loops, and threads of
 * ours would have to fight them for the cores. But OpenMP waits for every member of a team, so they are left alone
 * for a time once they are seen to come late. */
#pragma once

#include "member.h"

/* A thread that has a core answers far sooner, and one that must wait for a core later. */
enum { TC_LATE_NANOSECONDS = 500000 };
/* They are left alone for up to this many times as long as they were late, which bounds the share of time that is
 * lost. */
enum { TC_LARGEST_REST_FACTOR = 64, TC_LONGEST_REST_NANOSECONDS = 1000000000 };

typedef struct {
    tc_team *team;
    const tc_openmp *openmp;
    int finished __attribute__((aligned(TC_CACHE_LINE)));
    int64_t last_start, last_end;
} tc_loan;

static __thread int64_t tc_openmp_rests_until;
static __thread int64_t tc_rest_factor;

static void tc_stamp(int64_t *latest) { __atomic_store_n(latest, tc_now(), __ATOMIC_RELAXED); }

static void tc_borrowed_member(void *argument) {
    tc_loan *loan = argument;
    tc_team *team = loan->team;
    const int worker = loan->openmp->thread_number();
    tc_stamp(&loan->last_start);
    if (worker) tc_help(team, worker);
    else team->function(team->tc, team, 0, team->captured);
    tc_stamp(&loan->last_end);
    if (worker) __atomic_fetch_add(&loan->finished, 1, __ATOMIC_RELEASE);
    else tc_await_as_caller(team->tc, &loan->finished, loan->openmp->team_size() - 1);
}

/* Runs the team, or returns false while OpenMP's threads are being left alone for coming late. */
static bool tc_run_on_openmp(tc_team *team, const tc_openmp *openmp) {
    const int64_t start = tc_now();
    if (start < tc_openmp_rests_until) return false;
    tc_loan loan = {team, openmp, 0, 0, 0};
    openmp->parallel(tc_borrowed_member, &loan, team->size, 0);
    const int64_t end = tc_now(), lost = (loan.last_start - start) + (end - loan.last_end);
    /* Once may be chance, or the threads being created. Each further time in a row earns a longer back-off. */
    if (lost > TC_LATE_NANOSECONDS) tc_openmp_rests_until = end + tc_min(tc_rest_factor * lost, TC_LONGEST_REST_NANOSECONDS);
    tc_rest_factor = lost > TC_LATE_NANOSECONDS ? tc_min(tc_max(1, 4 * tc_rest_factor), TC_LARGEST_REST_FACTOR) : 0;
    return true;
}
