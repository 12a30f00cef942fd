/* The C half of a call from Python; launch.py is the other. */
#ifndef TILEC_LAUNCH_H
#define TILEC_LAUNCH_H

#include "kernel/context.h"

/* Replaces each handle with the address of its data. False if the kernel cannot run on them as they are. */
bool tc_unpack_and_check(const tc_descriptor *descriptor, intptr_t *handles, int count);

/* Sets up the context. It takes the thread's scratch block for itself, as a signal handler may call another kernel. */
void tc_begin(tc_context *tc, const tc_descriptor *descriptor);

/* Reports a failure, and keeps the scratch block for the thread's next call: page faults cost more than most kernels. */
int tc_end(tc_context *tc, const tc_descriptor *descriptor);

/* The body of a kernel's entry point. `call` may use `tc_call`, and `tc_data` for the handles' addresses. */
#define TC_LAUNCH(descriptor, call, count, ...)                     \
    intptr_t tc_data[] = {__VA_ARGS__};                             \
    if (!tc_unpack_and_check(descriptor, tc_data, count)) return TC_DECLINED; \
    tc_context tc_call;                                             \
    tc_begin(&tc_call, descriptor);                                 \
    call;                                                           \
    return tc_end(&tc_call, descriptor)

#endif
