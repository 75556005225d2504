/* A thread turns one pair, or copies one unit that does not turn, in every head of a row. Positions are U, and factors
 * V. */
#include "ops/attention/rotary_shared.h"

MX_KERNEL turn(const mx_rotary_arguments a) {
    const int64_t places = a.width - a.pairs;
    MX_GRID_FOR(i, a.rows * places) {
        const int64_t row = i / places, place = i % places;
        const T *x = (const T *)a.x + row * a.heads * a.width;
        T *y = (T *)a.out + row * a.heads * a.width;
        if (place >= a.pairs) {
            for (int64_t at = a.pairs + place; at < a.heads * a.width; at += a.width) y[at] = x[at];
            continue;
        }
        const double plain = pow(a.ratio, (double)place) / MX_RADIANS_PER_TURN;
        const double factor = a.factors ? mx_cast<double>(((const V *)a.factors)[place]) : 1;
        const double position = mx_cast<double>(((const U *)a.positions)[row % a.num_positions]);
        const double turns = position * (MX_ROTARY_SCALED(a.scaling, plain) / factor);
        const A angle = (A)((turns - rint(turns)) * a.radians), cosine = cos(angle), sine = sin(angle);
        for (int64_t at = place * a.stride; at < a.heads * a.width; at += a.width) {
            const A first = x[at], second = x[at + a.partner];
            y[at] = first * cosine - second * sine;
            y[at + a.partner] = second * cosine + first * sine;
        }
    }
}
