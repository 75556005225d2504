#include "autograd/control/body.h"

#include <string.h>

#include "autograd/executor/program.h"
#include "autograd/graph/eager.h"
#include "autograd/graph/rewrite.h"
#include "autograd/passes/gradient.h"
#include "autograd/passes/passes.h"
#include "ndarray/base/watch.h"
#include "ops/core/like.h"
#include "ops/elementwise/elementwise.h"
#include "ops/index/gradient_sum.h"

enum { MOST_IDLE = 16 };

struct mx_body {
    mx_control *owner;
    int part;
    mx_context ctx;
    mx_graph *graph; /* Only where there is no program. */
    mx_program *program;
    mx_frame *frame;      /* While it is open, so that an idle body holds no array bytes. */
    struct mx_body *next; /* Among the idle ones, latest first. */
    size_t num_flags;
    bool flags[];
};

static mx_status add_variable(mx_graph *graph, const char *name, mx_shape shape, mx_dtype dtype, mx_entry *variable) {
    MX_TRY(mx_graph_apply(graph, NULL, NULL, name, NULL, 0, variable));
    *mx_graph_type(graph, *variable) = (mx_value_type){shape, dtype, MX_PLAIN};
    return MX_OK;
}

static mx_status add_forward(const mx_body *body, const mx_tensor *in, mx_graph **graph, mx_scratch *scratch) {
    const mx_subgraph *part = &body->owner->parts[body->part];
    mx_entry *inputs = MX_SCRATCH(scratch, mx_entry, part->graph->num_variables);
    mx_entry *outputs = MX_SCRATCH(scratch, mx_entry, part->graph->num_heads);
    if (scratch->has_failed) return MX_ERR_MEMORY;
    for (int i = 0; i < body->owner->num_in; i++)
        MX_TRY(add_variable(*graph, "input", in[i].shape, in[i].dtype, &(mx_entry){0}));
    for (int i = 0; i < part->graph->num_variables; i++)
        inputs[i] = (mx_entry){(*graph)->variables[part->sources[i]], 0};
    MX_TRY(mx_graph_inline(*graph, part->graph, inputs, outputs));
    for (int i = 0; i < part->graph->num_heads; i++)
        MX_TRY(mx_graph_add_head(*graph, (mx_head){.entry = outputs[i], .req = MX_REQ_WRITE}));
    if (!body->owner->has_open_shapes) return mx_complete(graph, &(mx_completion){.ctx = body->ctx});
    MX_TRY(mx_order_mutation(graph));
    MX_TRY(mx_infer_shapes(*graph));
    for (int i = 0; i < (*graph)->num_heads; i++)
        if (!mx_shape_is_known(&mx_graph_type(*graph, (*graph)->heads[i].entry)->shape))
            return mx_require_shapes(*graph);
    return mx_infer_types(*graph, true);
}

/* The inputs' gradients take the place of the heads. */
static mx_status add_gradient(const mx_body *body, mx_graph **whole, mx_scratch *scratch) {
    mx_graph *graph = *whole;
    const int num_in = body->owner->num_in;
    const bool *is_wanted = body->flags, *has_dy = is_wanted + num_in;
    mx_entry *ys = MX_SCRATCH(scratch, mx_entry, 2 * graph->num_heads), *dys = ys + graph->num_heads;
    mx_entry *xs = MX_SCRATCH(scratch, mx_entry, 3 * num_in), *sums = xs + num_in, *dxs = sums + num_in;
    if (scratch->has_failed) return MX_ERR_MEMORY;
    int num_ys = 0, num_xs = 0;
    for (int i = 0; i < graph->num_heads; i++) {
        const mx_value_type type = *mx_graph_type(graph, graph->heads[i].entry);
        ys[num_ys] = graph->heads[i].entry;
        MX_TRY(add_variable(graph, "output_grad", type.shape, type.dtype, &dys[num_ys]));
        num_ys += has_dy[i];
    }
    for (int i = 0; i < num_in; i++) {
        xs[num_xs] = (mx_entry){graph->variables[i], 0};
        const mx_value_type type = *mx_graph_type(graph, xs[num_xs]);
        MX_TRY(add_variable(graph, "sum", type.shape, mx_widened(type.dtype), &sums[num_xs]));
        if (!mx_control_sums(body->owner, i)) sums[num_xs] = MX_NO_ENTRY;
        num_xs += is_wanted[i];
    }
    const mx_gradient_request request = {ys, dys, xs, num_ys, num_xs, dxs, sums};
    MX_TRY(mx_append_gradient(graph, &request, &(mx_gradient_options){0}));
    graph->num_heads = 0;
    for (int i = 0; i < num_in; i++) {
        const mx_entry dx = is_wanted[i] ? *dxs++ : (mx_entry){graph->variables[i], 0};
        const mx_op *maker = graph->nodes[dx.node].op;
        const bool is_reached = maker && maker != &mx_op_zeros_like;
        MX_TRY(mx_graph_add_head(graph, (mx_head){.entry = dx, .req = is_reached ? MX_REQ_WRITE : MX_REQ_NULL}));
    }
    return mx_complete(whole, &(mx_completion){.ctx = body->ctx});
}

