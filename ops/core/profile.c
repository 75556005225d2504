#include "ops/core/profile.h"

#include <string.h>
#include <time.h>

#include "ops/core/dynamic.h"

_Thread_local mx_profile *mx_current_profile;

double mx_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Descriptors that were made at run time count by name, and the first of each name is retained. */
static mx_profile_entry *total_for(mx_profile *p, const mx_op *op) {
    for (mx_profile_entry *total = p->totals; total && total < p->totals + p->num_totals; total++)
        if (total->op == op || (op->dynamic && strcmp(total->op->name, op->name) == 0)) return total;
    if (!mx_reserve(&p->totals, &p->totals_room, p->num_totals + 1, sizeof *p->totals)) return NULL;
    p->totals[p->num_totals] = (mx_profile_entry){.op = mx_op_retain(op)};
    return &p->totals[p->num_totals++];
}

mx_status mx_profile_note(mx_profile *p, const mx_call *call, double started_at) {
    mx_profile_entry *total = total_for(p, call->op);
    if (!total) return MX_ERR_MEMORY;
    mx_profile_entry event = {
        total->op, 1, started_at, mx_seconds() - started_at, call->op->flops ? call->op->flops(call) : 0, 0};
    for (int i = 0; i < call->num_in + call->num_out; i++)
        if (call->in[i].data) event.bytes += (double)mx_tensor_bytes(&call->in[i]);
    if (p->num_events < MX_MAX_PROFILE_EVENTS &&
        mx_reserve(&p->events, &p->events_room, p->num_events + 1, sizeof event))
        p->events[p->num_events++] = event;

    if (total->calls++ == 0) total->started_at = started_at;
    total->seconds += event.seconds;
    total->flops += event.flops;
    total->bytes += event.bytes;
    return MX_OK;
}

void mx_profile_clear(mx_profile *profile) {
    for (size_t i = 0; i < profile->num_totals; i++) mx_op_release(profile->totals[i].op);
    mx_free(profile->totals);
    mx_free(profile->events);
    *profile = (mx_profile){0};
}
