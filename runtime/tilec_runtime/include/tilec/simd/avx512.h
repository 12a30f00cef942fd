/* The primitives on AVX-512 (F, DQ, BW, VL): 16 lanes, with masks in their own registers. */
#pragma once

#include "x86.h"

#include "scalar.h"

#define TC_LANES 16
#define TC_REGISTERS 32
#define TC_HAS_SCALE

typedef __m512 vf32;
typedef __m512i vi32;
typedef __mmask16 vbool;
typedef __m512d vf64_half;
typedef __m512i vi64_half;
typedef __mmask8 vbool_half;
typedef struct { vf64_half lo, hi; } vf64;
typedef struct { vi64_half lo, hi; } vi64;

/* Masks. */

TC_BINARY(vbool, and, _kand_mask16(a, b))
TC_BINARY(vbool, or, _kor_mask16(a, b))
TC_BINARY(vbool, xor, _kxor_mask16(a, b))
TC_UNARY(vbool, not, _knot_mask16(a))
TC_CONVERT(unsigned, vbool_to_bits, vbool, a)
TC_CONVERT(vbool, vbool_first, int64_t, (vbool)_bzhi_u32(0xffff, (unsigned)a))
TC_CONVERT(vbool_half, vbool_lo, vbool, (vbool_half)a)
TC_CONVERT(vbool_half, vbool_hi, vbool, (vbool_half)_kshiftri_mask16(a, 8))
TC_OP vbool vbool_join(vbool_half lo, vbool_half hi) { return _mm512_kunpackb(hi, lo); }

/* Floats. vmaxps and vminps return their second operand if either is NaN, so only a NaN in the first needs care. */

#define TC_AVX512_FLOAT(DEFINE, V, s)                                                                  \
    DEFINE##_BINARY(V, add, _mm512_add_##s(a, b))                                                      \
    DEFINE##_BINARY(V, sub, _mm512_sub_##s(a, b))                                                      \
    DEFINE##_BINARY(V, mul, _mm512_mul_##s(a, b))                                                      \
    DEFINE##_BINARY(V, div, _mm512_div_##s(a, b))                                                      \
    DEFINE##_TERNARY(V, fma, _mm512_fmadd_##s(a, b, c))                                                \
    DEFINE##_UNARY(V, neg, -a)                                                                         \
    DEFINE##_UNARY(V, abs, _mm512_abs_##s(a))                                                          \
    DEFINE##_UNARY(V, sqrt, _mm512_sqrt_##s(a))                                                        \
    DEFINE##_UNARY(V, floor, _mm512_roundscale_##s(a, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC))      \
    DEFINE##_UNARY(V, ceil, _mm512_roundscale_##s(a, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC))       \
    DEFINE##_UNARY(V, trunc, _mm512_roundscale_##s(a, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC))         \
    DEFINE##_UNARY(V, round, _mm512_roundscale_##s(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC))  \
    DEFINE##_BINARY(V, maximum, _mm512_mask_max_##s(a, _mm512_cmp_##s##_mask(a, a, _CMP_ORD_Q), a, b)) \
    DEFINE##_BINARY(V, minimum, _mm512_mask_min_##s(a, _mm512_cmp_##s##_mask(a, a, _CMP_ORD_Q), a, b)) \
    DEFINE##_COMPARE(V, eq, _mm512_cmp_##s##_mask(a, b, _CMP_EQ_OQ))                                   \
    DEFINE##_COMPARE(V, ne, _mm512_cmp_##s##_mask(a, b, _CMP_NEQ_UQ))                                  \
    DEFINE##_COMPARE(V, lt, _mm512_cmp_##s##_mask(a, b, _CMP_LT_OQ))                                   \
    DEFINE##_COMPARE(V, le, _mm512_cmp_##s##_mask(a, b, _CMP_LE_OQ))                                   \
    DEFINE##_WHERE(V, _mm512_mask_blend_##s(m, b, a))

TC_AVX512_FLOAT(TC, vf32, ps)
TC_AVX512_FLOAT(TC_PAIR, vf64, pd)
TC_CONVERT(vf32, vf32_splat, float, _mm512_set1_ps(a))
TC_CONVERT(vf64, vf64_splat, double, ((vf64){_mm512_set1_pd(a), _mm512_set1_pd(a)}))
TC_COMPARE(vf32, not_lt, _mm512_cmp_ps_mask(a, b, _CMP_NLT_UQ))
TC_BINARY(vf32, at_most, _mm512_min_ps(b, a))
TC_BINARY(vf32, at_least, _mm512_max_ps(b, a))
TC_OP vf32 vf32_scale_or_zero(vbool keep, vf32 x, vf32 n) { return _mm512_maskz_scalef_ps(keep, x, n); }

