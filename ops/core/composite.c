#include "ops/core/composite.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "ops/core/recipe.h"
#include "ops/core/registry.h"

enum { MOST_TEXT = 1024 };

/* The shape and dtype of each value of a builder, by id. Value 0 is what a rule is given after a failure. */
typedef struct mx_expansion {
    mx_builder *builder;
    enum { INFERS_NOTHING, INFERS_SHAPES, INFERS_ALL } infers; /* What is not inferred is a scalar, or float32. */
    mx_shape *shapes;
    mx_dtype *dtypes;
    mx_value **lists; /* From mx_parts_values. */
    size_t shapes_room, dtypes_room, num_lists, lists_room;
} expansion;

bool mx_parts_check(const mx_parts *p, mx_status status) {
    mx_builder *builder = p->expansion->builder;
    if (builder->status == MX_OK) builder->status = status;
    return builder->status == MX_OK;
}

mx_shape mx_part_shape(const mx_parts *p, mx_value value) { return p->expansion->shapes[value.id]; }
mx_dtype mx_part_dtype(const mx_parts *p, mx_value value) { return p->expansion->dtypes[value.id]; }

mx_value *mx_parts_values(const mx_parts *p, int64_t count) {
    expansion *e = p->expansion;
    if (!mx_reserve(&e->lists, &e->lists_room, e->num_lists + 1, sizeof(mx_value *))) mx_parts_check(p, MX_ERR_MEMORY);
    mx_value *values = mx_b_new_values(e->builder, mx_max(count, 1));
    if (values) e->lists[e->num_lists++] = values;
    return values;
}

/* Makes room for the types of the builder's values, and for `spare` more after them. */
static mx_status reserve_types(expansion *e, int spare) {
    const size_t count = (size_t)e->builder->num_values + (size_t)spare;
    return mx_reserve(&e->shapes, &e->shapes_room, count, sizeof *e->shapes) &&
                   mx_reserve(&e->dtypes, &e->dtypes_room, count, sizeof *e->dtypes)
               ? MX_OK
               : MX_ERR_MEMORY;
}

/* Infers the outputs of the latest step. Its inputs are copied to the spare room after them. */
static mx_status infer_step(expansion *e) {
    const mx_recipe_step *step = &e->builder->steps[e->builder->num_steps - 1];
    const void *attrs = mx_recipe_attrs(e->builder, step);
    MX_TRY(mx_op_check_num_inputs(step->op, attrs, step->num_in));
    MX_TRY(reserve_types(e, step->num_in));
    mx_shape *shapes = e->shapes + step->first_output, *in_shapes = shapes + step->num_out;
    mx_dtype *dtypes = e->dtypes + step->first_output, *in_dtypes = dtypes + step->num_out;
    for (int i = 0; i < step->num_out; i++) {
        shapes[i] = e->infers >= INFERS_SHAPES ? MX_UNKNOWN_SHAPE : mx_shape_of_rank(0);
        dtypes[i] = e->infers == INFERS_ALL ? MX_DTYPE_UNKNOWN : MX_FLOAT32;
    }
    for (int i = 0; i < step->num_in; i++) {
        in_shapes[i] = e->shapes[mx_recipe_inputs(e->builder, step)[i].id];
        in_dtypes[i] = e->dtypes[mx_recipe_inputs(e->builder, step)[i].id];
    }
    if (e->infers == INFERS_NOTHING) return MX_OK;
    MX_TRY(mx_op_infer_shape(&(mx_shapes){step->op, attrs, step->num_in, step->num_out, in_shapes, shapes}));
    for (int i = 0; i < step->num_out; i++)
        if (!mx_shape_is_known(&shapes[i]))
            return mx_fail(MX_ERR_SHAPE, "the attributes leave a shape undecided: %s", MX_SHAPE_TEXT(&shapes[i]));
    if (e->infers == INFERS_SHAPES) return MX_OK;
    return mx_op_infer_dtype(&(mx_types){step->op, attrs, step->num_in, step->num_out, in_dtypes, dtypes});
}

static mx_status parse_part(char *text, const mx_op **op, mx_attrs *attrs) {
    char *rest;
    const char *name = strtok_r(text, " ", &rest);
    if (!(*op = mx_op_lookup(name))) return mx_op_find(name, op);
    mx_op_default_attrs(*op, attrs);
    for (const char *key; (key = strtok_r(NULL, " =", &rest));) {
        const mx_attr *attr;
        MX_TRY(mx_op_find_attr(*op, key, &attr));
        MX_TRY(mx_attr_set_text(attr, attrs, strtok_r(NULL, " ", &rest)));
    }
    return MX_OK;
}

