/* Reading a matrix of any format and strides. A constant `format` makes each of these a single load. */
#pragma once

#include "../../kernel/scratch.h"
#include "../matmul.h"

enum { TILE_ROWS = 6, FEW_ROWS = 4, STEPS_AHEAD = 8 };
enum { TRANSPOSED_ROWS = 48 }; /* whole tiles, and whole vectors */
enum { SHORT_BLOCK = 192, BLOCK_COLUMNS = 256, BLOCK_DEPTH_BYTES = TC_LANES == 16 ? 2048 : 1024 };
/* With 16 registers a step of a tile is so short that it cannot afford to work out addresses. There the rows of a are
 * always copied, to a stride that is a constant. */
enum { COPIES_LEFT = TC_REGISTERS < 32 };
typedef enum { PLAIN, CAREFUL, INDEXED } Strategy;
#define TILE_COLUMNS (VECTORS * TC_LANES)

/* The pointer, with its origin hidden. GCC would otherwise work out dozens of addresses ahead, and spill them. */
#define IN_REGISTER(pointer) ({ __asm__("" : "+r"(pointer)); pointer; })

TC_OP int64_t element_bytes(tc_format format) {
    return format == TC_I8 ? 1 : format == TC_F16 || format == TC_BF16 ? 2 : format == TC_F64 ? 8 : 4;
}

TC_OP char *element_at(tc_matrix m, tc_format format, int64_t row, int64_t column) {
    return (char *)m.data + (row * m.row_stride + column * m.column_stride) * element_bytes(format);
}

TC_OP tc_matrix from_corner(tc_matrix m, int64_t row, int64_t column) {
    m.data = element_at(m, m.format, row, column);
    return m;
}

TC_OP tc_matrix transposed(tc_matrix m) { return tc_matrix_at(m.data, m.format, m.column_stride, m.row_stride); }

TC_OP bool is_column_major(tc_matrix m) { return m.row_stride == 1 && m.column_stride != 1; }

TC_OP bool holds_words(tc_matrix m, int64_t word_bytes) { return element_bytes(m.format) == word_bytes && m.column_stride == 1; }

TC_OP bool is_read_in_place(tc_matrix a, int64_t word_bytes) { return !COPIES_LEFT && holds_words(a, word_bytes); }

TC_OP int64_t round_up(int64_t size, int64_t multiple) { return (size + multiple - 1) / multiple * multiple; }

/* The last rows are split so that no tile is much smaller than it need be. */
TC_OP int next_rows(int64_t left) { return left == 8 || left == 4 || left == 5 ? 4 : left >= 6 ? 6 : left >= 2 ? 2 : 1; }

/* Prefetches the rows that are copied next, a part with each panel of the columns, so that the copy does not wait. */
TC_OP void ask_for_part(tc_matrix a, int64_t rows, int64_t depth, int64_t column, int64_t columns) {
    const int bytes = depth * element_bytes(a.format), panels = ((int)columns + TC_PANEL - 1) / TC_PANEL;
    const int part = (bytes / TC_CACHE_LINE / panels + 1) * TC_CACHE_LINE, first = column / TC_PANEL * part;
    for (int64_t i = 0; i < rows; i++)
        for (int at = first; at < first + part && at < bytes + TC_CACHE_LINE; at += TC_CACHE_LINE)
            __builtin_prefetch(element_at(a, a.format, i, 0) + at, 0, 2);
}

/* An operand with no contiguous axis is rare, and its reading would be inlined many times over. */
#define DEFINE_READ_STRIDED(S, Element, V)                                        \
    TC_OUTLINED V read_strided_##S(const Element *p, int64_t stride, int64_t n) { \
        return vload_##S##_strided(p, stride, tc_min(n, TC_LANES));               \
    }

DEFINE_READ_STRIDED(f32, float, vf32)
DEFINE_READ_STRIDED(f64, double, vf64)
DEFINE_READ_STRIDED(f16, uint16_t, vf32)
DEFINE_READ_STRIDED(bf16, uint16_t, vf32)
DEFINE_READ_STRIDED(i8, int8_t, vi32)

/* The first n lanes, for any n: none if it is not positive, all if it is large. */
#define READ(S, Element, zero)                                         \
    (n <= 0          ? zero                                            \
     : stride != 1   ? read_strided_##S((const Element *)p, stride, n) \
     : n >= TC_LANES ? vload_##S((const Element *)p)                   \
                     : vload_##S##_n((const Element *)p, n))

TC_OP vi32 read_i8(const void *p, tc_format format, int64_t stride, int64_t n) {
    (void)format;
    return READ(i8, int8_t, vi32_splat(0));
}

TC_OP vf64 read_f64(const void *p, tc_format format, int64_t stride, int64_t n) {
    (void)format;
    return READ(f64, double, vf64_splat(0));
}

TC_OP vf32 read_f32(const void *p, tc_format format, int64_t stride, int64_t n) {
    (void)format;
    return READ(f32, float, vf32_splat(0));
}

TC_OP vf32 read_mixed(const void *p, tc_format format, int64_t stride, int64_t n) {
    switch (format) {
    case TC_F16: return READ(f16, uint16_t, vf32_splat(0));
    case TC_BF16: return READ(bf16, uint16_t, vf32_splat(0));
    case TC_I8: return vf32_from_i32(read_i8(p, format, stride, n));
    default: return read_f32(p, format, stride, n);
    }
}

TC_OP vf32 read_bf16(const void *p, tc_format format, int64_t stride, int64_t n) { return read_mixed(p, format, stride, n); }

/* Calls function(format, ...) with the format as a constant. */
#define WITH_FORMAT_mixed(format, function, ...)                      \
    ((format) == TC_F32    ? function(TC_F32, __VA_ARGS__)            \
     : (format) == TC_BF16 ? function(TC_BF16, __VA_ARGS__)           \
     : (format) == TC_F16  ? function(TC_F16, __VA_ARGS__)            \
                           : function(TC_I8, __VA_ARGS__))
#define WITH_FORMAT_bf16(format, function, ...) \
    ((format) == TC_F32 ? function(TC_F32, __VA_ARGS__) : function(TC_BF16, __VA_ARGS__))
#define WITH_FORMAT_f32(format, function, ...) function(TC_F32, __VA_ARGS__)
#define WITH_FORMAT_f64(format, function, ...) function(TC_F64, __VA_ARGS__)
#define WITH_FORMAT_i8(format, function, ...) function(TC_I8, __VA_ARGS__)
