/* Calling a custom operator's hooks, and keeping its states. */
#include <string.h>

#include "autograd/custom/instance.h"

_Static_assert((int)MX_CUSTOM_MAX_RANK == (int)MX_MAX_RANK, "the public tensor holds any shape");

/* A hook's arguments. The tensors are in the order of the backward operator's inputs and outputs. */
typedef struct arguments {
    mx_custom_call call;
    mx_custom_tensor tensors[2 * MX_CUSTOM_MAX_ARRAYS + 1];
} arguments;

static void arrange(const mx_custom *c, bool is_backward, arguments *a) {
    mx_custom_tensor *out_grad = a->tensors + c->num_in + c->num_out + 1;
    a->call = (mx_custom_call){.context = c->hooks.context,
                               .attributes = c->values,
                               .in_data = a->tensors,
                               .aux = a->tensors + c->num_arguments,
                               .out_data = a->tensors + c->num_in,
                               .out_grad = is_backward ? out_grad : NULL,
                               .in_grad = is_backward ? out_grad + c->num_visible : NULL};
}

static mx_custom_tensor public_tensor(void *data, const mx_shape *shape, mx_dtype dtype) {
    mx_custom_tensor tensor = {data, dtype, shape->rank, {0}};
    memcpy(tensor.dims, shape->dims, sizeof tensor.dims);
    return tensor;
}

static mx_status read_shape(const mx_custom_tensor *tensor, mx_shape *shape) {
    if (tensor->rank < MX_UNKNOWN || tensor->rank > MX_MAX_RANK)
        return mx_fail(MX_ERR_SHAPE, "infer_shape gave a rank of %d", tensor->rank);
    *shape = (mx_shape){.rank = tensor->rank};
    for (int axis = 0; axis < tensor->rank; axis++) shape->dims[axis] = tensor->dims[axis];
    return mx_shape_check_size(shape);
}

/* The hook is not shown the outputs, so it says what they must be, and a clash is found here. */
mx_status mx_custom_shape(const mx_shapes *s) {
    const mx_custom *c = mx_custom_in(s->attrs);
    MX_TRY(mx_expect_output(s, c->num_out, MX_SHAPE(MX_TOKEN_SIZE)));
    if (c->num_arguments && !mx_shape_is_known(&s->in[0])) return MX_OK;
    arguments a;
    arrange(c, false, &a);
    for (int i = 0; i < c->num_in + c->num_out; i++)
        a.tensors[i] = public_tensor(NULL, i < c->num_in ? &s->in[i] : &MX_UNKNOWN_SHAPE, MX_DTYPE_UNKNOWN);
    if (c->hooks.infer_shape) MX_TRY(c->hooks.infer_shape(&a.call));
    for (int i = 0; i < c->num_in + c->num_out; i++) {
        mx_shape shape;
        MX_TRY(read_shape(&a.tensors[i], &shape));
        /* A hook may only be waiting for another input. */
        if (!mx_shape_has_rank(&shape) && c->num_arguments && !c->hooks.infer_shape) shape = s->in[0];
        MX_TRY(i < c->num_in ? mx_expect_input(s, i, shape) : mx_expect_output(s, i - c->num_in, shape));
    }
    return MX_OK;
}

mx_status mx_custom_dtype(const mx_types *t) {
    const mx_custom *c = mx_custom_in(t->attrs);
    const mx_dtype first = c->num_arguments ? t->in[0] : MX_FLOAT32;
    MX_TRY(mx_expect_output_dtype(t, c->num_out, MX_INT64));
    if (first == MX_DTYPE_UNKNOWN) return MX_OK;
    arguments a;
    arrange(c, false, &a);
    for (int i = 0; i < c->num_in + c->num_out; i++)
        a.tensors[i] = public_tensor(NULL, &MX_UNKNOWN_SHAPE, i < c->num_in ? t->in[i] : MX_DTYPE_UNKNOWN);
    if (c->hooks.infer_dtype) MX_TRY(c->hooks.infer_dtype(&a.call));
    for (int i = 0; i < c->num_in + c->num_out; i++) {
        const mx_dtype dtype = a.tensors[i].dtype == MX_DTYPE_UNKNOWN ? first : a.tensors[i].dtype;
        if (!mx_dtype_is_valid(dtype)) return mx_fail(MX_ERR_DTYPE, "infer_dtype gave the code %d", (int)dtype);
        MX_TRY(i < c->num_in ? mx_expect_input_dtype(t, i, dtype) : mx_expect_output_dtype(t, i - c->num_in, dtype));
    }
    return MX_OK;
}

