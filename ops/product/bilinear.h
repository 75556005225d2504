/* Operators y = f(a, b) that are linear in each of a and b: products and convolutions.
 *
 * Such an operator and its two gradients are the three partial derivatives of one number, the sum of dy * f(a, b), so
 * the gradients of any of the three are the other two. All three take the same attributes, and share their hooks. */
#pragma once

#include "ops/core/op.h"

typedef enum mx_bilinear_role { MX_BILINEAR_Y, MX_BILINEAR_A, MX_BILINEAR_B } mx_bilinear_role;

/* The `variant` of the three operators: each by what it computes. The first takes (a, b), perhaps with a bias that its
 * attributes can switch off; the gradients take (dy, a, b), and read only the shape of what they are the gradient of.
 */
typedef struct mx_bilinear {
    const mx_op *computes[3];
} mx_bilinear;

/* An operator outside the three, such as a fused one, computes y. */
mx_bilinear_role mx_bilinear_role_of(const mx_op *op);

/* The tensors of a call, by role. One of them is the output. */
typedef struct mx_bilinear_call {
    mx_bilinear_role computes;
    const mx_tensor *y, *a, *b;
} mx_bilinear_call;

mx_bilinear_call mx_bilinear_sort(const mx_call *call);

/* The rule of all three, for their first inputs. `attrs` must switch any bias off. */
void mx_bilinear_grad_with(mx_builder *builder, const mx_grad *g, const void *attrs, mx_value *dx);
mx_grad_rule mx_bilinear_grad;

mx_status mx_bilinear_gradient_shape(const mx_shapes *s);

/* The part of a descriptor that gradients share. */
#define MX_BILINEAR_GRADIENT(role, a, b)                                                                       \
    .flags = MX_OP_INTERNAL, .inputs = {"ograd", a, b}, .shape_inputs = MX_AT(role), .grad = mx_bilinear_grad, \
    .infer_shape = mx_bilinear_gradient_shape, .infer_dtype = mx_infer_same_float
