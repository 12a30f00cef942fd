/* Vector loads and stores written once over a target's contiguous ones.
 *
 * An access that takes n touches the elements of the first n lanes only, 1 <= n <= TC_LANES, and loads 0 into the
 * others. Offsets count elements. */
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

#ifdef TC_CONVERTS_BF16
/* The instruction gives the same bits, except that it flushes subnormals. */
TC_OP void tc_store_converted_bf16(uint16_t *p, vf32 a) {
    const vi32 bits = vf32_to_bits(a);
    const vbool tiny = _mm512_testn_epi32_mask(bits, vi32_splat(0x7f800000));
    __m256i converted;
    if (__builtin_expect(_mm512_mask_test_epi32_mask(tiny, bits, vi32_splat(0x7fffff)) != 0, 0))
        converted = _mm512_cvtepi32_epi16(tc_encode_bf16(a));
    else
        __asm__("vcvtneps2bf16 %1, %0" : "=v"(converted) : "v"(a));
    _mm256_storeu_si256((void *)p, converted);
}
#define vstore_bf16 tc_store_converted_bf16
#endif

TC_ENCODED_MEMORY(u32, uint32_t, vi64, i32, int32_t, vi64_wrap_u32(vi64_from_i32(a)), vi32_from_i64(a))
TC_ENCODED_MEMORY(bool, uint8_t, vbool, u8, uint8_t, vbool_from_i32(a), vi32_from_bool(a))

#define TC_2_LANES(at, l) at(l), at(l + 1)
#define TC_4_LANES(at, l) TC_2_LANES(at, l), TC_2_LANES(at, l + 2)
#if TC_LANES == 16
#define TC_HALF_OF_LANES(at, l) TC_4_LANES(at, l), TC_4_LANES(at, l + 4)
#elif TC_LANES == 8
#define TC_HALF_OF_LANES TC_4_LANES
#else
#define TC_HALF_OF_LANES TC_2_LANES
#endif

/* The vector whose lane l is the element at(l). GCC would build one that is wider than a register in memory, and then
 * wait for the stores, so that is built in halves. */
#if TC_LANES > 1
#define TC_FROM_LANES(load, Element, at)                                                                 \
    ({                                                                                                   \
        typedef Element Half __attribute__((vector_size(TC_LANES / 2 * sizeof(Element))));               \
        typedef Element Whole __attribute__((vector_size(TC_LANES * sizeof(Element))));                  \
        sizeof(Element) == 8                                                                             \
            ? load((Element *)(Half[]){{TC_HALF_OF_LANES(at, 0)}, {TC_HALF_OF_LANES(at, TC_LANES / 2)}}) \
            : load((Element *)&(Whole){TC_HALF_OF_LANES(at, 0), TC_HALF_OF_LANES(at, TC_LANES / 2)});    \
    })
#else
#define TC_FROM_LANES(load, Element, at) load(&(Element){at(0)})
#endif

/* Plain loads beat the gather instructions on AMD, and on Intel since the Downfall microcode. Unused lanes repeat the
 * first, so that no load needs a branch. The positions go through memory, as that is quicker than extracting each. */
#define TC_AT(l) p[at[l]]
#define TC_GATHER_AS(name, S, Element, V)                                                         \
    TC_OP V name(const Element *p, vi64 offsets, int64_t n) {                                     \
        int64_t at[TC_LANES];                                                                     \
        vstore_i64(at, vi64_where(vbool_first(n), offsets, vi64_splat(vi64_lane(offsets, 0))));   \
        __asm__("" : "+m"(at));                                                                   \
        return V##_where(vbool_first(n), TC_FROM_LANES(vload_##S, Element, TC_AT), V##_splat(0)); \
    }
#define TC_GATHER_BY_LANES(S, Element, V) TC_GATHER_AS(vgather_##S, S, Element, V)

#ifdef TC_TARGET_AVX512
/* Offsets often rise slowly, as in resampling. If all lie between the first and a last that is within two registers of
 * it, those are loaded and permuted. */
#define TC_GATHER_NEARBY(S, Element, V, s)                                                                      \
    TC_GATHER_AS(tc_gather_apart_##S, S, Element, V)                                                            \
    TC_OP V vgather_##S(const Element *p, vi64 offsets, int64_t n) {                                            \
        const int64_t first = vi64_lane(offsets, 0);                                                            \
        const uint64_t span = (uint64_t)vi64_lane(offsets, TC_LANES - 1) - (uint64_t)first;                     \
        if (n != TC_LANES || span >= 2 * TC_LANES) return tc_gather_apart_##S(p, offsets, n);                   \
        const vi64 from = vi64_sub(offsets, vi64_splat(first));                                                 \
        if (_mm512_cmpgt_epu64_mask(_mm512_max_epu64(from.lo, from.hi), _mm512_set1_epi64(span)))               \
            return tc_gather_apart_##S(p, offsets, n);                                                          \
        const uint32_t used = _bzhi_u32(~0u, (unsigned)span + 1);                                               \
        return _mm512_permutex2var_##s(_mm512_maskz_loadu_##s((vbool)used, p + first), vi32_from_i64(from),     \
                                       _mm512_maskz_loadu_##s((vbool)(used >> 16), p + first + 16));            \
    }
TC_GATHER_NEARBY(f32, float, vf32, ps)
TC_GATHER_NEARBY(i32, int32_t, vi32, epi32)
#elif !defined(TC_HAS_GATHER)
TC_GATHER_BY_LANES(f32, float, vf32)
TC_GATHER_BY_LANES(i32, int32_t, vi32)
#endif
#ifndef TC_HAS_GATHER
TC_GATHER_BY_LANES(f64, double, vf64)
TC_GATHER_BY_LANES(i64, int64_t, vi64)
#endif
TC_GATHER_BY_LANES(f16, uint16_t, vf32)
TC_GATHER_BY_LANES(bf16, uint16_t, vf32)
TC_GATHER_BY_LANES(i8, int8_t, vi32)
TC_GATHER_BY_LANES(i16, int16_t, vi32)
TC_GATHER_BY_LANES(u8, uint8_t, vi32)
TC_GATHER_BY_LANES(u16, uint16_t, vi32)

TC_OP vi64 vgather_u32(const uint32_t *p, vi64 offsets, int64_t n) {
    return tc_decode_u32(vgather_i32((const int32_t *)p, offsets, n));
}

TC_OP vbool vgather_bool(const uint8_t *p, vi64 offsets, int64_t n) {
    return vbool_from_i32(vgather_u8(p, offsets, n));
}
