#include "autograd/trace/tape_model.h"

#include "autograd/graph/rewrite.h"
#include "autograd/passes/passes.h"
#include "autograd/trace/values.h"
#include "ops/core/dynamic.h"
#include "ops/elementwise/elementwise.h"

enum { NONE = -1 };

/* An array as the tape knew it. */
typedef struct operand {
    int node, output; /* Its history, as a position in the order. */
    mx_entry value;   /* Its elements in the traced graph, if they were saved. */
    int array;        /* Their place among the arrays of the program, once there is one. */
} operand;

typedef struct model_node {
    mx_tape_node *call; /* Without values or histories. NULL for a marked array. */
    operand *operands;
    int source; /* Of a marked array: which input of the plan's node it is, if any. */
} model_node;

struct mx_tape_model {
    mx_graph *graph; /* Until the program is made. */
    mx_program *program;
    model_node *nodes;
    operand *results;
    int num_nodes;
    const mx_op *obstacle; /* Retained: the name of a node whose gradient is code that only worked on stand-ins. */
    mx_scratch memory;
};

static mx_tape_node *bare_copy(const mx_tape_node *node) {
    mx_tape_node *copy = mx_tape_node_new(node->op, node->attrs, node->num_in, node->num_out);
    if (!copy) return NULL;
    copy->is_train = node->is_train;
    copy->carries_grad = node->carries_grad;
    for (int i = 0; i < node->num_in + node->num_out; i++) {
        const mx_ndarray *array = &node->saved[i].array;
        copy->saved[i].array =
            (mx_ndarray){.references = 1, .dtype = array->dtype, .ctx = array->ctx, .shape = array->shape};
    }
    return copy;
}

static operand operand_of(const mx_tape_order *order, const mx_ndarray *array) {
    return (operand){(int)mx_tape_order_find(order, mx_tape_node_of(array)), array->history_output, MX_NO_ENTRY, NONE};
}

static mx_status describe_node(mx_tape_model *m, mx_trace *trace, const mx_tape_order *order, int position) {
    mx_tape_node *node = order->nodes[position];
    model_node *described = &m->nodes[position];
    described->source = NONE;
    if (!node->op) return MX_OK;
    if (node->function && !m->obstacle) m->obstacle = mx_op_retain(node->op);
    described->operands = MX_SCRATCH(&m->memory, operand, node->num_in + node->num_out);
    if (!described->operands || !(described->call = bare_copy(node))) return MX_ERR_MEMORY;
    for (int i = 0; i < node->num_in + node->num_out; i++) {
        mx_saved *saved = &node->saved[i];
        const bool is_state = i < node->num_in && mx_op_mutates(node->op, node->attrs, i);
        described->operands[i] = operand_of(order, &saved->array);
        if (saved->array.storage && (is_state || mx_array_is_as_stamped(&saved->array, saved->version)))
            MX_TRY(mx_trace_read(trace, &saved->array, &described->operands[i].value));
    }
    return MX_OK;
}

mx_status mx_tape_model_create(mx_trace *trace, const mx_traced_tape *tape, mx_tape_model **out) {
    mx_tape_model *m = *out = mx_alloc_zeroed(1, sizeof *m);
    if (!m) return MX_ERR_MEMORY;
    m->nodes = MX_SCRATCH(&m->memory, model_node, tape->order->count);
    m->results = MX_SCRATCH(&m->memory, operand, tape->num_results);
    if (m->memory.has_failed) return MX_ERR_MEMORY;
    m->num_nodes = (int)tape->order->count;
    for (int n = 0; n < m->num_nodes; n++) MX_TRY(describe_node(m, trace, tape->order, n));
    for (int i = 0; i < tape->num_sources; i++)
        m->nodes[operand_of(tape->order, tape->sources[i]).node].source = tape->source_numbers[i];
    for (int i = 0; i < tape->num_results; i++) m->results[i] = operand_of(tape->order, tape->results[i]);
    return mx_graph_copy(trace->graph, &m->graph);
}

void mx_tape_model_free(mx_tape_model *m) {
    if (!m) return;
    for (int n = 0; n < m->num_nodes; n++) mx_history_release((mx_history *)m->nodes[n].call);
    mx_op_release(m->obstacle);
    mx_graph_free(m->graph);
    mx_program_free(m->program);
    mx_scratch_free(&m->memory);
    mx_free(m);
}

