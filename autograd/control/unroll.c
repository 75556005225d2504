/* The decomposition of control flow, for derivatives on the tape: the path that a run took, written out call by
 * call. Predicates are written out too, though nothing reads them, so that every call takes the draw that it took then.
 */
#include "autograd/control/control.h"
#include "ndarray/base/watch.h"
#include "ops/core/derivative.h"
#include "ops/core/like.h"
#include "ops/core/recipe.h"
#include "ops/elementwise/elementwise.h"
#include "ops/shape/concat.h"
#include "ops/shape/slice.h"

enum { MOST_PARTS = 1 << 16, MOST_STEPS = 1 << 24 };

typedef struct unrolling {
    const mx_control *c;
    int64_t steps, length; /* Those taken, and the rows of a stacked output. */
    mx_value *values, *heads;
    mx_value *data; /* The first row of the latest split of each; the others follow it. */
    mx_value *rows; /* For each stacked output, `length` of them. */
} unrolling;

static void stack_rows(mx_builder *b, const unrolling *u, mx_value *out) {
    for (int i = 0; i < u->c->num_stacked && u->steps; i++) {
        mx_value *rows = u->rows + i * u->length;
        const mx_value padding = MX_APPLY(b, zeros_like, NULL, rows[0]);
        for (int64_t step = u->steps; step < u->length; step++) rows[step] = padding;
        out[i] = mx_b_apply(b, &mx_op_stack, NULL, rows, (int)u->length);
    }
}

/* One split serves many steps, which costs less than a slice for each. */
static void split_data(mx_builder *b, const unrolling *u, const mx_decomposition *d, int64_t first) {
    const mx_slice_axis_attrs rows = {0, first, mx_min(first + MOST_PARTS, u->steps)};
    for (int i = 0; i < u->c->num_data; i++) {
        const mx_split_attrs by_row = {.num_outputs = rows.end - first, .squeeze_axis = d->shapes[i].rank > 1};
        const mx_value part = u->steps > MOST_PARTS ? MX_APPLY(b, slice_axis, &rows, d->in[i]) : d->in[i];
        u->data[i] = MX_APPLY(b, split, &by_row, part);
    }
}

static void unroll_loop(mx_builder *b, const unrolling *u, const mx_decomposition *d, mx_value *out) {
    const mx_control *c = u->c;
    for (int64_t step = 0; step < u->steps && b->status == MX_OK; step++) {
        if (step % MOST_PARTS == 0) split_data(b, u, d, step);
        for (int i = 0; i < c->num_data; i++) u->values[i] = mx_b_output(u->data[i], (int)(step % MOST_PARTS));
        for (int i = 0; i < c->num_parts; i++) mx_b_inline(b, &c->parts[i], u->values, u->heads);
        for (int i = 0; i < c->num_stacked; i++) u->rows[i * u->length + step] = u->heads[i];
        for (int i = 0; i < c->num_states; i++) u->values[c->states[i]] = u->heads[c->num_stacked + i];
        if (b->status == MX_OK) b->status = mx_check_interrupt();
    }
    stack_rows(b, u, out);
    for (int i = 0; i < c->num_states; i++) out[c->num_stacked + i] = u->values[c->states[i]];
}

void mx_control_unroll(mx_builder *b, const mx_decomposition *d, mx_value *out) {
    const mx_control *c = (const mx_control *)mx_dynamic_of(d->attrs);
    const bool is_cond = c->dynamic.kind == &mx_op_cond;
    mx_memo memo;
    if (!d->run || (b->status = mx_control_read_memo(d->run->call, &memo)) != MX_OK) return;
    unrolling u = {c, memo.path, .length = mx_control_most_steps(c, d->shapes)};
    if ((c->num_stacked ? u.length : u.steps) > MOST_STEPS) mx_b_refuse(b, "the loop is too long to unroll");

    u.values = mx_b_new_values(b, c->num_in + c->num_out + c->num_data + c->num_stacked * mx_min(u.length, MOST_STEPS));
    if (!u.values) return;
    u.heads = u.values + c->num_in;
    u.data = u.heads + c->num_out;
    u.rows = u.data + c->num_data;
    for (int i = 0; i < c->num_in; i++) u.values[i] = c->is_mutated[i] ? MX_APPLY(b, copy, NULL, d->in[i]) : d->in[i];
    if (is_cond) {
        mx_b_inline(b, &c->parts[0], u.values, u.heads);
        mx_b_inline(b, &c->parts[u.steps], u.values, out);
    } else {
        unroll_loop(b, &u, d, out);
    }
    mx_free(u.values);
}
