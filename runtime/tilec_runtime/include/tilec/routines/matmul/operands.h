/* Reading a matrix of any format and strides. A constant `format` makes each of these a single load. */
#pragma once

#include "../../kernel/platform.h"
#include "microkernel.h"

/* The names that a template is written over come from SUFFIX, and from LANE, the lane type of its words. Its usual
 * tile has VECTORS vectors, and none has more than WIDEST. */
#define TC_PASTED(a, b, c) a##b##c
#define TC_JOINED(a, b, c) TC_PASTED(a, b, c)
#define NAME(name) TC_JOINED(name, _, SUFFIX)
#define Vector TC_JOINED(v, LANE, )
#define V(op) TC_JOINED(Vector, _, op)
#define MEMORY(op) TC_JOINED(op, _, LANE)
#define MEMORY_N(op) TC_JOINED(MEMORY(op), _, n)
#define TC_DEFINE_TILE_OF(...) TC_DEFINE_TILE(__VA_ARGS__)
#define TC_MATMUL_OF(S) TC_MATMUL(S)

enum { FEW_ROWS = 4, STEPS_AHEAD = 8 };
/* From this depth on, b is read in place by more rows too: as dot products, or as scaled rows. */
enum { STREAMED_DEPTH = 256, MOST_DOTTED_ROWS = 32, MOST_SCALED_ROWS = 32 };
enum { MOST_DOTS = 8, SCALED_ROWS = 8, SCALED_VECTORS = 2 };
enum { COPIED_ROWS = 48 }; /* whole tiles, and whole vectors */
enum { SHORT_BLOCK = 64, BLOCK_COLUMNS = 256, BLOCK_DEPTH_BYTES = TC_LANES == 16 ? 2048 : 1536, PASS_MULTIPLE = 32 };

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

/* A few short runs out of wider ones, as one head of a page of keys is. Its neighbour is likely to be read next. */
TC_OP bool is_small_slice(int64_t runs, int64_t run_bytes, int64_t pitch) { return pitch >= 2 * run_bytes && runs * run_bytes <= 16384; }

TC_OP int64_t round_up(int64_t size, int64_t multiple) { return (size + multiple - 1) / multiple * multiple; }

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
