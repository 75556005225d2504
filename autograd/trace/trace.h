/* Tracing makes a graph of operator calls: of a journal's, for a plan, or of a block's, for export. While a trace is
 * the thread's interceptor, calls are checked and inferred as ever, and become nodes. Their results are stand-ins that
 * never get elements.
 *
 * Writes into a stand-in only rename a value, as in SSA form. Real arrays that the calls reach become variables, which
 * a plan reads afresh, and writes to, on every run. */
#pragma once

#include "autograd/graph/graph.h"
#include "autograd/graph/map.h"
#include "mx/symbol.h"
#include "ops/core/invoke.h"

/* What a plan binds to one of the graph's variables or heads. */
typedef enum mx_port_kind {
    MX_PORT_UNBOUND, /* A variable that only lends its shape. */
    MX_PORT_HELD,    /* Always the same real array. */
    MX_PORT_ARGUMENT,
    MX_PORT_RESULT
} mx_port_kind;

typedef struct mx_port {
    mx_port_kind kind;
    int index;         /* Which argument or result; in a plan, which buffer. */
    mx_ndarray *array; /* Owned. */
    int64_t offset;    /* In a plan, of an argument from its buffer's base. */
} mx_port;

typedef struct mx_ports {
    mx_port *at;
    size_t count, room;
} mx_ports;

/* What the trace knows about one storage. */
typedef struct mx_trace_buffer {
    mx_ndarray *whole; /* Owned. NULL for a real storage that is read, whose windows are then all variables. */
    mx_entry value;    /* Of `whole`; MX_NO_ENTRY until it is written. */
    mx_entry argument; /* The variable that it stands for, if any. */
    int first_window;
    bool is_kept;                 /* Its storage is real, and must end up holding the value. */
    bool is_dirty;                /* Written since the argument or the real storage last was. */
    bool has_aliases, is_mutated; /* Of a real storage: it has several variables, and one of them is written. */
} mx_trace_buffer;

/* The value of a view, until its buffer is next written. */
typedef struct mx_trace_window {
    size_t offset;
    mx_entry entry;
    int next;
} mx_trace_window;

/* An export runs unrecorded and in inference, but its graph may be trained. This is what the block itself asks for. */
typedef struct mx_trace_scope {
    bool is_paused;     /* What is made is detached. */
    bool is_predicting; /* Nodes get MX_PREDICT_TAG. */
} mx_trace_scope;

typedef struct mx_trace {
    mx_interceptor interceptor;
    mx_graph *graph;
    mx_ports variables, heads; /* In the graph's order. */
    int num_arguments;

    mx_trace_scope scope;
    mx_map is_detached; /* By array. */
    mx_ports detached;  /* Holds those, so that their addresses are not used again. */

    mx_map buffer_numbers; /* By storage. */
    mx_trace_buffer *buffers;
    mx_trace_window *windows;
    size_t num_buffers, num_windows, buffers_room, windows_room;
} mx_trace;

mx_status mx_trace_create(mx_trace **out);
void mx_trace_free(mx_trace *trace); /* Accepts NULL. */

/* The trace that is intercepting this thread's calls, or NULL. */
mx_trace *mx_trace_current(void);

/* A stand-in that has not been written. */
mx_status mx_trace_stand_in(mx_trace *trace, const mx_shape *shape, mx_dtype dtype, mx_context ctx, mx_ndarray **out);

/* A stand-in for a new variable like `like`. */
mx_status mx_trace_input(mx_trace *trace, const mx_ndarray *like, mx_port port, mx_ndarray **out);

/* Says that the traced code itself made this real array, so every run starts from the elements that it has now. */
mx_status mx_trace_constant(mx_trace *trace, mx_ndarray *array);

/* Says that eager code would give the array no history, so it is read through BlockGrad. */
mx_status mx_trace_detach(mx_trace *trace, mx_ndarray *array);
mx_status mx_trace_inherit_detached(mx_trace *trace, const mx_ndarray *base, mx_ndarray *view);

/* Makes the array's present value a head. */
mx_status mx_trace_output(mx_trace *trace, mx_ndarray *array, mx_port port);

/* Delivers what was written to arguments and real arrays. */
mx_status mx_trace_finish(mx_trace *trace);

/* Whether the graph writes a variable whose bytes another may share. Passes take different variables for different
 * bytes, so they must leave it alone. */
bool mx_trace_writes_aliases(const mx_trace *trace);

/* The graph of a finished trace, whose first heads are its results. Only an .mxlua file can say that an array which
 * outlives the call is written. */
mx_status mx_trace_to_symbol(const mx_trace *trace, int num_results, bool is_for_mxlua, mx_symbol **out);

void mx_ports_free(mx_ports *ports);
