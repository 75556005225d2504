/* A sample with a bad length is reported, and nothing is written for it. Lengths are U, and steps V. */
#include "ops/attention/cache_shared.h"

MX_KERNEL append(const mx_cache_arguments a) {
    const int64_t size = a.count * a.width;
    MX_GRID_FOR(i, a.batch * (size + 1)) {
        const int64_t sample = i / (size + 1), at = i % (size + 1),
                      length = mx_cast<int64_t>(((const U *)a.lengths)[sample]);
        const bool is_whole = length == mx_cast<double>(((const U *)a.lengths)[sample]);
        const bool fits = mx_index_fits(is_whole ? length : -1, a.room - a.count + 1, a.reporter);
        if (at == size)
            a.new_lengths[sample] = fits ? length + a.count : 0;
        else if (fits)
            ((T *)a.cache)[(sample * a.room + length) * a.width + at] =
                mx_cast<T>(((const V *)a.steps)[sample * size + at]);
    }
}