/* Integers. The variable shifts treat counts out of range as NumPy does. */

#define TC_AVX512_INTEGER(DEFINE, V, s)                               \
    DEFINE##_BINARY(V, add, _mm512_add_##s(a, b))                     \
    DEFINE##_BINARY(V, sub, _mm512_sub_##s(a, b))                     \
    DEFINE##_BINARY(V, mul, _mm512_mullo_##s(a, b))                   \
    DEFINE##_UNARY(V, neg, _mm512_sub_##s(_mm512_setzero_si512(), a)) \
    DEFINE##_UNARY(V, abs, _mm512_abs_##s(a))                         \
    DEFINE##_BINARY(V, maximum, _mm512_max_##s(a, b))                 \
    DEFINE##_BINARY(V, minimum, _mm512_min_##s(a, b))                 \
    DEFINE##_BINARY(V, and, _mm512_and_##s(a, b))                     \
    DEFINE##_BINARY(V, or, _mm512_or_##s(a, b))                       \
    DEFINE##_BINARY(V, xor, _mm512_xor_##s(a, b))                     \
    DEFINE##_BINARY(V, shl, _mm512_sllv_##s(a, b))                    \
    DEFINE##_BINARY(V, shr, _mm512_srav_##s(a, b))                    \
    DEFINE##_COMPARE(V, eq, _mm512_cmpeq_##s##_mask(a, b))            \
    DEFINE##_COMPARE(V, ne, _mm512_cmpneq_##s##_mask(a, b))           \
    DEFINE##_COMPARE(V, lt, _mm512_cmplt_##s##_mask(a, b))            \
    DEFINE##_COMPARE(V, le, _mm512_cmple_##s##_mask(a, b))            \
    DEFINE##_WHERE(V, _mm512_mask_blend_##s(m, b, a))

TC_AVX512_INTEGER(TC, vi32, epi32)
TC_AVX512_INTEGER(TC_PAIR, vi64, epi64)
TC_CONVERT(vi32, vi32_splat, int32_t, _mm512_set1_epi32(a))
TC_CONVERT(vi64, vi64_splat, int64_t, ((vi64){_mm512_set1_epi64(a), _mm512_set1_epi64(a)}))

/* Conversions. The truncating instructions give the lowest integer for NaN and for overflow in either direction. */

TC_OP vf32 vf32_join(__m256 lo, __m256 hi) { return _mm512_insertf32x8(_mm512_castps256_ps512(lo), hi, 1); }
TC_OP vi32 vi32_join(__m256i lo, __m256i hi) { return _mm512_inserti32x8(_mm512_castsi256_si512(lo), hi, 1); }
#define TC_WIDEN_F32(V, widen) ((V){widen(_mm512_castps512_ps256(a)), widen(_mm512_extractf32x8_ps(a, 1))})
#define TC_WIDEN_I32(V, widen) ((V){widen(_mm512_castsi512_si256(a)), widen(_mm512_extracti32x8_epi32(a, 1))})

TC_CONVERT(vi32, vf32_to_bits, vf32, _mm512_castps_si512(a))
TC_CONVERT(vf32, vf32_from_bits, vi32, _mm512_castsi512_ps(a))
TC_PAIR_CONVERT(vi64, vf64_to_bits, vf64, _mm512_castpd_si512(a))
TC_PAIR_CONVERT(vf64, vf64_from_bits, vi64, _mm512_castsi512_pd(a))
TC_CONVERT(vf32, vf32_from_f64, vf64, vf32_join(_mm512_cvtpd_ps(a.lo), _mm512_cvtpd_ps(a.hi)))
TC_CONVERT(vf32, vf32_from_i32, vi32, _mm512_cvtepi32_ps(a))
TC_CONVERT(vf32, vf32_from_i64, vi64, vf32_join(_mm512_cvtepi64_ps(a.lo), _mm512_cvtepi64_ps(a.hi)))
TC_CONVERT(vf64, vf64_from_f32, vf32, TC_WIDEN_F32(vf64, _mm512_cvtps_pd))
TC_CONVERT(vf64, vf64_from_i32, vi32, TC_WIDEN_I32(vf64, _mm512_cvtepi32_pd))
TC_PAIR_CONVERT(vf64, vf64_from_i64, vi64, _mm512_cvtepi64_pd(a))
TC_CONVERT(vi32, vi32_from_i64, vi64, vi32_join(_mm512_cvtepi64_epi32(a.lo), _mm512_cvtepi64_epi32(a.hi)))
TC_CONVERT(vi64, vi64_from_i32, vi32, TC_WIDEN_I32(vi64, _mm512_cvtepi32_epi64))

