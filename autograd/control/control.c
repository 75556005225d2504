/* Making a node's descriptor from the attributes and subgraphs that a file, or the Lua library, gives. */
#include "autograd/control/control.h"

#include <stdlib.h>
#include <string.h>

#include "autograd/control/body.h"

static mx_status refuse_bare(const mx_shapes *s) {
    return mx_fail(MX_ERR_UNSUPPORTED, "it needs subgraphs: call contrib.%s", s->op->name + 1);
}

/* They are lists of any length, which mx_control_create reads from their text. */
#define TEXT(field, words) \
    { .name = #field, .kind = MX_ATTR_IGNORED, .preset = "None", .doc = (words) }
#define COUNTS TEXT(num_args, "The number of subgraphs and inputs."), TEXT(num_outputs, "The number of outputs.")
#define STACKED TEXT(num_out_data, "How many of the outputs are stacked. The rest are the last states.")
#define KIND(...)                                                                                           \
    .family = "control", .schema = (const mx_attr[]){COUNTS, __VA_ARGS__, {0}}, .num_inputs = mx_any_count, \
    .infer_shape = refuse_bare, .grad = mx_zero_grad

MX_OP(foreach) = {
    .name = "_foreach",
    .doc = "Runs a subgraph on each row of its data, and carries states along. contrib.foreach makes one.",
    KIND(STACKED, TEXT(in_state_locs, "Which input of the subgraph each state is."),
         TEXT(in_data_locs, "Likewise for the data."), TEXT(remain_locs, "Likewise for the other inputs.")),
};

MX_OP(while_loop) = {
    .name = "_while_loop",
    .doc = "Runs a subgraph for as long as another gives true. contrib.while_loop makes one.",
    KIND(STACKED, TEXT(max_iterations, "The most steps, and the length of the stacked outputs."),
         TEXT(cond_input_locs, "Which of the node's inputs the predicate takes."),
         TEXT(func_input_locs, "Likewise for the body."),
         TEXT(func_var_locs, "Which input of the body each state is.")),
};

MX_OP(cond) = {
    .name = "_cond",
    .doc = "Runs one of two subgraphs, as a third decides. contrib.cond makes one.",
    KIND(TEXT(cond_input_locs, "Which of the node's inputs the predicate takes."),
         TEXT(then_input_locs, "Likewise for the first branch."), TEXT(else_input_locs, "Likewise for the second.")),
};

int mx_count_subgraphs(const mx_op *kind) {
    return kind == &mx_op_foreach ? 1 : kind == &mx_op_while_loop ? 2 : kind == &mx_op_cond ? 3 : 0;
}

static const char *text_of(const mx_control *c, const char *name) {
    for (const char *const *pair = c->dynamic.attributes; *pair; pair += 2)
        if (strcmp(*pair, name) == 0) return pair[1];
    return NULL;
}

static mx_status read_count(const mx_control *c, const char *name, int64_t *count) {
    const char *text = text_of(c, name);
    if (!text) return mx_fail(MX_ERR_ARGUMENT, "attribute '%s' is required", name);
    return mx_attr_set_text(&(mx_attr){.name = name, .kind = MX_ATTR_INT, .bound = MX_NON_NEGATIVE}, count, text);
}

typedef struct list {
    int *at, count;
} list;

/* Such as "[0, 2]", of positions below `limit`. With `expected` of 0 or more, there must be that many. */
static mx_status read_list(mx_control *c, const char *name, int limit, int expected, list *out) {
    static const char between[] = "[](), \tL";
    const char *whole = text_of(c, name);
    if (!whole) return mx_fail(MX_ERR_ARGUMENT, "attribute '%s' is required", name);
    *out = (list){MX_SCRATCH(&c->memory, int, strlen(whole) / 2 + 1), 0};
    if (!out->at) return MX_ERR_MEMORY;
    for (const char *text = whole + strspn(whole, between); *text;) {
        char *end;
        const long long position = strtoll(text, &end, 10);
        if (end == text || position < 0 || position >= limit || (*end && !strchr(between, *end)))
            return mx_fail(MX_ERR_ARGUMENT, "attribute '%s' expects a list of positions below %d, got '%.80s'", name,
                           limit, whole);
        out->at[out->count++] = (int)position;
        text = end + strspn(end, between);
    }
    if (expected < 0 || out->count == expected) return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT, "attribute '%s' expects %d positions, got %d", name, expected, out->count);
}

