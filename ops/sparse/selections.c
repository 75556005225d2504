/* Picking and joining rows and columns of sparse arrays. */
#include <string.h>

#include "ops/index/take.h"
#include "ops/shape/concat.h"
#include "ops/shape/region.h"
#include "ops/sparse/kernel.h"

static mx_status retain_shape(const mx_shapes *s) {
    MX_TRY(mx_infer_same_shape_as_first(s));
    MX_TRY(mx_expect_rank_from(s, 0, 1));
    return mx_expect_input(s, 1, mx_shape_of_rank(1));
}

static size_t retain_workspace(const mx_call *call) { return mx_tensor_bytes(&call->in[1]); }

static mx_status retain_cpu(const mx_call *call) {
    const int64_t length = call->in[0].shape.dims[0], count = mx_tensor_size(&call->in[1]);
    const size_t bytes = mx_tensor_bytes(call->in) / (size_t)length;
    int64_t *rows = (int64_t *)call->workspace;
    MX_TRY(mx_resolve_indices(rows, call->in[1].data, count, length, MX_RAISE));
    mx_tensor_fill(call->out, 0);
    for (int64_t i = 0; i < count; i++)
        memcpy((char *)call->out->data + rows[i] * bytes, (const char *)call->in->data + rows[i] * bytes, bytes);
    return MX_OK;
}

static void retain_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, sparse_retain, NULL, g->dy[0], g->in[1]);
}

MX_OP(sparse_retain) = {
    .name = "_sparse_retain",
    .family = "sparse",
    .doc = "A row_sparse array that stores just the rows named, in any order. The others become zero.",
    .inputs = {"data", "indices"},
    .infer_shape = retain_shape,
    .makes_sparse = true,
    .dtypes = MX_ALL_DTYPES,
    .index_inputs = MX_AT(1),
    .workspace = retain_workspace,
    .cpu = retain_cpu,
    .grad = retain_grad,
};

static mx_status resolve(mx_spares *spares, const mx_tensor *indices, int64_t length, mx_index_mode mode,
                         int64_t **rows) {
    MX_TRY(mx_spare_positions(spares, mx_tensor_size(indices), rows));
    return mx_resolve_indices(*rows, indices->data, mx_tensor_size(indices), length, mode);
}

static mx_status retain(const mx_call *call, mx_spares *spares) {
    const int64_t length = call->in[0].shape.dims[0];
    int64_t *rows;
    mx_groups groups;
    MX_TRY(resolve(spares, &call->in[1], length, MX_RAISE, &rows));
    MX_TRY(mx_group_by_key(spares, rows, mx_tensor_size(&call->in[1]), length, &groups));
    MX_TRY(mx_sparse_reserve(call->out, groups.count));
    memcpy(mx_indices_of(call->out), groups.keys, (size_t)groups.count * sizeof *groups.keys);
    mx_sparse_gather(mx_values_of(call->out).data, call->in, call->out);
    return MX_OK;
}

/* Line i of the result is line `first + i * stride` of the source, or else `lines[i]`; and item j of each is item
 * `begin + j * step`, where the step is positive. */
typedef struct selection {
    const int64_t *lines;
    int64_t first, stride, begin, step;
} selection;

/* Gives the number of stored items that are selected, and with `fills` copies them. */
static int64_t walk(const selection *s, const mx_lines *from, const mx_lines *to, bool fills) {
    const bool is_whole = s->begin == 0 && s->step == 1 && to->length == from->length;
    int64_t *starts = (int64_t *)to->starts, *indices = (int64_t *)to->indices, count = 0;
    for (int64_t i = 0; i < to->count; i++) {
        const int64_t line = s->lines ? s->lines[i] : s->first + i * s->stride;
        const int64_t begin = from->starts[line], end = from->starts[line + 1], run = is_whole ? end - begin : 1;
        if (fills) starts[i] = count;
        for (int64_t at = begin; at < end; at += run) {
            const int64_t distance = from->indices[at] - s->begin;
            if (!is_whole && (distance < 0 || distance % s->step || distance / s->step >= to->length)) continue;
            for (int64_t k = 0; fills && k < run; k++)
                indices[count + k] = is_whole ? from->indices[at + k] : distance / s->step;
            if (fills)
                memcpy(to->values + count * to->item_bytes, from->values + at * to->item_bytes,
                       (size_t)(run * to->item_bytes));
            count += run;
        }
    }
    return count;
}

static mx_status copy_selection(const mx_tensor *out, const mx_tensor *in, const selection *s) {
    const mx_lines from = mx_lines_of(in), empty = mx_lines_of(out);
    MX_TRY(mx_sparse_reserve(out, walk(s, &from, &empty, false)));
    const mx_lines to = mx_lines_of(out);
    walk(s, &from, &to, true);
    return MX_OK;
}

