/* The primitives on AVX2 with FMA and F16C: 8 lanes. A mask is a vector whose true lanes have every bit set. */
#pragma once

#include "x86.h"

#include "scalar.h"

#define TC_LANES 8
#define TC_REGISTERS 16
#define TC_HAS_GATHER

typedef __m256 vf32;
typedef __m256i vi32;
typedef __m256i vbool;
typedef __m256d vf64_half;
typedef __m256i vi64_half;
typedef __m256i vbool_half;
typedef struct { vf64_half lo, hi; } vf64;
typedef struct { vi64_half lo, hi; } vi64;

/* The low 32 bits of each 64-bit lane. */
TC_OP vi32 vi32_low_words(vi64_half lo, vi64_half hi) {
    vf32 words = _mm256_shuffle_ps((vf32)lo, (vf32)hi, _MM_SHUFFLE(2, 0, 2, 0));
    return _mm256_permute4x64_epi64((vi32)words, _MM_SHUFFLE(3, 1, 2, 0));
}

/* Masks. */

TC_BINARY(vbool, and, _mm256_and_si256(a, b))
TC_BINARY(vbool, or, _mm256_or_si256(a, b))
TC_BINARY(vbool, xor, _mm256_xor_si256(a, b))
TC_UNARY(vbool, not, ~a)
TC_CONVERT(unsigned, vbool_to_bits, vbool, (unsigned)_mm256_movemask_ps((vf32)a))
TC_CONVERT(vbool, vbool_first, int64_t,
           _mm256_cmpgt_epi32(_mm256_set1_epi32((int)a), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)))
TC_CONVERT(vbool_half, vbool_lo, vbool, _mm256_cvtepi32_epi64(_mm256_castsi256_si128(a)))
TC_CONVERT(vbool_half, vbool_hi, vbool, _mm256_cvtepi32_epi64(_mm256_extracti128_si256(a, 1)))
TC_OP vbool vbool_join(vbool_half lo, vbool_half hi) { return vi32_low_words(lo, hi); }

/* Floats. vmaxps and vminps return their second operand if either is NaN. A NaN in the first is passed on by setting
 * every bit, which is a NaN too. */

#define TC_AVX2_FLOAT(DEFINE, V, s)                                                                      \
    DEFINE##_BINARY(V, add, _mm256_add_##s(a, b))                                                        \
    DEFINE##_BINARY(V, sub, _mm256_sub_##s(a, b))                                                        \
    DEFINE##_BINARY(V, mul, _mm256_mul_##s(a, b))                                                        \
    DEFINE##_BINARY(V, div, _mm256_div_##s(a, b))                                                        \
    DEFINE##_TERNARY(V, fma, _mm256_fmadd_##s(a, b, c))                                                  \
    DEFINE##_UNARY(V, neg, -a)                                                                           \
    DEFINE##_UNARY(V, abs, _mm256_andnot_##s(_mm256_set1_##s(-0.0f), a))                                 \
    DEFINE##_UNARY(V, sqrt, _mm256_sqrt_##s(a))                                                          \
    DEFINE##_UNARY(V, floor, _mm256_round_##s(a, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC))             \
    DEFINE##_UNARY(V, ceil, _mm256_round_##s(a, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC))              \
    DEFINE##_UNARY(V, trunc, _mm256_round_##s(a, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC))                \
    DEFINE##_UNARY(V, round, _mm256_round_##s(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC))         \
    DEFINE##_BINARY(V, maximum, _mm256_or_##s(_mm256_max_##s(a, b), _mm256_cmp_##s(a, a, _CMP_UNORD_Q))) \
    DEFINE##_BINARY(V, minimum, _mm256_or_##s(_mm256_min_##s(a, b), _mm256_cmp_##s(a, a, _CMP_UNORD_Q))) \
    DEFINE##_COMPARE(V, eq, (vbool)_mm256_cmp_##s(a, b, _CMP_EQ_OQ))                                     \
    DEFINE##_COMPARE(V, ne, (vbool)_mm256_cmp_##s(a, b, _CMP_NEQ_UQ))                                    \
    DEFINE##_COMPARE(V, lt, (vbool)_mm256_cmp_##s(a, b, _CMP_LT_OQ))                                     \
    DEFINE##_COMPARE(V, le, (vbool)_mm256_cmp_##s(a, b, _CMP_LE_OQ))                                     \
    DEFINE##_WHERE(V, _mm256_blendv_##s(b, a, _mm256_castsi256_##s(m)))

