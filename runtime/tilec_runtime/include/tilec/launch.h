/* The C half of a call from Python; launch.py is the other. A plan holds all that follows from the arguments' dtypes,
 * shapes and strides. What is left for each call is what depends on their addresses. */
#ifndef TILEC_LAUNCH_H
#define TILEC_LAUNCH_H

#include "kernel/context.h"

typedef struct {
    int64_t low, high; /* the bytes that it spans, counted from its first element */
    int alignment;
    bool is_ndarray; /* it is passed as the address of a NumPy array, not of its data */
    bool written;
} tc_operand;

/* Two operands that must not overlap, unless they may coincide and do. */
typedef struct {
    int first, second;
    bool may_coincide;
} tc_pair;

typedef struct {
    const tc_host *host;
    int (*report)(const tc_message *failure);
    unsigned scratch_key;     /* a pthread key for each thread's idle block */
    int ndarray_offset;       /* where the fields of a NumPy array start */
    const bool *pool_is_lost; /* to a fork, which leaves only the calling thread */
    int threads;
    bool follows_openmp; /* `threads` is only the most, and the program may lower the count at any time */
    int pair_count;
    const tc_pair *pairs;
    const tc_operand *operands;
    const int64_t *symbols;
} tc_plan;

enum { TC_DECLINED = -1 };

/* Replaces each handle with the address of its data. False if the kernel cannot run on them as they are. */
bool tc_locate(const tc_plan *plan, intptr_t *handles, int count);

/* The block is taken, not borrowed: a signal handler may call another kernel on this thread meanwhile. */
void tc_begin(tc_context *tc, const tc_plan *plan);

/* Faulting fresh pages in costs more than most kernels do, so the block is kept for the thread's next call. */
int tc_end(tc_context *tc, const tc_plan *plan);

#endif
