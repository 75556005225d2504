/* Writing a journal, and settling its buffers once its kernels have run. */
#include "autograd/trace/journal.h"

#include <string.h>

#include "autograd/tape/tape.h"
#include "autograd/trace/numbers.h"
#include "ndarray/core/mapping.h"

int mx_journal_find(const mx_journal *j, const mx_storage *storage) {
    return storage ? mx_map_get(&j->buffer_numbers, storage) : MX_NO_BUFFER;
}

static mx_status find_or_add(mx_journal *j, const mx_ndarray *array, bool is_new, int *number) {
    *number = is_new ? MX_NO_BUFFER : mx_journal_find(j, array->storage);
    if (*number != MX_NO_BUFFER || !array->storage) return MX_OK;
    if (!is_new) MX_TRY(mx_array_check_real(array));
    if (!mx_reserve(&j->buffers, &j->buffers_room, j->num_buffers + 1, sizeof *j->buffers)) return MX_ERR_MEMORY;
    MX_TRY(mx_map_set(&j->buffer_numbers, array->storage, (int)j->num_buffers));
    *number = (int)j->num_buffers++;
    j->buffers[*number] = (mx_journal_buffer){
        .storage = mx_storage_retain(array->storage), .base = (int64_t)array->offset, .is_deferred = is_new};
    *(is_new ? &j->deferred_bytes : &j->real_bytes) += array->storage->bytes;
    j->has_borrowed |= array->storage->release != NULL;
    return MX_OK;
}

static mx_status describe(mx_journal *j, const mx_ndarray *array, bool is_new, mx_listed_operand *operand) {
    memset(operand, 0, sizeof *operand);
    operand->buffer = MX_NO_BUFFER;
    if (!array) return MX_OK;
    MX_TRY(find_or_add(j, array, is_new, &operand->buffer));
    operand->dtype = (uint8_t)array->dtype;
    operand->stype = (uint8_t)mx_array_stype(array);
    operand->ctx = array->ctx;
    operand->shape.rank = array->shape.rank;
    for (int axis = 0; axis < array->shape.rank; axis++) operand->shape.dims[axis] = array->shape.dims[axis];
    if (operand->buffer == MX_NO_BUFFER) return MX_OK;
    mx_journal_buffer *buffer = &j->buffers[operand->buffer];
    buffer->last_call = j->listing.num_calls;
    operand->origin = is_new ? MX_NEW_BUFFER : buffer->is_deferred ? MX_DEFERRED_BUFFER : MX_REAL_BUFFER;
    operand->offset = (int64_t)array->offset - buffer->base;
    return MX_OK;
}

static mx_status describe_output(mx_journal *j, const mx_invocation *call, const mx_inferred *inferred, int i,
                                 mx_ndarray **made, mx_listed_operand *operand) {
    const mx_req req = mx_invocation_req(call, i);
    if (!call->out[i] && req != MX_REQ_NULL)
        MX_TRY(mx_array_stand_in(&inferred->shapes[i], inferred->dtypes[i], inferred->ctx,
                                 i ? MX_PLAIN : inferred->stype, made));
    MX_TRY(describe(j, call->out[i] ? call->out[i] : *made, !call->out[i], operand));
    operand->req = (uint8_t)req;
    return MX_OK;
}

static size_t padded(size_t bytes) { return (bytes + 7) / 8 * 8; }

static bool make_room(mx_journal *j, size_t num_operands, size_t attrs_bytes) {
    mx_listing *l = &j->listing;
    return mx_reserve(&l->calls, &j->calls_room, l->num_calls + 1, sizeof *l->calls) &&
           mx_reserve(&l->operands, &j->operands_room, l->num_operands + num_operands, sizeof *l->operands) &&
           mx_reserve(&l->attrs, &j->attrs_room, l->attrs_bytes + attrs_bytes + 1, 1) &&
           mx_reserve(&j->numbers, &j->numbers_room, j->num_numbers + 1, sizeof *j->numbers) &&
           mx_reserve(&j->draws, &j->draws_room, j->num_draws + 1, sizeof *j->draws);
}

/* 0 unless the field is narrower than a word. */
static size_t narrow_bytes(const mx_attr *attr) {
    if (attr->kind == MX_ATTR_BOOL) return sizeof(bool);
    return attr->kind == MX_ATTR_CHOICE || attr->kind == MX_ATTR_DTYPE ? sizeof(int) : 0;
}