TC_AVX2_FLOAT(TC, vf32, ps)
TC_AVX2_FLOAT(TC_PAIR, vf64, pd)
TC_CONVERT(vf32, vf32_splat, float, _mm256_set1_ps(a))
TC_CONVERT(vf64, vf64_splat, double, ((vf64){_mm256_set1_pd(a), _mm256_set1_pd(a)}))
TC_COMPARE(vf32, not_lt, (vbool)_mm256_cmp_ps(a, b, _CMP_NLT_UQ))
TC_BINARY(vf32, at_most, _mm256_min_ps(b, a))
TC_BINARY(vf32, at_least, _mm256_max_ps(b, a))

TC_OP vf32 vf32_scale_or_zero(vbool keep, vf32 x, vf32 n) {
    return (vf32)_mm256_and_si256(keep, _mm256_add_epi32((vi32)x, _mm256_slli_epi32(_mm256_cvttps_epi32(n), 23)));
}

/* Integers. The variable shifts treat counts out of range as NumPy does. */

#define TC_AVX2_INTEGER(DEFINE, V, s)                                 \
    DEFINE##_BINARY(V, add, _mm256_add_##s(a, b))                     \
    DEFINE##_BINARY(V, sub, _mm256_sub_##s(a, b))                     \
    DEFINE##_UNARY(V, neg, _mm256_sub_##s(_mm256_setzero_si256(), a)) \
    DEFINE##_BINARY(V, and, _mm256_and_si256(a, b))                   \
    DEFINE##_BINARY(V, or, _mm256_or_si256(a, b))                     \
    DEFINE##_BINARY(V, xor, _mm256_xor_si256(a, b))                   \
    DEFINE##_BINARY(V, shl, _mm256_sllv_##s(a, b))                    \
    DEFINE##_COMPARE(V, eq, _mm256_cmpeq_##s(a, b))                   \
    DEFINE##_COMPARE(V, ne, ~_mm256_cmpeq_##s(a, b))                  \
    DEFINE##_COMPARE(V, lt, _mm256_cmpgt_##s(b, a))                   \
    DEFINE##_COMPARE(V, le, ~_mm256_cmpgt_##s(a, b))                  \
    DEFINE##_WHERE(V, (vi32)_mm256_blendv_ps((vf32)b, (vf32)a, (vf32)m))

TC_AVX2_INTEGER(TC, vi32, epi32)
TC_CONVERT(vi32, vi32_splat, int32_t, _mm256_set1_epi32(a))
TC_BINARY(vi32, mul, _mm256_mullo_epi32(a, b))
TC_UNARY(vi32, abs, _mm256_abs_epi32(a))
TC_BINARY(vi32, maximum, _mm256_max_epi32(a, b))
TC_BINARY(vi32, minimum, _mm256_min_epi32(a, b))
TC_BINARY(vi32, shr, _mm256_srav_epi32(a, b))

/* These 64-bit ops have no instruction. The compiler builds the product from 32-bit ones. */
typedef uint64_t vu64_half __attribute__((vector_size(32)));
TC_UNARY(vi64_half, sign_bits, _mm256_cmpgt_epi64(_mm256_setzero_si256(), a))
TC_AVX2_INTEGER(TC_PAIR, vi64, epi64)
TC_CONVERT(vi64, vi64_splat, int64_t, ((vi64){_mm256_set1_epi64x(a), _mm256_set1_epi64x(a)}))
TC_PAIR_BINARY(vi64, mul, (vi64_half)((vu64_half)a * (vu64_half)b))
TC_PAIR_UNARY(vi64, abs, vi64_half_where(vi64_half_sign_bits(a), vi64_half_neg(a), a))
TC_PAIR_BINARY(vi64, maximum, vi64_half_where(vi64_half_lt(a, b), b, a))
TC_PAIR_BINARY(vi64, minimum, vi64_half_where(vi64_half_lt(a, b), a, b))
TC_PAIR_BINARY(vi64, shr, _mm256_srlv_epi64(a ^ vi64_half_sign_bits(a), b) ^ vi64_half_sign_bits(a))

/* Conversions. The truncating instructions give the lowest integer for NaN and for overflow in either direction. */

#define TC_WIDEN_F32(V, widen) ((V){widen(_mm256_castps256_ps128(a)), widen(_mm256_extractf128_ps(a, 1))})
#define TC_WIDEN_I32(V, widen) ((V){widen(_mm256_castsi256_si128(a)), widen(_mm256_extracti128_si256(a, 1))})