mx_value mx_part(const mx_parts *p, const mx_value *inputs, int num_inputs, const char *format, ...) {
    char text[MOST_TEXT];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const mx_op *op = NULL;
    mx_attrs attrs;
    if (!mx_parts_check(p, MX_OK) || !mx_parts_check(p, parse_part(text, &op, &attrs))) return (mx_value){0};
    const mx_value first = mx_b_apply(p->expansion->builder, op, &attrs, inputs, num_inputs);
    return first.id && mx_parts_check(p, infer_step(p->expansion)) ? first : (mx_value){0};
}

mx_value mx_part_cast(const mx_parts *p, mx_value value, mx_dtype dtype) {
    return mx_part_dtype(p, value) == dtype ? value : mx_part(p, &value, 1, "Cast dtype=%s", mx_dtype_name(dtype));
}

/* Casts the results to what the operator's dtype hook says. */
static mx_status cast_results(const mx_parts *p) {
    mx_dtype *in = mx_alloc_zeroed((size_t)p->num_in + p->num_out, sizeof *in);
    if (!in) return MX_ERR_MEMORY;
    mx_dtype *out = in + p->num_in;
    for (int i = 0; i < p->num_in + p->num_out; i++)
        in[i] = i < p->num_in ? mx_part_dtype(p, p->in[i]) : MX_DTYPE_UNKNOWN;
    const mx_status status = mx_op_infer_dtype(&(mx_types){p->op, p->attrs, p->num_in, p->num_out, in, out});
    for (int i = 0; i < p->num_out && status == MX_OK; i++)
        if (out[i] != MX_DTYPE_UNKNOWN) p->out[i] = mx_part_cast(p, p->out[i], out[i]);
    mx_free(in);
    return status;
}

/* The builder is one that mx_recipe_open has just opened. The expansion is then the caller's to free. */
static void expand(expansion *e, const mx_decomposition *d, mx_value *out) {
    const mx_parts p = {d->op, d->attrs, d->num_in, d->num_out, d->in, out, e};
    if (!mx_parts_check(&p, reserve_types(e, 0))) return;
    for (int id = 0; id <= d->num_in; id++) {
        e->shapes[id] = id && e->infers >= INFERS_SHAPES ? d->shapes[id - 1] : mx_shape_of_rank(0);
        e->dtypes[id] = id && d->dtypes && e->infers == INFERS_ALL ? d->dtypes[id - 1] : MX_FLOAT32;
    }
    ((const mx_composite *)d->op->variant)->rule(&p);
    if (e->infers == INFERS_ALL && mx_parts_check(&p, MX_OK)) mx_parts_check(&p, cast_results(&p));
    for (int i = 0; i < d->num_out; i++) /* A result that is an input becomes a view, so that a part makes it. */
        if (out[i].id <= d->num_in) out[i] = mx_part(&p, (mx_value[]){out[i], out[i]}, 2, "reshape_like");
}

static void free_expansion(expansion *e) {
    for (size_t i = 0; i < e->num_lists; i++) mx_free(e->lists[i]);
    mx_free(e->lists);
    mx_free(e->shapes);
    mx_free(e->dtypes);
}

void mx_decompose_composite(mx_builder *b, const mx_decomposition *d, mx_value *out) {
    expansion e = {b, .infers = INFERS_ALL};
    for (int i = 0; i < d->num_in; i++)
        if (!mx_shape_is_known(&d->shapes[i]) || d->dtypes[i] == MX_DTYPE_UNKNOWN) e.infers = INFERS_NOTHING;
    if (e.infers == INFERS_ALL || ((const mx_composite *)d->op->variant)->is_untyped) expand(&e, d, out);
    free_expansion(&e);
}

/* Opens a recipe, and gives a list of its inputs, which the caller frees, with room for the outputs after them. */
static mx_value *open_recipe(mx_recipe *recipe, const mx_op *op, int num_in, int num_out) {
    mx_recipe_open(recipe, op, num_in);
    mx_value *values = mx_b_new_values(recipe, (int64_t)num_in + num_out);
    for (int i = 0; values && i < num_in; i++) values[i].id = mx_recipe_input_id(recipe, i);
    return values;
}

mx_status mx_infer_composite_shape(const mx_shapes *s) {
    for (int i = 0; i < s->num_in; i++)
        if (!mx_shape_is_known(&s->in[i])) return MX_OK;
    mx_recipe recipe;
    mx_value *in = open_recipe(&recipe, s->op, s->num_in, s->num_out);
    expansion e = {&recipe, .infers = INFERS_SHAPES};
    if (in)
        expand(&e, &(mx_decomposition){s->op, s->attrs, s->num_in, s->num_out, in, .shapes = s->in}, in + s->num_in);
    mx_status status = in ? recipe.status : MX_ERR_MEMORY;
    for (int i = 0; i < s->num_out && status == MX_OK; i++)
        status = mx_expect_output(s, i, e.shapes[in[s->num_in + i].id]);
    free_expansion(&e);
    mx_recipe_free(&recipe);
    mx_free(in);
    return status;
}

