#include "ops/sparse/kernel.h"

#include <string.h>

mx_status mx_spare(mx_spares *spares, const mx_shape *shape, mx_dtype dtype, mx_layout layout, mx_tensor *tensor) {
    MX_TRY(mx_shape_check_size(shape));
    if (!mx_reserve(&spares->arrays, &spares->room, spares->count + 1, sizeof(mx_ndarray *))) return MX_ERR_MEMORY;
    MX_TRY(mx_array_new_as(shape, dtype, MX_HOST, layout, &spares->arrays[spares->count]));
    *tensor = mx_array_tensor(spares->arrays[spares->count++]);
    return MX_OK;
}

mx_status mx_spare_positions(mx_spares *spares, int64_t count, int64_t **positions) {
    mx_tensor tensor;
    MX_TRY(mx_spare(spares, &MX_SHAPE(count), MX_INT64, MX_PLAIN, &tensor));
    *positions = mx_part_data(spares->arrays[spares->count - 1]);
    return MX_OK;
}

void mx_spares_free(mx_spares *spares) {
    for (size_t i = 0; i < spares->count; i++) mx_ndarray_release(spares->arrays[i]);
    mx_free(spares->arrays);
}

mx_status mx_sparse_reserve(const mx_tensor *sparse, int64_t count) {
    mx_sparse parts = {0};
    return mx_sparse_install(sparse, &parts, mx_sparse_allocate(sparse, count, &parts));
}

mx_status mx_sparse_follow(const mx_tensor *sparse, const mx_tensor *pattern) {
    mx_sparse parts = mx_sparse_pattern(pattern);
    return mx_sparse_install(sparse, &parts, mx_sparse_allocate(sparse, parts.indices->shape.dims[0], &parts));
}

static mx_status run_step(mx_step *step, const mx_call *call) {
    for (int i = 0; i < call->num_in; i++) step->operands[i].tensor = call->in[i];
    for (int i = 0; i < call->num_out; i++) {
        mx_operand *output = &step->operands[call->num_in + i];
        output->tensor = call->out[i];
        output->req = call->out[i].data ? MX_REQ_WRITE : MX_REQ_NULL;
        output->overlaps = mx_step_overlaps(step, i);
    }
    MX_TRY(mx_step_prepare(step));
    mx_block *workspace = NULL;
    if (step->workspace_bytes) MX_TRY(mx_pool_acquire(MX_HOST, step->workspace_bytes, &workspace));
    const mx_status status = mx_step_run(step, workspace ? workspace->data : NULL);
    mx_pool_release(workspace);
    return status;
}

mx_status mx_run_dense(const mx_call *call) {
    const size_t count = (size_t)call->num_in + (size_t)call->num_out;
    mx_step step = {.call = *call, .operands = mx_alloc_zeroed(count, sizeof(mx_operand) + sizeof(mx_tensor))};
    if (!step.operands) return MX_ERR_MEMORY;
    step.call.in = (mx_tensor *)(step.operands + count);
    const mx_status status = run_step(&step, call);
    mx_free(step.operands);
    return status;
}

mx_status mx_apply_dense(const mx_op *op, const void *attrs, mx_tensor out, int num_in, const mx_tensor *in) {
    return mx_run_dense(&(mx_call){
        .op = op, .attrs = attrs, .ctx = MX_HOST, .num_in = num_in, .num_out = 1, .in = (mx_tensor *)in, .out = &out});
}

mx_status mx_dense_after_all(const mx_call *call, mx_spares *spares) { return mx_run_dense(call); }

void mx_sparse_take_rows(void *to, const mx_tensor *from, const int64_t *rows, int64_t count) {
    const mx_lines held = mx_lines_of(from);
    for (int64_t i = 0; i < count; i++) {
        const int64_t found = mx_lines_find(&held, 0, rows[i], -1);
        char *row = (char *)to + i * held.item_bytes;
        if (found < 0)
            memset(row, 0, (size_t)held.item_bytes);
        else
            memcpy(row, held.values + found * held.item_bytes, (size_t)held.item_bytes);
    }
}
