/* Making the descriptors of one use of a custom operator. */
#include "autograd/custom/instance.h"

#include <string.h>

#include "ops/core/recipe.h"

static mx_status refuse_bare(const mx_shapes *s) { return mx_fail(MX_ERR_ARGUMENT, "attribute 'op_type' is required"); }

MX_OP(custom) = {
    .name = "Custom",
    .family = "other",
    .doc = "Calls an operator that Lua or the host has registered. All other attributes are that operator's.",
    .schema = (const mx_attr[]){{.name = "op_type", .kind = MX_ATTR_IGNORED, .doc = "Its name."}, {0}},
    .num_inputs = mx_any_count,
    .infer_shape = refuse_bare,
    .grad = mx_zero_grad,
};

static int count_names(const char *const *names) {
    int count = 0;
    while (names && names[count]) count++;
    return count;
}

/* The inputs or the outputs, each of which are two lists. */
static mx_status check_names(const char *const *some, const char *const *others, const char **all) {
    const int num_some = count_names(some), count = num_some + count_names(others);
    for (int i = 0; i < count; i++) {
        all[i] = i < num_some ? some[i] : others[i - num_some];
        if (!*all[i] || strlen(all[i]) > MX_CUSTOM_MAX_NAME)
            return mx_fail(MX_ERR_ARGUMENT, "expected a name of 1 to %d bytes, got '%.80s'", MX_CUSTOM_MAX_NAME,
                           all[i]);
        for (int earlier = 0; earlier < i; earlier++)
            if (strcmp(all[earlier], all[i]) == 0) return mx_fail(MX_ERR_ARGUMENT, "two arrays are named '%s'", all[i]);
    }
    all[count] = NULL;
    return MX_OK;
}

typedef struct names {
    const char *inputs[MX_CUSTOM_MAX_ARRAYS + 1], *outputs[MX_CUSTOM_MAX_ARRAYS + 2];
} names;

static mx_status gather_names(const mx_custom_op *op, names *all) {
    const int count = count_names(op->arguments) + count_names(op->auxiliary_states) + count_names(op->outputs) +
                      count_names(op->hidden_outputs);
    if (count > MX_CUSTOM_MAX_ARRAYS || !count_names(op->outputs))
        return mx_fail(MX_ERR_ARGUMENT, "expected at least one output and at most %d arrays in all, got %d and %d",
                       MX_CUSTOM_MAX_ARRAYS, count_names(op->outputs), count);
    MX_TRY(check_names(op->arguments, op->auxiliary_states, all->inputs));
    return check_names(op->outputs, op->hidden_outputs, all->outputs);
}

mx_status mx_custom_check(const mx_custom_op *definition) { return gather_names(definition, &(names){0}); }

static int count_arguments(const void *attrs) { return mx_custom_in(attrs)->num_arguments; }
static int count_inputs(const void *attrs) { return mx_custom_in(attrs)->num_in; }
static int count_visible(const void *attrs) { return mx_custom_in(attrs)->num_visible; }
static int count_outputs(const void *attrs) { return mx_custom_in(attrs)->num_out + 1; }

static int count_backward_inputs(const void *attrs) {
    return count_inputs(attrs) + count_outputs(attrs) + count_visible(attrs);
}

static bool is_auxiliary(const void *attrs, int position) {
    return position >= count_arguments(attrs) && position < count_inputs(attrs);
}

static mx_status backward_shape(const mx_shapes *s) {
    const mx_custom *c = mx_custom_in(s->attrs);
    mx_shape *out = s->in + c->num_in;
    for (int i = 0; i < c->num_visible; i++) MX_TRY(mx_expect_input(s, c->num_in + c->num_out + 1 + i, out[i]));
    for (int i = 0; i < s->num_out; i++) MX_TRY(mx_expect_output(s, i, s->in[i]));
    return MX_OK;
}

static mx_status backward_dtype(const mx_types *t) {
    const mx_custom *c = mx_custom_in(t->attrs);
    for (int i = 0; i < c->num_visible; i++)
        MX_TRY(mx_expect_input_dtype(t, c->num_in + c->num_out + 1 + i, t->in[c->num_in + i]));
    for (int i = 0; i < t->num_out; i++) MX_TRY(mx_expect_output_dtype(t, i, t->in[i]));
    return MX_OK;
}

static void custom_grad(mx_builder *b, const mx_grad *g, mx_value *dx) {
    const mx_custom *c = mx_custom_in(g->attrs);
    const bool is_graph = c->gradient.graph != NULL;
    mx_value values[2 * MX_CUSTOM_MAX_ARRAYS + 1], heads[MX_CUSTOM_MAX_ARRAYS] = {0}, *next = values;
    for (int i = 0; i < g->num_in; i++) *next++ = g->in[i];
    for (int i = 0; i < g->num_out - is_graph; i++) *next++ = g->out[i];
    for (int i = 0; i < c->num_visible; i++) *next++ = g->dy[i];
    if (is_graph) {
        mx_b_inline(b, &c->gradient, values, heads);
        for (int i = 0; i < c->gradient.graph->num_heads; i++) dx[c->targets[i]] = heads[i];
    } else if (c->num_arguments) {
        const mx_value first = mx_b_apply(b, &c->backward, g->attrs, values, (int)(next - values));
        for (int i = 0; i < c->num_arguments; i++) dx[i] = mx_b_output(first, i);
    }
}

