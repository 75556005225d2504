/* Work whose pieces are large enough to be handed out one at a time. */
#pragma once

#include "ndarray/core/cpu.h"

/* Like mx_parallel_ranges, but each range is one task, and a thread that finishes its own takes over those that others
 * have not begun: cores that are shared seldom run at one speed. No result may depend on which thread ran a task. */
void mx_parallel_tasks(int64_t count, int64_t cost, mx_range_body *body, const void *context);
