/* The parts of a call from Python that are the same for every kernel. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>

#include "kernel.c"
#include "launch.h"

/* NumPy's PyArrayObject_fields, after the object's header. Every compiled extension depends on this layout. */
typedef struct {
    char *data;
    int nd;
    void *dimensions, *strides, *base, *descr;
    int flags;
} tc_ndarray;

enum { TC_NDARRAY_WRITEABLE = 0x400 };
enum { TC_LARGEST_IDLE_SCRATCH = 64 << 20 };

bool tc_locate(const tc_plan *plan, intptr_t *handles, int count) {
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

/* The count of the OpenMP runtime whose symbols are the process's. That is PyTorch's, which need not be the kernel's,
 * and may be loaded at any time. A search is slow, so it is repeated only once in each tick of the coarse clock. */
static int global_thread_limit(void) {
    static __thread int (*ask)(void);
    static __thread int64_t searched;
    if (!ask && searched != tc_now()) {
        searched = tc_now();
        ask = dlsym(RTLD_DEFAULT, "omp_get_max_threads");
    }
    return ask ? ask() : INT_MAX;
}

void tc_begin(tc_context *tc, const tc_plan *plan) {
    tc->threads = *plan->pool_is_lost ? 1 : plan->threads;
    tc->thread_limit = plan->follows_openmp ? global_thread_limit : NULL;
    tc->host = plan->host;
    tc->scratch = pthread_getspecific(plan->scratch_key);
    tc->caller = NULL;
    tc->polls = 0;
    tc->next_question = 0;
    tc->status = TC_OK;
    if (tc->scratch) pthread_setspecific(plan->scratch_key, NULL);
}

int tc_end(tc_context *tc, const tc_plan *plan) {
    if (tc->scratch && (tc->scratch->bytes > TC_LARGEST_IDLE_SCRATCH || pthread_getspecific(plan->scratch_key) ||
                        pthread_setspecific(plan->scratch_key, tc->scratch)))
        free(tc->scratch);
    if (tc->status == TC_FAILED) plan->report(&tc->failure);
    return tc->status;
}