TC_OP vi32 vi32_from_f32(vf32 a) {
    vi32 truncated = _mm512_maskz_cvttps_epi32(vf32_eq(a, a), a);
    return vi32_where(vf32_le(vf32_splat(0x1p31f), a), vi32_splat(INT32_MAX), truncated);
}

TC_OP __m256i vi32_from_f64_half(vf64_half a) {
    return _mm512_maskz_cvttpd_epi32(vf64_half_eq(a, a), _mm512_min_pd(a, _mm512_set1_pd(INT32_MAX)));
}
TC_CONVERT(vi32, vi32_from_f64, vf64, vi32_join(vi32_from_f64_half(a.lo), vi32_from_f64_half(a.hi)))

TC_PAIR_CONVERT(vi64, vi64_from_f64, vf64,
                vi64_half_where(vf64_half_le(_mm512_set1_pd(0x1p63), a), _mm512_set1_epi64(INT64_MAX),
                                _mm512_maskz_cvttpd_epi64(vf64_half_eq(a, a), a)))

/* Moving lanes. */

TC_OP vi32 vi32_exchange(vi32 v, int distance) {
    return distance == 8   ? _mm512_shuffle_i32x4(v, v, _MM_SHUFFLE(1, 0, 3, 2))
           : distance == 4 ? _mm512_shuffle_i32x4(v, v, _MM_SHUFFLE(2, 3, 0, 1))
           : distance == 2 ? _mm512_shuffle_epi32(v, _MM_PERM_BADC)
                           : _mm512_shuffle_epi32(v, _MM_PERM_CDAB);
}

TC_OP vi64 vi64_exchange(vi64 v, int distance) {
    if (distance == 8) return (vi64){v.hi, v.lo};
    return (vi64){vi32_exchange(v.lo, 2 * distance), vi32_exchange(v.hi, 2 * distance)};
}

TC_TERNARY(vi32, shuffle, _mm512_permutex2var_epi32(a, c, b))

/* Squares of 4 x 4 are transposed within each 128 bits, and then change places. No shuffle here overwrites an operand,
 * as a permute of two vectors would. */
TC_OP void vf32_transpose(vf32 rows[TC_LANES]) {
    vf32 transposed[TC_LANES];
    TC_UNROLLED for (int i = 0; i < TC_LANES; i += 4) {
        vf32 ab0 = _mm512_unpacklo_ps(rows[i], rows[i + 1]), cd0 = _mm512_unpacklo_ps(rows[i + 2], rows[i + 3]);
        vf32 ab1 = _mm512_unpackhi_ps(rows[i], rows[i + 1]), cd1 = _mm512_unpackhi_ps(rows[i + 2], rows[i + 3]);
        transposed[i] = _mm512_shuffle_ps(ab0, cd0, 0x44), transposed[i + 1] = _mm512_shuffle_ps(ab0, cd0, 0xee);
        transposed[i + 2] = _mm512_shuffle_ps(ab1, cd1, 0x44), transposed[i + 3] = _mm512_shuffle_ps(ab1, cd1, 0xee);
    }
    TC_UNROLLED for (int i = 0; i < 4; i++) {
        vf32 a = transposed[i], b = transposed[i + 4], c = transposed[i + 8], d = transposed[i + 12];
        vf32 ab0 = _mm512_shuffle_f32x4(a, b, 0x44), cd0 = _mm512_shuffle_f32x4(c, d, 0x44);
        vf32 ab1 = _mm512_shuffle_f32x4(a, b, 0xee), cd1 = _mm512_shuffle_f32x4(c, d, 0xee);
        rows[i] = _mm512_shuffle_f32x4(ab0, cd0, 0x88), rows[i + 4] = _mm512_shuffle_f32x4(ab0, cd0, 0xdd);
        rows[i + 8] = _mm512_shuffle_f32x4(ab1, cd1, 0x88), rows[i + 12] = _mm512_shuffle_f32x4(ab1, cd1, 0xdd);
    }
}

/* Memory. Masked-off elements are never touched, and cannot fault. */

