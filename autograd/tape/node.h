/* The tape's graph, for code that walks it. */
#pragma once

#include "autograd/tape/tape.h"
#include "ndarray/base/random.h"
#include "ndarray/core/changes.h"

/* An input or output of a recorded call. The array always has its shape and dtype, and has storage only if the
 * gradient reads it. An input owns a reference to its history; an output's history is the node itself, unowned. */
typedef struct mx_saved {
    mx_ndarray array;
    uint64_t version; /* From mx_array_stamp. */
    bool is_spare;    /* The gradient does not read it: it has storage for the sake of a checkpoint. */
    /* For an output that is a member of this vmap: an array with no storage, whose history is its batch's. Owned. */
    uint64_t vmap;
    mx_ndarray *batch;
} mx_saved;

struct mx_tape_node;

/* A node whose gradient is code, and not a rule. */
typedef struct mx_tape_function {
    /* `dy` has an entry for each output, NULL for zero, and `dx` one for each input. The caller owns whatever it finds
     * in both afterwards. */
    mx_status (*backward)(struct mx_tape_function *self, mx_ndarray **dy, mx_ndarray **dx);
    void (*release)(struct mx_tape_function *self);
    /* Takes the place of `backward` under create_graph. The histories of `dx` lead to `dy` and to the node's inputs. */
    mx_status (*record_backward)(struct mx_tape_function *self, const struct mx_tape_node *node, mx_ndarray **dy,
                                 mx_ndarray **dx);
} mx_tape_function;

typedef struct mx_tape_node {
    mx_history history;
    const mx_op *op; /* NULL for a marked array, which has no inputs and one output. */
    const void *attrs;
    int num_in, num_out;
    uint64_t serial;            /* Greater than that of any node made before it. */
    mx_tape_function *function; /* Owned. If set, `op` is only a name. */
    bool is_train;
    bool carries_grad; /* A gradient that arrives here may reach a marked array. */
    bool is_freed;     /* Backward has passed, and the saved values and inputs are gone. */

    /* For a call in a checkpoint. */
    bool is_mirrored; /* Backward runs it again for its outputs. Until values are dropped, this says that it could. */
    int checkpoint_position;
    mx_draw draw;

    /* For a marked array. */
    mx_req req;
    bool is_fresh;
    mx_ndarray *grad;
    mx_ndarray *recorded_grad; /* The same bytes with a history. That history leads here: see `disown`. */
    mx_ndarray *reducer;       /* If set, it is offered the gradient as soon as backward has made it. */
    int64_t reducer_position;

    struct mx_tape_node *next_doomed;
    mx_saved saved[]; /* The inputs, then the outputs. */
} mx_tape_node;

static inline mx_tape_node *mx_tape_node_of(const mx_ndarray *array) { return (mx_tape_node *)array->history; }

/* `op` and `attrs` may be NULL. The saved arrays are zeroed, for the caller to fill. */
mx_tape_node *mx_tape_node_new(const mx_op *op, const void *attrs, int num_in, int num_out);

/* Fill one saved array, with its elements if `keeps_data`. The second also gives the array its history. */
void mx_tape_link_input(mx_tape_node *node, int position, const mx_ndarray *array, bool keeps_data);
void mx_tape_link_output(mx_tape_node *node, int position, mx_ndarray *array, bool keeps_data);

/* Gives their types to the outputs that were declined, and so never made. */
mx_status mx_tape_infer_declined(mx_tape_node *node);

/* The operator of a node with no inputs, which stands inside a vmap for an argument that was recorded outside it. */
extern const mx_op mx_op_vmap_argument;

/* False once the marked array has been freed or marked anew. */
static inline bool mx_tape_variable_is_owned(const mx_history *variable) { return variable->disown != NULL; }

/* Lets go of the saved values and of the inputs' histories. */
void mx_tape_node_free(mx_tape_node *node);

/* The nodes behind some arrays, each after its inputs. It holds a reference to each. */
typedef struct mx_tape_order {
    mx_tape_node **nodes;
    size_t count, room;
    uint64_t oldest;              /* Set by the caller, to stop at nodes with a lower serial. */
    bool follows_gradients;       /* Set by the caller, to stop at nodes that carry none. */
    struct mx_tape_visit *visits; /* A hash table, so that walks never write to nodes, which threads may share. */
    size_t num_visits, visits_room;
} mx_tape_order;

/* `order` starts zeroed, and is freed whether or not this succeeds. Arrays with no history are passed over. */
mx_status mx_tape_order_build(mx_tape_order *order, mx_ndarray *const *heads, int num_heads);
void mx_tape_order_free(mx_tape_order *order);

/* The node's position in the order, or -1. */
int64_t mx_tape_order_find(const mx_tape_order *order, const mx_tape_node *node);

/* The thread's innermost, or NULL. */
mx_checkpoint *mx_checkpoint_current(void);

/* Without memory for that, the node just keeps its values. */
void mx_checkpoint_add(mx_checkpoint *checkpoint, mx_tape_node *node);

static inline bool mx_saved_is_dropped(const mx_saved *saved) {
    return !saved->array.storage && saved->array.history && mx_tape_node_of(&saved->array)->is_mirrored;
}

/* What one backward pass has computed again. It starts zeroed but for `order`. */
typedef struct mx_recomputed {
    const mx_tape_order *order;
    mx_ndarray ***outputs; /* For each node in the order, NULL until it has run. */
    const mx_tape_node **stack;
    size_t stack_room;
} mx_recomputed;

/* Gives the value of a dropped array, with its history. It is borrowed until the node that made it is forgotten. */
mx_status mx_recompute(mx_recomputed *recomputed, const mx_saved *dropped, mx_ndarray **value);
void mx_recomputed_forget(mx_recomputed *recomputed, size_t position);
void mx_recomputed_free(mx_recomputed *recomputed); /* Before its order. */
