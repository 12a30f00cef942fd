/* The parts of a call from Python that are the same for every kernel. */
#define _GNU_SOURCE
#include <pthread.h>

#include "driver.h"
#include "kernel.c"
#include "launch.h"
#include "threads/runtimes.h"

/* NumPy's PyArrayObject_fields, after the object's header. Every compiled extension depends on this layout. */
typedef struct {
    char *data;
    int nd;
    void *dimensions, *strides, *base, *descr;
    int flags;
} tc_ndarray;

enum { TC_NDARRAY_WRITEABLE = 0x400 };
enum { TC_LARGEST_IDLE_SCRATCH = 64 << 20, TC_FRUGAL_IDLE_SCRATCH = 4 << 20 };

static pthread_key_t idle_scratch; /* each thread's block, between its calls */

void tc_init_launcher(const bool *openmp_is_unusable) {
    pthread_key_create(&idle_scratch, free);
    tc_init_openmp_search(openmp_is_unusable);
}

bool tc_unpack_and_check(const tc_descriptor *descriptor, intptr_t *handles, int count) {
    for (int i = 0; i < count; i++) {
        const tc_operand *operand = &descriptor->operands[i];
        if (operand->is_ndarray) {
            const tc_ndarray *array = (const tc_ndarray *)(handles[i] + descriptor->ndarray_offset);
            if (operand->written && !(array->flags & TC_NDARRAY_WRITEABLE)) return false;
            handles[i] = (intptr_t)array->data;
        }
        if (operand->low < operand->high && (!handles[i] || handles[i] & (operand->alignment - 1))) return false;
    }
    for (int i = 0; i < descriptor->pair_count; i++) {
        const tc_pair *pair = &descriptor->pairs[i];
        const tc_operand *first = &descriptor->operands[pair->first], *second = &descriptor->operands[pair->second];
        intptr_t distance = handles[pair->second] - handles[pair->first];
        bool apart = first->high <= distance + second->low || distance + second->high <= first->low;
        if (!apart && !(pair->may_alias_exactly && distance == 0)) return false;
    }
    return true;
}

void tc_begin(tc_context *tc, const tc_descriptor *descriptor) {
    tc->threads = descriptor->threads;
    tc->find_openmp = descriptor->inherits_openmp_count ? tc_inherit_openmp_count : tc_openmp_to_borrow;
    tc->host = descriptor->host;
    tc->scratch = pthread_getspecific(idle_scratch);
    tc->is_frugal = false;
    tc->caller = NULL;
    tc->polls = 0;
    tc->next_host_poll = 0;
    tc->status = TC_OK;
    if (tc->scratch) pthread_setspecific(idle_scratch, NULL);
}

int tc_end(tc_context *tc, const tc_descriptor *descriptor) {
    int64_t largest = tc->is_frugal ? TC_FRUGAL_IDLE_SCRATCH : TC_LARGEST_IDLE_SCRATCH;
    if (tc->scratch && (tc->scratch->bytes > largest || pthread_getspecific(idle_scratch) ||
                        pthread_setspecific(idle_scratch, tc->scratch)))
        free(tc->scratch);
    if (tc->status == TC_FAILED) descriptor->report(&tc->failure);
    return tc->status;
}

int tc_drive(const tc_descriptor *descriptor, void *segment, void *const *kernels, const tc_value *scalars,
             intptr_t *handles, int handle_count, int64_t *nanoseconds, bool is_frugal) {
    if (!tc_unpack_and_check(descriptor, handles, handle_count)) return TC_DECLINED;
    tc_context tc;
    tc_begin(&tc, descriptor);
    tc.is_frugal = is_frugal;
    ((tc_segment *)segment)(&tc, &(tc_frame){kernels, scalars, handles, nanoseconds});
    return tc_end(&tc, descriptor);
}
