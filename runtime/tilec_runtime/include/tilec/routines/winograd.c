/* Winograd's convolution, with a guard on each result.
 *
 * The rounding errors of a tile grow with all of its 6x6 pixels, and a result has only 3x3 of them for its terms. So a
 * result is kept only if its error is surely under 1e-4 of the sum of its own terms' magnitudes. The others, and all of
 * a tile that holds a NaN or an infinity, are computed directly.
 *
 * The error is bounded by the norm of the tile's terms, which one more product gives, and by the largest of its 36
 * sums. The magnitudes are bounded from below by the result itself, and by another product: of each channel's faintest
 * window with its smallest weight. The factors take roundings to be independent, and are over one and a half times
 * the worst error that spikes, constants and cancelling filters have shown. */
#include "../kernel/platform.h"
#include "matmul/storing.h"
#include "winograd/transforms.h"

#define TC_NORM_FACTOR 14.0f
#define TC_SUM_FACTOR 5.5f
enum { TC_WINOGRAD_DEPTH = 128 }; /* Longer runs would round more. */

typedef struct {
    int64_t channels, row_stride, pixel_stride, channel_pitch;
    int64_t channel_step, down_step, across_step;
    int64_t *window_offsets; /* of each row of a strip's first part, once it is needed */
    bool has_window_offsets;
    float tolerance;         /* from an error's bound to the least sum of magnitudes that allows it */
    void *product_scratch;
} tc_convolution;

/* A tile of results. At an edge it has fewer than 4 rows or columns. */
typedef struct {
    const float *corner;
    int64_t first_pixel;
    int rows, columns;
} tc_image_tile;

TC_OP void tc_window_sums(const vf32 v[6], vf32 to[4]) {
    const vf32 first = vf32_add(v[1], v[2]), second = vf32_add(v[3], v[4]);
    to[0] = vf32_add(v[0], first), to[1] = vf32_add(first, v[3]), to[2] = vf32_add(v[2], second), to[3] = vf32_add(second, v[5]);
}

/* The variance with which an error at each of six places reaches the worst result, relative to the middle two. */
TC_OP float tc_place_weight(int place) { return place == 2 || place == 3 ? 1 : place == 1 || place == 4 ? 0.2f : 0.11f; }

/* One vector of a tile's channels, into each plane. */
TC_OP void tc_transform_tile(const float *x, int64_t row_stride, int64_t pixel_stride, tc_image_tile tile, float *to, int64_t pitch) {
    vf32 halfway[6][6], magnitudes[6][4], norm = vf32_splat(0), faintest = vf32_splat(INFINITY), total = vf32_splat(0);
    TC_UNROLLED for (int j = 0; j < 6; j++, x += pixel_stride) {
        vf32 d[6], sizes[6], squares = vf32_splat(0);
        TC_UNROLLED for (int i = 0; i < 6; i++) d[i] = vload_f32(x + i * row_stride), sizes[i] = vf32_abs(d[i]);
        TC_UNROLLED for (int i = 0; i < 3; i++)
            squares = tc_scaled_plus(tc_place_weight(i), vf32_multiply_add(d[i], d[i], vf32_mul(d[5 - i], d[5 - i])), squares);
        norm = tc_scaled_plus(tc_place_weight(j), squares, norm);
        tc_transform_input(d, halfway[j]), tc_window_sums(sizes, magnitudes[j]);
    }
    TC_UNROLLED for (int i = 0; i < 6; i++) {
        vf32 across[6], row[6];
        TC_UNROLLED for (int j = 0; j < 6; j++) across[j] = halfway[j][i];
        tc_transform_input(across, row);
        TC_UNROLLED for (int j = 0; j < 6; j++, to += pitch) vstore_f32(to, row[j]);
    }
    TC_UNROLLED for (int i = 0; i < 4; i++) {
        vf32 across[6], windows[4];
        TC_UNROLLED for (int j = 0; j < 6; j++) across[j] = magnitudes[j][i];
        tc_window_sums(across, windows);
        if (i % 3 == 0) total = vf32_add(total, vf32_add(windows[0], windows[3]));
        TC_UNROLLED for (int j = 0; j < 4; j++)
            if (i < tile.rows && j < tile.columns) faintest = vf32_at_most(faintest, windows[j]);
    }
    /* Squares may underflow, so only a blank channel has a norm of 0. */
    vstore_f32(to, vf32_add(norm, vf32_at_most(tc_scaled(0x1p100f, total), vf32_splat(0x1p-80f))));
    vstore_f32(to + pitch, faintest);
}

