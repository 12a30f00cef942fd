/* Stockham's mixed-radix algorithm, on WIDTH lines side by side. So no pass moves anything between lanes. */
#include "vectors.h"

#ifndef TC_LARGEST_RADIX
#define TC_LARGEST_RADIX 127
#define TC_MOST_PASSES 40
#endif

/* A pass has a table of its radix's own roots of unity, followed by radix - 1 twiddle factors for each butterfly. */
typedef struct {
    int64_t length;
    int count, radices[TC_MOST_PASSES];
    Signal tables[TC_MOST_PASSES];
} Passes;

TC_OP void TYPED(butterfly4)(Complex *a, Complex *b, Complex *c, Complex *d) {
    const Complex even = TYPED(plus)(*a, *c), odd = TYPED(plus)(*b, *d);
    const Complex gap = TYPED(minus)(*a, *c), turned = TYPED(times_minus_i)(TYPED(minus)(*b, *d));
    *a = TYPED(plus)(even, odd), *b = TYPED(plus)(gap, turned);
    *c = TYPED(minus)(even, odd), *d = TYPED(minus)(gap, turned);
}

/* The transform of x, into y. */
TC_OP void TYPED(even_butterfly)(int radix, Complex *x, Complex *y) {
    if (radix == 2) {
        y[0] = TYPED(plus)(x[0], x[1]), y[1] = TYPED(minus)(x[0], x[1]);
    } else if (radix == 4) {
        TYPED(butterfly4)(x, x + 1, x + 2, x + 3);
        TC_UNROLLED for (int j = 0; j < 4; j++) y[j] = x[j];
    } else {
        TYPED(butterfly4)(x, x + 2, x + 4, x + 6), TYPED(butterfly4)(x + 1, x + 3, x + 5, x + 7);
        const Vector root = TYPED(splat)((Real)0.70710678118654752440);
        const Complex first = TYPED(plus)(x[3], TYPED(times_minus_i)(x[3]));
        const Complex third = TYPED(minus)(TYPED(times_minus_i)(x[7]), x[7]);
        y[0] = TYPED(plus)(x[0], x[1]), y[4] = TYPED(minus)(x[0], x[1]);
        y[1] = TYPED(scaled_plus)(root, first, x[2]), y[5] = TYPED(scaled_plus)(-root, first, x[2]);
        y[2] = TYPED(plus)(x[4], TYPED(times_minus_i)(x[5])), y[6] = TYPED(minus)(x[4], TYPED(times_minus_i)(x[5]));
        y[3] = TYPED(scaled_plus)(root, third, x[6]), y[7] = TYPED(scaled_plus)(-root, third, x[6]);
    }
}

/* Terms j and radix - j share their cosines, and have opposite sines. */
#define ODD_BUTTERFLY(UNROLLED)                                                                       \
    y[0] = x[0];                                                                                      \
    UNROLLED for (int j = 1; j <= radix / 2; j++) {                                                   \
        const Complex sum = TYPED(plus)(x[j], x[radix - j]);                                          \
        x[radix - j] = TYPED(minus)(x[j], x[radix - j]), x[j] = sum, y[0] = TYPED(plus)(y[0], sum);   \
    }                                                                                                 \
    UNROLLED for (int k = 1; k <= radix / 2; k++) {                                                   \
        Complex even = x[0], odd = {{0}};                                                             \
        int power = 0;                                                                                \
        UNROLLED for (int j = 1; j <= radix / 2; j++) {                                               \
            power += power + k < radix ? k : k - radix;                                               \
            const Complex root = TYPED(entry)(roots, power, true);                                    \
            even = TYPED(scaled_plus)(root.re, x[j], even);                                           \
            odd = TYPED(scaled_plus)(root.im, x[radix - j], odd);                                     \
        }                                                                                             \
        y[k] = TYPED(minus)(even, TYPED(times_minus_i)(odd));                                         \
        y[radix - k] = TYPED(plus)(even, TYPED(times_minus_i)(odd));                                  \
    }

