#include "ops/index/gradient_sum.h"

#include <string.h>

#include "ops/elementwise/elementwise.h"
#include "ops/index/gather.h"
#include "ops/index/take.h"
#include "ops/shape/batch.h"
#include "ops/shape/region.h"

static mx_status widen_dtype(const mx_types *t) { return mx_expect_output_dtype(t, 0, mx_widened(t->in[0])); }

static void widen_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    dx[0] = MX_APPLY(builder, cast_like, NULL, g->dy[0], g->in[0]);
}

MX_OP(widen) = {
    .name = "_widen",
    .doc = "Converts 16-bit floats to float32, and leaves other dtypes as they are.",
    .flags = MX_OP_INTERNAL | MX_OP_VIEW,
    .inputs = {"data"},
    .infer_dtype = widen_dtype,
    .dtypes = MX_ALL_DTYPES,
    .layout_inputs = MX_EVERY,
    .layout_outputs = MX_EVERY,
    MX_COPY_KERNELS,
    .grad = widen_grad,
    .batch = mx_batch_rows,
};

enum { SUM, GRAD, INDICES };

static bool is_slice(const mx_op *scatter) { return scatter->cpu == mx_paste_kernel; }

bool mx_scatters_part(const mx_op *op, const void *attrs, mx_add_part_attrs *adding) {
    const bool is_rows = op->cpu == mx_scatter_add_cpu;
    if (!is_rows && !is_slice(op)) return false;
    if (is_rows && mx_asks_for_sparse_grad(((const mx_gather *)op->variant)->forward, attrs)) return false;
    if (op->attrs_size > sizeof adding->attrs) return false;
    *adding = (mx_add_part_attrs){.scatter = op};
    if (op->attrs_size) memcpy(adding->attrs, attrs, op->attrs_size);
    return true;
}

static const mx_add_part_attrs *attrs_of(const mx_call *call) { return call->attrs; }

/* The slice of the sum takes a trip through the workspace, where any device can add to it. */
static mx_status add_slice(const mx_call *call) {
    const mx_add_part_attrs *a = call->attrs;
    const mx_tensor *grad = &call->in[GRAD], part = {call->workspace, grad->shape, grad->dtype, grad->layout};
    mx_region region = mx_region_whole(&call->out->shape);
    MX_TRY(((const mx_cut *)a->scatter->variant)->narrow(a->attrs, &grad->shape, &region));
    const mx_window in_sum = mx_region_window(&region, call->out), apart = mx_window_of(&part);
    MX_TRY(mx_window_move(call, &apart, &in_sum));
    MX_TRY(mx_device_accumulate(call->ctx, &part, grad));
    return mx_window_move(call, &in_sum, &apart);
}

static mx_status locate_rows(const mx_call *call, int64_t *numbers, mx_row_picks *rows) {
    const mx_add_part_attrs *a = call->attrs;
    *rows = (mx_row_picks){.numbers = numbers};
    return ((const mx_gather *)a->scatter->variant)->locate(a->attrs, &call->out->shape, mx_gather_indices(call), rows);
}

typedef struct job {
    const mx_call *call;
    mx_row_picks rows;
} job;

/* A thread owns a range of columns, so rows may repeat, and the sums are the same on any number of threads. */
static void add_columns(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const mx_row_picks *rows = &j->rows;
    const mx_dtype dtype = j->call->out->dtype;
    const int64_t size = (int64_t)mx_dtype_size(dtype), row_bytes = rows->width * size;
    char *sum = (char *)j->call->out->data + begin * size;
    const char *grad = (const char *)j->call->in[GRAD].data + begin * size;
    for (int64_t batch = 0; batch < rows->batches; batch++)
        for (int64_t i = 0; i < rows->count; i++)
            mx_accumulate(sum + (batch * rows->length + rows->numbers[i]) * row_bytes, dtype,
                          grad + (batch * rows->count + i) * row_bytes, dtype, end - begin);
}

static mx_status add_rows_cpu(const mx_call *call) {
    job j = {.call = call};
    MX_TRY(locate_rows(call, (int64_t *)call->workspace, &j.rows));
    mx_parallel_ranges(j.rows.width, j.rows.batches * j.rows.count, 64, add_columns, &j);
    return MX_OK;
}

/* The GPU's kernel scatters into zeros, so it is given the workspace. */
static mx_status add_rows_gpu(const mx_call *call) {
    const mx_tensor *indices = mx_gather_indices(call);
    mx_tensor scattered = {call->workspace, call->out->shape, call->out->dtype, MX_PLAIN};
    mx_call scatter = *call;
    scatter.in = &call->in[GRAD];
    scatter.out = &scattered;
    mx_row_picks rows;
    MX_TRY(locate_rows(call, NULL, &rows));
    MX_TRY(mx_gpu_scatter_add(&scatter, &rows, indices ? indices->data : NULL));
    return mx_device_accumulate(call->ctx, call->out, &scattered);
}

