/* A plan is a finished trace, made into a program and ready to run again on other arguments. */
#pragma once

#include "autograd/executor/program.h"
#include "autograd/trace/trace.h"

typedef struct mx_plan {
    int references;
    mx_program *program;
    mx_ports ports; /* For each of the program's arrays. */
    int num_arguments, num_results;
    mx_frame *frame;          /* Serves every run, unless the plan is differentiable. */
    struct mx_replay *replay; /* Of that frame, on a GPU; made at the first run. */

    struct mx_plan_flag {
        mx_history *variable; /* Owned. */
        bool is_fresh;        /* As the traced code left its gradient. */
    } * flags;
    int num_flags;

    /* A differentiable plan has a backward phase. Its sources are its arguments, and then these marked arrays. */
    bool is_differentiable;
    mx_history **parameters; /* Owned. */
    int num_parameters;
    struct mx_plan_result {
        bool is_held, needs_grad; /* By the tape, as the traced code left it. */
    } * results;
    char *refusal;               /* Why there is no backward phase after all, or NULL. */
    struct mx_tape_model *model; /* For create_graph. NULL if no gradient goes anywhere. */

    bool is_running; /* A custom operator could call the function that it is a part of. */
} mx_plan;

typedef struct mx_plan_request {
    mx_ndarray *const *arguments; /* The stand-ins. */
    mx_ndarray *const *results;
    int num_results;
    mx_program_options options;
    const mx_plan *sibling; /* One that never runs at the same time, and lends its arena; may be NULL. */
} mx_plan_request;

/* The trace must be current, and is of no more use afterwards. Results that are still on the tape make the plan
 * differentiable. */
mx_status mx_plan_create(mx_trace *trace, const mx_plan_request *request, mx_plan **out);
void mx_plan_release(mx_plan *plan); /* Accepts NULL. */

/* False once a marked array that the plan differentiates has been marked anew or freed. */
bool mx_plan_is_current(const mx_plan *plan);

/* The results are new arrays, which the caller owns. A differentiable plan records itself as one node of the tape. */
mx_status mx_plan_run(mx_plan *plan, mx_ndarray *const *arguments, mx_ndarray **results);

/* A frame with the held arrays bound. */
mx_status mx_plan_new_frame(const mx_plan *plan, mx_arena *shared, mx_frame **out);
