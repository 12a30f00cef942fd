/* The primitives on AArch64 NEON: 4 lanes. A mask is a vector whose true lanes have every bit set. */
#pragma once

#include <arm_neon.h>

#include "scalar.h"

#define TC_LANES 4
#define TC_REGISTERS 32

typedef float32x4_t vf32;
typedef int32x4_t vi32;
typedef uint32x4_t vbool;
typedef float64x2_t vf64_half;
typedef int64x2_t vi64_half;
typedef uint64x2_t vbool_half;
typedef struct { vf64_half lo, hi; } vf64;
typedef struct { vi64_half lo, hi; } vi64;

/* Masks. */

TC_BINARY(vbool, and, vandq_u32(a, b))
TC_BINARY(vbool, or, vorrq_u32(a, b))
TC_BINARY(vbool, xor, veorq_u32(a, b))
TC_UNARY(vbool, not, vmvnq_u32(a))
TC_CONVERT(unsigned, vbool_to_bits, vbool, vaddvq_u32(vandq_u32(a, (vbool){1, 2, 4, 8})))
TC_CONVERT(vbool, vbool_first, int64_t, vcltq_u32((vbool){0, 1, 2, 3}, vdupq_n_u32((uint32_t)a)))
TC_CONVERT(vbool_half, vbool_lo, vbool, (vbool_half)vzip1q_u32(a, a))
TC_CONVERT(vbool_half, vbool_hi, vbool, (vbool_half)vzip2q_u32(a, a))
TC_OP vbool vbool_join(vbool_half lo, vbool_half hi) { return vuzp1q_u32((vbool)lo, (vbool)hi); }

#define TC_NEON_MASK_OPS(DEFINE, V, s)        \
    DEFINE##_COMPARE(V, eq, vceqq_##s(a, b))  \
    DEFINE##_COMPARE(V, ne, ~vceqq_##s(a, b)) \
    DEFINE##_COMPARE(V, lt, vcltq_##s(a, b))  \
    DEFINE##_COMPARE(V, le, vcleq_##s(a, b))  \
    DEFINE##_WHERE(V, vbslq_##s(m, a, b))

/* Floats. fmax and fmin propagate NaN by themselves. */

#define TC_NEON_FLOAT(DEFINE, V, s)              \
    TC_NEON_MASK_OPS(DEFINE, V, s)               \
    DEFINE##_BINARY(V, add, vaddq_##s(a, b))     \
    DEFINE##_BINARY(V, sub, vsubq_##s(a, b))     \
    DEFINE##_BINARY(V, mul, vmulq_##s(a, b))     \
    DEFINE##_BINARY(V, div, vdivq_##s(a, b))     \
    DEFINE##_TERNARY(V, fma, vfmaq_##s(c, a, b)) \
    DEFINE##_UNARY(V, neg, vnegq_##s(a))         \
    DEFINE##_UNARY(V, abs, vabsq_##s(a))         \
    DEFINE##_UNARY(V, sqrt, vsqrtq_##s(a))       \
    DEFINE##_UNARY(V, floor, vrndmq_##s(a))      \
    DEFINE##_UNARY(V, ceil, vrndpq_##s(a))       \
    DEFINE##_UNARY(V, trunc, vrndq_##s(a))       \
    DEFINE##_UNARY(V, round, vrndnq_##s(a))      \
    DEFINE##_BINARY(V, maximum, vmaxq_##s(a, b)) \
    DEFINE##_BINARY(V, minimum, vminq_##s(a, b))

TC_NEON_FLOAT(TC, vf32, f32)
TC_NEON_FLOAT(TC_PAIR, vf64, f64)
TC_CONVERT(vf32, vf32_splat, float, vdupq_n_f32(a))
TC_CONVERT(vf64, vf64_splat, double, ((vf64){vdupq_n_f64(a), vdupq_n_f64(a)}))
TC_COMPARE(vf32, not_lt, ~vcltq_f32(a, b))
TC_BINARY(vf32, at_most, vminq_f32(a, b))
TC_BINARY(vf32, at_least, vmaxq_f32(a, b))

TC_OP vf32 vf32_scale_or_zero(vbool keep, vf32 x, vf32 n) {
    return (vf32)vandq_u32(keep, vaddq_u32((uint32x4_t)x, vshlq_n_u32((uint32x4_t)vcvtq_s32_f32(n), 23)));
}

/* Integers. GCC spells the signed intrinsics as C operators, whose overflow is undefined, so arithmetic uses the
 * unsigned type U. A shift reads only its count's low byte, as a signed number, so counts are clamped to the width. */