static size_t add_part_workspace(const mx_call *call) {
    mx_row_picks rows;
    if (is_slice(attrs_of(call)->scatter)) return mx_tensor_bytes(&call->in[GRAD]);
    if (call->ctx.type != MX_CPU) return mx_tensor_bytes(call->out);
    return locate_rows(call, NULL, &rows) == MX_OK ? (size_t)rows.count * sizeof(int64_t) : 0;
}

static mx_status add_part_kernel(const mx_call *call) {
    MX_TRY(mx_device_assign(call->ctx, call->out, &call->in[SUM]));
    if (mx_tensor_size(&call->in[GRAD]) == 0) return MX_OK;
    return is_slice(attrs_of(call)->scatter) ? add_slice(call)
           : call->ctx.type == MX_CPU        ? add_rows_cpu(call)
                                             : add_rows_gpu(call);
}

static bool follows_sum(const mx_call *call) {
    return is_slice(attrs_of(call)->scatter) && call->in[SUM].layout == MX_CHANNELS_LAST;
}

static mx_status add_part_dtype(const mx_types *t) { return mx_expect_output_dtype(t, 0, t->in[SUM]); }

static void add_part_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    const mx_add_part_attrs *a = g->attrs;
    const mx_value in[] = {g->in[GRAD], g->in[SUM], g->in[g->num_in - 1]};
    mx_value of_scatter[MX_COUNT(in)] = {{0}};
    a->scatter->grad(builder, &(mx_grad){a->scatter, a->attrs, g->num_in, 1, in, g->out, g->dy}, of_scatter);
    dx[SUM] = g->dy[0];
    dx[GRAD] = MX_APPLY(builder, cast_like, NULL, of_scatter[0], g->in[GRAD]);
}

/* A slice is still added in place. Rows are scattered by the scatter's own rule, and added whole. */
static void add_part_batch(mx_builder *b, const mx_batching *v, mx_value *out) {
    const mx_add_part_attrs *a = v->attrs;
    const mx_shape stacked = mx_stacked(v, &v->shapes[SUM]);
    const mx_value sum = mx_b_input(b, v, SUM, stacked);
    if (is_slice(a->scatter)) {
        const mx_slice_attrs slice = mx_stacked_cut(a->scatter, a->attrs, &v->shapes[SUM], &v->shapes[GRAD]);
        mx_add_part_attrs adding;
        mx_scatters_part(&mx_op_backward_slice, &slice, &adding);
        out[0] = MX_APPLY(b, add_part, &adding, sum, mx_b_input(b, v, GRAD, mx_stacked(v, &v->shapes[GRAD])));
        return;
    }
    const int last = v->num_in - 1;
    mx_batching scatter = *v;
    scatter.op = a->scatter;
    scatter.attrs = a->attrs;
    scatter.in = (mx_value[]){MX_APPLY(b, cast_like, NULL, v->in[GRAD], sum), sum, v->in[last]};
    scatter.is_batched = (bool[]){v->is_batched[GRAD], false, v->is_batched[last]};
    scatter.shapes = (mx_shape[]){v->shapes[GRAD], v->shapes[SUM], v->shapes[last]};
    scatter.dtypes = (mx_dtype[]){v->dtypes[SUM], v->dtypes[SUM], v->dtypes[last]};
    mx_batch(b, &scatter, out);
    if (out[0].id) out[0] = MX_APPLY(b, elemwise_add, NULL, sum, mx_b_shaped(b, out[0], stacked));
}

MX_OP(add_part) = {
    .name = "_add_part",
    .doc = "Adds the gradient of a slice, or of gathered rows, to a sum of gradients of the whole.",
    .flags = MX_OP_INTERNAL,
    .attrs_size = sizeof(mx_add_part_attrs),
    .num_inputs = mx_any_count,
    .in_place = MX_AT(SUM),
    .infer_shape = mx_infer_same_shape_as_first,
    .infer_dtype = add_part_dtype,
    .dtypes = MX_NUMBERS,
    .index_inputs = MX_AT(INDICES),
    .layout_inputs = MX_AT(SUM) | MX_AT(GRAD),
    .layout_outputs = MX_EVERY,
    .wants_channels_last = follows_sum,
    .workspace = add_part_workspace,
    .gpu_workspace = add_part_workspace,
    MX_ON_ANY_DEVICE(add_part_kernel),
    .grad = add_part_grad,
    .batch = add_part_batch,
};
