/* All that a generated kernel includes. Nothing here needs Python; a C program links kernel.c, and calls like this:
 *
 *     tc_context tc = {.threads = 4};
 *     int status = kernel(&tc, ...);    // 0, or see tc.failure
 *     free(tc.scratch);                 // or hand it to the next call's context
 */
#ifndef TILEC_KERNEL_H
#define TILEC_KERNEL_H

#include "simd.h"

#include "kernel/context.h"
#include "kernel/scratch.h"
#include "kernel/threads.h"

#endif
