/* Complex numbers in registers: WIDTH of them, as a vector of real parts and one of imaginary parts. */
#include "../../kernel/threads.h"
#include "../fourier.h"

/* An export may hold both precisions, so each name gets the suffix of its own. */
#define Vector TYPED(fourier_vector)
#define Complex TYPED(fourier_complex)
#define Signal TYPED(fourier_signal)
#define Plan TYPED(fourier_plan)
#define Passes TYPED(fourier_passes)
#define WIDTH (TC_LANES == 1 ? 1 : TC_LANES * 4 / REAL_BYTES)

#if TC_LANES == 1
typedef Real Vector;
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#elif REAL_BYTES == 4
typedef vf32 Vector;
#define MULTIPLY_ADD vf32_fma
#else
typedef vf64_half Vector;
#define MULTIPLY_ADD vf64_half_fma
#endif

typedef struct {
    Vector re, im;
} Complex;

/* Point k lies at re[k * pitch] and im[k * pitch]. The lanes that follow it are either other lines or the next
 * points. */
typedef struct {
    Real *re, *im;
    int64_t pitch;
} Signal;

TC_OP Vector TYPED(splat)(Real x) { return x - (Vector){0}; }

TC_OP Vector TYPED(vector_at)(const Real *p) {
    Vector v;
    memcpy(&v, p, sizeof v);
    return v;
}

TC_OP void TYPED(put_vector)(Real *p, Vector v) { memcpy(p, &v, sizeof v); }

TC_OP Complex TYPED(point)(Signal x, int64_t k) {
    return (Complex){TYPED(vector_at)(x.re + k * x.pitch), TYPED(vector_at)(x.im + k * x.pitch)};
}

TC_OP void TYPED(put_point)(Signal x, int64_t k, Complex z) {
    TYPED(put_vector)(x.re + k * x.pitch, z.re), TYPED(put_vector)(x.im + k * x.pitch, z.im);
}

TC_OP Signal TYPED(advanced)(Signal x, int64_t numbers) { return (Signal){x.re + numbers, x.im + numbers, x.pitch}; }

/* Exchanging the parts, before and after, turns a transform into its inverse. */
TC_OP Signal TYPED(exchanged)(Signal x) { return (Signal){x.im, x.re, x.pitch}; }

/* Room for n points, taken from `spare`: of WIDTH lines side by side, or else of one. */
TC_OP Signal TYPED(take_signal)(Real **spare, int64_t n, bool side_by_side) {
    Real *start = *spare;
    const int64_t rounded = (n + WIDTH - 1) / WIDTH * WIDTH;
    *spare += side_by_side ? 2 * n * WIDTH : 2 * rounded + WIDTH; /* The gap keeps the parts in different cache sets. */
    return side_by_side ? (Signal){start, start + WIDTH, 2 * WIDTH} : (Signal){start, start + rounded + WIDTH, 1};
}

TC_OP Complex TYPED(plus)(Complex a, Complex b) { return (Complex){a.re + b.re, a.im + b.im}; }
TC_OP Complex TYPED(minus)(Complex a, Complex b) { return (Complex){a.re - b.re, a.im - b.im}; }
TC_OP Complex TYPED(times_minus_i)(Complex a) { return (Complex){a.im, -a.re}; }

TC_OP Complex TYPED(times)(Complex a, Complex b) {
    return (Complex){MULTIPLY_ADD(a.re, b.re, -(a.im * b.im)), MULTIPLY_ADD(a.re, b.im, a.im * b.re)};
}

TC_OP Complex TYPED(scaled_plus)(Vector factor, Complex a, Complex b) {
    return (Complex){MULTIPLY_ADD(factor, a.re, b.re), MULTIPLY_ADD(factor, a.im, b.im)};
}

/* The entries of a table that suit the vector at point k. */
TC_OP Complex TYPED(entry)(Signal table, int64_t k, bool side_by_side) {
    return side_by_side ? (Complex){TYPED(splat)(table.re[k * table.pitch]), TYPED(splat)(table.im[k * table.pitch])}
                        : TYPED(point)(table, k);
}

