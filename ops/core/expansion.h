/* Derivatives of any order for an operator that is a loop. A rule cannot spell one out, since it sees no shapes, so the
 * rule calls a derivative operator instead. Its kernel does see them: it writes the loop out as a recipe,
 * differentiates that with the rules of the calls in it, and runs what is needed. Its own rule is the next order. */
#pragma once

#include "ndarray/core/array.h"
#include "ops/core/recipe.h"

/* Runs a closed recipe on the host, and gives a new reference for each result that is not zero. A call that was pruned
 * still takes its random draw. */
mx_status mx_recipe_run(const mx_recipe *recipe, mx_ndarray *const *in, bool is_train, const mx_value *results,
                        int num_results, mx_ndarray **out);

/* Writes an array, or with NULL zeros, to an output of a CPU kernel. */
mx_status mx_store_result(const mx_tensor *out, mx_ndarray *result);

enum { MX_MAX_EXPANDED_ATTRS_BYTES = 128, MX_MAX_DERIVATIVE_INPUTS = 4096 };

/* A derivative's inputs are a memo, in which the forward call has noted what it drew or decided, the inputs of the
 * order below, and a gradient for each output of that order. Its outputs are the gradients of those inputs. */
typedef struct mx_derivative_attrs {
    _Alignas(8) char forward[MX_MAX_EXPANDED_ATTRS_BYTES]; /* The loop's attributes. */
    int num_in, num_out;                                   /* The loop's, less its hidden outputs. */
    int order;
    uint8_t absent[MX_MAX_DERIVATIVE_INPUTS / 8]; /* Gradients that are zero. The memo fills their places. */
} mx_derivative_attrs;

typedef struct mx_expansion {
    const void *attrs;
    bool is_train;
    const mx_tensor *memo, *tensors; /* The second are the loop's inputs. */
    mx_value memo_value;
    const mx_value *in;
    mx_value *out;     /* One that is left zero depends on nothing. */
    mx_stream *stream; /* For the calls to draw from. */
} mx_expansion;

typedef struct mx_expander {
    mx_status (*expand)(mx_builder *builder, const mx_expansion *e);
} mx_expander;

/* Describes the gradients `dx` of the inputs `in` of order `below->order`, which is 0 for the loop itself. */
void mx_b_derivative(mx_builder *builder, const mx_op *derivative, const mx_derivative_attrs *below, mx_value memo,
                     const mx_value *in, const mx_value *dy, mx_value *dx);

/* A derivative's descriptor, less its name. */
#define MX_DERIVATIVE(expander)                                                                                     \
    .doc = "A derivative of a loop.", .flags = MX_OP_INTERNAL, .attrs_size = sizeof(mx_derivative_attrs),           \
    .num_inputs = mx_derivative_num_inputs, .num_outputs = mx_derivative_num_outputs, .optional_outputs = MX_EVERY, \
    .infer_shape = mx_derivative_shape, .infer_dtype = mx_derivative_dtype, .dtypes = MX_ALL_DTYPES,                \
    .cpu = mx_derivative_kernel, .grad = mx_derivative_grad, .variant = (expander)

int mx_derivative_num_inputs(const void *attrs), mx_derivative_num_outputs(const void *attrs);
mx_status mx_derivative_kernel(const mx_call *call);
mx_grad_rule mx_derivative_grad;

/* Output i has the type of input i + 1. */
mx_status mx_derivative_shape(const mx_shapes *s);
mx_status mx_derivative_dtype(const mx_types *t);