/* C's initializers may leave anything in the padding after a narrow field, and equal calls would then differ. So of
 * such a word only the schema's fields are kept, which are all that an operator may read. */
static void copy_attrs(const mx_op *op, const char *from, char *to) {
    memcpy(to, from, op->attrs_size);
    for (const mx_attr *a = op->schema; a && a->name; a++)
        if (narrow_bytes(a)) memset(to + a->offset, 0, padded(a->offset + 1) - a->offset);
    for (const mx_attr *a = op->schema; a && a->name; a++) memcpy(to + a->offset, from + a->offset, narrow_bytes(a));
}

static void note_write(mx_journal *j, mx_ndarray *array, const mx_listed_operand *operand) {
    mx_array_touch(array);
    j->buffers[operand->buffer].is_written = true;
}

static int next_stage(const mx_listing *l) {
    const int stage = l->num_calls ? l->calls[l->num_calls - 1].stage : 0;
    return stage + (stage % 2 != mx_tape_is_in_backward());
}

/* Cannot fail. */
static void append(mx_journal *j, const mx_invocation *call, const mx_inferred *inferred) {
    mx_listing *l = &j->listing;
    const mx_op *op = call->op;
    const mx_listed_operand *operands = &l->operands[l->num_operands];
    for (int i = 0; i < call->num_in; i++)
        if (mx_op_writes_input(op, call->attrs, i, call->is_train)) note_write(j, call->in[i], &operands[i]);
    for (int i = 0; i < call->num_out; i++)
        if (call->out[i] && mx_invocation_req(call, i) != MX_REQ_NULL)
            note_write(j, call->out[i], &operands[call->num_in + i]);

    char *attrs = memset(l->attrs + l->attrs_bytes, 0, padded(op->attrs_size));
    if (op->attrs_size) copy_attrs(op, call->attrs, attrs);
    const bool has_number = mx_take_number(call, inferred, attrs, &j->numbers[j->num_numbers]);
    j->num_numbers += has_number;
    if (mx_op_draws(op, call->attrs)) j->draws[j->num_draws++] = mx_random_next_draw();
    l->calls[l->num_calls] = (mx_listed_call){
        op, inferred->ctx, call->num_in, call->num_out, call->is_train, has_number, .stage = next_stage(l)};
    l->num_calls++;
    l->num_operands += (size_t)call->num_in + (size_t)call->num_out;
    l->attrs_bytes += padded(op->attrs_size);
}

/* Forgets the buffers that a failed call added, since the listing does not mention them. */
static void truncate_buffers(mx_journal *j, size_t count) {
    while (j->num_buffers > count) mx_storage_release(j->buffers[--j->num_buffers].storage);
    mx_map_clear(&j->buffer_numbers);
    for (size_t b = 0; b < count; b++) (void)mx_map_set(&j->buffer_numbers, j->buffers[b].storage, (int)b);
}

mx_status mx_journal_add(mx_journal *j, const mx_invocation *call, const mx_inferred *inferred, mx_ndarray **made) {
    if (inferred->is_view) return mx_array_view(call->in[0], 0, &inferred->shapes[0], &made[0]);
    const size_t num_buffers = j->num_buffers;
    if (!make_room(j, (size_t)call->num_in + (size_t)call->num_out, padded(call->op->attrs_size))) return MX_ERR_MEMORY;
    mx_listed_operand *operand = &j->listing.operands[j->listing.num_operands];
    mx_status status = MX_OK;
    for (int i = 0; i < call->num_in && status == MX_OK; i++) status = describe(j, call->in[i], false, operand++);
    for (int i = 0; i < call->num_out && status == MX_OK; i++)
        status = describe_output(j, call, inferred, i, &made[i], operand++);
    if (status == MX_OK)
        append(j, call, inferred);
    else
        truncate_buffers(j, num_buffers);
    return status;
}

mx_status mx_journal_add_empty(mx_journal *j, const mx_inferred *type, mx_ndarray **out) {
    mx_listing *l = &j->listing;
    mx_ndarray *array;
    if (!make_room(j, 1, 0)) return MX_ERR_MEMORY;
    MX_TRY(mx_array_stand_in(type->shapes, type->dtypes[0], type->ctx, type->stype, &array));
    const mx_status status = describe(j, array, true, &l->operands[l->num_operands]);
    if (status != MX_OK) {
        mx_ndarray_release(array);
        return status;
    }
    l->operands[l->num_operands++].req = MX_REQ_WRITE;
    l->calls[l->num_calls] = (mx_listed_call){.ctx = type->ctx, .num_out = 1, .stage = next_stage(l)};
    l->num_calls++;
    *out = array;
    return MX_OK;
}

