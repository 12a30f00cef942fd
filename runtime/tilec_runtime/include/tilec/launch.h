/* The C half of a call from Python; launch.py is the other. */
#ifndef TILEC_LAUNCH_H
#define TILEC_LAUNCH_H

#include "kernel/context.h"

/* Replaces each handle with the address of its data. False if the kernel cannot run on them as they are. */
bool tc_locate(const tc_plan *plan, intptr_t *handles, int count);

/* The block is taken, not borrowed: a signal handler may call another kernel on this thread meanwhile. */
void tc_begin(tc_context *tc, const tc_plan *plan);

/* Faulting fresh pages in costs more than most kernels do, so the block is kept for the thread's next call. */
int tc_end(tc_context *tc, const tc_plan *plan);

/* The body of a kernel's entry point. `call` may use `tc_call`, and `tc_data` for the handles' addresses. */
#define TC_LAUNCH(plan, call, count, ...)                     \
    intptr_t tc_data[] = {__VA_ARGS__};                       \
    if (!tc_locate(plan, tc_data, count)) return TC_DECLINED; \
    tc_context tc_call;                                       \
    tc_begin(&tc_call, plan);                                 \
    call;                                                     \
    return tc_end(&tc_call, plan)

#endif
