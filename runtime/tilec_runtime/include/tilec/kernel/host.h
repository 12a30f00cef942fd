/* The types that a kernel shares with the program that calls it. launch.py hands this file to cffi, which knows no
 * macros, so it holds nothing but plain declarations. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { TC_INT, TC_FLOAT, TC_BOOL };
typedef struct {
    int64_t kind;
    union { int64_t integer; double real; };
} tc_value;

/* `site` numbers a place in the source. `format` is a template for Python's str.format, with a field per value. */
typedef struct {
    int site, count;
    const char *format;
    const tc_value *values;
} tc_message;

/* What the calling program provides. Each is called on the calling thread only, and stops the kernel by returning
 * non-zero. Any may be NULL. */
typedef struct {
    int (*print)(const tc_message *message);
    int (*interrupted)(void);
    /* With no destination it only starts a collective. With no source it completes the channel's oldest. */
    int (*collective)(int site, int channel, const char *kind, const char *combine, const char *dtype,
                      const void *source, void *destination, int rank, const int64_t *source_shape);
} tc_host;

/* A call from Python. */

typedef struct {
    int64_t low, high; /* the bytes that it spans, counted from its first element */
    int alignment;
    bool is_ndarray; /* it is passed as the address of a NumPy array, not of its data */
    bool written;
} tc_operand;

/* Two operands that must not overlap, unless they may coincide and do. */
typedef struct {
    int first, second;
    bool may_alias_exactly;
} tc_pair;

/* A call descriptor: all that follows from the arguments' dtypes, shapes and strides, worked out once.
 * Each call checks only what depends on their addresses. */
typedef struct {
    const tc_host *host;
    int (*report)(const tc_message *failure);
    int ndarray_offset; /* where the fields of a NumPy array start */
    int threads;
    bool inherits_openmp_count; /* `threads` is only the most, and the program may lower the count at any time */
    int pair_count;
    const tc_pair *pairs;
    const tc_operand *operands;
    const int64_t *symbols;
} tc_descriptor;

enum { TC_DECLINED = -1 };

/* Runs a segment of a driver, which driver.h describes, with one context. It takes a handle for each operand. */
int tc_drive(const tc_descriptor *descriptor, void *segment, void *const *kernels, const tc_value *scalars,
             intptr_t *handles, int handle_count, int64_t *nanoseconds, bool is_frugal);

/* Once, before any call. The flag says that a fork has left OpenMP without the threads that it would wait for. */
void tc_init_launcher(const bool *openmp_is_unusable);
