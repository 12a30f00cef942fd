/* The three transforms of F(4, 3) along one axis, for the points 0, ±1/√2, ±√2 and infinity. Those have a fifth of the
 * error of the textbook's 0, ±1 and ±2. */
#pragma once

#include "../matmul/microkernel.h"
#include "../winograd.h"

#define TC_ROOT_2 1.41421356237309505f

/* Two more planes bound the error and the terms: see winograd.c. */
enum { TC_NORMS_PLANE = 36, TC_LEAST_PLANE = 37 };

TC_OP vf32 tc_scaled_plus(float factor, vf32 a, vf32 b) { return vf32_multiply_add(vf32_splat(factor), a, b); }
TC_OP vf32 tc_scaled(float factor, vf32 a) { return vf32_mul(vf32_splat(factor), a); }

TC_OP void tc_transform_input(const vf32 d[6], vf32 to[6]) {
    const vf32 even_near = tc_scaled_plus(-2, d[2], d[4]), odd_near = tc_scaled_plus(-2, d[1], d[3]);
    const vf32 even_far = tc_scaled_plus(-0.5f, d[2], d[4]), odd_far = tc_scaled_plus(-0.5f, d[1], d[3]);
    to[0] = tc_scaled_plus(-2.5f, d[2], vf32_add(d[0], d[4]));
    to[1] = tc_scaled_plus(TC_ROOT_2 / 2, odd_near, even_near), to[2] = tc_scaled_plus(-TC_ROOT_2 / 2, odd_near, even_near);
    to[3] = tc_scaled_plus(TC_ROOT_2, odd_far, even_far), to[4] = tc_scaled_plus(-TC_ROOT_2, odd_far, even_far);
    to[5] = tc_scaled_plus(-2.5f, d[3], vf32_add(d[1], d[5]));
}

TC_OP void tc_transform_filter(const vf32 g[3], vf32 to[6]) {
    const vf32 near = tc_scaled(-2 / 3.0f, tc_scaled_plus(0.5f, g[2], g[0])), far = tc_scaled(1 / 6.0f, tc_scaled_plus(2, g[2], g[0]));
    to[0] = g[0], to[5] = g[2];
    to[1] = tc_scaled_plus(-TC_ROOT_2 / 3, g[1], near), to[2] = tc_scaled_plus(TC_ROOT_2 / 3, g[1], near);
    to[3] = tc_scaled_plus(TC_ROOT_2 / 6, g[1], far), to[4] = tc_scaled_plus(-TC_ROOT_2 / 6, g[1], far);
}

TC_OP void tc_transform_output(const vf32 m[6], vf32 to[4]) {
    const vf32 even_near = vf32_add(m[1], m[2]), odd_near = vf32_sub(m[1], m[2]);
    const vf32 even_far = vf32_add(m[3], m[4]), odd_far = vf32_sub(m[3], m[4]);
    to[0] = vf32_add(vf32_add(m[0], even_near), even_far);
    to[1] = tc_scaled(TC_ROOT_2, tc_scaled_plus(0.5f, odd_near, odd_far));
    to[2] = tc_scaled_plus(2, even_far, tc_scaled(0.5f, even_near));
    to[3] = tc_scaled_plus(2 * TC_ROOT_2, tc_scaled_plus(0.125f, odd_near, odd_far), m[5]);
}

/* The planes take the channels in steps of about 0.62 of their number, round and round. Terms that cancel only between
 * runs of channels then do so at once, and no partial sum grows far past both the terms and the total. */
static inline int64_t tc_channel_stride(int64_t channels) {
    for (int64_t stride = channels * 618 / 1000 + 1;; stride++) {
        int64_t a = stride, b = channels;
        while (b) {
            const int64_t rest = a % b;
            a = b, b = rest;
        }
        if (a == 1) return stride % tc_max(channels, 1);
    }
}

static inline int64_t tc_next_channel(int64_t channel, int64_t stride, int64_t channels) {
    return channel + stride - (channel + stride >= channels) * channels;
}

static inline int64_t tc_first_plane(int64_t channels) {
    return (9 * channels + TC_WINOGRAD_ROW_MULTIPLE - 1) / TC_WINOGRAD_ROW_MULTIPLE * TC_WINOGRAD_ROW_MULTIPLE * TC_STRIP;
}

/* An error in the middle tap of three reaches the results with a fifth of the variance of one in the others. */
TC_OP float tc_tap_weight(int tap) { return tap == 1 ? 0.2f : 1; }

/* There are more planes than the hardware follows streams. */
TC_OP void tc_store_ahead(float *to, vf32 row) { vstore_f32(to, row), __builtin_prefetch(to + 3 * TC_STRIP, 1, 2); }

void tc_winograd_filters(int64_t channels, int64_t outputs, TC_FILTER_STEPS, void *strip) {
    const int64_t stride = tc_channel_stride(channels), plane = channels * TC_STRIP;
    for (int64_t lane = 0; lane < outputs; lane += TC_LANES) {
        const float *plain = (float *)strip + lane;
        float *to = (float *)strip + lane + tc_first_plane(channels);
        /* The norms are taken relative to each filter's largest weight, so that their squares stay in range. */
        vf32 scale = vf32_splat(0);
        for (int64_t k = 0; k < 9 * channels; k++) scale = vf32_maximum(scale, vf32_abs(vload_f32(plain + k * TC_STRIP)));
        vstore_f32(to + TC_WINOGRAD_PLANES * plane, scale);
        const vf32 inverse = vf32_reciprocal(vf32_maximum(scale, vf32_splat(0x1p-120f)));
        for (int64_t k = 0, channel = 0; k < channels; k++, to += TC_STRIP, channel = tc_next_channel(channel, stride, channels)) {
            vf32 halfway[3][6], norm = vf32_splat(0x1p-40f), least = vf32_splat(INFINITY);
            TC_UNROLLED for (int j = 0; j < 3; j++) {
                vf32 g[3];
                TC_UNROLLED for (int i = 0; i < 3; i++) {
                    g[i] = vload_f32(plain + (channel * channel_step + i * down_step + j * across_step) * TC_STRIP);
                    const vf32 relative = vf32_mul(g[i], inverse);
                    norm = vf32_multiply_add(tc_scaled(tc_tap_weight(i) * tc_tap_weight(j), relative), relative, norm);
                    least = vf32_at_most(least, vf32_abs(g[i]));
                }
                tc_transform_filter(g, halfway[j]);
            }
            TC_UNROLLED for (int i = 0; i < 6; i++) {
                vf32 row[6];
                tc_transform_filter((vf32[]){halfway[0][i], halfway[1][i], halfway[2][i]}, row);
                TC_UNROLLED for (int j = 0; j < 6; j++) tc_store_ahead(to + (6 * i + j) * plane, row[j]);
            }
            tc_store_ahead(to + TC_NORMS_PLANE * plane, norm), tc_store_ahead(to + TC_LEAST_PLANE * plane, least);
        }
    }
}
