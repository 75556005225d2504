/* Marked arrays: the leaves of the tape. */
#include "autograd/tape/freshness.h"
#include "autograd/tape/node.h"

static mx_tape_node *variable_of(const mx_ndarray *array) {
    mx_tape_node *node = mx_tape_node_of(array);
    return node && !node->op ? node : NULL;
}

/* A recorded gradient's history leads back to its variable. Only the marked array can ask for that gradient, so the
 * cycle is cut when the array goes. */
static void drop_recorded_grad(mx_history *history) {
    mx_tape_node *node = (mx_tape_node *)history;
    mx_ndarray *recorded = node->recorded_grad;
    node->recorded_grad = NULL;
    node->history.disown = NULL;
    mx_ndarray_release(recorded);
}

mx_status mx_tape_mark(mx_ndarray *array, mx_ndarray *grad, mx_req req) {
    if (!grad && req != MX_REQ_NULL) return mx_fail(MX_ERR_ARGUMENT, "expected an array for the gradient");
    if (grad && (!mx_shape_equal(&grad->shape, &array->shape) || grad->dtype != array->dtype ||
                 !mx_context_equal(grad->ctx, array->ctx)))
        return mx_fail(MX_ERR_SHAPE, "expected a gradient array like its variable, %s %s on %s, got %s %s on %s",
                       MX_SHAPE_TEXT(&array->shape), mx_dtype_name(array->dtype), MX_CONTEXT_TEXT(array->ctx),
                       MX_SHAPE_TEXT(&grad->shape), mx_dtype_name(grad->dtype), MX_CONTEXT_TEXT(grad->ctx));
    mx_tape_node *node = mx_tape_node_new(NULL, NULL, 0, 1);
    if (!node) return MX_ERR_MEMORY;
    /* A view has no history, so no choice of gradient array can make a cycle. */
    const mx_status status = grad ? mx_array_view(grad, 0, &grad->shape, &node->grad) : MX_OK;
    if (status != MX_OK) {
        mx_history_release(&node->history);
        return status;
    }
    node->history.disown = drop_recorded_grad;
    node->req = req;
    node->carries_grad = req != MX_REQ_NULL;
    node->saved[0].array =
        (mx_ndarray){.references = 1, .dtype = array->dtype, .ctx = array->ctx, .shape = array->shape};
    mx_array_set_history(array, &node->history, 0);
    return MX_OK;
}

mx_status mx_tape_watch(mx_ndarray *array) {
    MX_TRY(mx_tape_mark(array, NULL, MX_REQ_NULL));
    mx_tape_node_of(array)->carries_grad = true;
    return MX_OK;
}

mx_ndarray *mx_tape_grad(const mx_ndarray *array) {
    const mx_tape_node *node = variable_of(array);
    return !node ? NULL : node->recorded_grad ? node->recorded_grad : node->grad;
}

bool mx_tape_grad_is_fresh(const mx_ndarray *array) { return variable_of(array) && variable_of(array)->is_fresh; }

void mx_tape_set_grad_fresh(mx_ndarray *array, bool is_fresh) {
    if (variable_of(array)) mx_variable_set_fresh(array->history, is_fresh);
}

void mx_tape_offer_grad_to(mx_ndarray *array, mx_ndarray *reducer, int64_t position) {
    mx_tape_node *node = variable_of(array);
    if (!node) return;
    mx_ndarray *former = node->reducer;
    node->reducer = mx_ndarray_retain(reducer);
    node->reducer_position = position;
    mx_ndarray_release(former);
}

bool mx_tape_holds(const mx_ndarray *array) { return array->history && !mx_tape_node_of(array)->is_freed; }

bool mx_tape_needs_grad(const mx_ndarray *array) { return array->history && mx_tape_node_of(array)->carries_grad; }
