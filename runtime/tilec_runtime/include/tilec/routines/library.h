/* Routines that are too large to compile with each kernel are built once per target, from the .c files here. */
#pragma once

#include "../kernel/context.h"
#include "../simd.h"

/* Libraries for several targets may be loaded into one process, so their symbols carry the target's name. */
#if defined(TC_TARGET_AVX512)
#define TC_TARGET_NAME "avx512"
#elif defined(TC_TARGET_AVX2)
#define TC_TARGET_NAME "avx2"
#elif defined(TC_TARGET_NEON)
#define TC_TARGET_NAME "neon"
#else
#define TC_TARGET_NAME "scalar"
#endif
#define TC_QUOTED(text) #text
#define TC_EXPANDED(macro) TC_QUOTED(macro)
/* On macOS a symbol starts with an underscore. */
#define TC_ROUTINE(name) __asm__(TC_EXPANDED(__USER_LABEL_PREFIX__) #name "_" TC_TARGET_NAME)
