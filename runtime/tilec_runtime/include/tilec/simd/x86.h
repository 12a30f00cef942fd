/* The intrinsics of x86. <immintrin.h> declares every extension's, which takes most of a small kernel's build.
 *
 * Compilers do not promise that its parts can be had alone. So only a build that can be repeated without it defines
 * TC_FEW_INTRINSICS. */
#pragma once

#ifndef TC_FEW_INTRINSICS
#include <immintrin.h>
#else
#define _IMMINTRIN_H_INCLUDED /* GCC's guard */
#define __IMMINTRIN_H         /* Clang's */
#define _X86GPRINTRIN_H_INCLUDED
#include <smmintrin.h>

#include <avxintrin.h>

#include <avx2intrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#ifdef __AVX512F__
#include <avx512fintrin.h>

#include <avx512vlintrin.h>

#include <avx512bwintrin.h>
#include <avx512dqintrin.h>
#include <bmi2intrin.h>

#include <avx512vlbwintrin.h>
#include <avx512vldqintrin.h>
#endif
#ifdef __AVX512VNNI__
#include <avx512vnniintrin.h>
#endif
#ifdef __AVXVNNI__
#include <avxvnniintrin.h>
#endif
#endif
