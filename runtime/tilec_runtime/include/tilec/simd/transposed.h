/* Loads and stores whose lanes lie `stride` elements apart. As in memory.h, only the first n lanes take part.
 *
 * vload_S_transposed and vstore_S_transposed move `count` neighbouring elements for each lane: lane l of columns[c] is
 * p[l * stride + c]. A few are fast if count is a constant, and n is TC_LANES or the stride a constant up to 4. The
 * _strided forms move one column. Those take long to compile, so where no shuffles can apply there are plain forms with
 * the same meaning: _rolled for _transposed, and _far for _strided.
 *
 * A store writes only its elements, and in lane order if there is one column, so at stride 0 the last lane wins. A load
 * with a small constant stride may also read the gaps between its elements. */
#pragma once

#include "memory.h"
#include "squares.h"

/* The slow path goes through whole vectors on the stack, so that the caller's columns can stay in registers. */
#define TC_STAGING(bits, Element)                                                                              \
    TC_OUTLINED void tc_stage_##bits(void *lanes, const void *p, int64_t stride, int64_t count, int64_t n) {   \
        memset(lanes, 0, count * TC_LANES * sizeof(Element));                                                  \
        for (int64_t l = 0; l < n; l++)                                                                        \
            for (int64_t c = 0; c < count; c++)                                                                \
                ((Element *)lanes)[c * TC_LANES + l] = ((const Element *)p)[l * stride + c];                   \
    }                                                                                                          \
    TC_OUTLINED void tc_unstage_##bits(void *p, int64_t stride, const void *lanes, int64_t count, int64_t n) { \
        for (int64_t l = 0; l < n; l++)                                                                        \
            for (int64_t c = 0; c < count; c++)                                                                \
                ((Element *)p)[l * stride + c] = ((const Element *)lanes)[c * TC_LANES + l];                   \
    }

TC_STAGING(8, tc_aliasing_u8)
TC_STAGING(16, tc_aliasing_u16)
TC_STAGING(32, tc_aliasing_i32)
TC_STAGING(64, tc_aliasing_i64)

#define TC_EACH_COLUMN(statement)                                                      \
    if (__builtin_constant_p(count)) {                                                 \
        TC_UNROLLED for (int64_t c = 0; c < count; c++) statement;                     \
    } else {                                                                           \
        for (int64_t c = 0; c < count; c++) statement;                                 \
    }

#if TC_LANES > 1
#include "columns.h"

/* A count of lanes that is known only at run time is a loop's tail. Only the few shuffles of a zip are worth the time
 * to build there. */
#define TC_ZIPS (__builtin_constant_p(count) && tc_zips(stride * (int)sizeof *p, (int)count, sizeof *p))
#define TC_IS_WHOLE (__builtin_constant_p(count) && __builtin_constant_p(n) && n == TC_LANES)
#define TC_BY_SHUFFLES(...)                        \
    vi32 lo[TC_MOST_COLUMNS], hi[TC_MOST_COLUMNS]; \
    int size = sizeof *p;                          \
    int64_t pitch = stride * size;                 \
    __VA_ARGS__
#else
#define TC_ZIPS 0
#define TC_IS_WHOLE 0
#define TC_BY_SHUFFLES(...) (void)columns, (void)p, (void)stride, (void)count
#endif

/* Many columns do not stay in registers, so their moves can share one function, which transposes square after square.
 * It touches each row's cache line once: rows a multiple of 4 KB apart compete for one set of the cache. */
#define TC_COLUMN_BLOCK 16
#define TC_FEWEST_FOR_SQUARES 4
#define TC_IS_INLINE (TC_IS_WHOLE && count < TC_COLUMN_BLOCK + __builtin_constant_p(stride))
#define TC_HAS_SQUARES(V) \
    (TC_LANES > 1 && sizeof(V) >= sizeof(vi32) && !(__builtin_constant_p(count) && count < TC_FEWEST_FOR_SQUARES))