TC_CONVERT(vi32, vf32_to_bits, vf32, _mm256_castps_si256(a))
TC_CONVERT(vf32, vf32_from_bits, vi32, _mm256_castsi256_ps(a))
TC_PAIR_CONVERT(vi64, vf64_to_bits, vf64, _mm256_castpd_si256(a))
TC_PAIR_CONVERT(vf64, vf64_from_bits, vi64, _mm256_castsi256_pd(a))
TC_CONVERT(vf32, vf32_from_f64, vf64, _mm256_setr_m128(_mm256_cvtpd_ps(a.lo), _mm256_cvtpd_ps(a.hi)))
TC_CONVERT(vf32, vf32_from_i32, vi32, _mm256_cvtepi32_ps(a))
TC_CONVERT(vf64, vf64_from_f32, vf32, TC_WIDEN_F32(vf64, _mm256_cvtps_pd))
TC_CONVERT(vf64, vf64_from_i32, vi32, TC_WIDEN_I32(vf64, _mm256_cvtepi32_pd))
TC_CONVERT(vi32, vi32_from_i64, vi64, vi32_low_words(a.lo, a.hi))
TC_CONVERT(vi64, vi64_from_i32, vi32, TC_WIDEN_I32(vi64, _mm256_cvtepi32_epi64))

/* An int64 converts 32 bits at a time. The mantissa of 2^52 counts in ones, and that of 2^84 in steps of 2^32. */
TC_OP vf64_half tc_widen_words(vi64_half a) {
    vf64_half high = (vf64_half)(_mm256_srli_epi64(a, 32) ^ (vi64_half)_mm256_set1_pd(0x1p84 + 0x1p63));
    vf64_half low = (vf64_half)_mm256_blend_epi32(a, (vi64_half)_mm256_set1_pd(0x1p52), 0xaa);
    return high - (0x1p84 + 0x1p63 + 0x1p52) + low;
}
TC_PAIR_CONVERT(vf64, vf64_from_i64, vi64, tc_widen_words(a))

TC_OP vi64_half tc_truncate_words(vf64_half a) {
    vf64_half whole = vf64_half_trunc(a), high = vf64_half_floor(whole * 0x1p-32);
    vf64_half low = vf64_half_fma(high, _mm256_set1_pd(-0x1p32), whole);
    vi64_half upper = _mm256_slli_epi64((vi64_half)(high + 0x1.8p52), 32);
    vi64_half joined = _mm256_blend_epi32((vi64_half)(low + 0x1p52), upper, 0xaa);
    vi64_half limit = (INT64_MAX ^ vi64_half_sign_bits((vi64_half)a)) & vf64_half_eq(a, a);
    return vi64_half_where(vf64_half_lt(vf64_half_abs(a), _mm256_set1_pd(0x1p63)), joined, limit);
}
TC_PAIR_CONVERT(vi64, vi64_from_f64, vf64, tc_truncate_words(a))

/* A value too large for f64 has its low 11 bits folded into the next one up, so that it is rounded only once. */
TC_UNARY(vi64_half, fold_low_bits,
         vi64_half_where(_mm256_cmpgt_epi64(vi64_half_abs(a), _mm256_set1_epi64x(INT64_C(1) << 53)),
                         (a | ((a & 0x7ff) + 0x7ff)) & ~0x7ff, a))
TC_CONVERT(vf32, vf32_from_i64, vi64,
           vf32_from_f64(vf64_from_i64((vi64){vi64_half_fold_low_bits(a.lo), vi64_half_fold_low_bits(a.hi)})))

TC_OP vi32 vi32_from_f32(vf32 a) {
    vi32 truncated = vi32_and(_mm256_cvttps_epi32(a), vf32_eq(a, a));
    return vi32_where(vf32_le(vf32_splat(0x1p31f), a), vi32_splat(INT32_MAX), truncated);
}

TC_OP __m128i vi32_from_f64_half(vf64_half a) {
    vf64_half without_nan = _mm256_and_pd(a, (vf64_half)vf64_half_eq(a, a));
    return _mm256_cvttpd_epi32(_mm256_min_pd(without_nan, _mm256_set1_pd(INT32_MAX)));
}
TC_CONVERT(vi32, vi32_from_f64, vf64, _mm256_setr_m128i(vi32_from_f64_half(a.lo), vi32_from_f64_half(a.hi)))

/* Moving lanes. */