/* The node's inputs are the data, the states and the rest, and the lists say where each goes. */
static mx_status connect_foreach(mx_control *c) {
    static const char *const names[] = {"in_data_locs", "in_state_locs", "remain_locs"};
    mx_subgraph *body = &c->parts[0];
    const int num_variables = body->graph->num_variables;
    body->sources = MX_SCRATCH(&c->memory, int, num_variables);
    c->states = MX_SCRATCH(&c->memory, int, c->num_states);
    bool *is_given = MX_SCRATCH(&c->memory, bool, num_variables);
    if (c->memory.has_failed) return MX_ERR_MEMORY;
    int next = 0;
    for (int which = 0; which < MX_COUNT(names); which++) {
        list positions;
        MX_TRY(read_list(c, names[which], num_variables, which == 1 ? c->num_states : -1, &positions));
        if (which == 0) c->num_data = positions.count;
        for (int i = 0; i < positions.count; i++) {
            if (is_given[positions.at[i]])
                return mx_fail(MX_ERR_ARGUMENT, "input %d of the subgraph is given twice", positions.at[i]);
            is_given[positions.at[i]] = true;
            body->sources[positions.at[i]] = next++;
        }
    }
    for (int i = 0; i < c->num_states; i++) c->states[i] = c->num_data + i;
    if (c->num_data && next == num_variables && next == c->num_in) return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT, "expected data, and an input for each of the subgraph's %d, got %d placed of %d",
                   num_variables, next, c->num_in);
}

static mx_status connect_parts(mx_control *c, const char *const *names) {
    for (int i = 0; i < c->num_parts; i++) {
        list sources;
        MX_TRY(read_list(c, names[i], c->num_in, c->parts[i].graph->num_variables, &sources));
        c->parts[i].sources = sources.at;
    }
    return MX_OK;
}

static mx_status connect_while_loop(mx_control *c) {
    const mx_subgraph *body = mx_control_body(c);
    list states;
    MX_TRY(read_count(c, "max_iterations", &c->max_iterations));
    MX_TRY(connect_parts(c, (const char *[MX_MAX_SUBGRAPHS]){"cond_input_locs", "func_input_locs"}));
    MX_TRY(read_list(c, "func_var_locs", body->graph->num_variables, c->num_states, &states));
    bool *is_state = MX_SCRATCH(&c->memory, bool, c->num_in);
    if (!is_state) return MX_ERR_MEMORY;
    c->states = states.at;
    for (int i = 0; i < c->num_states; i++) {
        c->states[i] = body->sources[states.at[i]];
        if (is_state[c->states[i]]) return mx_fail(MX_ERR_ARGUMENT, "input %d is two of the states", c->states[i]);
        is_state[c->states[i]] = true;
    }
    return MX_OK;
}

static mx_status connect(mx_control *c) {
    const mx_op *kind = c->dynamic.kind;
    int64_t num_out, num_stacked = 0;
    MX_TRY(read_count(c, "num_outputs", &num_out));
    for (int i = 0; i < c->num_parts; i++) {
        const int64_t expected = i == 0 && kind != &mx_op_foreach ? 1 : num_out;
        if (c->parts[i].graph->num_heads != expected)
            return mx_fail(MX_ERR_ARGUMENT, "expected subgraph %d to have %" PRId64 " outputs, got %d", i, expected,
                           c->parts[i].graph->num_heads);
    }
    c->num_out = (int)num_out;
    if (kind == &mx_op_cond)
        return connect_parts(c, (const char *[]){"cond_input_locs", "then_input_locs", "else_input_locs"});
    MX_TRY(read_count(c, "num_out_data", &num_stacked));
    if (num_stacked > num_out) return mx_fail(MX_ERR_ARGUMENT, "expected 'num_out_data' of at most %d", c->num_out);
    c->num_stacked = (int)num_stacked;
    c->num_states = c->num_out - c->num_stacked;
    return kind == &mx_op_foreach ? connect_foreach(c) : connect_while_loop(c);
}

/* What the subgraphs write to is an auxiliary state of the node. */
static mx_status survey_part(mx_control *c, int which) {
    const mx_subgraph *part = &c->parts[which];
    const mx_graph *graph = part->graph;
    for (int n = 0; n < graph->num_nodes; n++) {
        const mx_node *node = &graph->nodes[n];
        const mx_control *inner = mx_control_of(node->op);
        if (inner && inner->depth >= c->depth) c->depth = inner->depth + 1;
        c->has_open_shapes |= node->op && node->op->measure;
        c->num_draws[which] += node->op && mx_op_draws(node->op, node->attrs);
        for (int i = 0; i < node->num_in; i++) {
            const mx_node *source = &graph->nodes[mx_graph_input(graph, n, i).node];
            if (source->op || !mx_node_mutates(node, i)) continue;
            c->is_mutated[part->sources[source->position]] = true;
            if (!(node->op->flags & MX_OP_MUTATES_IN_TRAINING)) c->op.flags &= ~(unsigned)MX_OP_MUTATES_IN_TRAINING;
        }
    }
    if (c->depth <= MX_MAX_SUBGRAPH_DEPTH) return MX_OK;
    return mx_fail(MX_ERR_ARGUMENT, "subgraphs nest at most %d deep", MX_MAX_SUBGRAPH_DEPTH);
}

