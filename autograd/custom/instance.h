/* The inside of a custom operator's descriptor.
 *
 * Forward takes the arguments and the auxiliary states. It gives the outputs, the hidden ones, and a token that stands
 * for its state. Backward takes all of those in that order, and then the gradients of the visible outputs. */
#pragma once

#include <pthread.h>

#include "autograd/custom/custom.h"
#include "autograd/graph/scratch.h"

enum { MX_TOKEN_SLOT, MX_TOKEN_SERIAL, MX_TOKEN_SIZE };

typedef struct mx_custom {
    mx_dynamic dynamic;
    mx_op forward, backward;
    mx_custom_op hooks; /* Its names are not kept. */
    const char *const *values;
    int num_arguments, num_in, num_visible, num_out; /* The last is without the token. */
    mx_subgraph gradient;
    int *targets;
    void (*release)(void *context);
    mx_scratch memory;

    /* The states that are alive. A token only names one, so no bytes that reach backward can do harm. */
    pthread_mutex_t lock;
    struct mx_custom_state **states;
    size_t num_slots, slots_room, first_free;
    int64_t serial;
} mx_custom;

static inline mx_custom *mx_custom_in(const void *attrs) { return (mx_custom *)mx_dynamic_of(attrs); }

/* The descriptors' hooks. */
mx_status mx_custom_shape(const mx_shapes *s);
mx_status mx_custom_dtype(const mx_types *t);
size_t mx_custom_workspace(const mx_call *call);
mx_status mx_custom_forward(const mx_call *call), mx_custom_backward(const mx_call *call);
