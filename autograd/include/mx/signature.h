/* What a graph takes and gives: names, shapes and dtypes. The caller owns each *out. */
#ifndef MX_SIGNATURE_H
#define MX_SIGNATURE_H

#include "mx/symbol.h"

typedef enum mx_value_kind {
    MX_VALUE_INPUT,
    MX_VALUE_LABEL,
    MX_VALUE_OPTIONAL, /* Zeros will do: a recurrent layer's first state, or what nothing reads. */
    MX_VALUE_PARAMETER,
    MX_VALUE_STATISTIC, /* A parameter that the forward pass itself updates, such as a running mean. */
    MX_VALUE_OUTPUT
} mx_value_kind;

typedef struct mx_value_info {
    const char *name;
    mx_dtype dtype;
    int rank;            /* -1 if it is unknown, */
    const int64_t *dims; /* and so is each of these. */
    mx_value_kind kind;
} mx_value_info;

/* The variables, and then the outputs. Inputs that an .mxlua file lists come first, in its order. */
typedef struct mx_signature mx_signature;

/* Infers all that follows from the `known` values, whose `kind` is not read and whose dtype may be MX_DTYPE_UNKNOWN. An
 * input of an .mxlua file that is not among them has the shape that it had at export. A dtype that nothing decides is
 * float32. Shapes that contradict each other are an error; those that stay unknown are not. */
MX_API mx_status mx_symbol_signature(const mx_symbol *symbol, const mx_value_info *known, int num_known,
                                     mx_signature **out);
MX_API void mx_signature_free(mx_signature *signature); /* Accepts NULL. */

/* The list owns what these return. Past its end, and for a name that it lacks, they give NULL. */
MX_API const mx_value_info *mx_signature_at(const mx_signature *signature, int index);
MX_API const mx_value_info *mx_signature_find(const mx_signature *signature, const char *name);

/* Zeros for each input and label, by name: what mx_exec_bind and mx_exec_reshape take. */
MX_API mx_status mx_signature_make_inputs(const mx_signature *signature, mx_context ctx, mx_array_list **out);

/* Appends to `params` new values for each parameter and statistic that it lacks. A variable's own
 * initializer wins; then biases, betas and means are 0, and gammas and variances 1; the rest come from `initializer`.
 * That is a name and any settings, such as "xavier" or "normal sigma=0.02". NULL is "uniform". */
MX_API mx_status mx_signature_init_params(const mx_signature *signature, const char *initializer,
                                          mx_array_list *params);

#endif
