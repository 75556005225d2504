#include "ops/gpu/indices_shared.h"

MX_KERNEL check_indices(const mx_indices_arguments a) {
    MX_GRID_FOR(i, a.count) if (a.indices[i] > 0) mx_index_fits(a.indices[i], a.limit, a.reporter);
}