/* Makes a head of each saved value that is not a variable, and notes the nodes that those need. */
static mx_status choose_heads(mx_tape_model *m, mx_graph *graph, int *heads, bool *is_needed) {
    graph->num_heads = 0;
    for (const model_node *node = m->nodes; node < m->nodes + m->num_nodes; node++) {
        for (int i = 0; node->call && i < node->call->num_in + node->call->num_out; i++) {
            operand *saved = &node->operands[i];
            if (saved->value.node == MX_NO_NODE) continue;
            const mx_node *maker = &graph->nodes[saved->value.node];
            int *head = &heads[mx_graph_value(graph, saved->value)];
            if (maker->op && !*head) {
                MX_TRY(mx_graph_add_head(graph, (mx_head){saved->value, MX_REQ_WRITE, 0, true}));
                *head = graph->num_heads;
            }
            saved->array = maker->op ? graph->num_variables + *head - 1 : maker->position;
            is_needed[saved->value.node] = true;
        }
    }
    for (int n = graph->num_nodes - 1; n >= 0; n--)
        for (int i = 0; is_needed[n] && i < graph->nodes[n].num_in; i++)
            is_needed[mx_graph_input(graph, n, i).node] = true;
    return MX_OK;
}

/* The whole forward phase stays, so that its draws keep their numbers. Of the rest, only views of its values do. */
static mx_status keep_forward(mx_rewriter *r, int node, void *is_needed) {
    r->to->traits.phase = 0;
    return r->from->nodes[node].traits.phase == 0 || ((const bool *)is_needed)[node] ? mx_rewrite_keep(r, node) : MX_OK;
}

static mx_status make_program(mx_tape_model *m) {
    mx_scratch scratch = {0};
    int *heads = MX_SCRATCH(&scratch, int, m->graph->num_values);
    bool *is_needed = MX_SCRATCH(&scratch, bool, m->graph->num_nodes);
    mx_graph *graph = NULL;
    mx_status status = scratch.has_failed ? MX_ERR_MEMORY : mx_graph_copy(m->graph, &graph);
    if (status == MX_OK) status = choose_heads(m, graph, heads, is_needed);
    if (status == MX_OK) status = mx_graph_rewrite(&graph, keep_forward, is_needed);
    if (status == MX_OK)
        status = mx_program_create(graph, &(mx_program_options){.skipped_passes = MX_EVERY}, &m->program);
    mx_graph_free(graph);
    mx_scratch_free(&scratch);
    MX_TRY(status);
    mx_graph_free(m->graph);
    m->graph = NULL;
    return MX_OK;
}

/* A kernel's state must outlive the frame, as the array that stands for it will. */
static mx_status hand_states_over(const mx_frame *frame) {
    const mx_program *program = frame->program;
    for (int s = 0; s < program->num_steps; s++) {
        const mx_node *node = &program->graph->nodes[program->steps[s].node];
        const mx_home *home = &program->plan.values[node->first_value + node->num_out - 1];
        mx_state *state = frame->states[s];
        if (!state || home->kind != MX_IN_ARRAY) continue;
        frame->states[s] = NULL;
        MX_TRY(mx_state_attach(state, frame->arrays[home->index]));
    }
    return MX_OK;
}

/* Repeats the run that `original` made. */
static mx_status compute_saved(mx_frame *frame, const mx_frame *original) {
    const mx_program *program = frame->program;
    for (int i = 0; i < program->graph->num_variables; i++) MX_TRY(mx_frame_bind(frame, i, original->arrays[i]));
    for (int i = program->graph->num_variables; i < program->num_arrays; i++)
        MX_TRY(mx_program_new_array(program, i, &frame->arrays[i]));
    for (int i = 0; i < program->num_draws && i < original->program->num_draws; i++)
        frame->draws[i] = original->draws[i];
    MX_TRY(mx_frame_run(frame, &(mx_run){.steps = mx_program_phase(program, 0), .is_repeat = true}));
    return hand_states_over(frame);
}

/* The tape as it is built anew. */
typedef struct rebuilt {
    const mx_tape_model *model;
    const mx_tape_node *outer;
    mx_tape_node **nodes; /* Owned. A source becomes a copy whose input is left loose, so that walks end there. */
    mx_ndarray **heads, **head_grads, **variables, **grads;
} rebuilt;

static mx_status rebuild_source(const rebuilt *r, int n) {
    const mx_ndarray *source = &r->outer->saved[r->model->nodes[n].source].array;
    mx_tape_node *node = r->nodes[n] = mx_tape_node_new(&mx_op_copy, NULL, 1, 1);
    if (!node) return MX_ERR_MEMORY;
    node->carries_grad = true;
    node->saved[0].array = node->saved[1].array =
        (mx_ndarray){.references = 1, .dtype = source->dtype, .ctx = source->ctx, .shape = source->shape};
    node->saved[1].array.history = &node->history;
    return MX_OK;
}