static mx_status survey(mx_control *c) {
    if (!(c->is_mutated = MX_SCRATCH(&c->memory, bool, c->num_in))) return MX_ERR_MEMORY;
    for (int i = 0; i < c->num_parts; i++) MX_TRY(survey_part(c, i));
    for (int i = 0; i < c->num_data + c->num_states; i++)
        if (c->is_mutated[i < c->num_data ? i : c->states[i - c->num_data]])
            return mx_fail(MX_ERR_ARGUMENT, "the body may not write to the loop's data or states");
    return MX_OK;
}

bool mx_control_sums(const mx_control *c, int input) {
    for (int i = 0; i < c->num_states; i++)
        if (c->states[i] == input) return false;
    return c->dynamic.kind != &mx_op_cond && input >= c->num_data;
}

static const mx_control *control_in(const void *attrs) { return (const mx_control *)mx_dynamic_of(attrs); }

static int count_inputs(const void *attrs) { return control_in(attrs)->num_in; }
static int count_outputs(const void *attrs) { return control_in(attrs)->num_out + 1; }
static int count_visible(const void *attrs) { return control_in(attrs)->num_out; }

static bool mutates_input(const void *attrs, int position) {
    return position < count_inputs(attrs) && control_in(attrs)->is_mutated[position];
}

static void control_grad(mx_builder *b, const mx_grad *g, mx_value *dx) {
    const mx_control *c = control_in(g->attrs);
    mx_derivative_attrs loop = {.op = &c->op, .derivative = &c->derivative, .num_in = c->num_in, .num_out = c->num_out};
    memcpy(loop.forward, g->attrs, c->op.attrs_size);
    mx_b_derivative(b, &loop, g->out[c->num_out], g->in, g->dy, dx);
}

static void destroy(mx_dynamic *dynamic) {
    mx_control *c = (mx_control *)dynamic;
    mx_control_free_bodies(c);
    pthread_mutex_destroy(&c->lock);
    for (int i = 0; i < MX_MAX_SUBGRAPHS; i++) mx_graph_free(c->parts[i].graph);
    mx_scratch_free(&c->memory);
    mx_free(c);
}

static mx_status build(mx_control *c, const char *const *attributes, const mx_graph *const *graphs) {
    static const char *const one_output[] = {"output", "memo"};
    const mx_op *kind = c->dynamic.kind;
    c->op = (mx_op){.name = kind->name,
                    .family = kind->family,
                    .doc = kind->doc,
                    .flags = MX_OP_RANDOM | MX_OP_MUTATES_IN_TRAINING,
                    .attrs_size = sizeof(mx_dynamic *),
                    .num_inputs = count_inputs,
                    .num_outputs = count_outputs,
                    .num_visible = count_visible,
                    .mutates_input = mutates_input,
                    .infer_shape = mx_control_shape,
                    .infer_dtype = mx_control_dtype,
                    .autocast = MX_AUTOCAST_FLOAT32,
                    .dtypes = MX_ALL_DTYPES,
                    .cpu = mx_control_kernel,
                    .gpu = mx_control_kernel,
                    .decompose = mx_control_unroll,
                    .grad = control_grad,
                    .dynamic = &c->dynamic};
    c->derivative = mx_op_derivative;
    c->derivative.name = mx_scratch_text(&c->memory, "_derivative%s", kind->name);
    c->derivative.cpu = c->derivative.gpu = mx_control_derivative_kernel;
    c->derivative.dynamic = &c->dynamic;
    c->dynamic.attributes = mx_scratch_texts(&c->memory, attributes);
    if (c->memory.has_failed) return MX_ERR_MEMORY;
    for (; *attributes; attributes += 2) MX_TRY(mx_op_find_attr(kind, *attributes, &(const mx_attr *){NULL}));
    for (int i = 0; i < c->num_parts; i++) MX_TRY(mx_subgraph_normalize(graphs[i], &c->parts[i].graph));
    MX_TRY(connect(c));
    if (c->num_out == 1) c->dynamic.outputs = one_output;
    return survey(c);
}

mx_status mx_control_create(const mx_op *kind, const char *const *attributes, const mx_graph *const *graphs,
                            int num_graphs, int num_in, const mx_op **out) {
    if (num_graphs != mx_count_subgraphs(kind))
        return mx_fail(MX_ERR_ARGUMENT, "expected %d subgraphs, got %d", mx_count_subgraphs(kind), num_graphs);
    mx_control *c = mx_alloc(sizeof *c);
    if (!c) return MX_ERR_MEMORY;
    *c = (mx_control){.dynamic = {1, destroy, &c->op, .kind = kind},
                      .num_parts = num_graphs,
                      .depth = 1,
                      .num_in = num_in,
                      .lock = PTHREAD_MUTEX_INITIALIZER};
    const mx_status status = build(c, attributes, graphs);
    if (status == MX_OK)
        *out = &c->op;
    else
        destroy(&c->dynamic);
    return status;
}
