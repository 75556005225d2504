/* Running a contraction.
 *
 * Each array is seen as a stride for each of its labels, so a diagonal or a broadcast axis needs no copy. A factor is
 * first summed over the labels that only it has, and then factors are multiplied in pairs. In a pair, the labels fall
 * into the rows, columns and depth of a matrix product, and its batch. The depth has to be one loop, and each matrix
 * needs a stride of 1 on one side. Rows and columns that do not merge with the rest join the batch. Where that is
 * impossible, or leaves the matrices too small, the cheapest set of the three arrays is copied to a new layout first.
 * Integers, and products too small or thin for mx_gemm, run as plain loops.
 *
 * The same code measures the workspace, by going through the steps without running them. */
#include "ops/product/contraction.h"

#include <math.h>

#include "ops/product/strided.h"
#include "ops/reduce/engine.h"
#include "ops/shape/window.h"

/* Costs are in reads of one element by a matrix product. */
enum { MATRIX_COST = 1024, COPY_COST = 4, PRODUCTS_PER_READ = 16, TILE_ROWS = 4, TILE_COLUMNS = 16 };
enum { FEWEST_PRODUCTS = 64, FEWEST_WITH_A_VECTOR = 2048 }; /* For which mx_gemm is faster than plain loops. */

/* Views. */

/* An array, less its axes of length 1. Labels are distinct, and the largest stride is first. */
typedef struct view {
    char *data;
    mx_term term;
    bool is_diagonal;
    mx_labels labels;
    int64_t strides[MX_MAX_RANK];
} view;

typedef struct runner {
    const mx_call *call;
    const int64_t *lengths;
    mx_dtype dtype;
    mx_carver carver;
    bool only_measures;
} runner;

static int64_t size_of(const int64_t *lengths, mx_labels labels) {
    int64_t size = 1;
    for (; labels; labels &= labels - 1) size *= lengths[__builtin_ctzll(labels)];
    return size;
}

static int64_t stride_of(const view *v, int label) {
    for (int axis = 0; axis < v->term.rank; axis++)
        if (v->term.labels[axis] == label) return v->strides[axis];
    return 0;
}

static view view_of(const mx_tensor *tensor, const mx_term *term) {
    view v = {.data = tensor->data};
    for (int axis = 0; axis < term->rank; axis++) {
        if (tensor->shape.dims[axis] == 1) continue;
        int at = 0;
        while (at < v.term.rank && v.term.labels[at] != term->labels[axis]) at++;
        if (at < v.term.rank)
            v.is_diagonal = true;
        else
            v.term.labels[v.term.rank++] = term->labels[axis];
        v.strides[at] += mx_shape_span(&tensor->shape, axis + 1, term->rank);
    }
    v.labels = mx_term_labels(&v.term);
    return v;
}

/* Adds those of the labels that `order` has, in its order, as the last axes of a contiguous array. */
static void append_axes(const runner *r, view *v, const mx_term *order, mx_labels labels) {
    for (int i = 0; i < order->rank; i++) {
        const int label = order->labels[i];
        if (!(labels & ~v->labels & MX_LABEL(label))) continue;
        for (int axis = 0; axis < v->term.rank; axis++) v->strides[axis] *= r->lengths[label];
        v->strides[v->term.rank] = 1;
        v->term.labels[v->term.rank++] = (uint8_t)label;
        v->labels |= MX_LABEL(label);
    }
}

static void allocate(runner *r, view *v) {
    v->data = mx_carve(&r->carver, size_of(r->lengths, v->labels), mx_dtype_size(r->dtype));
}

static view temporary(runner *r, const mx_term *order, mx_labels labels) {
    view v = {0};
    append_axes(r, &v, order, labels);
    allocate(r, &v);
    return v;
}

static mx_window window_of(const runner *r, const view *v, const mx_term *axes) {
    mx_window window = {.data = v->data, .dtype = r->dtype, .rank = axes->rank};
    for (int axis = 0; axis < axes->rank; axis++) {
        window.dims[axis] = r->lengths[axes->labels[axis]];
        window.strides[axis] = stride_of(v, axes->labels[axis]);
    }
    return window;
}

/* `from` repeats along the labels that it lacks. */
static mx_status copy(const runner *r, const view *to, const view *from) {
    if (r->only_measures) return MX_OK;
    const mx_window target = window_of(r, to, &to->term), source = window_of(r, from, &to->term);
    return mx_window_move(r->call, &target, &source);
}

static mx_tensor tensor_of(const runner *r, const view *contiguous) {
    mx_tensor tensor = {contiguous->data, {.rank = contiguous->term.rank}, r->dtype, MX_PLAIN};
    for (int axis = 0; axis < tensor.shape.rank; axis++)
        tensor.shape.dims[axis] = r->lengths[contiguous->term.labels[axis]];
    return tensor;
}

