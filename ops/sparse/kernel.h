/* What sparse kernels are written with. Each file here is a rule, which recognises calls, and their kernels.
 *
 * Most kernels arrange stored values and hand them to the operator's dense kernel, so they serve every dtype and repeat
 * no formula. */
#pragma once

#include "ops/sparse/storage.h"

/* Arrays that last until the step has run, so that a kernel needs no cleanup. */
typedef struct mx_spares {
    mx_ndarray **arrays;
    size_t count, room;
} mx_spares;

/* A sparse one starts as zeros. */
mx_status mx_spare(mx_spares *spares, const mx_shape *shape, mx_dtype dtype, mx_layout layout, mx_tensor *tensor);
mx_status mx_spare_positions(mx_spares *spares, int64_t count, int64_t **positions);
void mx_spares_free(mx_spares *spares);

typedef struct mx_sparse_plan {
    /* NULL if the rule does not apply. Dense tensors reach it plain, and indices as int64. Output 0 has `stype` and
     * shares nothing with an input; if sparse, it starts as zeros. */
    mx_status (*run)(const mx_call *call, mx_spares *spares);
    mx_layout stype;
    mx_mask made_dense;  /* Inputs that it cannot take sparse. */
    bool widens_halves;  /* It is given float32 in place of 16-bit floats. */
    bool works_in_place; /* The output may be input 0 after all, just as it is. */
} mx_sparse_plan;

#define MX_NO_PLAN ((mx_sparse_plan){0})

/* A rule sees types, which may be unknown, and no data. Output 0 is plain, or has the layout that the caller holds. */
typedef mx_sparse_plan mx_sparse_rule(const mx_call *call);
mx_sparse_rule mx_sparse_copies, mx_sparse_maps, mx_sparse_sums, mx_sparse_products, mx_sparse_selections,
    mx_sparse_updates;

/* The first plan that any rule has. */
mx_sparse_plan mx_sparse_plan_for(const mx_call *call);

/* Runs a call's dense kernel, on tensors that it adapts as any step does. An output with no data is declined. */
mx_status mx_run_dense(const mx_call *call);

/* The same for another operator, with one output. */
mx_status mx_apply_dense(const mx_op *op, const void *attrs, mx_tensor out, int num_in, const mx_tensor *in);

/* The kernel of a plan that has made every input dense, knowing that this costs no more than the result does. */
mx_status mx_dense_after_all(const mx_call *call, mx_spares *spares);

/* These give a sparse tensor unspecified values: for `count` items whose places the caller fills in, or for the items
 * that another tensor stores. */
mx_status mx_sparse_reserve(const mx_tensor *sparse, int64_t count);
mx_status mx_sparse_follow(const mx_tensor *sparse, const mx_tensor *pattern);

static inline mx_tensor mx_values_of(const mx_tensor *sparse) { return mx_array_tensor(mx_parts_of(sparse)->values); }
static inline int64_t *mx_indices_of(const mx_tensor *sparse) { return mx_part_data(mx_parts_of(sparse)->indices); }
static inline int64_t *mx_starts_of(const mx_tensor *sparse) { return mx_part_data(mx_parts_of(sparse)->starts); }

/* False only if the shapes are known to differ. */
static inline bool mx_shapes_may_match(mx_shape a, mx_shape b) {
    return !mx_shape_is_known(&a) || !mx_shape_is_known(&b) || mx_shape_equal(&a, &b);
}

/* Where a call keeps an attribute, or NULL if its operator has none of that name. */
const void *mx_call_attr(const mx_call *call, const char *name);

/* Copies these rows of a row_sparse tensor to consecutive ones. */
void mx_sparse_take_rows(void *to, const mx_tensor *from, const int64_t *rows, int64_t count);

void mx_note_fallback(const mx_call *call);

/* Positions in a list of keys, gathered by key. */

typedef struct mx_groups {
    int64_t count;
    int64_t *keys;   /* Ascending. */
    int64_t *starts; /* Of each group in `members`, and last their number. */
    int64_t *members;
} mx_groups;

/* The keys are in [0, bound). The time is linear in `count`, and members stay in order. */
mx_status mx_group_by_key(mx_spares *spares, const int64_t *keys, int64_t count, int64_t bound, mx_groups *groups);