mx_status mx_journal_add_constant(mx_journal *j, const mx_ndarray *array) {
    int number;
    MX_TRY(find_or_add(j, array, false, &number));
    j->buffers[number].is_constant = true;
    return MX_OK;
}

static bool share_bytes(const mx_storage *a, const mx_storage *b) {
    const uintptr_t a_begin = (uintptr_t)a->data, b_begin = (uintptr_t)b->data;
    return a == b || (a_begin && b_begin && a_begin < b_begin + b->bytes && b_begin < a_begin + a->bytes);
}

static bool must_wait(const mx_journal_buffer *b, bool will_write) {
    return will_write || b->is_written || b->is_deferred;
}

bool mx_journal_conflicts(const mx_journal *j, const mx_ndarray *array, bool will_write) {
    const int own = mx_journal_find(j, array->storage);
    if (own != MX_NO_BUFFER && must_wait(&j->buffers[own], will_write)) return true;
    if (!array->storage || !(j->has_borrowed || array->storage->release)) return false;
    for (const mx_journal_buffer *b = j->buffers; b < j->buffers + j->num_buffers; b++)
        if (must_wait(b, will_write) && share_bytes(b->storage, array->storage)) return true;
    return false;
}

size_t mx_journal_count_live(const mx_journal *j) {
    size_t count = 0;
    for (size_t b = 0; b < j->num_buffers; b++) count += mx_buffer_is_live(&j->buffers[b]);
    return count;
}

size_t mx_journal_abandoned_bytes(const mx_journal *j) {
    size_t bytes = 0;
    for (const mx_journal_buffer *b = j->buffers; b < j->buffers + j->num_buffers; b++)
        if (!b->is_deferred && b->storage->references == 1) bytes += b->storage->bytes;
    return bytes;
}

bool mx_buffers_overlap(const mx_journal_buffer *buffers, size_t count) {
    for (const mx_journal_buffer *a = buffers; a < buffers + count; a++) {
        if (a->is_deferred || !a->storage->release || mx_storage_is_mapped(a->storage)) continue;
        for (const mx_journal_buffer *b = buffers; b < buffers + count; b++)
            if (b != a && !b->is_deferred && (a->is_written || b->is_written) && share_bytes(a->storage, b->storage))
                return true;
    }
    return false;
}

void mx_journal_begin_run(mx_journal *j) {
    for (size_t b = 0; b < j->num_buffers; b++) j->buffers[b].version = j->buffers[b].storage->version;
}

static mx_status deliver(mx_journal_buffer *buffer) {
    if (buffer->storage->is_reshaped && !mx_array_is_sparse(buffer->value)) MX_TRY(mx_array_make_plain(buffer->value));
    mx_storage_move(buffer->storage, buffer->value->storage);
    return MX_OK;
}

void mx_journal_drop_values(mx_journal *j) {
    for (size_t b = 0; b < j->num_buffers; b++) {
        mx_ndarray_release(j->buffers[b].value);
        j->buffers[b].value = NULL;
    }
}

mx_status mx_journal_end_run(mx_journal *j, mx_status status) {
    for (mx_journal_buffer *buffer = j->buffers; buffer < j->buffers + j->num_buffers; buffer++) {
        if (buffer->is_written) buffer->storage->version = buffer->version;
        if (status == MX_OK && mx_buffer_is_live(buffer)) status = deliver(buffer);
    }
    mx_journal_drop_values(j);
    truncate_buffers(j, 0);
    j->listing.num_calls = j->listing.num_operands = j->listing.attrs_bytes = 0;
    j->num_numbers = j->num_draws = j->deferred_bytes = j->real_bytes = 0;
    j->has_borrowed = false;
    return status;
}

void mx_journal_free(mx_journal *j) {
    truncate_buffers(j, 0);
    mx_listing_free(&j->listing);
    mx_map_free(&j->buffer_numbers);
    mx_free(j->buffers);
    mx_free(j->numbers);
    mx_free(j->draws);
}