#define TC_NEON_INTEGER(DEFINE, V, Signed, U, s)                   \
    TC_NEON_MASK_OPS(DEFINE, V, s)                                 \
    DEFINE##_BINARY(V, add, (Signed)((U)a + (U)b))                 \
    DEFINE##_BINARY(V, sub, (Signed)((U)a - (U)b))                 \
    DEFINE##_BINARY(V, mul, (Signed)((U)a * (U)b))                 \
    DEFINE##_UNARY(V, neg, (Signed)(-(U)a))                        \
    DEFINE##_UNARY(V, abs, vabsq_##s(a))                           \
    DEFINE##_BINARY(V, and, vandq_##s(a, b))                       \
    DEFINE##_BINARY(V, or, vorrq_##s(a, b))                        \
    DEFINE##_BINARY(V, xor, veorq_##s(a, b))                       \
    DEFINE##_BINARY(V, shl, vshlq_##s(a, Signed##_shift_count(b))) \
    DEFINE##_BINARY(V, shr, vshlq_##s(a, vnegq_##s(Signed##_shift_count(b))))

TC_UNARY(vi32, shift_count, (vi32)vminq_u32((uint32x4_t)a, vdupq_n_u32(32)))
TC_NEON_INTEGER(TC, vi32, vi32, uint32x4_t, s32)
TC_CONVERT(vi32, vi32_splat, int32_t, vdupq_n_s32(a))
TC_BINARY(vi32, maximum, vmaxq_s32(a, b))
TC_BINARY(vi32, minimum, vminq_s32(a, b))

TC_UNARY(vi64_half, shift_count, vbslq_s64(vcltq_u64((uint64x2_t)a, vdupq_n_u64(64)), a, vdupq_n_s64(64)))
TC_NEON_INTEGER(TC_PAIR, vi64, vi64_half, uint64x2_t, s64)
TC_CONVERT(vi64, vi64_splat, int64_t, ((vi64){vdupq_n_s64(a), vdupq_n_s64(a)}))
TC_PAIR_BINARY(vi64, maximum, vbslq_s64(vcltq_s64(a, b), b, a))
TC_PAIR_BINARY(vi64, minimum, vbslq_s64(vcltq_s64(a, b), a, b))

/* Conversions. fcvtzs saturates and gives 0 for NaN. Going from i64 to f32 through f64 would round twice. */

TC_CONVERT(vi32, vf32_to_bits, vf32, vreinterpretq_s32_f32(a))
TC_CONVERT(vf32, vf32_from_bits, vi32, vreinterpretq_f32_s32(a))
TC_PAIR_CONVERT(vi64, vf64_to_bits, vf64, vreinterpretq_s64_f64(a))
TC_PAIR_CONVERT(vf64, vf64_from_bits, vi64, vreinterpretq_f64_s64(a))
TC_CONVERT(vi32, vi32_from_f32, vf32, vcvtq_s32_f32(a))
TC_CONVERT(vi32, vi32_from_f64, vf64, vqmovn_high_s64(vqmovn_s64(vcvtq_s64_f64(a.lo)), vcvtq_s64_f64(a.hi)))
TC_CONVERT(vi32, vi32_from_i64, vi64, vmovn_high_s64(vmovn_s64(a.lo), a.hi))
TC_PAIR_CONVERT(vi64, vi64_from_f64, vf64, vcvtq_s64_f64(a))
TC_CONVERT(vi64, vi64_from_i32, vi32, ((vi64){vmovl_s32(vget_low_s32(a)), vmovl_high_s32(a)}))
TC_CONVERT(vf32, vf32_from_f64, vf64, vcvt_high_f32_f64(vcvt_f32_f64(a.lo), a.hi))
TC_CONVERT(vf32, vf32_from_i32, vi32, vcvtq_f32_s32(a))
TC_LANEWISE_CONVERT(vf32, float, vf32_from_i64, vi64, int64_t, f32_from_i64)
TC_CONVERT(vf64, vf64_from_f32, vf32, ((vf64){vcvt_f64_f32(vget_low_f32(a)), vcvt_high_f64_f32(a)}))
TC_PAIR_CONVERT(vf64, vf64_from_i64, vi64, vcvtq_f64_s64(a))
TC_CONVERT(vf64, vf64_from_i32, vi32, vf64_from_i64(vi64_from_i32(a)))

/* Moving lanes. */

TC_OP vi32 vi32_exchange(vi32 v, int distance) { return distance == 2 ? vextq_s32(v, v, 2) : vrev64q_s32(v); }

TC_OP vi64 vi64_exchange(vi64 v, int distance) {
    return distance == 2 ? (vi64){v.hi, v.lo} : (vi64){vextq_s64(v.lo, v.lo, 1), vextq_s64(v.hi, v.hi, 1)};
}

TC_OP vi32 vi32_shuffle(vi32 a, vi32 b, vi32 from) {
    uint8x16x2_t table = {{(uint8x16_t)a, (uint8x16_t)b}};
    return (vi32)vqtbl2q_u8(table, (uint8x16_t)(from * 0x04040404 + 0x03020100));
}