#if TC_LANES == 1
TC_OP Vector TYPED(reversed)(Vector v) { return v; }
TC_OP Vector TYPED(every_second)(Vector a, Vector b, int first) { return first ? b : a; }
TC_OP Vector TYPED(alternate)(Vector a, Vector b, int back) { return back ? b : a; }
TC_OP void TYPED(transpose)(Vector *rows) { (void)rows; }
TC_OP Vector TYPED(first_at)(const Real *p, int64_t n) { return (void)n, *p; }
TC_OP void TYPED(put_first)(Real *p, Vector v, int64_t n) { (void)n, *p = v; }
#else
#define WORDS (REAL_BYTES / 4)
TC_OP Vector TYPED(reversed)(Vector v) { return (Vector)tc_permute((vi32)v, ~tc_elements(WORDS), WORDS); }
TC_OP Vector TYPED(every_second)(Vector a, Vector b, int first) {
    return (Vector)tc_every_second((vi32)a, (vi32)b, first, WORDS);
}
TC_OP Vector TYPED(alternate)(Vector a, Vector b, int back) {
    return (Vector)tc_alternate((vi32)a, (vi32)b, back, WORDS);
}
TC_OP Vector TYPED(first_at)(const Real *p, int64_t n) { return (Vector)vload_i32_n((const int32_t *)p, n * WORDS); }
TC_OP void TYPED(put_first)(Real *p, Vector v, int64_t n) { vstore_i32_n((int32_t *)p, (vi32)v, n * WORDS); }

TC_OP void TYPED(transpose)(Vector *rows) {
#if REAL_BYTES == 4
    vf32_transpose(rows);
#else
    /* Neighbouring elements change places across the diagonal, then pairs of them, and so on. */
    TC_UNROLLED for (int round = 0; round < __builtin_ctz(WIDTH); round++) {
        const int d = 1 << round;
        const tc_words upper = tc_elements(2) + (((tc_elements(2) & d) != 0) & (WIDTH - d));
        TC_UNROLLED for (int pair = 0; pair < WIDTH / 2; pair++) {
            const int r = pair + pair / d * d;
            const vi32 a = (vi32)rows[r], b = (vi32)rows[r + d];
            rows[r] = (Vector)tc_shuffle(a, b, upper, 2), rows[r + d] = (Vector)tc_shuffle(a, b, upper + d, 2);
        }
    }
#endif
}
#undef WORDS
#endif

/* Writes the transpose of a square of WIDTH by WIDTH, of which only so many rows and columns are there. */
static void TYPED(transpose_square)(Real *to, int64_t to_pitch, const Real *from, int64_t from_pitch, int64_t rows,
                                    int64_t columns) {
    Vector v[WIDTH];
    if (rows >= WIDTH && columns >= WIDTH) {
        TC_UNROLLED for (int r = 0; r < WIDTH; r++) v[r] = TYPED(vector_at)(from + r * from_pitch);
        TYPED(transpose)(v);
        TC_UNROLLED for (int c = 0; c < WIDTH; c++) TYPED(put_vector)(to + c * to_pitch, v[c]);
        return;
    }
    rows = tc_min(rows, WIDTH), columns = tc_min(columns, WIDTH);
    TC_UNROLLED for (int r = 0; r < WIDTH; r++)
        v[r] = r < rows ? TYPED(first_at)(from + r * from_pitch, columns) : (Vector){0};
    TYPED(transpose)(v);
    TC_UNROLLED for (int c = 0; c < WIDTH; c++)
        if (c < columns) TYPED(put_first)(to + c * to_pitch, v[c], rows);
}

/* Steps through [0, n) by WIDTH, for an n of at least that. The last step overlaps the one before, and so needs no
 * mask. */
#define EACH_VECTOR(k, n) \
    for (int64_t k##_next = 0, k = 0; k##_next < (n); k##_next += WIDTH, k = tc_min(k##_next, (n) - WIDTH))