/* Sums a factor over the labels that are not `needed`. */
static mx_status sum_out(runner *r, view *v, mx_labels needed) {
    if (!(v->labels & ~needed)) return MX_OK;
    view whole = *v;
    if (v->is_diagonal) {
        whole = temporary(r, &v->term, v->labels);
        MX_TRY(copy(r, &whole, v));
    }
    *v = temporary(r, &whole.term, needed);
    mx_reduction sum = {.fold = MX_FOLD_SUM};
    for (int axis = 0; axis < whole.term.rank; axis++)
        if (!(needed & MX_LABEL(whole.term.labels[axis]))) sum.axes |= 1U << axis;
    const mx_tensor in = tensor_of(r, &whole), out = tensor_of(r, v);
    return r->only_measures ? MX_OK : mx_reduce_on(r->call, sum, &out, &in, NULL);
}

/* Multiplying a pair. */

/* The labels of a pair, by the part that they play in c = a * b. */
typedef struct roles {
    mx_labels batch, rows, columns, depth;
} roles;

static roles roles_of(mx_labels a, mx_labels b, mx_labels c) {
    return (roles){a & b & c, a & ~b & c, b & ~a & c, a & b & ~c};
}

static bool suits_gemm(const int64_t *lengths, roles is) {
    const int64_t results = size_of(lengths, is.rows | is.columns), depth = size_of(lengths, is.depth);
    return results > 1 && depth > 1 &&
           results >= (is.rows && is.columns ? FEWEST_PRODUCTS : FEWEST_WITH_A_VECTOR) / depth;
}

/* Adds a loop for each of the labels, in the order of one of the arrays, and merges those that are contiguous in
 * all three. */
static void add_loops(const runner *r, mx_strided_loops *loops, const view *views, int leader, mx_labels labels) {
    const mx_term *order = &views[leader].term;
    for (int axis = 0; axis < order->rank; axis++) {
        const int label = order->labels[axis];
        if (!(labels & MX_LABEL(label))) continue;
        mx_strided_loop loop = {.length = r->lengths[label]};
        bool is_contiguous = loops->count > 0;
        for (int side = 0; side < MX_SIDES; side++) {
            loop.strides[side] = stride_of(&views[side], label);
            is_contiguous =
                is_contiguous && loops->at[loops->count - 1].strides[side] == loop.strides[side] * loop.length;
        }
        if (is_contiguous) loop.length *= loops->at[--loops->count].length;
        loops->at[loops->count++] = loop;
    }
}

/* Picks one loop over the labels to be a side of the matrices: one with a stride of 1, or else the longest. The
 * labels that were merged into it are taken out of the set. */
static mx_strided_loop pick_side(const runner *r, const view *views, int factor, mx_labels *labels) {
    mx_strided_loops loops;
    loops.count = 0;
    add_loops(r, &loops, views, MX_PRODUCT, *labels);
    int best = mx_strided_longest(&loops);
    for (int i = 0; i < loops.count; i++)
        if (loops.at[i].strides[factor] == 1 || loops.at[i].strides[MX_PRODUCT] == 1) best = i;
    const mx_strided_loop side = mx_strided_take(&loops, best);
    const view *c = &views[MX_PRODUCT];
    const int64_t step = side.strides[MX_PRODUCT], reach = step * (side.length - 1);
    for (int axis = 0; axis < c->term.rank; axis++)
        if (c->strides[axis] >= step && c->strides[axis] <= reach) *labels &= ~MX_LABEL(c->term.labels[axis]);
    return side;
}

/* False if the array is no matrix along these loops. */
static bool as_matrix(const view *views, int side, mx_strided_loop rows, mx_strided_loop columns, mx_gemm_operand *m) {
    const bool transposed = columns.strides[side] != 1 && (rows.strides[side] == 1 || columns.length > 1);
    const mx_strided_loop outer = transposed ? columns : rows, inner = transposed ? rows : columns;
    *m = (mx_gemm_operand){.ld = outer.length > 1 ? outer.strides[side] : inner.length, .transposed = transposed};
    return inner.length == 1 || inner.strides[side] == 1;
}

/* One way to multiply a pair as matrices. */
typedef struct layout {
    unsigned moved; /* A bit for each array that is rearranged. */
    view views[MX_SIDES];
    mx_gemm_operand matrices[MX_SIDES];
    int64_t m, n, k;
    mx_labels batch;
    double cost;
} layout;

/* An array that is rearranged takes the order of each group of labels from the other array that has them. Whichever
 * group has its last axis stays last, which makes the copy a fast one. */