TC_OUTLINED void tc_transform_channels(const tc_convolution *v, tc_image_tile tile, float *to) {
    const int64_t channels = v->channels, row_stride = v->row_stride, pixel_stride = v->pixel_stride, pitch = v->channel_pitch;
    int64_t channel = 0;
    for (; tile.rows + tile.columns == 8 && channel + TC_LANES <= channels; channel += TC_LANES)
        tc_transform_tile(tile.corner + channel, row_stride, pixel_stride, (tc_image_tile){.rows = 4, .columns = 4}, to + channel, pitch);
    if (channel == channels) return;
    _Alignas(TC_CACHE_LINE) float padded[6][6][TC_LANES];
    TC_UNROLLED for (int k = 0; k < 36; k++) vstore_f32(padded[k / 6][k % 6], vf32_splat(0));
    for (; channel < channels; channel += TC_LANES) {
        for (int i = 0; i < tile.rows + 2; i++)
            for (int j = 0; j < tile.columns + 2; j++) {
                const float *from = tile.corner + i * row_stride + j * pixel_stride + channel;
                vstore_f32(padded[i][j], channel + TC_LANES <= channels ? vload_f32(from) : vload_f32_n(from, channels - channel));
            }
        tc_transform_tile(**padded, 6 * TC_LANES, TC_LANES, tile, to + channel, pitch);
    }
}

/* Replaces each result of one vector of outputs that is smaller than `needed` by its direct sum. */
TC_OUTLINED void tc_mend_results(tc_convolution *v, tc_image_tile tile, const float *filters, const vf32 *least_terms,
                                 const vf32 *needed, float *results) {
    int64_t pixels[16], offsets[16], count = 0;
    vbool are_kept[16];
    for (int i = 0; i < tile.rows; i++)
        for (int j = 0; j < tile.columns; j++) {
            const vf32 terms = vf32_maximum(*least_terms, vf32_abs(vload_f32(results + (4 * i + j) * TC_PANEL)));
            are_kept[count] = vf32_ge(terms, *needed), pixels[count] = 4 * i + j, offsets[count] = i * v->row_stride + j * v->pixel_stride;
            count += !vbool_all(are_kept[count]);
        }
    if (!count) return;
    for (int64_t channel = 0; channel < v->channels && !v->has_window_offsets; channel++)
        for (int tap = 0; tap < 9; tap++)
            v->window_offsets[channel * v->channel_step + tap / 3 * v->down_step + tap % 3 * v->across_step] =
                channel + tap / 3 * v->row_stride + tap % 3 * v->pixel_stride;
    v->has_window_offsets = true;
    float direct[16][TC_LANES];
    tc_matmul_f32(count, TC_LANES, 9 * v->channels, tc_matrix_at(tile.corner, TC_F32, 0, 0), offsets, v->window_offsets,
                  tc_matrix_at(filters, TC_PACKED, 0, 0), tc_matrix_at(direct, TC_F32, TC_LANES, 1), false, 0, v->product_scratch, NULL);
    for (int64_t k = 0; k < count; k++) {
        float *to = results + pixels[k] * TC_PANEL;
        vstore_f32(to, vf32_where(are_kept[k], vload_f32(to), vload_f32(direct[k])));
    }
}

/* From the planes of one vector of outputs to its 4x4 results. Both lie TC_PANEL apart. */
TC_OP void tc_finish_tile(tc_convolution *v, tc_image_tile tile, const float *sums, const float *filters, vf32 scale, float *results) {
    vf32 halfway[6][4], largest = vf32_splat(0);
    TC_UNROLLED for (int j = 0; j < 6; j++) {
        vf32 m[6], most = vf32_splat(0);
        TC_UNROLLED for (int i = 0; i < 6; i++) m[i] = vload_f32(sums + (6 * i + j) * TC_PANEL), most = vf32_at_least(most, vf32_abs(m[i]));
        largest = vf32_at_least(largest, most);
        tc_transform_output(m, halfway[j]);
    }
    TC_UNROLLED for (int i = 0; i < 4; i++) {
        vf32 across[6], row[4];
        TC_UNROLLED for (int j = 0; j < 6; j++) across[j] = halfway[j][i];
        tc_transform_output(across, row);
        TC_UNROLLED for (int j = 0; j < 4; j++) vstore_f32(results + (4 * i + j) * TC_PANEL, row[j]);
    }
    const vf32 norm = vf32_mul(vf32_sqrt(vload_f32(sums + TC_NORMS_PLANE * TC_PANEL)), scale);
    const vf32 bound = vf32_maximum(tc_scaled(TC_NORM_FACTOR, norm), tc_scaled(TC_SUM_FACTOR, largest));
    /* Near overflow, as for a NaN, nothing is enough. */
    const vf32 needed = vf32_where(vf32_lt(bound, vf32_splat(0x1p100f)), tc_scaled(v->tolerance, bound), vf32_splat(NAN));
    const vf32 least_terms = vload_f32(sums + TC_LEAST_PLANE * TC_PANEL);
    if (!vbool_all(vf32_ge(least_terms, needed))) tc_mend_results(v, tile, filters, &least_terms, &needed, results);
}