/* Whole squares move between memory and the columns at once, or packed into words if their elements are narrow. */
#define TC_SQUARES(S, Element, V)                                                                                  \
    TC_OUTLINED void tc_load_squares##S(V *columns, const Element *p, int64_t stride, int64_t count, int64_t n) {  \
        enum { SIZE = sizeof(V) / TC_LANES };                                                                      \
        for (int64_t width; count > 0; count -= width, columns += width, p += width) {                             \
            V rows[TC_LANES], square[TC_LANES];                                                                    \
            if (n == TC_LANES && sizeof *p < 4 && count >= TC_COLUMN_BLOCK) {                                      \
                tc_load_whole##S(columns, p, stride, width = TC_COLUMN_BLOCK);                                     \
            } else if (n == TC_LANES && sizeof *p == SIZE && count >= TC_LANES) {                                  \
                tc_transpose_square(columns, sizeof(V), p, stride * SIZE, SIZE), width = TC_LANES;                 \
            } else if (n == TC_LANES && count == 1) {                                                              \
                tc_load_whole##S(columns, p, stride, width = 1);                                                   \
            } else {                                                                                               \
                width = count < TC_LANES ? count : TC_LANES;                                                       \
                for (int l = 0; l < TC_LANES; l++) rows[l] = l < n ? vload##S##_n(p + l * stride, width) : (V){0}; \
                tc_transpose_square(square, sizeof(V), rows, sizeof(V), SIZE);                                     \
                memcpy(columns, square, width * sizeof(V));                                                        \
            }                                                                                                      \
        }                                                                                                          \
    }                                                                                                              \
    TC_OUTLINED void tc_store_squares##S(Element *p, int64_t stride, const V *columns, int64_t count, int64_t n) { \
        enum { SIZE = sizeof(V) / TC_LANES };                                                                      \
        for (int64_t width; count > 0; count -= width, columns += width, p += width) {                             \
            V rows[TC_LANES], square[TC_LANES];                                                                    \
            if (n == TC_LANES && sizeof *p < 4 && count >= TC_COLUMN_BLOCK) {                                      \
                tc_store_whole##S(p, stride, columns, width = TC_COLUMN_BLOCK);                                    \
            } else if (n == TC_LANES && sizeof *p == SIZE && count >= TC_LANES) {                                  \
                tc_transpose_square(p, stride * SIZE, columns, sizeof(V), SIZE), width = TC_LANES;                 \
            } else if (n == TC_LANES && count == 1) {                                                              \
                tc_store_whole##S(p, stride, columns, width = 1);                                                  \
            } else {                                                                                               \
                width = count < TC_LANES ? count : TC_LANES;                                                       \
                for (int c = 0; c < TC_LANES; c++) square[c] = columns[c < width ? c : 0];                         \
                tc_transpose_square(rows, sizeof(V), square, sizeof(V), SIZE);                                     \
                for (int l = 0; l < n; l++) vstore##S##_n(p + l * stride, rows[l], width);                         \
            }                                                                                                      \
        }                                                                                                          \
    }

#define TC_STRIDED(l) ((l) < n ? p[(l) * stride] : 0)

