/* Integer dot products of unsigned codes with activations of int8, by whichever strategy suits the CPU. */
#pragma once

#include "decode.h"

typedef enum {
    TC_QUADS,  /* One instruction adds four products of bytes to a lane. */
    TC_PAIRS,  /* Products of bytes are added by twos, in the 16-bit halves of a lane. Long codes would overflow those. */
    TC_HALVES, /* Both operands are widened to 16 bits, so a word takes two steps: its even bytes, then its odd ones. */
} tc_strategy;

#if defined(TC_TARGET_AVX512) && defined(__AVX512VNNI__)
#define TC_HAS_QUADS
TC_OP vi32 tc_add_quads(vi32 sums, vi32 codes, vi32 left) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(left)); /* GCC 12 copies around the intrinsic */
    return sums;
}
#elif defined(TC_TARGET_AVX2) && defined(__AVXVNNI__)
#define TC_HAS_QUADS
TC_OP vi32 tc_add_quads(vi32 sums, vi32 codes, vi32 left) { return _mm256_dpbusd_avx_epi32(sums, codes, left); }
#elif defined(TC_TARGET_NEON) && defined(__ARM_FEATURE_DOTPROD)
#define TC_HAS_QUADS
#define TC_QUADS_ARE_SIGNED
TC_OP vi32 tc_add_quads(vi32 sums, vi32 codes, vi32 left) {
    return vdotq_s32(sums, vreinterpretq_s8_s32(codes), vreinterpretq_s8_s32(left));
}
#elif defined(TC_TARGET_SCALAR)
/* What vpdpbusd does, so that machines without it still test the rest of this strategy. */
#define TC_HAS_QUADS
TC_OP vi32 tc_add_quads(vi32 sums, vi32 codes, vi32 left) {
    TC_UNROLLED for (int shift = 0; shift < 32; shift += 8) sums += (uint8_t)(codes >> shift) * (int8_t)(left >> shift);
    return sums;
}
#endif

#if defined(TC_HAS_QUADS)
TC_OP tc_strategy tc_strategy_for(tc_encoding e) { return (void)e, TC_QUADS; }
TC_OP vi32 tc_add_dots(tc_strategy strategy, vi32 sums, vi32 codes, vi32 left) { return (void)strategy, tc_add_quads(sums, codes, left); }
TC_OP vi32 tc_whole_sums(tc_strategy strategy, vi32 sums) { return (void)strategy, sums; }
#elif defined(TC_TARGET_NEON)
TC_OP tc_strategy tc_strategy_for(tc_encoding e) { return (void)e, TC_HALVES; }
TC_OP vi32 tc_add_dots(tc_strategy strategy, vi32 sums, vi32 codes, vi32 left) {
    return (void)strategy, vpadalq_s16(sums, vmulq_s16(vreinterpretq_s16_s32(codes), vreinterpretq_s16_s32(left)));
}
TC_OP vi32 tc_whole_sums(tc_strategy strategy, vi32 sums) { return (void)strategy, sums; }
#else
#ifdef TC_TARGET_AVX512
#define TC_X86(name) _mm512_##name
#else
#define TC_X86(name) _mm256_##name
#endif
TC_OP tc_strategy tc_strategy_for(tc_encoding e) { return e.bits <= 6 ? TC_PAIRS : TC_HALVES; }

/* The sums are added in place, or GCC would put off the additions and run out of registers. */
TC_OP vi32 tc_add_dots(tc_strategy strategy, vi32 sums, vi32 codes, vi32 left) {
    if (strategy == TC_PAIRS) __asm__("vpaddw %1, %0, %0" : "+v"(sums) : "v"(TC_X86(maddubs_epi16)(codes, left)));
    else __asm__("vpaddd %1, %0, %0" : "+v"(sums) : "v"(TC_X86(madd_epi16)(codes, left)));
    return sums;
}

TC_OP vi32 tc_whole_sums(tc_strategy strategy, vi32 sums) {
    return strategy == TC_PAIRS ? TC_X86(madd_epi16)(sums, vi32_splat(0x00010001)) : sums;
}
#endif

/* Whether codes have half their range taken off before they are multiplied. Otherwise the sums start lower for it. */
TC_OP bool tc_centres_codes(tc_encoding e) {
#ifdef TC_QUADS_ARE_SIGNED
    return e.bits == 8;
#else
    return (void)e, false;
#endif
}

TC_OP int tc_steps_per_chunk(tc_encoding e) { return tc_strategy_for(e) == TC_HALVES ? 2 * TC_WORDS : TC_WORDS; }

TC_OP vi32 tc_codes_for_step(tc_encoding e, const uint8_t *chunk, int step) {
    if (tc_strategy_for(e) == TC_HALVES)
        return vi32_and(vi32_shr(tc_word(e, chunk, step / 2), vi32_splat(step % 2 * 8)), vi32_splat(0x00ff00ff));
    return vi32_xor(tc_word(e, chunk, step), vi32_splat(tc_centres_codes(e) ? (int32_t)0x80808080u : 0));
}

/* A chunk is summed in two parts if it has two scales, or if centred codes times 127 would overflow the halves. */
TC_OP int tc_parts_per_chunk(tc_encoding e) {
    return e.group % TC_CHUNK || (tc_strategy_for(e) == TC_PAIRS && e.bits == 6) ? 2 : 1;
}
