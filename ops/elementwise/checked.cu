#include "ops/elementwise/checked_shared.h"

MX_KERNEL check_bounds(const mx_bounds_arguments a) {
    MX_GRID_FOR(i, a.count) {
        const double x = mx_cast<double>(((const T *)a.values)[i]);
        if (x < a.bounds.least || x > a.bounds.most || (a.bounds.is_whole && x != floor(x)))
            mx_index_fits(-1, -1, a.reporter);
    }
}
