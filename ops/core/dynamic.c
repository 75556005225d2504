#include "ops/core/dynamic.h"

#include "ndarray/core/array.h"

void mx_state_free(void *state) {
    mx_state *s = state;
    if (!s) return;
    mx_storage_release(s->bytes);
    s->destroy(s);
}

mx_status mx_state_attach(mx_state *state, mx_ndarray *array) {
    mx_storage *bytes = array ? array->storage : NULL;
    const mx_status status =
        bytes ? mx_storage_borrow(bytes->data, bytes->bytes, mx_state_free, state, &array->storage) : MX_OK;
    if (bytes && status == MX_OK)
        state->bytes = bytes;
    else
        mx_state_free(state);
    return status;
}

mx_stream mx_inner_stream(mx_draw draw) {
    const philox4x32_ctr_t bits = mx_random_block(draw, 0);
    return (mx_stream){{.seed = (uint64_t)bits.v[0] << 32 | bits.v[1]}, true};
}

static void own_nothing(void *owner) {}

mx_status mx_tensor_as_array(const mx_tensor *tensor, mx_context ctx, mx_ndarray **out) {
    static char no_elements; /* An array without data would pass for a stand-in. */
    mx_storage *storage;
    MX_TRY(mx_storage_borrow(tensor->data ? tensor->data : &no_elements, mx_tensor_bytes(tensor), own_nothing, NULL,
                             &storage));
    const mx_status status = mx_array_over(storage, 0, &tensor->shape, tensor->dtype, ctx, out);
    mx_storage_release(storage);
    return status;
}