/* `decode` makes a V of the registers lo[c] and, for 64 bits, hi[c]. `encode` sets them from the V `a`. */
#define TC_TRANSPOSED(S, Element, V, bits, decode, encode)                                                          \
    TC_OP void tc_load_whole##S(V *columns, const Element *p, int64_t stride, int count) {                          \
        TC_BY_SHUFFLES(tc_load_columns(lo, (const char *)p, pitch, count, size);                                    \
                       if (size == 8) tc_load_columns(hi, (const char *)p + TC_LANES / 2 * pitch, pitch, count, 8); \
                       TC_UNROLLED for (int c = 0; c < count; c++) columns[c] = decode);                            \
    }                                                                                                               \
    TC_OP void tc_store_whole##S(Element *p, int64_t stride, const V *columns, int count) {                         \
        TC_BY_SHUFFLES(TC_UNROLLED for (int c = 0; c < count; c++) { V a = columns[c]; encode; }                    \
                       tc_store_columns((char *)p, pitch, lo, count, size);                                         \
                       if (size == 8) tc_store_columns((char *)p + TC_LANES / 2 * pitch, pitch, hi, count, 8));     \
    }                                                                                                               \
    TC_SQUARES(S, Element, V)                                                                                       \
    TC_OP void vload##S##_rolled(V *columns, const Element *p, int64_t stride, int64_t count, int64_t n) {          \
        if (TC_HAS_SQUARES(V)) {                                                                                    \
            tc_load_squares##S(columns, p, stride, count, n);                                                       \
        } else {                                                                                                    \
            Element lanes[TC_MOST_COLUMNS * TC_LANES];                                                              \
            tc_stage_##bits(lanes, p, stride, count, n);                                                            \
            TC_EACH_COLUMN(columns[c] = vload##S(lanes + c * TC_LANES))                                             \
        }                                                                                                           \
    }                                                                                                               \
    TC_OP void vstore##S##_rolled(Element *p, int64_t stride, const V *columns, int64_t count, int64_t n) {         \
        if (TC_HAS_SQUARES(V)) {                                                                                    \
            tc_store_squares##S(p, stride, columns, count, n);                                                      \
        } else {                                                                                                    \
            Element lanes[TC_MOST_COLUMNS * TC_LANES];                                                              \
            TC_EACH_COLUMN(vstore##S(lanes + c * TC_LANES, columns[c]))                                             \
            tc_unstage_##bits(p, stride, lanes, count, n);                                                          \
        }                                                                                                           \
    }                                                                                                               \
    TC_OP void vload##S##_transposed(V *columns, const Element *p, int64_t stride, int64_t count, int64_t n) {      \
        if (TC_IS_INLINE) {                                                                                         \
            tc_load_whole##S(columns, p, stride, (int)count);                                                       \
        } else if (TC_ZIPS) {                                                                                       \
            TC_BY_SHUFFLES(tc_load_first_rows(lo, (const char *)p, pitch, (int)count, size, n);                     \
                           if (size == 8) tc_load_first_rows(hi, (const char *)p + TC_LANES / 2 * pitch, pitch,     \
                                                             (int)count, 8, n - TC_LANES / 2);                      \
                           TC_UNROLLED for (int c = 0; c < count; c++) columns[c] = decode);                        \
        } else {                                                                                                    \
            vload##S##_rolled(columns, p, stride, count, n);                                                        \
        }                                                                                                           \
    }                                                                                                               \
    TC_OP void vstore##S##_transposed(Element *p, int64_t stride, const V *columns, int64_t count, int64_t n) {     \
        if (TC_IS_INLINE) {                                                                                         \
            tc_store_whole##S(p, stride, columns, (int)count);                                                      \
        } else if (TC_ZIPS && stride == count) {                                                                    \
            TC_BY_SHUFFLES(TC_UNROLLED for (int c = 0; c < count; c++) { V a = columns[c]; encode; }                \
                           tc_store_first_rows((char *)p, lo, (int)count, size, n);                                 \
                           if (size == 8) tc_store_first_rows((char *)p + TC_LANES / 2 * pitch, hi, (int)count, 8,  \
                                                              n - TC_LANES / 2));                                   \
        } else {                                                                                                    \
            vstore##S##_rolled(p, stride, columns, count, n);                                                       \
        }                                                                                                           \
    }                                                                                                               \
    TC_OUTLINED V tc_load_far##S(const Element *p, int64_t stride, int64_t n) {                                     \
        Element lanes[TC_LANES] = {0};                                                                              \
        for (int l = 0; l < n; l++) lanes[l] = p[l * stride];                                                       \
        return vload##S(lanes);                                                                                     \
    }                                                                                                               \
    TC_OUTLINED void tc_store_far##S(Element *p, int64_t stride, V v, int64_t n) {                                  \
        Element lanes[TC_LANES];                                                                                    \
        vstore##S(lanes, v);                                                                                        \
        for (int l = 0; l < n; l++) p[l * stride] = lanes[l];                                                       \
    }                                                                                                               \
    TC_OP V vload##S##_far(const Element *p, int64_t stride, int64_t n) {                                           \
        if (!__builtin_constant_p(n)) return tc_load_far##S(p, stride, n);                                          \
        return TC_FROM_LANES(vload##S, Element, TC_STRIDED);                                                        \
    }                                                                                                               \
    TC_OP void vstore##S##_far(Element *p, int64_t stride, V v, int64_t n) {                                        \
        if (!(__builtin_constant_p(n) && n == TC_LANES)) {                                                          \
            tc_store_far##S(p, stride, v, n);                                                                       \
            return;                                                                                                 \
        }                                                                                                           \
        Element lanes[TC_LANES];                                                                                    \
        vstore##S(lanes, v);                                                                                        \
        __asm__("" : "+m"(lanes));                                                                                  \
        TC_UNROLLED for (int l = 0; l < TC_LANES; l++) p[l * stride] = lanes[l];                                    \
    }                                                                                                               \
    TC_OP V vload##S##_strided(const Element *p, int64_t stride, int64_t n) {                                       \
        V v;                                                                                                        \
        vload##S##_transposed(&v, p, stride, 1, n);                                                                 \
        return v;                                                                                                   \
    }                                                                                                               \
    TC_OP void vstore##S##_strided(Element *p, int64_t stride, V v, int64_t n) {                                    \
        vstore##S##_transposed(p, stride, &v, 1, n);                                                                \
    }