static void rearrange(const runner *r, layout *l, const view *given, roles is) {
    const bool moves_a = l->moved >> MX_FACTOR_A & 1, moves_c = l->moved >> MX_PRODUCT & 1;
    const struct group {
        const mx_term *order;
        mx_labels labels;
    } rows = {&given[moves_c ? MX_FACTOR_A : MX_PRODUCT].term, is.rows},
      columns = {&given[moves_c ? MX_FACTOR_B : MX_PRODUCT].term, is.columns},
      depth = {&given[moves_a ? MX_FACTOR_B : MX_FACTOR_A].term, is.depth},
      groups[MX_SIDES][2] = {{rows, depth}, {depth, columns}, {rows, columns}};
    for (int side = 0; side < MX_SIDES; side++) {
        view *v = &l->views[side];
        *v = given[side];
        if (!(l->moved >> side & 1)) continue;
        const bool swaps = v->term.rank && (groups[side][0].labels & MX_LABEL(v->term.labels[v->term.rank - 1]));
        *v = (view){0};
        append_axes(r, v, &given[MX_PRODUCT].term, is.batch);
        append_axes(r, v, groups[side][swaps].order, groups[side][swaps].labels);
        append_axes(r, v, groups[side][!swaps].order, groups[side][!swaps].labels);
        l->cost += COPY_COST * (double)size_of(r->lengths, v->labels);
    }
}

/* Estimates the cost of copying the `moved` arrays and multiplying. It is infinite if those copies are not enough. */
static layout try_layout(const runner *r, const view *given, roles is, unsigned moved) {
    layout l = {.moved = moved};
    rearrange(r, &l, given, is);
    mx_strided_loops summed;
    summed.count = 0;
    add_loops(r, &summed, l.views, MX_FACTOR_A, is.depth);
    const mx_strided_loop depth = mx_strided_take(&summed, summed.count - 1);
    const mx_strided_loop rows = pick_side(r, l.views, MX_FACTOR_A, &is.rows);
    const mx_strided_loop columns = pick_side(r, l.views, MX_FACTOR_B, &is.columns);
    l.m = rows.length;
    l.n = columns.length;
    l.k = depth.length;
    l.batch = is.batch | is.rows | is.columns;
    const bool fits = summed.count == 0 && as_matrix(l.views, MX_FACTOR_A, rows, depth, &l.matrices[MX_FACTOR_A]) &&
                      as_matrix(l.views, MX_FACTOR_B, depth, columns, &l.matrices[MX_FACTOR_B]) &&
                      as_matrix(l.views, MX_PRODUCT, rows, columns, &l.matrices[MX_PRODUCT]);
    const bool is_transposed = l.matrices[MX_PRODUCT].transposed;
    const double tiles = (double)mx_round_up(is_transposed ? l.n : l.m, TILE_ROWS) *
                         (double)mx_round_up(is_transposed ? l.m : l.n, TILE_COLUMNS);
    const double each = MATRIX_COST + (double)l.k * ((double)(l.m + l.n) + tiles / PRODUCTS_PER_READ) + tiles;
    l.cost += fits ? each * (double)size_of(r->lengths, l.batch) : INFINITY;
    return l;
}

static layout best_layout(const runner *r, const view *given, roles is) {
    layout best = try_layout(r, given, is, 0);
    if (best.batch == is.batch && isfinite(best.cost)) return best;
    for (unsigned moved = 1; moved < 1 << MX_SIDES; moved++) {
        const layout next = try_layout(r, given, is, moved);
        if (next.cost < best.cost) best = next;
    }
    return best;
}

static mx_status run_layout(const runner *r, layout *l) {
    const bool is_transposed = l->matrices[MX_PRODUCT].transposed; /* Then c' = b' a' is computed. */
    const int first = is_transposed ? MX_FACTOR_B : MX_FACTOR_A, second = is_transposed ? MX_FACTOR_A : MX_FACTOR_B;
    const view views[MX_SIDES] = {l->views[first], l->views[second], l->views[MX_PRODUCT]};
    for (int side = MX_FACTOR_A; side <= MX_FACTOR_B; side++) {
        l->matrices[side].data = l->views[side].data;
        l->matrices[side].dtype = r->dtype;
        l->matrices[side].transposed ^= is_transposed;
    }
    const mx_gemm_args matrices = {.dtype = r->dtype,
                                   .m = is_transposed ? l->n : l->m,
                                   .n = is_transposed ? l->m : l->n,
                                   .k = l->k,
                                   .a = l->matrices[first],
                                   .b = l->matrices[second],
                                   .c = views[MX_PRODUCT].data,
                                   .ldc = l->matrices[MX_PRODUCT].ld,
                                   .alpha = 1};
    mx_strided_loops batches = {0};
    add_loops(r, &batches, views, MX_PRODUCT, l->batch);
    return mx_strided_gemm(r->call, matrices, &batches);
}