static mx_status rebuild_call(const rebuilt *r, int n, const mx_frame *frame) {
    const model_node *described = &r->model->nodes[n];
    mx_tape_node *node = r->nodes[n] = bare_copy(described->call);
    if (!node) return MX_ERR_MEMORY;
    for (int i = 0; i < node->num_in + node->num_out; i++) {
        const operand *known = &described->operands[i];
        mx_saved *saved = &node->saved[i];
        mx_history *history = known->node == NONE ? NULL : (mx_history *)r->nodes[known->node];
        saved->array.history = i < node->num_in ? mx_history_retain(history) : history;
        saved->array.history_output = known->output;
        const mx_ndarray *array = known->array == NONE ? NULL : frame->arrays[known->array];
        if (!array) continue;
        saved->array.storage = mx_storage_retain(array->storage);
        saved->array.offset = array->offset;
        saved->version = mx_array_stamp(&saved->array);
    }
    return MX_OK;
}

static mx_status rebuild(const rebuilt *r, const mx_frame *original) {
    const mx_tape_model *m = r->model;
    mx_frame *frame;
    MX_TRY(mx_frame_create(m->program, NULL, &frame));
    mx_status status = compute_saved(frame, original);
    for (int n = 0; n < m->num_nodes && status == MX_OK; n++) {
        if (m->nodes[n].call) status = rebuild_call(r, n, frame);
        if (m->nodes[n].source != NONE) status = rebuild_source(r, n);
    }
    mx_frame_free(frame);
    return status;
}

/* Only the sources behind the results that have a gradient are asked for. */
static mx_status go_back(const rebuilt *r, mx_ndarray **dy, mx_ndarray **dx, mx_tape_order *behind) {
    const mx_tape_model *m = r->model;
    mx_backward request = {.heads = r->heads,
                           .head_grads = r->head_grads,
                           .variables = r->variables,
                           .grads = r->grads,
                           .retain_graph = true,
                           .create_graph = true};
    for (int i = 0; i < r->outer->num_out; i++) {
        mx_tape_node *maker = m->results[i].node == NONE ? NULL : r->nodes[m->results[i].node];
        if (!dy[i] || !maker) continue;
        r->heads[request.num_heads] = &maker->saved[maker->num_in + m->results[i].output].array;
        r->head_grads[request.num_heads++] = dy[i];
    }
    MX_TRY(mx_tape_order_build(behind, r->heads, request.num_heads));
    for (int n = 0; n < m->num_nodes; n++)
        if (m->nodes[n].source != NONE && mx_tape_order_find(behind, r->nodes[n]) >= 0)
            r->variables[request.num_variables++] = &r->nodes[n]->saved[1].array;
    if (request.num_variables) MX_TRY(mx_tape_backward(&request));
    for (int n = 0, found = 0; n < m->num_nodes; n++) {
        const int source = m->nodes[n].source;
        if (source == NONE) continue;
        if (mx_tape_order_find(behind, r->nodes[n]) >= 0) dx[source] = r->grads[found++];
        mx_tape_link_input(r->nodes[n], 0, &r->outer->saved[source].array, false);
    }
    return MX_OK;
}

mx_status mx_tape_model_backward(mx_tape_model *m, const mx_frame *frame, const mx_tape_node *node, mx_ndarray **dy,
                                 mx_ndarray **dx) {
    if (m->obstacle)
        return mx_fail(MX_ERR_UNSUPPORTED, "create_graph cannot go through %s there; run the block eagerly",
                       m->obstacle->name);
    if (!m->program) MX_TRY(make_program(m));
    mx_scratch scratch = {0};
    const rebuilt r = {m,
                       node,
                       MX_SCRATCH(&scratch, mx_tape_node *, m->num_nodes),
                       MX_SCRATCH(&scratch, mx_ndarray *, node->num_out),
                       MX_SCRATCH(&scratch, mx_ndarray *, node->num_out),
                       MX_SCRATCH(&scratch, mx_ndarray *, node->num_in),
                       MX_SCRATCH(&scratch, mx_ndarray *, node->num_in)};
    mx_tape_order behind = {0};
    mx_status status = scratch.has_failed ? MX_ERR_MEMORY : rebuild(&r, frame);
    if (status == MX_OK) status = go_back(&r, dy, dx, &behind);
    mx_tape_order_free(&behind);
    for (int n = 0; r.nodes && n < m->num_nodes; n++) mx_history_release((mx_history *)r.nodes[n]);
    mx_scratch_free(&scratch);
    return status;
}
