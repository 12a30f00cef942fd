/* Vector loads and stores written once over a target's contiguous ones.
 *
 * An access that takes n touches the elements of the first n lanes only, 1 <= n <= TC_LANES, and loads 0 into the
 * others. Strides and offsets count elements. Strided stores go in lane order, so at stride 0 the last lane wins. */
#pragma once

#include "derived.h"

/* Storage types that are another type, Raw, in memory. `decode` converts a loaded `a`, and `encode` an `a` to store. */
#define TC_ENCODED_MEMORY(S, Element, V, Raw, RawElement, decode, encode)                             \
    TC_CONVERT(V, tc_decode_##S, vi32, decode)                                                        \
    TC_CONVERT(vi32, tc_encode_##S, V, encode)                                                        \
    TC_OP V vload_##S(const Element *p) { return tc_decode_##S(vload_##Raw((const RawElement *)p)); } \
    TC_OP void vstore_##S(Element *p, V v) { vstore_##Raw((RawElement *)p, tc_encode_##S(v)); }       \
    TC_OP V vload_##S##_n(const Element *p, int64_t n) {                                              \
        return tc_decode_##S(vload_##Raw##_n((const RawElement *)p, n));                              \
    }                                                                                                 \
    TC_OP void vstore_##S##_n(Element *p, V v, int64_t n) { vstore_##Raw##_n((RawElement *)p, tc_encode_##S(v), n); }

TC_ENCODED_MEMORY(bf16, uint16_t, vf32, u16, uint16_t, vf32_from_bits(vi32_shl(a, vi32_splat(16))),
                  vi32_shr(vf32_round_upper_bits(a), vi32_splat(16)))
TC_ENCODED_MEMORY(u32, uint32_t, vi64, i32, int32_t, vi64_wrap_u32(vi64_from_i32(a)), vi32_from_i64(a))
TC_ENCODED_MEMORY(bool, uint8_t, vbool, u8, uint8_t, vbool_from_i32(a), vi32_from_bool(a))

#define TC_STRIDED_STORE(S, Element, V)                                           \
    TC_OP void vstore_##S##_strided(Element *p, int64_t stride, V v, int64_t n) { \
        TC_STORE_EACH(S, Element, i * stride);                                    \
    }

#define TC_SCATTERED_BY_LANES(S, Element, V)                                                                           \
    TC_OP V vgather_##S(const Element *p, vi64 offsets, int64_t n) {                                                   \
        int64_t positions[TC_LANES];                                                                                   \
        vstore_i64(positions, offsets);                                                                                \
        TC_LOAD_EACH(S, Element, positions[i]);                                                                        \
    }                                                                                                                  \
    TC_OP V vload_##S##_strided(const Element *p, int64_t stride, int64_t n) { TC_LOAD_EACH(S, Element, i * stride); } \
    TC_STRIDED_STORE(S, Element, V)

#ifdef TC_HAS_GATHER
#define TC_SCATTERED_WORDS(S, Element, V)                                      \
    TC_OP V vload_##S##_strided(const Element *p, int64_t stride, int64_t n) { \
        return vgather_##S(p, vi64_mul(vi64_iota(), vi64_splat(stride)), n);   \
    }                                                                          \
    TC_STRIDED_STORE(S, Element, V)

TC_OP vi64 vgather_u32(const uint32_t *p, vi64 offsets, int64_t n) {
    return tc_decode_u32(vgather_i32((const int32_t *)p, offsets, n));
}
#else
#define TC_SCATTERED_WORDS TC_SCATTERED_BY_LANES
#endif

#ifndef TC_HAS_STRIDED_F32
TC_SCATTERED_WORDS(f32, float, vf32)
#endif
TC_SCATTERED_WORDS(f64, double, vf64)
TC_SCATTERED_WORDS(i32, int32_t, vi32)
TC_SCATTERED_WORDS(i64, int64_t, vi64)
TC_SCATTERED_WORDS(u32, uint32_t, vi64)
TC_SCATTERED_BY_LANES(f16, uint16_t, vf32)
TC_SCATTERED_BY_LANES(bf16, uint16_t, vf32)
TC_SCATTERED_BY_LANES(i8, int8_t, vi32)
TC_SCATTERED_BY_LANES(i16, int16_t, vi32)
TC_SCATTERED_BY_LANES(u8, uint8_t, vi32)
TC_SCATTERED_BY_LANES(u16, uint16_t, vi32)

/* `bool` is itself a macro, which would expand on its way through the ones above. */
TC_OP vbool vgather_bool(const uint8_t *p, vi64 offsets, int64_t n) {
    return vbool_from_i32(vgather_u8(p, offsets, n));
}
TC_OP vbool vload_bool_strided(const uint8_t *p, int64_t stride, int64_t n) {
    return vbool_from_i32(vload_u8_strided(p, stride, n));
}
TC_OP void vstore_bool_strided(uint8_t *p, int64_t stride, vbool v, int64_t n) {
    vstore_u8_strided(p, stride, vi32_from_bool(v), n);
}