TC_OP vi32 vi32_exchange(vi32 v, int distance) {
    return distance == 4   ? _mm256_permute2x128_si256(v, v, 1)
           : distance == 2 ? _mm256_shuffle_epi32(v, _MM_SHUFFLE(1, 0, 3, 2))
                           : _mm256_shuffle_epi32(v, _MM_SHUFFLE(2, 3, 0, 1));
}

TC_OP vi64 vi64_exchange(vi64 v, int distance) {
    if (distance == 4) return (vi64){v.hi, v.lo};
    return (vi64){vi32_exchange(v.lo, 2 * distance), vi32_exchange(v.hi, 2 * distance)};
}

TC_TERNARY(vi32, shuffle,
           vi32_where(_mm256_slli_epi32(c, 28), _mm256_permutevar8x32_epi32(b, c), _mm256_permutevar8x32_epi32(a, c)))

/* Transposes the four 4x4 blocks, within their 128-bit halves, and then swaps the two off the diagonal. */
TC_OP void vf32_transpose(vf32 rows[TC_LANES]) {
    vf32 blocks[TC_LANES];
    TC_UNROLLED for (int i = 0; i < TC_LANES; i += 4) {
        vf32 even_front = _mm256_unpacklo_ps(rows[i], rows[i + 2]);
        vf32 even_back = _mm256_unpackhi_ps(rows[i], rows[i + 2]);
        vf32 odd_front = _mm256_unpacklo_ps(rows[i + 1], rows[i + 3]);
        vf32 odd_back = _mm256_unpackhi_ps(rows[i + 1], rows[i + 3]);
        blocks[i] = _mm256_unpacklo_ps(even_front, odd_front);
        blocks[i + 1] = _mm256_unpackhi_ps(even_front, odd_front);
        blocks[i + 2] = _mm256_unpacklo_ps(even_back, odd_back);
        blocks[i + 3] = _mm256_unpackhi_ps(even_back, odd_back);
    }
    TC_UNROLLED for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(blocks[i], blocks[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(blocks[i], blocks[i + 4], 0x31);
    }
}

/* Memory. Only 32- and 64-bit elements have masked accesses, and AMD's masked stores are microcoded. So part of a
 * vector is stored in pieces, whose sizes are the bits of its length; a constant length leaves only the pieces. */

typedef uint64_t tc_any_64 __attribute__((aligned(1), may_alias));
typedef uint32_t tc_any_32 __attribute__((aligned(1), may_alias));
typedef uint16_t tc_any_16 __attribute__((aligned(1), may_alias));

/* Both take at most 16 bytes. */
TC_OP __m128i tc_load_bytes(const char *p, int64_t bytes) {
    if (bytes & 16) return _mm_loadu_si128((const void *)p);
    uint64_t rest = bytes & 1 ? (uint8_t)p[bytes - 1] : 0;
    if (bytes & 2) rest = rest << 16 | *(const tc_any_16 *)(p + (bytes & 12));
    if (bytes & 4) rest = rest << 32 | *(const tc_any_32 *)(p + (bytes & 8));
    return bytes & 8 ? _mm_set_epi64x((int64_t)rest, (int64_t)*(const tc_any_64 *)p) : _mm_cvtsi64_si128((int64_t)rest);
}

TC_OP void tc_store_bytes(char *p, __m128i v, int64_t bytes) {
    if (bytes & 16) return _mm_storeu_si128((void *)p, v);
    if (bytes & 8) _mm_storel_epi64((void *)p, v), v = _mm_srli_si128(v, 8);
    uint64_t rest = (uint64_t)_mm_cvtsi128_si64(v);
    if (bytes & 4) *(tc_any_32 *)(p + (bytes & 8)) = (uint32_t)rest, rest >>= 32;
    if (bytes & 2) *(tc_any_16 *)(p + (bytes & 12)) = (uint16_t)rest, rest >>= 16;
    if (bytes & 1) p[bytes - 1] = (char)rest;
}

TC_OP void tc_store_words(void *p, vi32 v, int64_t n) {
    __m128i rest = _mm256_castsi256_si128(v);
    if (n > 4) _mm_storeu_si128(p, rest), rest = _mm256_extracti128_si256(v, 1), p = (char *)p + 16, n -= 4;
    tc_store_bytes(p, rest, 4 * n);
}

TC_OP void tc_store_doublewords(void *p, vi32 lo, vi32 hi, int64_t n) {
    if (n > 4) _mm256_storeu_si256(p, lo), lo = hi, p = (char *)p + 32, n -= 4;
    tc_store_words(p, lo, 2 * n);
}

/* Unlike a masked load, a plain one can take its value from a store that is still on its way. */
TC_OP vi32 tc_load_words(const void *p, int64_t n) {
    if (!__builtin_constant_p(n) || (n & (n - 1) && n < 8)) return _mm256_maskload_epi32(p, vbool_first(n));
    return n >= 8 ? _mm256_loadu_si256(p) : _mm256_setr_m128i(tc_load_bytes(p, n > 0 ? 4 * n : 0), _mm_setzero_si128());
}

#define TC_AVX2_MEMORY(S, Element, V, whole)                                                                 \
    TC_LOAD_STORE(S, Element, V, _mm256_loadu_##whole((const void *)p), _mm256_storeu_##whole((void *)p, v)) \
    TC_LOAD_STORE_N(S, Element, V, (V)tc_load_words(p, n), tc_store_words(p, (vi32)v, n))

#define TC_AVX2_PAIR_MEMORY(S, Element, V, whole)                                                            \
    TC_LOAD_STORE(S, Element, V,                                                                             \
                  ((V){_mm256_loadu_##whole((const void *)p), _mm256_loadu_##whole((const void *)(p + 4))}), \
                  (_mm256_storeu_##whole((void *)p, v.lo), _mm256_storeu_##whole((void *)(p + 4), v.hi)))    \
    TC_LOAD_STORE_N(S, Element, V,                                                                           \
                    ((V){(V##_half)tc_load_words(p, 2 * n), (V##_half)tc_load_words(p + 4, 2 * n - 8)}),     \
                    tc_store_doublewords(p, (vi32)v.lo, (vi32)v.hi, n))

/* The pack instructions saturate, so a byte shuffle narrows each half instead. */
TC_OP __m128i vi32_pack_16(vi32 v) {
    v = _mm256_shuffle_epi8(v, _mm256_set1_epi64x(0x0d0c090805040100));
    return _mm256_castsi256_si128(_mm256_permute4x64_epi64(v, _MM_SHUFFLE(2, 0, 2, 0)));
}

TC_OP __m128i vi32_pack_8(vi32 v) {
    v = _mm256_shuffle_epi8(v, _mm256_set1_epi32(0x0c080400));
    return _mm_unpacklo_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
}

#define TC_AVX2_NARROW_MEMORY(S, Element, V, size, widen, narrow)                                                \
    TC_LOAD_STORE(S, Element, V, widen(_mm_loadu_##size((const void *)p)), _mm_storeu_##size((void *)p, narrow)) \
    TC_LOAD_STORE_N(S, Element, V, widen(tc_load_bytes((const char *)p, (n & 15) * (int64_t)sizeof *p)),         \
                    tc_store_bytes((char *)p, narrow, (n & 15) * (int64_t)sizeof *p))

TC_AVX2_MEMORY(f32, float, vf32, ps)
TC_AVX2_MEMORY(i32, int32_t, vi32, si256)
TC_AVX2_PAIR_MEMORY(f64, double, vf64, pd)
TC_AVX2_PAIR_MEMORY(i64, int64_t, vi64, si256)
TC_AVX2_NARROW_MEMORY(i8, int8_t, vi32, si64, _mm256_cvtepi8_epi32, vi32_pack_8(v))
TC_AVX2_NARROW_MEMORY(u8, uint8_t, vi32, si64, _mm256_cvtepu8_epi32, vi32_pack_8(v))
TC_AVX2_NARROW_MEMORY(i16, int16_t, vi32, si128, _mm256_cvtepi16_epi32, vi32_pack_16(v))
TC_AVX2_NARROW_MEMORY(u16, uint16_t, vi32, si128, _mm256_cvtepu16_epi32, vi32_pack_16(v))
TC_AVX2_NARROW_MEMORY(f16, uint16_t, vf32, si128, _mm256_cvtph_ps, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT))

TC_OP vi32 tc_load_quads(const char *p, int64_t pitch) {
    return _mm256_setr_m128i(_mm_loadu_si128((const void *)p), _mm_loadu_si128((const void *)(p + pitch)));
}

TC_OP void tc_store_quads(char *p, int64_t pitch, vi32 v) {
    _mm_storeu_si128((void *)p, _mm256_castsi256_si128(v));
    _mm_storeu_si128((void *)(p + pitch), _mm256_extracti128_si256(v, 1));
}

/* Four rows of up to 4 bytes, such as pixels, fit in each half of a register, where one shuffle picks any bytes. An
 * index with its top bit set picks 0. */
#define TC_HAS_SHORT_ROWS

TC_OP bool tc_load_short_rows(vi32 *columns, const char *p, int64_t pitch, int count, int size) {
    if (size > 2 || pitch < 3 || pitch > 4 || pitch < count * size) return false;
    int step = (int)pitch, back = 7 * step + count * size - 16;
    vi32 rows = tc_load_quads(p, back);
    __v8si starts = (__v8si){0, 1, 2, 3, 4, 5, 6, 7} * step - (__v8si){0, 0, 0, 0, 1, 1, 1, 1} * back;
    TC_UNROLLED for (int c = 0; c < count; c++) {
        __v8si first = starts + c * size;
        columns[c] = _mm256_shuffle_epi8(rows, (vi32)(size == 1 ? first | ~0xff : (first * 0x101 + 0x100) | ~0xffff));
    }
    return true;
}

TC_OP bool tc_store_short_rows(char *p, int64_t pitch, const vi32 *columns, int count, int size) {
    if (size != 1 || pitch != 3 || count != 3) return false;
    vi32 pairs = _mm256_blend_epi16(columns[0], _mm256_slli_epi32(columns[2], 16), 0xaa);
    vi32 pixels = (pairs & vi32_splat(0xff00ff)) | _mm256_slli_epi16(columns[1], 8);
    __v8si without_fourths = {0x04020100, 0x09080605, 0x0e0d0c0a, 0, 0x09080605, 0x0e0d0c0a, 0, 0x04020100};
    vi32 packed = _mm256_shuffle_epi8(pixels, (vi32)without_fourths);
    __m128i back = _mm256_extracti128_si256(packed, 1);
    _mm_storeu_si128((void *)p, _mm_blend_epi32(_mm256_castsi256_si128(packed), back, 8));
    _mm_storel_epi64((void *)(p + 16), back);
    return true;
}

/* A gather is made of plain loads, for the reason given in memory.h. Lanes that take no part repeat the first. */

TC_OP vi64 tc_safe_offsets(vi64 offsets, int64_t n) {
    if (__builtin_constant_p(n) && n == TC_LANES) return offsets;
    vi64_half first = _mm256_broadcastq_epi64(_mm256_castsi256_si128(offsets.lo));
    return vi64_where(vbool_first(n), offsets, (vi64){first, first});
}

TC_OP vi32 vgather_i32(const int32_t *p, vi64 offsets, int64_t n) {
    if (n <= 0) return vi32_splat(0);
    offsets = tc_safe_offsets(offsets, n);
    vi32 v[TC_LANES];
    TC_UNROLLED for (int l = 0; l < TC_LANES; l++)
        v[l] = vi32_splat(*(const tc_any_32 *)(p + (l < 4 ? offsets.lo : offsets.hi)[l % 4]));
    TC_UNROLLED for (int l = 0; l < 4; l++) v[l] = _mm256_blend_epi32(v[l], v[l + 4], 0xf0);
    vi32 all = _mm256_blend_epi32(_mm256_blend_epi32(v[0], v[1], 0xaa), _mm256_blend_epi32(v[2], v[3], 0xaa), 0xcc);
    return __builtin_constant_p(n) && n == TC_LANES ? all : _mm256_and_si256(all, vbool_first(n));
}

TC_OP vi64_half tc_gather_four(const tc_any_64 *p, vi64_half at) {
    return (vi64_half)(vu64_half){p[at[0]], p[at[1]], p[at[2]], p[at[3]]};
}

TC_OP vi64 vgather_i64(const int64_t *p, vi64 offsets, int64_t n) {
    if (n <= 0) return vi64_splat(0);
    offsets = tc_safe_offsets(offsets, n);
    vi64 all = {tc_gather_four((const void *)p, offsets.lo), tc_gather_four((const void *)p, offsets.hi)};
    return __builtin_constant_p(n) && n == TC_LANES ? all : vi64_where(vbool_first(n), all, vi64_splat(0));
}

TC_OP vf32 vgather_f32(const float *p, vi64 offsets, int64_t n) {
    return vf32_from_bits(vgather_i32((const int32_t *)p, offsets, n));
}

TC_OP vf64 vgather_f64(const double *p, vi64 offsets, int64_t n) {
    return vf64_from_bits(vgather_i64((const int64_t *)p, offsets, n));
}
