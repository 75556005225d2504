/* Operators of the host's own. One that is registered can be named in mx_invoke and mx_symbol_apply, in Lua, and as the
 * op_type of a Custom node in a graph file. Its hooks run on the CPU, on the thread that makes the call. */
#ifndef MX_CUSTOM_H
#define MX_CUSTOM_H

#include <stdbool.h>

#include "mx/ndarray.h"

enum { MX_CUSTOM_MAX_RANK = 8, MX_CUSTOM_MAX_ARRAYS = 64, MX_CUSTOM_MAX_NAME = 39 };

/* Row-major host memory. In inference there is no data, and a rank, dimension or dtype of -1 is unknown. */
typedef struct mx_custom_tensor {
    void *data;
    mx_dtype dtype;
    int rank;
    int64_t dims[MX_CUSTOM_MAX_RANK];
} mx_custom_tensor;

/* What a hook is given. Later versions may add fields at the end. */
typedef struct mx_custom_call {
    void *context;                 /* The descriptor's. */
    const char *const *attributes; /* Their values, in the descriptor's order. */
    mx_custom_tensor *in_data, *aux;
    mx_custom_tensor *out_data; /* The outputs, and then the hidden ones. */
    /* In backward only. An in_grad has no data if nobody wants it, and nor has what the descriptor says is unread. */
    mx_custom_tensor *out_grad, *in_grad;
    /* In forward and backward only. */
    void **state;    /* NULL at first. There is one for each eager call, and for each node of each executor. */
    void *workspace; /* Aligned to 64 bytes. */
    bool is_train;
} mx_custom_call;

/* One that fails returns mx_set_last_error(...). */
typedef mx_status mx_custom_hook(const mx_custom_call *call);

typedef struct mx_custom_attribute {
    const char *name;
    const char *preset; /* The default. NULL makes the attribute required. */
} mx_custom_attribute;

/* Zero is the default of every field but `size`, `name` and `forward`. Lists end with NULL. */
typedef struct mx_custom_op {
    size_t size; /* sizeof(mx_custom_op), by which later versions know this one. */
    const char *name, *doc;
    const mx_custom_attribute *attributes;
    const char *const *arguments;        /* By default "data". */
    const char *const *auxiliary_states; /* Inputs that it may change, and that have no gradient. */
    const char *const *outputs;          /* By default "output". */
    const char *const *hidden_outputs;   /* Made by forward, for backward alone. */

    /* Bit i stands for array i of a list. What backward does not read is not kept for it; a loss reads no out_grad. */
    uint32_t unread_in_data, unread_out_data, unread_out_grad;
    uint32_t in_place; /* The arguments whose memory the first output may take. */

    /* These fill in what is unknown, once the first argument is known. Without infer_shape, unknown shapes are that
     * argument's; so is any dtype that is left open. */
    mx_custom_hook *infer_shape, *infer_dtype;
    size_t (*workspace)(const mx_custom_call *call); /* In bytes, from the shapes of in_data, aux and out_data. */
    mx_custom_hook *forward;                         /* Writes every element of every output. */
    mx_custom_hook *backward;                        /* Likewise for each in_grad that has data. */
    void (*free_state)(void *context, void *state);  /* Called for each state that is not NULL. */
    void *context;
} mx_custom_op;

/* For the whole process and for good, so all that the descriptor points to must last. Any thread may call it. */
MX_API mx_status mx_register_op(const mx_custom_op *op);

#endif