static mx_status multiply_matrices(runner *r, const view *given, roles is) {
    layout l = best_layout(r, given, is);
    for (int side = 0; side < MX_SIDES; side++) {
        if (!(l.moved >> side & 1)) continue;
        allocate(r, &l.views[side]);
        if (side != MX_PRODUCT) MX_TRY(copy(r, &l.views[side], &given[side]));
    }
    if (!r->only_measures) MX_TRY(run_layout(r, &l));
    return l.moved >> MX_PRODUCT & 1 ? copy(r, &given[MX_PRODUCT], &l.views[MX_PRODUCT]) : MX_OK;
}

/* Each label of c is in a or b. */
static mx_status multiply(runner *r, const view *a, const view *b, const view *c) {
    view views[MX_SIDES] = {*a, *b, *c};
    MX_TRY(sum_out(r, &views[MX_FACTOR_A], b->labels | c->labels));
    MX_TRY(sum_out(r, &views[MX_FACTOR_B], a->labels | c->labels));
    const roles is = roles_of(a->labels, b->labels, c->labels);
    if (r->call->ctx.type != MX_CPU || (r->dtype != MX_INT64 && suits_gemm(r->lengths, is)))
        return multiply_matrices(r, views, is);
    if (r->only_measures) return MX_OK;
    mx_strided_loops kept = {0}, summed = {0};
    add_loops(r, &kept, views, MX_PRODUCT, c->labels);
    add_loops(r, &summed, views, MX_FACTOR_A, is.depth);
    mx_strided_multiply(r->dtype, (char *[]){views[MX_FACTOR_A].data, views[MX_FACTOR_B].data, c->data}, &kept,
                        &summed);
    return MX_OK;
}

/* The whole contraction. */

/* Leaves the product of everything in `last`, which is the result itself unless that has to be repeated. */
static mx_status multiply_all(runner *r, const mx_contraction *c, const mx_tensor *factors, view *last) {
    mx_pairing pairings[MX_MAX_FACTORS];
    view products[MX_MAX_FACTORS];
    MX_TRY(mx_contraction_order(c, pairings));
    for (int i = 0; i < c->num_factors - 1; i++) {
        view pair[2];
        for (int side = 0; side < 2; side++) {
            const int array = side ? pairings[i].right : pairings[i].left;
            pair[side] = array < c->num_factors ? view_of(&factors[array], &c->factors[array])
                                                : products[array - c->num_factors];
        }
        const mx_labels held = pair[0].labels | pair[1].labels;
        if (i < c->num_factors - 2)
            products[i] = temporary(r, &pairings[i].result, held);
        else
            products[i] = last->labels & ~held ? temporary(r, &last->term, held) : *last;
        MX_TRY(multiply(r, &pair[0], &pair[1], &products[i]));
    }
    *last = products[c->num_factors - 2];
    return MX_OK;
}

static mx_status contract(runner *r, const mx_contraction *c, const mx_tensor *factors) {
    const mx_tensor *out = &r->call->out[0];
    const view result = view_of(out, &c->result);
    bool has_no_terms = false;
    for (int i = 0; i < c->num_factors; i++) has_no_terms |= mx_tensor_size(&factors[i]) == 0;
    if ((has_no_terms || result.is_diagonal) && !r->only_measures) {
        const mx_window whole = mx_window_of(out);
        MX_TRY(mx_window_set(r->call, &whole, mx_number_of_integer(0)));
    }
    if (has_no_terms) return MX_OK;
    view last = c->num_factors == 1 ? view_of(factors, c->factors) : result;
    MX_TRY(c->num_factors == 1 ? sum_out(r, &last, result.labels) : multiply_all(r, c, factors, &last));
    return c->num_factors > 1 && last.labels == result.labels ? MX_OK : copy(r, &result, &last);
}

size_t mx_contraction_workspace(const mx_call *call, const mx_contraction *c, const mx_tensor *factors) {
    runner r = {call, c->lengths, call->out[0].dtype, .only_measures = true};
    return contract(&r, c, factors) == MX_OK ? r.carver.used : 0;
}

mx_status mx_contraction_run(const mx_call *call, const mx_contraction *c, const mx_tensor *factors) {
    return contract(&(runner){call, c->lengths, call->out[0].dtype, {call->workspace, 0}, false}, c, factors);
}

bool mx_contraction_suits_gemm(const mx_call *call, const mx_contraction *c, const mx_tensor *factors) {
    if (c->num_factors != 2) return false;
    const view a = view_of(&factors[0], &c->factors[0]), b = view_of(&factors[1], &c->factors[1]);
    return suits_gemm(c->lengths, roles_of(a.labels, b.labels, view_of(&call->out[0], &c->result).labels));
}
