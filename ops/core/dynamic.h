/* Descriptors that are made at run time: one for each custom operator with its attributes, and for each control-flow
 * node with its subgraphs. Whatever keeps a descriptor beyond a call retains it, which is free for a built-in one. */
#pragma once

#include "ndarray/core/storage.h"
#include "ops/core/op.h"

/* The head of an object that holds a descriptor and those of its gradients. Their attributes start with its address. */
typedef struct mx_dynamic {
    atomic_int references;
    void (*destroy)(struct mx_dynamic *self);
    const mx_op *op; /* The descriptor that the rest describes. */
    /* What a graph file calls it, and its attributes there: names and values in turn, and then NULL. */
    const mx_op *kind;
    const char *const *attributes;
    const char *const *inputs, *const *outputs; /* A name for each, or NULL to number them. */
} mx_dynamic;

static inline mx_dynamic *mx_dynamic_of(const void *attrs) { return *(mx_dynamic *const *)attrs; }

/* NULL for a built-in operator, and for the gradient of any. */
static inline const mx_dynamic *mx_op_description(const mx_op *op) {
    return op && op->dynamic && op->dynamic->op == op ? op->dynamic : NULL;
}

static inline const mx_op *mx_op_kind(const mx_op *op) { return mx_op_description(op) ? op->dynamic->kind : op; }

/* Both accept NULL. */
static inline const mx_op *mx_op_retain(const mx_op *op) {
    if (op && op->dynamic) atomic_fetch_add_explicit(&op->dynamic->references, 1, memory_order_relaxed);
    return op;
}

static inline void mx_op_release(const mx_op *op) {
    if (op && op->dynamic && mx_drop_reference(&op->dynamic->references)) op->dynamic->destroy(op->dynamic);
}

/* What a stateful kernel keeps in *call->state, which is NULL at its first run. A program's frame keeps it from run
 * to run. After an eager call it is owned by the last output, so it is freed with the tape. */
typedef struct mx_state {
    void (*destroy)(struct mx_state *self);
    mx_storage *bytes; /* Of that output. */
} mx_state;

void mx_state_free(void *state); /* Accepts NULL. */

/* Hands the state to an array that nothing else refers to yet. With no array, or on failure, it is freed. */
mx_status mx_state_attach(mx_state *state, mx_ndarray *array);

/* The part of the random stream that belongs to the calls inside a kernel, so that a repeat draws the same. */
mx_stream mx_inner_stream(mx_draw draw);

/* An array over a tensor of a kernel, which must not outlive the call. */
mx_status mx_tensor_as_array(const mx_tensor *tensor, mx_context ctx, mx_ndarray **out);
