/* One block of a matrix product, on one thread. Generated code cuts products into blocks and spreads them. */
#pragma once

#include "../kernel/scratch.h"
#include "library.h"

/* The compiler reads these too, through routines.py. */
enum { TC_STRIP = 16, TC_PANEL = 64, TC_STRIP_EXTRA_DEPTH = 8, TC_MATMUL_SCRATCH_BYTES = 0x100000 };

typedef enum { TC_F32, TC_F64, TC_F16, TC_BF16, TC_I8, TC_I32, TC_PACKED, TC_ENCODED } tc_format;

/* Strides count elements, but for two formats that only a right operand has:
 *   TC_PACKED:  strips of TC_STRIP columns, `row_stride` bytes apart, each of `column_stride` contiguous rows.
 *   TC_ENCODED: `data` is a tc_decoder. */
typedef struct {
    void *data;
    tc_format format;
    int64_t row_stride, column_stride;
} tc_matrix;

static inline tc_matrix tc_matrix_at(const void *data, tc_format format, int64_t row_stride, int64_t column_stride) {
    return (tc_matrix){(void *)data, format, row_stride, column_stride};
}

/* Memory to prefetch while a microkernel runs: `runs` pieces, `gap` bytes apart, each of `count` steps of `step` bytes. */
typedef struct {
    const char *start;
    int64_t runs, gap, count, step;
} tc_lookahead;

/* A right operand that its owner packs, a piece at a time. `pack` writes strips, and says what the next piece reads.
 * A piece starts at a multiple of 32 rows, and has room up to the next. */
typedef struct tc_decoder {
    tc_lookahead (*pack)(const struct tc_decoder *self, int64_t first_row, int64_t rows, int64_t first_column,
                         int64_t columns, float *strips, int64_t strip_stride);
} tc_decoder;

struct tc_tiles;

/* The elementwise tail of a product. It takes the finished sums in place of the result, and stores what it likes.
 * epilogue.h defines both functions from the code for one vector. */
typedef struct {
    /* Finishes sums that lie in memory, `stride` apart. They are those from (row, column) on. */
    void (*from_memory)(const void *captured, const void *sums, int64_t stride, int64_t row, int64_t column,
                        int64_t rows, int64_t columns);
    /* If not NULL, a microkernel for whole tiles of so many `vectors`, which finishes them in its registers. */
    void (*microkernel)(struct tc_tiles *tiles);
    int vectors;
    const void *captured;
} tc_epilogue;

/* tc_matmul: c = a b, or c += a b. The rows of c are contiguous. With an epilogue, c holds only partial sums.
 * An a with no strides, as the windows of an image have none, is indirect: a[i, k] lies at
 * row_offsets[i] + depth_offsets[k]. For any other both tables are NULL. `depth_block` is 0 to let the routine choose.
 * tc_pack: strips of b, for use by many products. Each takes (depth + TC_STRIP_EXTRA_DEPTH) * TC_STRIP elements of at
 * least 2 bytes.
 *
 * For mixed the operands may be f32, f16, bf16 or i8, and it packs as f32 does. For bf16 they may be bf16 values
 * held in f32, and the result is f32. For i8 the result is i32. Only f32, mixed and f64 take an indirect a. */
#define TC_MATMUL(S)                                                                                                \
    void tc_matmul_##S(int64_t rows, int64_t columns, int64_t depth, tc_matrix a, const int64_t *row_offsets,       \
                       const int64_t *depth_offsets, tc_matrix b, tc_matrix c, bool accumulate, int64_t depth_block, \
                       void *scratch, const tc_epilogue *epilogue)
#define TC_DECLARE_MATMUL(S)                           \
    TC_LINKAGE TC_MATMUL(S) TC_ROUTINE(tc_matmul_##S); \
    TC_LINKAGE void tc_pack_##S(int64_t depth, int64_t columns, tc_matrix b, tc_matrix strips) TC_ROUTINE(tc_pack_##S);

/* Adds an outer axis to a table of `count` offsets. */
static inline void tc_spread_offsets(int64_t *offsets, int64_t count, int64_t extent, int64_t stride) {
    for (int64_t i = 1; i < extent; i++)
        for (int64_t k = 0; k < count; k++) offsets[i * count + k] = offsets[k] + i * stride;
}

TC_DECLARE_MATMUL(f32)
TC_DECLARE_MATMUL(mixed)
TC_DECLARE_MATMUL(f64)
TC_DECLARE_MATMUL(bf16)
TC_DECLARE_MATMUL(i8)
