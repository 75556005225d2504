/* Composite operators, which have neither a kernel nor a gradient, but only a rule that writes a call as calls of other
 * operators, its parts. An eager call is expanded at once, and a graph when it is bound, so the tape, the passes and
 * the kernels see only the parts. Symbols and graph files keep the composite.
 *
 * A rule sees every shape and dtype, and each part is inferred as it is described. So running the rule is also the
 * operator's shape inference. The descriptor has an ordinary dtype hook, and the rule's results are cast to what that
 * says. A rule should read ranks and not lengths where it can, so that its parts hold for any batch size. */
#pragma once

#include "ops/core/invoke.h"

/* A call that is being expanded. It keeps the first error, so a rule has no cleanup. */
typedef struct mx_parts {
    const mx_op *op;
    const void *attrs;
    int num_in, num_out;
    const mx_value *in;
    mx_value *out; /* For the rule to fill. */
    struct mx_expansion *expansion;
} mx_parts;

typedef struct mx_composite {
    void (*rule)(const mx_parts *p);
    const char *part; /* For a rule that several operators share: the operator that does this one's work. */
    bool is_untyped;  /* The rule reads no shape or dtype, so it also serves a graph that has none. */
} mx_composite;

mx_decompose_rule mx_decompose_composite;
mx_status mx_infer_composite_shape(const mx_shapes *s); /* The default. It waits until every input is known. */

/* In a descriptor: MX_COMPOSITE(rule), or MX_COMPOSITE(rule, "part"). */
#define MX_COMPOSITE(...) .decompose = mx_decompose_composite, .variant = (&(const mx_composite){.rule = __VA_ARGS__})

static inline bool mx_op_is_composite(const mx_op *op) { return op->decompose == mx_decompose_composite; }
static inline const char *mx_main_part(const mx_parts *p) { return ((const mx_composite *)p->op->variant)->part; }

/* Describes one part, and gives its first output. The text is the operator's name and then its attributes, as in
 * "slice_axis axis=0 begin=1 end=None". */
__attribute__((format(printf, 4, 5))) mx_value mx_part(const mx_parts *p, const mx_value *inputs, int num_inputs,
                                                       const char *format, ...);

mx_shape mx_part_shape(const mx_parts *p, mx_value value);
mx_dtype mx_part_dtype(const mx_parts *p, mx_value value);
mx_value mx_part_cast(const mx_parts *p, mx_value value, mx_dtype dtype); /* The value itself, if it has that dtype. */

/* Notes a status, and tells whether all has gone well so far. */
bool mx_parts_check(const mx_parts *p, mx_status status);

/* Zeroed room for values, which lasts as long as the expansion. NULL after a failure. */
mx_value *mx_parts_values(const mx_parts *p, int64_t count);

/* Whether an eager call is to be expanded. A trace for export keeps it whole, if MXNet has the operator. */
static inline bool mx_invocation_expands(const mx_invocation *call) {
    if (!mx_op_is_composite(call->op)) return false;
    const mx_interceptor *interceptor = mx_current_interceptor();
    return !interceptor || !interceptor->keeps_composites || call->op->extension;
}

/* Runs an eager call, by handing each of its parts to `invoke`. */
mx_status mx_invoke_parts(const mx_invocation *call, mx_status (*invoke)(const mx_invocation *part, void *context),
                          void *context);
