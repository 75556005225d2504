/* The subgraphs of control flow, and their gradients, as programs. Each is compiled when it first meets a set of
 * shapes, and its node keeps the latest few. A node with open shapes runs its subgraphs as eager calls instead, and has
 * no bodies for gradients. */
#pragma once

#include "autograd/control/control.h"

/* A body's operands are tensors in a fixed order, of which it uses those that it needs.
 *
 *     a subgraph:    the node's inputs, and the subgraph's outputs
 *     its gradient:  the node's inputs, the outputs' gradients, a running sum for each input, and the inputs' gradients
 *
 * A gradient computes the outputs again. Where mx_control_sums says so, it gives the sum plus the input's gradient,
 * widened, and the two may be one tensor. */
typedef struct mx_body mx_body;

/* The caller has sole use of *out until it closes it. `in` has the types of the inputs, with one row for data. `flags`
 * is NULL for the subgraph itself. For its gradient, it says whether each input wants one, and then whether each output
 * has one. */
mx_status mx_body_open(const mx_control *c, int part, mx_context ctx, const mx_tensor *in, const bool *flags,
                       mx_body **out);
void mx_body_close(mx_body *body); /* Accepts NULL. */

/* Random calls take the draws that belong to this step of a run from `seed`. */
mx_status mx_body_run(mx_body *body, const mx_tensor *operands, bool is_train, int64_t seed, int64_t step);

/* The type of an operand, without data. */
mx_tensor mx_body_type(const mx_body *body, int operand);

/* Of a gradient: false if nothing reaches this input, whose tensor is then left alone. */
bool mx_body_reaches(const mx_body *body, int input);

/* Frees the node's idle bodies. */
void mx_control_free_bodies(mx_control *c);