TC_OP void vf32_transpose(vf32 rows[TC_LANES]) {
    vf32 even_front = vzip1q_f32(rows[0], rows[2]), even_back = vzip2q_f32(rows[0], rows[2]);
    vf32 odd_front = vzip1q_f32(rows[1], rows[3]), odd_back = vzip2q_f32(rows[1], rows[3]);
    rows[0] = vzip1q_f32(even_front, odd_front);
    rows[1] = vzip2q_f32(even_front, odd_front);
    rows[2] = vzip1q_f32(even_back, odd_back);
    rows[3] = vzip2q_f32(even_back, odd_back);
}

/* Memory. There are no masked accesses, gathers or non-temporal intrinsics. Four bytes travel as one unaligned word. */

TC_OP uint8x8_t tc_load_four_bytes(const void *p) {
    uint32_t word;
    memcpy(&word, p, sizeof word);
    return vreinterpret_u8_u32(vdup_n_u32(word));
}

TC_OP void tc_store_four_bytes(void *p, vi32 v) {
    int16x4_t halves = vmovn_s32(v);
    uint32_t word = vget_lane_u32(vreinterpret_u32_s8(vmovn_s16(vcombine_s16(halves, halves))), 0);
    memcpy(p, &word, sizeof word);
}

#define TC_NEON_MEMORY(S, Element, V, load, store) \
    TC_LOAD_STORE(S, Element, V, load, store)      \
    TC_EMULATED_N(S, Element, V)

TC_NEON_MEMORY(f32, float, vf32, vld1q_f32(p), vst1q_f32(p, v))
TC_NEON_MEMORY(i32, int32_t, vi32, vld1q_s32(p), vst1q_s32(p, v))
TC_NEON_MEMORY(f64, double, vf64, ((vf64){vld1q_f64(p), vld1q_f64(p + 2)}), vst1q_f64(p, v.lo); vst1q_f64(p + 2, v.hi))
TC_NEON_MEMORY(i64, int64_t, vi64, ((vi64){vld1q_s64(p), vld1q_s64(p + 2)}), vst1q_s64(p, v.lo); vst1q_s64(p + 2, v.hi))
TC_NEON_MEMORY(i16, int16_t, vi32, vmovl_s16(vld1_s16(p)), vst1_s16(p, vmovn_s32(v)))
TC_NEON_MEMORY(u16, uint16_t, vi32, (vi32)vmovl_u16(vld1_u16(p)), vst1_u16(p, (uint16x4_t)vmovn_s32(v)))
TC_NEON_MEMORY(f16, uint16_t, vf32, vcvt_f32_f16((float16x4_t)vld1_u16(p)), vst1_u16(p, (uint16x4_t)vcvt_f16_f32(v)))
TC_NEON_MEMORY(i8, int8_t, vi32, vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)tc_load_four_bytes(p)))),
               tc_store_four_bytes(p, v))
TC_NEON_MEMORY(u8, uint8_t, vi32, (vi32)vmovl_u16(vget_low_u16(vmovl_u8(tc_load_four_bytes(p)))),
               tc_store_four_bytes(p, v))

TC_OP vi32 tc_load_quads(const char *p, int64_t pitch) { return (void)pitch, (vi32)vld1q_u8((const void *)p); }
TC_OP void tc_store_quads(char *p, int64_t pitch, vi32 v) { (void)pitch, vst1q_u8((void *)p, (uint8x16_t)v); }

/* Rows of three have instructions of their own. Rows of two and four take no more shuffles than those would. */
#define TC_HAS_SHORT_ROWS

TC_OP bool tc_load_short_rows(vi32 *columns, const char *p, int64_t pitch, int count, int size) {
    if (count != 3 || pitch != 3 * size || size == 1) return false;
    TC_UNROLLED for (int c = 0; c < 3; c++)
        columns[c] = size == 2   ? (vi32)vmovl_u16(vld3_u16((const void *)p).val[c])
                     : size == 4 ? vld3q_s32((const void *)p).val[c]
                                 : (vi32)vld3q_s64((const void *)p).val[c];
    return true;
}

TC_OP bool tc_store_short_rows(char *p, int64_t pitch, const vi32 *columns, int count, int size) {
    if (count != 3 || pitch != 3 * size || size == 1) return false;
    vi32 a = columns[0], b = columns[1], c = columns[2];
    if (size == 2) vst3_s16((void *)p, ((int16x4x3_t){{vmovn_s32(a), vmovn_s32(b), vmovn_s32(c)}}));
    if (size == 4) vst3q_s32((void *)p, ((int32x4x3_t){{a, b, c}}));
    if (size == 8) vst3q_s64((void *)p, ((int64x2x3_t){{(vi64_half)a, (vi64_half)b, (vi64_half)c}}));
    return true;
}
