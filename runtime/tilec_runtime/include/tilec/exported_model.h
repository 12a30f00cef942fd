/* What an exported model needs in place of Python: its weights, and memory for each thread that calls it. */
#pragma once

#include "exported.h"

#include <errno.h>
#include <pthread.h>

#include "driver.h"

enum { TC_CHECKSUM_BLOCK = 4096 };

/* The arena and the scratch of one call at a time. They are kept, as page faults cost more than most layers. */
typedef struct tc_workspace {
    struct tc_workspace *next;
    tc_block *scratch;
    char *arena;
    int64_t arena_bytes;
} tc_workspace;

typedef struct {
    char *weights;
    pthread_mutex_t lock;
    tc_workspace *idle;
} tc_model;

static void *tc_refuse(const char *what, const char *why) {
    snprintf(tc_last_error, TC_MESSAGE_BYTES, "%.500s: %.500s", what, why);
    return NULL;
}

/* Products stream a matrix faster from huge pages. */
static void *tc_allocate(int64_t bytes) {
    const int64_t alignment = bytes >= TC_HUGE_PAGE ? TC_HUGE_PAGE : TC_CACHE_LINE;
    void *memory = NULL;
    if (posix_memalign(&memory, alignment, tc_max(bytes, 1))) return NULL;
    if (alignment == TC_HUGE_PAGE) tc_ask_for_huge_pages(memory, bytes);
    return memory;
}

#ifdef __x86_64__
#include <cpuid.h>

/* Some compilers that have the instructions cannot test for them. */
static inline bool tc_has_avxvnni(void) {
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
}
#endif

/* The same as that of a saved model. */
static uint64_t tc_checksum(const uint64_t *words, int64_t bytes) {
    enum { COLUMNS = TC_CHECKSUM_BLOCK / 8 };
    uint64_t total = 0, columns[COLUMNS] = {0};
    for (int64_t row = 0; row < bytes / TC_CHECKSUM_BLOCK; row++) {
        uint64_t sum = 0;
        for (int i = 0; i < COLUMNS; i++) sum += *words, columns[i] += *words++;
        total += (sum ^ sum >> 32) * (2 * (COLUMNS + row) + 1);
    }
    for (int i = 0; i < COLUMNS; i++) total += (columns[i] ^ columns[i] >> 32) * (2 * i + 1);
    return total;
}

static void tc_close_model(tc_model *model) {
    if (!model) return;
    for (tc_workspace *next, *each = model->idle; each; each = next) {
        next = each->next;
        free(each->scratch), free(each->arena), free(each);
    }
    pthread_mutex_destroy(&model->lock);
    free(model->weights), free(model);
}

static tc_model *tc_open_model(const char *path, int64_t bytes, uint64_t checksum) {
    FILE *file = fopen(path, "rb");
    if (!file) return tc_refuse(path, strerror(errno));
    tc_model *model = malloc(sizeof *model);
    if (model) *model = (tc_model){tc_allocate(bytes), PTHREAD_MUTEX_INITIALIZER, NULL};
    const char *problem = NULL;
    if (!model || !model->weights) problem = "out of memory for these weights";
    else if ((int64_t)fread(model->weights, 1, bytes, file) != bytes || fgetc(file) != EOF)
        problem = "it does not have the size of this model's weights";
    else if (tc_checksum((const uint64_t *)model->weights, bytes) != checksum)
        problem = "it is damaged, or holds the weights of another model";
    fclose(file);
    if (!problem) return model;
    tc_close_model(model);
    return tc_refuse(path, problem);
}

/* The first two operands are left for this to fill in. */
static int tc_run_model(tc_model *model, tc_segment *driver, void *const *kernels, const char *const *sites,
                        const tc_value *sizes, intptr_t *operands, int64_t arena_bytes, int threads) {
    if (!model) return tc_argument_error("the model is NULL");
    pthread_mutex_lock(&model->lock);
    tc_workspace *own = model->idle ? model->idle : calloc(1, sizeof *own);
    if (own) model->idle = own->next;
    pthread_mutex_unlock(&model->lock);
    if (!own) return tc_refuse("out of memory", "for a call"), TC_FAILED;
    if (!own->arena || own->arena_bytes < arena_bytes) {
        free(own->arena);
        own->arena = tc_allocate(own->arena_bytes = arena_bytes);
    }
    tc_context tc = tc_begin_call(threads);
    tc.scratch = own->scratch;
    operands[0] = (intptr_t)own->arena, operands[1] = (intptr_t)model->weights;
    if (own->arena) driver(&tc, &(tc_frame){kernels, sizes, operands, NULL});
    else TC_FAIL(&tc, TC_NO_SITE, "out of memory for the {} bytes that these sizes need", tc_int(arena_bytes));
    own->scratch = tc.scratch, tc.scratch = NULL;
    pthread_mutex_lock(&model->lock);
    own->next = model->idle, model->idle = own;
    pthread_mutex_unlock(&model->lock);
    return tc_end_call(&tc, sites);
}