TC_OP vf32 tc_decode_f16(vi32 a) {
    uint16_t narrow[TC_LANES];
    vstore_u16(narrow, a);
    return vload_f16(narrow);
}

TC_OP vi32 tc_encode_f16(vf32 a) {
    uint16_t narrow[TC_LANES];
    vstore_f16(narrow, a);
    return vload_u16(narrow);
}

/* Names bring their underscore, as `bool` alone is a macro. */
TC_TRANSPOSED(_f32, float, vf32, 32, vf32_from_bits(lo[c]), lo[c] = vf32_to_bits(a))
TC_TRANSPOSED(_f16, uint16_t, vf32, 16, tc_decode_f16(lo[c]), lo[c] = tc_encode_f16(a))
TC_TRANSPOSED(_bf16, uint16_t, vf32, 16, tc_decode_bf16(lo[c]), lo[c] = tc_encode_bf16(a))
TC_TRANSPOSED(_i8, int8_t, vi32, 8, vi32_wrap_i8(lo[c]), lo[c] = a)
TC_TRANSPOSED(_i16, int16_t, vi32, 16, vi32_wrap_i16(lo[c]), lo[c] = a)
TC_TRANSPOSED(_i32, int32_t, vi32, 32, lo[c], lo[c] = a)
TC_TRANSPOSED(_u8, uint8_t, vi32, 8, lo[c], lo[c] = a)
TC_TRANSPOSED(_u16, uint16_t, vi32, 16, lo[c], lo[c] = a)
TC_TRANSPOSED(_u32, uint32_t, vi64, 32, tc_decode_u32(lo[c]), lo[c] = tc_encode_u32(a))
TC_TRANSPOSED(_bool, uint8_t, vbool, 8, vbool_from_i32(lo[c]), lo[c] = vi32_from_bool(a))

#define TC_TRANSPOSED_PAIR(S, Element, V) \
    TC_TRANSPOSED(S, Element, V, 64, ((V){(V##_half)lo[c], (V##_half)hi[c]}), (lo[c] = (vi32)a.lo, hi[c] = (vi32)a.hi))

TC_TRANSPOSED_PAIR(_f64, double, vf64)
TC_TRANSPOSED_PAIR(_i64, int64_t, vi64)
