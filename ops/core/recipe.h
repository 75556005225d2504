/* A gradient rule, written out and pruned for one node. The tape runs recipes; the Gradient pass makes nodes of them.
 */
#pragma once

#include "ops/core/op.h"

typedef struct mx_recipe_step {
    const mx_op *op;
    size_t attrs_at, inputs_at;
    int num_in, num_out;
    int first_output; /* The outputs have consecutive ids. */
    bool is_needed;
} mx_recipe_step;

typedef enum mx_use { MX_UNUSED, MX_SHAPE_USED, MX_DATA_USED } mx_use;

typedef struct mx_recipe_value {
    mx_use use;
    int last_step; /* The last needed step that mentions it, or num_steps for a result. */
} mx_recipe_value;

/* Value ids run: 0, the node's inputs, its outputs, the outputs' gradients, and then the steps' outputs. */
struct mx_builder {
    int num_in, num_out, num_values, num_steps;
    mx_value
        *dx; /* For each input; zero if not wanted. Several may be one value, which may be one of the node's own. */
    mx_recipe_step *steps;
    mx_recipe_value *values;
    /* The rest is the builder's. */
    mx_status status;
    const mx_op *op;
    mx_value *operands;
    char *attrs;
    size_t num_operands, attrs_bytes, steps_room, values_room, operands_room, attrs_room, dx_room;
};
typedef struct mx_builder mx_recipe;

/* `recipe` is zeroed, or one built before, whose memory is then reused. `wanted` has an entry for each input and
 * `has_dy` one for each output, or is NULL for all. A missing gradient is made as zeros if the rule reads it. Fails,
 * naming the operator, if it has no gradient. */
mx_status mx_recipe_build(mx_recipe *recipe, const mx_op *op, const void *attrs, int num_in, int num_out,
                          const bool *wanted, const bool *has_dy);

/* What is differentiable, for the tape and the Gradient pass alike. A value is active if a gradient that arrives at it
 * may reach a variable that wants one. The outputs of a call are active if its rule gives a gradient to an active
 * input. So they are not after stop_gradient or a comparison, or if the input is only an index or lends its shape.
 * Dtypes play no part: as in MXNet, a gradient passes through a cast to integers. An operator with no rule counts as
 * active, and is an error only if a gradient does arrive. */
typedef struct mx_activity {
    bool is_active;
    bool has_recipe; /* It was built for a gradient at every output, and so shows all that backward could read. */
} mx_activity;

mx_status mx_recipe_activity(mx_recipe *recipe, const mx_op *op, const void *attrs, int num_in, int num_out,
                             const bool *is_active, mx_activity *outputs);

void mx_recipe_free(mx_recipe *recipe);

/* A recipe that no rule wrote: open a zeroed one, describe calls on its inputs, and close it on the values that are
 * wanted, of which any may be zero. Closing prunes it, but keeps the calls that write to an input. */
void mx_recipe_open(mx_recipe *recipe, const mx_op *op, int num_in);
mx_status mx_recipe_close(mx_recipe *recipe, const mx_value *results, int num_results);

/* The one input whose gradient is `id`, an output of `step` that no later step reads; or -1. */
int mx_recipe_sole_recipient(const mx_recipe *recipe, int step, int id);

/* True of a gradient that did not arrive, and that the builder would make as zeros. */
bool mx_b_is_zero(const mx_builder *b, mx_value value);

/* Zeroed room for values, which the caller frees. If memory runs out it is NULL, and the builder has failed. */
mx_value *mx_b_new_values(mx_builder *b, int64_t count);

static inline int mx_recipe_input_id(const mx_recipe *r, int position) { return 1 + position; }
static inline int mx_recipe_output_id(const mx_recipe *r, int position) { return 1 + r->num_in + position; }
static inline int mx_recipe_dy_id(const mx_recipe *r, int position) { return 1 + r->num_in + r->num_out + position; }

static inline const void *mx_recipe_attrs(const mx_recipe *r, const mx_recipe_step *step) {
    return step->op->attrs_size ? r->attrs + step->attrs_at : NULL;
}

static inline const mx_value *mx_recipe_inputs(const mx_recipe *r, const mx_recipe_step *step) {
    return r->operands + step->inputs_at;
}