/* `count` bits of a descriptor's, as positions from `first` on. The last bit of a mask stands for many, and stays 0. */
static mx_mask shifted(uint32_t bits, int count, int first) {
    mx_mask mask = 0;
    for (int i = 0; i < count && first + i < 31; i++) mask |= (bits >> i & 1) << (first + i);
    return mask;
}

static void describe(mx_custom *c, const char *type) {
    const mx_custom_op *hooks = &c->hooks;
    const mx_op common = {.family = mx_op_custom.family,
                          .doc = mx_op_custom.doc,
                          .attrs_size = sizeof(mx_dynamic *),
                          .mutates_input = is_auxiliary,
                          .dtypes = MX_ALL_DTYPES,
                          .workspace = mx_custom_workspace,
                          .dynamic = &c->dynamic};
    mx_op *f = &c->forward, *b = &c->backward;
    *f = *b = common;
    f->name = mx_scratch_text(&c->memory, "Custom '%.200s'", type);
    f->flags = MX_OP_RANDOM | MX_OP_STATEFUL; /* Nothing is known of its code, so no pass may merge or cache it. */
    f->num_inputs = count_inputs;
    f->num_outputs = count_outputs;
    f->num_visible = count_visible;
    f->in_place = shifted(hooks->in_place, c->num_arguments, 0);
    f->infer_shape = mx_custom_shape;
    f->infer_dtype = mx_custom_dtype;
    f->cpu = mx_custom_forward;
    f->grad = hooks->backward || c->gradient.graph ? custom_grad : NULL;

    b->name = mx_scratch_text(&c->memory, "_backward_Custom '%.200s'", type);
    b->flags = MX_OP_INTERNAL;
    b->num_inputs = count_backward_inputs;
    b->num_outputs = count_arguments;
    b->shape_inputs = shifted(hooks->unread_in_data, c->num_arguments, 0) |
                      shifted(hooks->unread_out_data, c->num_out, c->num_in) |
                      shifted(hooks->unread_out_grad, c->num_visible, c->num_in + c->num_out + 1);
    b->optional_outputs = MX_EVERY;
    b->infer_shape = backward_shape;
    b->infer_dtype = backward_dtype;
    b->cpu = mx_custom_backward;
}

static mx_status copy_gradient(mx_custom *c, const mx_custom_request *request) {
    const mx_graph *graph = request->gradient.graph;
    if (graph->num_heads > c->num_arguments) return mx_fail(MX_ERR_ARGUMENT, "there are more gradients than arguments");
    c->gradient.sources = MX_SCRATCH(&c->memory, int, graph->num_variables);
    c->targets = MX_SCRATCH(&c->memory, int, graph->num_heads);
    if (c->memory.has_failed) return MX_ERR_MEMORY;
    memcpy(c->gradient.sources, request->gradient.sources, (size_t)graph->num_variables * sizeof(int));
    memcpy(c->targets, request->targets, (size_t)graph->num_heads * sizeof(int));
    return mx_graph_copy(graph, &c->gradient.graph);
}

static mx_status copy_attributes(mx_custom *c, const mx_custom_request *request) {
    const int count = count_names(request->attributes);
    const char **pairs = MX_SCRATCH(&c->memory, const char *, count + 3);
    if (!pairs) return MX_ERR_MEMORY;
    memcpy(pairs, request->attributes, (size_t)count * sizeof *pairs);
    pairs[count] = "op_type";
    pairs[count + 1] = request->definition->name;
    c->dynamic.attributes = mx_scratch_texts(&c->memory, pairs);
    c->values = mx_scratch_texts(&c->memory, request->values);
    return MX_OK;
}

static mx_status build(mx_custom *c, const mx_custom_request *request) {
    const mx_custom_op *definition = request->definition;
    names all = {0};
    MX_TRY(gather_names(definition, &all));
    c->num_arguments = count_names(definition->arguments);
    c->num_in = count_names(all.inputs);
    c->num_visible = count_names(definition->outputs);
    c->num_out = count_names(all.outputs);
    all.outputs[c->num_out] = "token";
    c->dynamic.inputs = mx_scratch_texts(&c->memory, all.inputs);
    c->dynamic.outputs = mx_scratch_texts(&c->memory, all.outputs);
    MX_TRY(copy_attributes(c, request));
    if (request->gradient.graph) MX_TRY(copy_gradient(c, request));
    describe(c, definition->name);
    return c->memory.has_failed ? MX_ERR_MEMORY : MX_OK;
}

static void destroy(mx_dynamic *dynamic) {
    mx_custom *c = (mx_custom *)dynamic;
    if (c->release) c->release(c->hooks.context);
    pthread_mutex_destroy(&c->lock);
    mx_graph_free(c->gradient.graph);
    mx_scratch_free(&c->memory);
    mx_free(c->states);
    mx_free(c);
}

mx_status mx_custom_create(const mx_custom_request *request, const mx_op **out) {
    mx_custom *c = mx_alloc(sizeof *c);
    if (!c) {
        if (request->release) request->release(request->definition->context);
        return MX_ERR_MEMORY;
    }
    *c = (mx_custom){.dynamic = {1, destroy, &c->forward, .kind = &mx_op_custom},
                     .hooks = *request->definition,
                     .release = request->release,
                     .lock = PTHREAD_MUTEX_INITIALIZER};
    const mx_status status = build(c, request);
    if (status == MX_OK)
        *out = &c->forward;
    else
        destroy(&c->dynamic);
    return status;
}