/* Splits each of `groups` transforms of radix * span points into `radix` transforms of `span` points. */
#define DEFINE_PASS(name, RADIX, MOST, UNROLLED, butterfly)                                                      \
    static void TYPED(name)(int given, int64_t groups, int64_t span, const Signal *in, const Signal *out,        \
                            const Real *table) {                                                                 \
        const int radix = RADIX;                                                                                 \
        const int64_t read_pitch = in->pitch, write_pitch = out->pitch;                                          \
        const Signal roots = {(Real *)table, (Real *)table + 1, 2};                                              \
        Signal from = {in->re, in->im, span * read_pitch}, to = {out->re, out->im, groups * span * write_pitch}; \
        for (; groups--; from = TYPED(advanced)(from, (radix - 1) * from.pitch))                                 \
            for (int64_t i = 0; i < span; i++) {                                                                 \
                Complex x[MOST], y[MOST];                                                                        \
                x[0] = TYPED(point)(from, 0);                                                                    \
                UNROLLED for (int j = 1; j < radix; j++) x[j] = TYPED(point)(from, j);                           \
                butterfly;                                                                                       \
                if (i) UNROLLED for (int j = 1; j < radix; j++)                                                  \
                    y[j] = TYPED(times)(y[j], TYPED(entry)(roots, i * (radix - 1) + j, true));                   \
                UNROLLED for (int j = 0; j < radix; j++) TYPED(put_point)(to, j, y[j]);                          \
                from = TYPED(advanced)(from, read_pitch), to = TYPED(advanced)(to, write_pitch);                 \
            }                                                                                                    \
    }

DEFINE_PASS(pass2, 2, 2, TC_UNROLLED, TYPED(even_butterfly)(2, x, y))
DEFINE_PASS(pass4, 4, 4, TC_UNROLLED, TYPED(even_butterfly)(4, x, y))
DEFINE_PASS(pass8, 8, 8, TC_UNROLLED, TYPED(even_butterfly)(8, x, y))
DEFINE_PASS(pass3, 3, 3, TC_UNROLLED, ODD_BUTTERFLY(TC_UNROLLED))
DEFINE_PASS(pass5, 5, 5, TC_UNROLLED, ODD_BUTTERFLY(TC_UNROLLED))
DEFINE_PASS(pass7, 7, 7, TC_UNROLLED, ODD_BUTTERFLY(TC_UNROLLED))
DEFINE_PASS(odd_pass, given, TC_LARGEST_RADIX, , ODD_BUTTERFLY())
#undef DEFINE_PASS
#undef ODD_BUTTERFLY

/* Only ever the last pass. A butterfly is four of four, twice, and each of those is loaded or stored by itself, as all
 * sixteen points outgrow the registers. */
static void TYPED(pass16)(int given, int64_t groups, int64_t span, const Signal *in, const Signal *out,
                          const Real *table) {
    const Signal roots = {(Real *)table, (Real *)table + 1, 2};
    for (int64_t group = 0; group < groups; group++) {
        Complex x[4][4];
        TC_UNROLLED for (int c = 0; c < 4; c++) {
            const Signal from = TYPED(advanced)(*in, (16 * group + c) * in->pitch);
            TC_UNROLLED for (int r = 0; r < 4; r++) x[r][c] = TYPED(point)(from, 4 * r);
            TYPED(butterfly4)(x[0] + c, x[1] + c, x[2] + c, x[3] + c);
            TC_UNROLLED for (int r = 1; r < 4; r++)
                if (r * c == 4) x[r][c] = TYPED(times_minus_i)(x[r][c]);
                else if (c) x[r][c] = TYPED(times)(x[r][c], TYPED(entry)(roots, r * c, true));
        }
        TC_UNROLLED for (int r = 0; r < 4; r++) {
            const Signal to = TYPED(advanced)(*out, (groups * r + group) * out->pitch);
            TYPED(butterfly4)(x[r], x[r] + 1, x[r] + 2, x[r] + 3);
            TC_UNROLLED for (int c = 0; c < 4; c++) TYPED(put_point)(to, 4 * groups * c, x[r][c]);
        }
    }
}

/* `spare` has room for two signals. `to` is written last, so it may be `from` unless there is one pass. */
TC_OP void TYPED(side_by_side)(const Passes *passes, Signal from, Signal to, Real *spare) {
    const Signal first = TYPED(take_signal)(&spare, passes->length, true);
    const Signal second = TYPED(take_signal)(&spare, passes->length, true);
    if (!passes->count) TYPED(put_point)(to, 0, TYPED(point)(from, 0));
    int64_t groups = 1, span = passes->length;
    for (int p = 0; p < passes->count; groups *= passes->radices[p++]) {
        const int radix = passes->radices[p];
        const Signal out = p == passes->count - 1 ? to : p % 2 ? second : first;
        (radix == 16  ? TYPED(pass16)
         : radix == 8 ? TYPED(pass8)
         : radix == 4 ? TYPED(pass4)
         : radix == 2 ? TYPED(pass2)
         : radix == 3 ? TYPED(pass3)
         : radix == 5 ? TYPED(pass5)
         : radix == 7 ? TYPED(pass7)
                      : TYPED(odd_pass))(radix, groups, span /= radix, &from, &out, passes->tables[p].re);
        from = out;
    }
}