/* Values inside a body may be sparse, but its operands are dense. */
static mx_status make_heads_dense(mx_graph *graph, mx_context ctx) {
    for (int i = 0; i < graph->num_heads; i++) {
        if (!mx_is_sparse(mx_graph_type(graph, graph->heads[i].entry)->layout)) continue;
        MX_TRY(mx_graph_copy_head(graph, i, &mx_op_copy, ctx));
        mx_graph_type(graph, graph->heads[i].entry)->layout = MX_PLAIN;
    }
    return MX_OK;
}

static mx_status compile(mx_body *body, const mx_tensor *in) {
    mx_graph *graph;
    MX_TRY(mx_graph_create(&graph));
    mx_scratch scratch = {0};
    mx_status status = add_forward(body, in, &graph, &scratch);
    if (status == MX_OK && body->num_flags) status = add_gradient(body, &graph, &scratch);
    mx_scratch_free(&scratch);
    if (body->owner->has_open_shapes) {
        body->graph = graph;
        return status;
    }
    if (status == MX_OK) status = make_heads_dense(graph, body->ctx);
    if (status == MX_OK) status = mx_program_create(graph, &(mx_program_options){0}, &body->program);
    mx_graph_free(graph);
    return status;
}

mx_tensor mx_body_type(const mx_body *body, int operand) {
    const mx_graph *graph = body->program ? body->program->graph : body->graph;
    const int head = operand - graph->num_variables;
    const mx_value_type *type =
        mx_graph_type(graph, head < 0 ? (mx_entry){graph->variables[operand], 0} : graph->heads[head].entry);
    return (mx_tensor){NULL, type->shape, type->dtype, MX_PLAIN};
}

bool mx_body_reaches(const mx_body *body, int input) { return body->program->graph->heads[input].req != MX_REQ_NULL; }

static bool suits(const mx_body *body, const mx_body *asked, const mx_tensor *in, const bool *flags) {
    if (body->part != asked->part || !mx_context_equal(body->ctx, asked->ctx) || body->num_flags != asked->num_flags ||
        (flags && memcmp(body->flags, flags, body->num_flags) != 0))
        return false;
    for (int i = 0; i < body->owner->num_in; i++) {
        const mx_tensor type = mx_body_type(body, i);
        if (type.dtype != in[i].dtype || !mx_shape_equal(&type.shape, &in[i].shape)) return false;
    }
    return true;
}

static mx_body *take_idle(const mx_body *asked, const mx_tensor *in, const bool *flags) {
    mx_control *c = asked->owner;
    pthread_mutex_lock(&c->lock);
    mx_body **link = &c->idle_bodies;
    while (*link && !suits(*link, asked, in, flags)) link = &(*link)->next;
    mx_body *body = *link;
    if (body) *link = body->next;
    pthread_mutex_unlock(&c->lock);
    return body;
}

static void free_list(mx_body *body) {
    for (mx_body *next; body; body = next) {
        next = body->next;
        mx_program_free(body->program);
        mx_graph_free(body->graph);
        mx_free(body);
    }
}

void mx_control_free_bodies(mx_control *c) { free_list(c->idle_bodies); }

