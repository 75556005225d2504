/* Which value of the graph an array holds, as the traced code reads and writes it. */
#pragma once

#include "autograd/trace/trace.h"

mx_status mx_trace_add_port(mx_ports *ports, mx_port port); /* Retains the port's array. */

/* Appends a node of one output, with the type and context of `like`. */
mx_status mx_trace_add_node(mx_trace *trace, const mx_op *op, const void *attrs, const mx_entry *inputs, int num_inputs,
                            const mx_ndarray *like, mx_entry *entry);

mx_status mx_trace_read(mx_trace *trace, mx_ndarray *array, mx_entry *entry);
mx_status mx_trace_read_operand(mx_trace *trace, mx_ndarray *array, mx_entry *entry); /* Heeds mx_trace_detach. */
mx_status mx_trace_write(mx_trace *trace, mx_ndarray *array, mx_entry value);

/* Notes that a new view of a stand-in has this value already. */
mx_status mx_trace_name_view(mx_trace *trace, const mx_ndarray *view, mx_entry value);

/* A variable through which an operator can mutate the array. If `is_proxy`, write it back afterwards. */
mx_status mx_trace_lend(mx_trace *trace, mx_ndarray *array, mx_entry *variable, bool *is_proxy);

/* True if the array's value is the trace's to compute, and false for a real array that is only a variable. */
bool mx_trace_computes(const mx_trace *trace, const mx_ndarray *array);
