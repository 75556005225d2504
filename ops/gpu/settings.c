#include "ops/gpu/settings.h"

#include "ops/core/registry.h"
#include "ops/core/upcalls.h"

enum { MOST_OPERATORS = 2048 };

atomic_bool mx_gpu_switches[MX_GPU_SWITCHES] = {[MX_GPU_USES_LIBRARIES] = true, [MX_GPU_CAPTURES] = true};
_Atomic int64_t mx_gpu_counters[MX_GPU_COUNTERS];

static _Atomic int64_t visits[MOST_OPERATORS];
static const mx_gpu_listener *_Atomic current;

void mx_gpu_listen(const mx_gpu_listener *listener) { current = listener; }

bool mx_gpu_locate(char *place, size_t bytes) {
    const mx_gpu_listener *listener = current;
    return listener && listener->locate(place, bytes);
}

void mx_gpu_note_host_visit(const mx_op *op) {
    const mx_gpu_listener *listener = current;
    mx_gpu_counters[MX_GPU_HOST_VISITS]++;
    for (int i = 0; i < mx_op_count() && i < MOST_OPERATORS; i++)
        if (mx_op_at(i) == op && visits[i]++ == 0 && listener) listener->notice(op->name);
}

int64_t mx_gpu_host_visits(int index) { return index < MOST_OPERATORS ? visits[index] : 0; }