typedef struct playback {
    const mx_invocation *call;
    mx_status (*invoke)(const mx_invocation *part, void *context);
    void *context;
    mx_recipe recipe;
    const mx_value *results;
    mx_ndarray **arrays; /* By id, and then room for one part's inputs. Those that parts made are owned. */
} playback;

static mx_status describe_call(playback *p, mx_value *values) {
    const mx_invocation *call = p->call;
    MX_TRY(mx_op_check_num_inputs(call->op, call->attrs, call->num_in));
    mx_shape *shapes = mx_alloc_zeroed((size_t)call->num_in + 1, sizeof *shapes);
    mx_dtype *dtypes = mx_alloc_zeroed((size_t)call->num_in + 1, sizeof *dtypes);
    for (int i = 0; shapes && dtypes && i < call->num_in; i++) {
        shapes[i] = call->in[i]->shape;
        dtypes[i] = call->in[i]->dtype;
    }
    const mx_decomposition d = {call->op, call->attrs, call->num_in, call->num_out, values, shapes, dtypes, NULL};
    if (shapes && dtypes) mx_decompose_composite(&p->recipe, &d, values + call->num_in);
    const mx_status status = shapes && dtypes ? mx_recipe_close(&p->recipe, p->results, call->num_out) : MX_ERR_MEMORY;
    mx_free(shapes);
    mx_free(dtypes);
    return status;
}

static mx_status play_step(const playback *p, int index) {
    const mx_recipe *recipe = &p->recipe;
    const mx_recipe_step *step = &recipe->steps[index];
    const mx_invocation *call = p->call;
    const mx_value *inputs = mx_recipe_inputs(recipe, step);
    mx_ndarray **operands = p->arrays + recipe->num_values;
    for (int i = 0; i < step->num_in; i++) operands[i] = p->arrays[inputs[i].id];
    const mx_context ctx = call->num_in ? call->in[0]->ctx : call->out[0] ? call->out[0]->ctx : call->ctx;
    MX_TRY(p->invoke(&(mx_invocation){step->op, mx_recipe_attrs(recipe, step), step->num_in, step->num_out, operands,
                                      &p->arrays[step->first_output], .ctx = ctx, .is_train = call->is_train},
                     p->context));
    for (int i = 0; i < step->num_in; i++) {
        if (inputs[i].id <= call->num_in || recipe->values[inputs[i].id].last_step != index) continue;
        mx_ndarray_release(p->arrays[inputs[i].id]);
        p->arrays[inputs[i].id] = NULL;
    }
    return MX_OK;
}

/* Outputs that the caller supplied are written first, since that can fail. */
static mx_status deliver(const playback *p) {
    const mx_invocation *call = p->call;
    for (int i = 0; i < call->num_out; i++) {
        const mx_req req = mx_invocation_req(call, i);
        if (!call->out[i] || req == MX_REQ_NULL) continue;
        MX_TRY(p->invoke(&(mx_invocation){mx_op_lookup("_copy"), NULL, 1, 1, &p->arrays[p->results[i].id],
                                          &call->out[i], &req, .is_train = call->is_train},
                         p->context));
    }
    for (int i = 0; i < call->num_out; i++)
        if (!call->out[i] && mx_invocation_req(call, i) != MX_REQ_NULL)
            call->out[i] = mx_ndarray_retain(p->arrays[p->results[i].id]);
    return MX_OK;
}

static mx_status play(playback *p) {
    const mx_recipe *recipe = &p->recipe;
    p->arrays = mx_alloc_zeroed((size_t)recipe->num_values + recipe->num_operands, sizeof(mx_ndarray *));
    if (!p->arrays) return MX_ERR_MEMORY;
    for (int i = 0; i < p->call->num_in; i++) p->arrays[mx_recipe_input_id(recipe, i)] = p->call->in[i];
    for (int s = 0; s < recipe->num_steps; s++)
        if (recipe->steps[s].is_needed) MX_TRY(play_step(p, s));
    return deliver(p);
}

mx_status mx_invoke_parts(const mx_invocation *call, mx_status (*invoke)(const mx_invocation *part, void *context),
                          void *context) {
    playback p = {call, invoke, .context = context};
    mx_value *values = open_recipe(&p.recipe, call->op, call->num_in, call->num_out);
    p.results = values ? values + call->num_in : NULL;
    mx_status status = values ? describe_call(&p, values) : MX_ERR_MEMORY;
    if (status == MX_OK) status = play(&p);
    for (int id = call->num_in + 1; p.arrays && id < p.recipe.num_values; id++) mx_ndarray_release(p.arrays[id]);
    mx_free(p.arrays);
    mx_free(values);
    mx_recipe_free(&p.recipe);
    if (status != MX_OK) mx_error_prepend("%s: ", call->op->name);
    return status;
}