mx_status mx_body_open(const mx_control *c, int part, mx_context ctx, const mx_tensor *in, const bool *flags,
                       mx_body **out) {
    const mx_body asked = {(mx_control *)c, part, ctx, .num_flags = flags ? (size_t)(c->num_in + c->num_out) : 0};
    mx_body *body = take_idle(&asked, in, flags);
    mx_status status = MX_OK;
    if (!body) {
        if (!(body = mx_alloc(sizeof *body + asked.num_flags))) return MX_ERR_MEMORY;
        *body = asked;
        if (flags) memcpy(body->flags, flags, asked.num_flags);
        status = compile(body, in);
    }
    body->next = NULL;
    if (status == MX_OK && body->program) status = mx_frame_create(body->program, NULL, &body->frame);
    if (status == MX_OK)
        *out = body;
    else
        free_list(body);
    return status;
}

void mx_body_close(mx_body *body) {
    if (!body) return;
    mx_control *c = body->owner;
    mx_frame_free(body->frame);
    pthread_mutex_lock(&c->lock);
    body->next = c->idle_bodies;
    c->idle_bodies = body;
    for (int count = 1; count < MOST_IDLE && body->next; count++) body = body->next;
    mx_body *surplus = body->next;
    body->next = NULL;
    pthread_mutex_unlock(&c->lock);
    free_list(surplus);
}

static mx_status array_over(const mx_body *body, int operand, void *data, mx_ndarray **array) {
    mx_tensor tensor = mx_body_type(body, operand);
    tensor.data = data;
    return mx_tensor_as_array(&tensor, body->ctx, array);
}

static mx_status bind(const mx_body *body, int operand, void *data) {
    const mx_ndarray *bound = body->frame->arrays[operand];
    if (!body->program->arrays[operand].is_used || (bound && mx_array_data(bound) == data)) return MX_OK;
    mx_ndarray *array;
    MX_TRY(array_over(body, operand, data, &array));
    const mx_status status = mx_frame_bind(body->frame, operand, array);
    mx_ndarray_release(array);
    return status;
}

static mx_status run_program(const mx_body *body, const mx_tensor *operands, bool is_train) {
    for (int i = 0; i < body->program->num_arrays; i++) MX_TRY(bind(body, i, operands[i].data));
    return mx_frame_run(body->frame, &(mx_run){.steps = mx_program_phase(body->program, 0), .is_train = is_train});
}

static mx_status invoke_in_mode(void *is_train, int node, mx_invocation *call) {
    call->is_train = *(bool *)is_train;
    return mx_op_invoke(call);
}

static mx_status run_eagerly(const mx_body *body, const mx_tensor *operands, bool is_train) {
    const int num_in = body->graph->num_variables, num_out = body->graph->num_heads;
    mx_ndarray **arrays = mx_alloc_zeroed((size_t)num_in + 2 * (size_t)num_out, sizeof(mx_ndarray *));
    if (!arrays) return MX_ERR_MEMORY;
    const mx_eager_run run = {arrays, arrays + num_in + num_out, body->ctx, invoke_in_mode, &is_train};
    mx_interceptor *interceptor = mx_intercept(NULL); /* A traced function may run an executor. */
    mx_status status = MX_OK;
    for (int i = 0; i < num_in + num_out && status == MX_OK; i++)
        status = array_over(body, i, operands[i].data, &arrays[i]);
    if (status == MX_OK) status = mx_graph_run_eagerly(body->graph, &run);
    for (int i = 0; i < num_out && status == MX_OK; i++)
        if (operands[num_in + i].data) status = mx_array_assign(arrays[num_in + i], run.heads[i]);
    mx_intercept(interceptor);
    for (int i = 0; i < num_in + 2 * num_out; i++) mx_ndarray_release(arrays[i]);
    mx_free(arrays);
    return status;
}

/* Every random node takes a draw, whether it runs or not, so a step's draws can be found by counting. A step of a loop
 * is its predicate and its body, and a cond is one step: its predicate and either branch. */
static uint64_t first_draw(const mx_body *body, int64_t step) {
    const int *num_draws = body->owner->num_draws;
    return (uint64_t)step * (uint64_t)(num_draws[0] + num_draws[1]) + (uint64_t)(body->part ? num_draws[0] : 0);
}

mx_status mx_body_run(mx_body *body, const mx_tensor *operands, bool is_train, int64_t seed, int64_t step) {
    MX_TRY(mx_check_interrupt());
    mx_stream stream = {{(uint64_t)seed, first_draw(body, step)}, true}, *outer = mx_stream_swap(&stream);
    const mx_status status = (body->program ? run_program : run_eagerly)(body, operands, is_train);
    mx_stream_swap(outer);
    return status;
}
