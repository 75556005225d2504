#include "ops/index/take.h"

#include "ops/core/axes.h"
#include "ops/index/batch.h"

static const mx_attr take_schema[] = {
    {MX_FIELD(mx_take_attrs, axis, INT), .preset = "0", .doc = "The axis that the indices count along."},
    {MX_FIELD(mx_take_attrs, mode, CHOICE), MX_CHOICES("clip", "wrap", "raise"), .preset = "clip",
     .doc = "What becomes of an index out of range."},
    {0},
};

static mx_status take_shape(const mx_shapes *s) {
    const mx_shape *source = &s->in[0], *indices = &s->in[1];
    mx_shape target = {0};
    int axis;
    if (!mx_shape_has_rank(source) || !mx_shape_has_rank(indices)) return MX_OK;
    MX_TRY(mx_axis_resolve(((const mx_take_attrs *)s->attrs)->axis, source->rank, &axis));
    MX_TRY(mx_shape_append(&target, source, 0, axis));
    MX_TRY(mx_shape_append(&target, indices, 0, indices->rank));
    MX_TRY(mx_shape_append(&target, source, axis + 1, source->rank));
    return mx_expect_gathered(s, target);
}

static mx_status locate_slices(const void *attrs, const mx_shape *source, const mx_tensor *indices,
                               mx_row_picks *rows) {
    const mx_take_attrs *a = attrs;
    const mx_axis_split split = mx_shape_split(source, a->axis);
    *rows =
        (mx_row_picks){split.outer, split.length,  mx_tensor_size(indices),
                       split.inner, rows->numbers, mx_rule_along(mx_tensor_size(indices), split.length, 1, a->mode)};
    return rows->numbers ? mx_resolve_indices(rows->numbers, indices->data, rows->count, rows->length, a->mode) : MX_OK;
}

/* Along axis 0, the result begins with the axes of the indices. */
static int leading_index_axes(const mx_call *call) {
    return mx_axes_before(call, ((const mx_take_attrs *)call->attrs)->axis) == 0 ? call->in[1].shape.rank : 0;
}

MX_GATHER_PAIR(take, "_backward_take", 0, locate_slices, MX_SCHEMA(mx_take_attrs, take_schema),
               .batch = mx_batch_backward_take);

MX_OP(take) = {
    .name = "take",
    .family = "index",
    .doc = "Replaces an axis by the slices that the indices name.",
    MX_SCHEMA(mx_take_attrs, take_schema),
    .inputs = {"a", "indices"},
    .infer_shape = take_shape,
    MX_GATHERS(take, 1),
    .independent_axes = leading_index_axes,
    .whole_inputs = MX_AT(0),
    .batch = mx_batch_take,
};

const mx_attr mx_embedding_schema[] = {
    {MX_FIELD(mx_embedding_attrs, input_dim, INT), .bound = MX_POSITIVE, .doc = "The number of rows in the table."},
    {MX_FIELD(mx_embedding_attrs, output_dim, INT), .bound = MX_POSITIVE, .doc = "The length of a row."},
    {MX_FIELD(mx_embedding_attrs, dtype, DTYPE), .preset = "float32",
     .doc = "The table's dtype, if nothing else tells."},
    {MX_FIELD(mx_embedding_attrs, sparse_grad, BOOL), .preset = "False",
     .doc = "Makes the table's gradient row_sparse."},
    {MX_STRICT_FIELD(mx_embedding_attrs)},
    {0},
};

static mx_status embedding_shape(const mx_shapes *s) {
    const mx_embedding_attrs *a = s->attrs;
    MX_TRY(mx_expect_input(s, 1, MX_SHAPE(a->input_dim, a->output_dim)));
    mx_shape target = s->in[0];
    if (!mx_shape_has_rank(&target)) return MX_OK;
    MX_TRY(mx_shape_insert(&target, target.rank, a->output_dim));
    MX_TRY(mx_expect_output(s, 0, target));
    return mx_expect_input(s, 0, mx_shape_without(&s->out[0], target.rank - 1));
}

static mx_status embedding_dtype(const mx_types *t) {
    if (t->in[1] == MX_DTYPE_UNKNOWN && t->out[0] == MX_DTYPE_UNKNOWN)
        t->in[1] = ((const mx_embedding_attrs *)t->attrs)->dtype;
    return mx_infer_same_dtype(t);
}

static mx_status locate_entries(const void *attrs, const mx_shape *source, const mx_tensor *indices,
                                mx_row_picks *rows) {
    const mx_take_attrs take = {.mode = ((const mx_embedding_attrs *)attrs)->strict ? MX_RAISE : MX_CLIP};
    return locate_slices(&take, source, indices, rows);
}

MX_GATHER_PAIR(embedding, "_backward_Embedding", 1, locate_entries, MX_SCHEMA(mx_embedding_attrs, mx_embedding_schema),
               .makes_sparse = true, .batch = mx_batch_backward_take);

MX_OP(embedding) = {
    .name = "Embedding",
    .aliases = {"_sparse_Embedding", "_npx_embedding"},
    .family = "index",
    .doc = "Looks each index up in a table of vectors. Indices out of range are clipped.",
    MX_SCHEMA(mx_embedding_attrs, mx_embedding_schema),
    .inputs = {"data", "weight"},
    .infer_shape = embedding_shape,
    .infer_dtype = embedding_dtype,
    MX_GATHERS(embedding, 0),
    .batch = mx_batch_take,
};

static void sparse_embedding_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    mx_embedding_attrs attrs = *(const mx_embedding_attrs *)g->attrs;
    mx_grad sparse = *g;
    attrs.sparse_grad = true;
    sparse.attrs = &attrs;
    mx_gather_grad(builder, &sparse, dx);
}

MX_OP(sparse_embedding) = {
    .name = "_contrib_SparseEmbedding",
    .family = "sparse",
    .doc = "Embedding, with a row_sparse gradient whatever sparse_grad says.",
    MX_SCHEMA(mx_embedding_attrs, mx_embedding_schema),
    .inputs = {"data", "weight"},
    .infer_shape = embedding_shape,
    .infer_dtype = embedding_dtype,
    .dtypes = MX_ALL_DTYPES,
    .index_inputs = MX_AT(0),
    .workspace = mx_gather_workspace,
    .cpu = mx_gather_cpu,
    .gpu = mx_gather_gpu,
    .grad = sparse_embedding_grad,
    .variant = &embedding_gather,
    .batch = mx_batch_take,
};

bool mx_asks_for_sparse_grad(const mx_op *op, const void *attrs) {
    return op == &mx_op_sparse_embedding ||
           (op == &mx_op_embedding && ((const mx_embedding_attrs *)attrs)->sparse_grad);
}