static mx_status take_rows(const mx_call *call, mx_spares *spares) {
    const bool is_embedding = call->op != &mx_op_take;
    const mx_tensor *source = &call->in[is_embedding], *indices = &call->in[!is_embedding];
    const mx_index_mode mode = !is_embedding ? ((const mx_take_attrs *)call->attrs)->mode
                               : ((const mx_embedding_attrs *)call->attrs)->strict ? MX_RAISE
                                                                                   : MX_CLIP;
    int64_t *rows;
    MX_TRY(resolve(spares, indices, source->shape.dims[0], mode, &rows));
    if (source->layout == MX_CSR) return copy_selection(call->out, source, &(selection){.lines = rows, .step = 1});
    mx_sparse_take_rows(call->out->data, source, rows, mx_tensor_size(indices));
    return MX_OK;
}

static mx_status find_region(const mx_call *call, mx_region *region) {
    const mx_shape *like = call->num_in > 1 ? &call->in[1].shape : &call->out[0].shape;
    *region = mx_region_whole(&call->in[0].shape);
    return ((const mx_cut *)call->op->variant)->narrow(call->attrs, like, region);
}

static mx_status slice(const mx_call *call, mx_spares *spares) {
    mx_region r;
    MX_TRY(find_region(call, &r));
    const selection s = call->in->layout == MX_CSR ? (selection){NULL, r.begin[0], r.step[0], r.begin[1], r.step[1]}
                                                   : (selection){.begin = r.begin[0], .step = r.step[0]};
    return copy_selection(call->out, call->in, &s);
}

/* Items must keep their order, and stay whole. */
static bool can_slice(const mx_call *call) {
    const mx_tensor *in = call->in;
    const int item_axis = in->layout == MX_CSR;
    mx_region r;
    if (!mx_shape_is_known(&in->shape) || !mx_shape_is_known(&call->out->shape)) return in->layout == MX_CSR;
    if (find_region(call, &r) != MX_OK) return false;
    for (int axis = item_axis + 1; axis < in->shape.rank; axis++)
        if (r.shape.dims[axis] != in->shape.dims[axis] || r.step[axis] != 1) return false;
    return r.step[item_axis] > 0;
}

static mx_status stack_rows(const mx_call *call, mx_spares *spares) {
    const mx_tensor *out = call->out;
    int64_t total = 0;
    for (int i = 0; i < call->num_in; i++) total += mx_lines_of(&call->in[i]).num_stored;
    MX_TRY(mx_sparse_reserve(out, total));
    int64_t *starts = mx_starts_of(out), *indices = mx_indices_of(out), count = 0, row = 0;
    for (const mx_tensor *in = call->in; in < call->in + call->num_in; row += in++->shape.dims[0]) {
        const mx_lines part = mx_lines_of(in);
        const bool is_csr = out->layout == MX_CSR;
        memcpy(mx_lines_of(out).values + count * part.item_bytes, part.values,
               (size_t)(part.num_stored * part.item_bytes));
        for (int64_t line = 0; is_csr && line < part.count; line++) starts[row + line] = count + part.starts[line];
        for (int64_t at = 0; at < part.num_stored; at++) indices[count++] = part.indices[at] + (is_csr ? 0 : row);
    }
    return MX_OK;
}

static bool is_first_axis(int64_t axis, const mx_tensor *t) {
    return axis == 0 || (t->shape.rank > 0 && axis == -t->shape.rank);
}

static bool can_take(const mx_call *call) {
    const mx_shape *indices = &call->in[1].shape;
    return is_first_axis(((const mx_take_attrs *)call->attrs)->axis, call->in) &&
           (call->in->layout == MX_ROW_SPARSE || indices->rank == 1 || !mx_shape_has_rank(indices));
}

static bool can_stack(const mx_call *call) {
    for (int i = 1; i < call->num_in; i++)
        if (call->in[i].layout != call->in[0].layout) return false;
    return is_first_axis(((const mx_concat_attrs *)call->attrs)->dim, call->in);
}

mx_sparse_plan mx_sparse_selections(const mx_call *call) {
    const mx_op *op = call->op;
    const mx_layout stype = mx_stype_of(call->in[0].layout);
    if (op == &mx_op_sparse_retain)
        return (mx_sparse_plan){retain, MX_ROW_SPARSE, .made_dense = stype == MX_CSR ? MX_EVERY : 0};
    if (op == &mx_op_embedding || op == &mx_op_sparse_embedding)
        return call->in[1].layout == MX_ROW_SPARSE ? (mx_sparse_plan){.run = take_rows} : MX_NO_PLAN;
    if (stype == MX_PLAIN) return MX_NO_PLAN;
    if (op == &mx_op_take && can_take(call))
        return (mx_sparse_plan){take_rows, .stype = stype == MX_CSR ? MX_CSR : MX_PLAIN};
    if (op->cpu == mx_cut_kernel && can_slice(call)) return (mx_sparse_plan){slice, .stype = stype};
    return op == &mx_op_concat && can_stack(call) ? (mx_sparse_plan){stack_rows, .stype = stype} : MX_NO_PLAN;
}
