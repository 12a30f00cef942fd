/* One block of a matrix product, on one thread. Generated code cuts products into blocks and spreads them. */
#pragma once

#include "library.h"

/* The compiler reads these too, through routines.py. */
enum { TC_PANEL = 64, TC_PANEL_EXTRA_DEPTH = 8, TC_MATMUL_SCRATCH_BYTES = 0x100000 };

typedef enum { TC_F32, TC_F64, TC_F16, TC_BF16, TC_I8, TC_I32, TC_PACKED } tc_format;

/* Strides count elements. A packed matrix is panels of TC_PANEL columns, which lie `row_stride` bytes apart and were
 * packed `column_stride` deep. */
typedef struct {
    void *data;
    tc_format format;
    int64_t row_stride, column_stride;
} tc_matrix;

static inline tc_matrix tc_matrix_at(const void *data, tc_format format, int64_t row_stride, int64_t column_stride) {
    return (tc_matrix){(void *)data, format, row_stride, column_stride};
}

/* tc_matmul: c = a b, or c += a b. The rows of c are contiguous. `depth_block` is 0 to let the routine choose.
 * tc_pack: one panel of b, for use by many products. It takes (depth + TC_PANEL_EXTRA_DEPTH) * TC_PANEL elements of
 * at least 2 bytes.
 *
 * For mixed the operands may be f32, f16, bf16 or i8, and it packs as f32 does. For bf16 they may be bf16 values
 * held in f32, the result is f32, and a packed b must be used to its whole depth. For i8 the result is i32. */
#define TC_DECLARE_MATMUL(S)                                                                                           \
    TC_LINKAGE void tc_matmul_##S(int64_t rows, int64_t columns, int64_t depth, tc_matrix a, tc_matrix b, tc_matrix c, \
                       bool accumulate, int64_t depth_block, void *scratch) TC_ROUTINE(tc_matmul_##S);                 \
    TC_LINKAGE void tc_pack_##S(int64_t depth, int64_t columns, tc_matrix b, void *panel) TC_ROUTINE(tc_pack_##S);

/* The same where a has no strides, as the windows of an image have none: a[i, k] is a[row_offsets[i] + depth_offsets[k]]. */
#define TC_DECLARE_INDEXED(S, Element)                                                                              \
    TC_LINKAGE void tc_matmul_indexed_##S(int64_t rows, int64_t columns, int64_t depth, const Element *a,           \
                       const int64_t *row_offsets, const int64_t *depth_offsets, tc_matrix b, tc_matrix c,          \
                       bool accumulate, int64_t depth_block, void *scratch) TC_ROUTINE(tc_matmul_indexed_##S);

/* Adds an outer axis to a table of `count` offsets. */
static inline void tc_spread_offsets(int64_t *offsets, int64_t count, int64_t extent, int64_t stride) {
    for (int64_t i = 1; i < extent; i++)
        for (int64_t k = 0; k < count; k++) offsets[i * count + k] = offsets[k] + i * stride;
}

TC_DECLARE_INDEXED(f32, float)
TC_DECLARE_INDEXED(mixed, float)
TC_DECLARE_INDEXED(f64, double)
TC_DECLARE_MATMUL(f32)
TC_DECLARE_MATMUL(mixed)
TC_DECLARE_MATMUL(f64)
TC_DECLARE_MATMUL(bf16)
TC_DECLARE_MATMUL(i8)
