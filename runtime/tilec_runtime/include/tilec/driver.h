/* What a driver is made of. A driver is the generated C that calls a model's kernels one after another. Each of its
 * functions, a segment, runs the calls that need no Python between them. */
#pragma once

#include "kernel/context.h"
#include "kernel/platform.h"

typedef struct {
    void *const *kernels;
    const tc_value *scalars;  /* the dynamic sizes, and any floats */
    const intptr_t *operands; /* the addresses of the arena, the weights, the inputs and the outputs */
    int64_t *nanoseconds;     /* NULL, or where each call adds the time that it took */
} tc_frame;

typedef int tc_segment(tc_context *tc, const tc_frame *frame);

static inline void tc_before_step(const tc_frame *frame, int step) {
    if (frame->nanoseconds) frame->nanoseconds[step] -= tc_now();
}

/* Returns the status. Each kernel numbers its sites from 0, so a failure's is moved to its place in the driver's list. */
static __attribute__((noinline, unused)) int tc_after_step(tc_context *tc, const tc_frame *frame, int step, int first_site) {
    if (frame->nanoseconds) frame->nanoseconds[step] += tc_now();
    if (tc->status == TC_FAILED && tc->failure.site >= 0) tc->failure.site += first_site;
    return tc_check(tc);
}

#define TC_STEP(step, first_site, call) \
    if (tc_before_step(frame, step), call, tc_after_step(tc, frame, step, first_site)) return tc->status
