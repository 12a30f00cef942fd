/* The OpenMP runtimes of a Python process. tilec needs none, but follows the thread counts that are set through them. */
#pragma once

#include <dlfcn.h>

#include "member.h"

typedef struct {
    tc_openmp calls;
    int (*most_threads)(void);
} tc_runtime;

static const bool *tc_openmp_is_unusable;
static tc_runtime tc_system_runtime;
static bool tc_threads_are_bound;

static tc_runtime tc_runtime_in(void *library) {
    void *most_threads = dlsym(library, "omp_get_max_threads");
    if (!most_threads) return (tc_runtime){0};
    return (tc_runtime){
        {dlsym(library, "GOMP_parallel"), dlsym(library, "omp_get_thread_num"), dlsym(library, "omp_get_num_threads")},
        most_threads};
}

/* threadpoolctl limits the runtimes that it finds loaded, and OMP_PLACES is for a runtime to read. */
static void tc_init_openmp_search(const bool *openmp_is_unusable) {
    static const char *const names[] = {"libgomp.so.1", "libomp.so.5", "libomp.so"};
    tc_openmp_is_unusable = openmp_is_unusable;
    for (unsigned i = 0; i < sizeof names / sizeof *names; i++) {
        void *library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);
        if (!library) continue;
        int (*binding)(void) = dlsym(library, "omp_get_proc_bind");
        tc_system_runtime = tc_runtime_in(library);
        tc_threads_are_bound = binding && binding();
        return;
    }
}

/* The one whose symbols are the process's. That is PyTorch's, which may be loaded at any time. A search is slow, so it
 * is repeated only once in each tick of the coarse clock. */
static const tc_runtime *tc_global_runtime(void) {
    static __thread tc_runtime found;
    static __thread int64_t searched;
    if (!found.most_threads && searched != tc_coarse_now()) {
        searched = tc_coarse_now();
        found = tc_runtime_in(RTLD_DEFAULT);
    }
    return &found;
}

static const tc_openmp *tc_openmp_to_borrow(int *size) {
    (void)size;
    if (*tc_openmp_is_unusable) return NULL;
    if (tc_global_runtime()->calls.parallel) return &tc_global_runtime()->calls;
    return tc_threads_are_bound && tc_system_runtime.calls.parallel ? &tc_system_runtime.calls : NULL;
}

static const tc_openmp *tc_inherit_openmp_count(int *size) {
    const tc_runtime *both[] = {tc_global_runtime(), &tc_system_runtime};
    for (int i = 0; i < 2; i++)
        if (both[i]->most_threads) *size = (int)tc_max(1, tc_min(*size, both[i]->most_threads()));
    return tc_openmp_to_borrow(size);
}