void tc_winograd(int64_t images, int64_t height, int64_t width, int64_t channels, int64_t outputs, const float *x,
                 int64_t image_stride, int64_t row_stride, int64_t pixel_stride, tc_matrix filters, TC_FILTER_STEPS,
                 tc_matrix c, void *scratch, const tc_epilogue *epilogue) {
    enum { MOST = TC_WINOGRAD_MOST_TILES, SUMS_PITCH = TC_WINOGRAD_PLANES * TC_PANEL };
    _Static_assert(TC_WINOGRAD_FLOATS_PER_CHANNEL >= MOST * TC_WINOGRAD_PLANES + 2 * (9 + 1), "planes and offsets must fit");
    _Static_assert(TC_WINOGRAD_OTHER_FLOATS >= MOST * (SUMS_PITCH + 2 * TC_STRIP * TC_WINOGRAD_PLANES), "sums and padding too");
    const tc_epilogue finish = tc_epilogue_or_storing(epilogue, &c);
    const int64_t pitch = (channels + TC_STRIP - 1) / TC_STRIP * TC_STRIP | TC_STRIP, tile_pitch = TC_WINOGRAD_PLANES * pitch;
    float *sums = (float *)((char *)scratch + TC_MATMUL_SCRATCH_BYTES), *planes = sums + MOST * SUMS_PITCH;
    int64_t *channel_order = (int64_t *)(planes + MOST * tile_pitch), tile_offsets[MOST];
    const float roundings = 16 + tc_min(channels, TC_WINOGRAD_DEPTH) + channels / TC_WINOGRAD_DEPTH;
    tc_convolution v = {channels, row_stride, pixel_stride, pitch, channel_step, down_step, across_step,
                        channel_order + channels, false, 1e4f * 0x1p-24f * sqrtf(roundings), scratch};
    for (int64_t k = 0, channel = 0, stride = tc_channel_stride(channels); k < channels; k++)
        channel_order[k] = channel, channel = tc_next_channel(channel, stride, channels);

    /* The planes of a batch of tiles should stay in the second-level cache. But each batch reads all the filters. */
    const int64_t across = (width + 3) / 4, down = (height + 3) / 4, all = images * down * across;
    const int64_t fitting = tc_cache_bytes(2) * 2 / 3 / ((tile_pitch + SUMS_PITCH) * (int64_t)sizeof(float));
    const int64_t most = tc_min(MOST, tc_max(fitting, channels > 128 ? MOST : 18)), batches = (all + most - 1) / most;
    const int64_t step = (all + batches - 1) / batches, strip_stride = filters.row_stride / (int64_t)sizeof(float);
    for (int64_t first = 0; first < all; first += step) {
        const int64_t count = tc_min(step, all - first);
        tc_image_tile tiles[MOST];
        for (int64_t k = 0; k < count; k++) {
            const int64_t image = (first + k) / (down * across), row = (first + k) / across % down * 4, column = (first + k) % across * 4;
            tiles[k] = (tc_image_tile){x + image * image_stride + row * row_stride + column * pixel_stride,
                                       (image * height + row) * width + column, tc_min(4, height - row), tc_min(4, width - column)};
            tc_transform_channels(&v, tiles[k], planes + (tile_offsets[k] = k * tile_pitch));
        }
        for (int64_t output = 0; output < outputs; output += TC_PANEL) {
            const int64_t columns = tc_min(TC_PANEL, outputs - output), whole = (columns + TC_LANES - 1) / TC_LANES * TC_LANES;
            const float *strips = (const float *)filters.data + output / TC_STRIP * strip_stride;
            const int64_t first_plane = tc_first_plane(channels), scales = first_plane + TC_WINOGRAD_PLANES * channels * TC_STRIP;
            for (int plane = 0; plane < TC_WINOGRAD_PLANES; plane++) /* Each is said to go on, so that the next is prefetched. */
                tc_matmul_f32(count, whole, channels, tc_matrix_at(planes + plane * pitch, TC_F32, 0, 0), tile_offsets, channel_order,
                              tc_matrix_at(strips + first_plane + plane * channels * TC_STRIP, TC_PACKED, filters.row_stride, 2 * channels),
                              tc_matrix_at(sums + plane * TC_PANEL, TC_F32, SUMS_PITCH, 1), false, TC_WINOGRAD_DEPTH, scratch, NULL);
            for (int64_t k = 0; k < count; k++) {
                _Alignas(TC_CACHE_LINE) float results[16 * TC_PANEL];
                for (uint64_t j = 0; j < (uint64_t)columns; j += TC_LANES) {
                    const float *own = strips + j / TC_STRIP * strip_stride + j % TC_STRIP;
                    tc_finish_tile(&v, tiles[k], sums + k * SUMS_PITCH + j, own, vload_f32(own + scales), results + j);
                }
                for (int i = 0; i < tiles[k].rows; i++)
                    finish.from_memory(finish.captured, results + 4 * i * TC_PANEL, TC_PANEL, tiles[k].first_pixel + i * width,
                                        output, tiles[k].columns, columns);
            }
        }
    }
}