#define TC_AVX512_MEMORY(S, Element, V, s, whole)                                      \
    TC_LOAD_STORE(S, Element, V, _mm512_loadu_##whole(p), _mm512_storeu_##whole(p, v)) \
    TC_LOAD_STORE_N(S, Element, V, _mm512_maskz_loadu_##s(vbool_first(n), p),          \
                    _mm512_mask_storeu_##s(p, vbool_first(n), v))

#define TC_AVX512_PAIR_MEMORY(S, Element, V, s, whole)                                        \
    TC_LOAD_STORE(S, Element, V, ((V){_mm512_loadu_##whole(p), _mm512_loadu_##whole(p + 8)}), \
                  (_mm512_storeu_##whole(p, v.lo), _mm512_storeu_##whole(p + 8, v.hi)))       \
    TC_LOAD_STORE_N(S, Element, V,                                                            \
                    ((V){_mm512_maskz_loadu_##s(vbool_lo(vbool_first(n)), p),                 \
                         _mm512_maskz_loadu_##s(vbool_hi(vbool_first(n)), p + 8)}),           \
                    (_mm512_mask_storeu_##s(p, vbool_lo(vbool_first(n)), v.lo),               \
                     _mm512_mask_storeu_##s(p + 8, vbool_hi(vbool_first(n)), v.hi)))

/* `narrow` is the packed form of v. */
#define TC_AVX512_8_BIT_MEMORY(S, Element, V, widen, narrow)                                                   \
    TC_LOAD_STORE(S, Element, V, widen(_mm_loadu_si128((const void *)p)), _mm_storeu_si128((void *)p, narrow)) \
    TC_LOAD_STORE_N(S, Element, V, widen(_mm_maskz_loadu_epi8(vbool_first(n), p)),                             \
                    _mm_mask_storeu_epi8(p, vbool_first(n), narrow))

#define TC_AVX512_16_BIT_MEMORY(S, Element, V, widen, narrow)                                                        \
    TC_LOAD_STORE(S, Element, V, widen(_mm256_loadu_si256((const void *)p)), _mm256_storeu_si256((void *)p, narrow)) \
    TC_LOAD_STORE_N(S, Element, V, widen(_mm256_maskz_loadu_epi16(vbool_first(n), p)),                               \
                    _mm256_mask_storeu_epi16(p, vbool_first(n), narrow))

TC_AVX512_MEMORY(f32, float, vf32, ps, ps)
TC_AVX512_MEMORY(i32, int32_t, vi32, epi32, si512)
TC_AVX512_PAIR_MEMORY(f64, double, vf64, pd, pd)
TC_AVX512_PAIR_MEMORY(i64, int64_t, vi64, epi64, si512)
TC_AVX512_8_BIT_MEMORY(i8, int8_t, vi32, _mm512_cvtepi8_epi32, _mm512_cvtepi32_epi8(v))
TC_AVX512_8_BIT_MEMORY(u8, uint8_t, vi32, _mm512_cvtepu8_epi32, _mm512_cvtepi32_epi8(v))
TC_AVX512_16_BIT_MEMORY(i16, int16_t, vi32, _mm512_cvtepi16_epi32, _mm512_cvtepi32_epi16(v))
TC_AVX512_16_BIT_MEMORY(u16, uint16_t, vi32, _mm512_cvtepu16_epi32, _mm512_cvtepi32_epi16(v))
TC_AVX512_16_BIT_MEMORY(f16, uint16_t, vf32, _mm512_cvtph_ps, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT))

TC_OP vi32 tc_load_quads(const char *p, int64_t pitch) {
    vi32 v = _mm512_castsi128_si512(_mm_loadu_si128((const void *)p));
    v = _mm512_inserti32x4(v, _mm_loadu_si128((const void *)(p + pitch)), 1);
    v = _mm512_inserti32x4(v, _mm_loadu_si128((const void *)(p + 2 * pitch)), 2);
    return _mm512_inserti32x4(v, _mm_loadu_si128((const void *)(p + 3 * pitch)), 3);
}

TC_OP void tc_store_quads(char *p, int64_t pitch, vi32 v) {
    _mm_storeu_si128((void *)p, _mm512_castsi512_si128(v));
    _mm_storeu_si128((void *)(p + pitch), _mm512_extracti32x4_epi32(v, 1));
    _mm_storeu_si128((void *)(p + 2 * pitch), _mm512_extracti32x4_epi32(v, 2));
    _mm_storeu_si128((void *)(p + 3 * pitch), _mm512_extracti32x4_epi32(v, 3));
}
