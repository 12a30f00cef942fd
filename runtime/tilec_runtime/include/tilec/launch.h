/* The C half of a call from Python; launch.py is the other. A plan holds all that follows from the arguments' dtypes,
 * shapes and strides. What is left for each call is what depends on their addresses. */
#ifndef TILEC_LAUNCH_H
#define TILEC_LAUNCH_H

#include <pthread.h>

#include "kernel.h"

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
    unsigned scratch_key; /* a pthread key for each thread's idle block */
    int ndarray_offset;   /* where the fields of a NumPy array start */
    int threads, pair_count;
    const tc_pair *pairs;
    const tc_operand *operands;
    const int64_t *symbols;
} tc_plan;

/* NumPy's PyArrayObject_fields, after the object's header. Every compiled extension depends on this layout. */
typedef struct {
    char *data;
    int nd;
    void *dimensions, *strides, *base, *descr;
    int flags;
} tc_ndarray;

enum { TC_NDARRAY_WRITEABLE = 0x400 };
enum { TC_DECLINED = -1 };
enum { TC_LARGEST_IDLE_SCRATCH = 64 << 20 };

/* Replaces each handle with the address of its data. False if the kernel cannot run on them as they are. */
static bool tc_locate(const tc_plan *plan, intptr_t *handles, int count) {
    for (int i = 0; i < count; i++) {
        const tc_operand *operand = &plan->operands[i];
        if (operand->is_ndarray) {
            const tc_ndarray *array = (const tc_ndarray *)(handles[i] + plan->ndarray_offset);
            if (operand->written && !(array->flags & TC_NDARRAY_WRITEABLE)) return false;
            handles[i] = (intptr_t)array->data;
        }
        if (operand->low < operand->high && (!handles[i] || handles[i] & (operand->alignment - 1))) return false;
    }
    for (int i = 0; i < plan->pair_count; i++) {
        const tc_pair *pair = &plan->pairs[i];
        const tc_operand *first = &plan->operands[pair->first], *second = &plan->operands[pair->second];
        intptr_t distance = handles[pair->second] - handles[pair->first];
        bool apart = first->high <= distance + second->low || distance + second->high <= first->low;
        if (!apart && !(pair->may_coincide && distance == 0)) return false;
    }
    return true;
}

/* The block is taken, not borrowed: a signal handler may call another kernel on this thread meanwhile. */
static inline void tc_begin(tc_context *tc, const tc_plan *plan) {
    tc->threads = plan->threads;
    tc->host = plan->host;
    tc->scratch = pthread_getspecific(plan->scratch_key);
    tc->caller = NULL;
    tc->polls = 0;
    tc->next_question = 0;
    tc->status = TC_OK;
    if (tc->scratch) pthread_setspecific(plan->scratch_key, NULL);
}

/* Faulting fresh pages in costs more than most kernels do, so the block is kept for the thread's next call. */
static inline int tc_end(tc_context *tc, const tc_plan *plan) {
    if (tc->scratch && (tc->scratch->bytes > TC_LARGEST_IDLE_SCRATCH || pthread_getspecific(plan->scratch_key) ||
                        pthread_setspecific(plan->scratch_key, tc->scratch)))
        free(tc->scratch);
    if (tc->status == TC_FAILED) plan->report(&tc->failure);
    return tc->status;
}

#endif