/* The workspace also has room for copies of the auxiliary states, which a repeat must leave alone. */
static void prepare(const mx_call *call, mx_carver *carver, arguments *a) {
    const mx_custom *c = mx_custom_in(call->attrs);
    const bool is_backward = call->op == &c->backward;
    arrange(c, false, a);
    for (int i = 0; i < call->num_in + call->num_out; i++) {
        const mx_tensor *tensor = i < call->num_in ? &call->in[i] : &call->out[i - call->num_in];
        a->tensors[i] = public_tensor(NULL, &tensor->shape, tensor->dtype);
    }
    void *workspace = mx_carve(carver, 1, c->hooks.workspace ? c->hooks.workspace(&a->call) : 0);
    arrange(c, is_backward, a);
    a->call.workspace = workspace;
    a->call.is_train = call->is_train;
    for (int i = 0; i < call->num_in + call->num_out; i++)
        a->tensors[i].data = i < call->num_in ? call->in[i].data : call->out[i - call->num_in].data;
    for (int i = c->num_arguments; i < c->num_in && !is_backward; i++) {
        void *copy = mx_carve(carver, 1, mx_tensor_bytes(&call->in[i]));
        if (copy && call->is_repeat && call->in[i].data)
            a->tensors[i].data = memcpy(copy, call->in[i].data, mx_tensor_bytes(&call->in[i]));
    }
}

size_t mx_custom_workspace(const mx_call *call) {
    mx_carver carver = {0};
    arguments a;
    prepare(call, &carver, &a);
    return carver.used;
}

typedef struct mx_custom_state {
    mx_state head;
    mx_custom *owner; /* Retained. */
    int64_t token[MX_TOKEN_SIZE];
    void *users;
} state;

static void destroy_state(mx_state *head) {
    state *s = (state *)head;
    mx_custom *c = s->owner;
    const size_t slot = (size_t)s->token[MX_TOKEN_SLOT];
    pthread_mutex_lock(&c->lock);
    c->states[slot] = NULL;
    if (slot < c->first_free) c->first_free = slot;
    pthread_mutex_unlock(&c->lock);
    if (s->users && c->hooks.free_state) c->hooks.free_state(c->hooks.context, s->users);
    mx_op_release(&c->forward);
    mx_free(s);
}

static mx_status new_state(mx_custom *c, mx_state **out) {
    state *s = mx_alloc(sizeof *s);
    if (!s) return MX_ERR_MEMORY;
    pthread_mutex_lock(&c->lock);
    while (c->first_free < c->num_slots && c->states[c->first_free]) c->first_free++;
    const size_t slot = c->first_free;
    const bool has_room = mx_reserve(&c->states, &c->slots_room, slot + 1, sizeof(state *));
    if (has_room) {
        *s = (state){{destroy_state, NULL}, c, {(int64_t)slot, ++c->serial}, NULL};
        c->states[slot] = s;
        c->num_slots += slot == c->num_slots;
        mx_op_retain(&c->forward);
        *out = &s->head;
    }
    pthread_mutex_unlock(&c->lock);
    if (!has_room) mx_free(s);
    return has_room ? MX_OK : MX_ERR_MEMORY;
}

static state *find_state(mx_custom *c, const mx_tensor *tensor) {
    if (tensor->dtype != MX_INT64 || mx_tensor_size(tensor) != MX_TOKEN_SIZE) return NULL;
    const int64_t *token = tensor->data;
    pthread_mutex_lock(&c->lock);
    state *s = (uint64_t)token[MX_TOKEN_SLOT] < c->num_slots ? c->states[token[MX_TOKEN_SLOT]] : NULL;
    if (s && s->token[MX_TOKEN_SERIAL] != token[MX_TOKEN_SERIAL]) s = NULL;
    pthread_mutex_unlock(&c->lock);
    return s;
}

static mx_status run(const mx_call *call, mx_custom_hook *hook, state *s) {
    arguments a;
    prepare(call, &(mx_carver){call->workspace, 0}, &a);
    a.call.state = &s->users;
    return hook(&a.call);
}

mx_status mx_custom_forward(const mx_call *call) {
    mx_custom *c = mx_custom_in(call->attrs);
    if (!*call->state) MX_TRY(new_state(c, call->state));
    state *s = (state *)*call->state;
    memcpy(call->out[c->num_out].data, s->token, sizeof s->token);
    mx_stream stream = mx_inner_stream(call->draw), *outer = mx_stream_swap(&stream);
    const mx_status status = run(call, c->hooks.forward, s);
    mx_stream_swap(outer);
    return status;
}

mx_status mx_custom_backward(const mx_call *call) {
    mx_custom *c = mx_custom_in(call->attrs);
    state *s = find_state(c, &call->in[c->num_in + c->num_out]);
    return s ? run(call, c->hooks.backward, s) : mx_fail(MX_ERR_STATE, "the state that forward made is gone");
}
