/* The batching rules of the operators that gather and scatter. */
#pragma once

#include "ops/shape/batch.h"

/* For take and Embedding, and for their backward operators. */
mx_batch_rule mx_batch_take, mx_batch_backward_take;

/* For an operator whose one index input holds coordinates. Its attributes are none, or the shape of its result. */
mx_batch_rule mx_batch_points;

/* For one whose `index_inputs` name rows of the input `whole`. */
void mx_b_batch_by_rows(mx_builder *b, const mx_batching *v, int whole, mx_value *out);
