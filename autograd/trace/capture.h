/* A whole plan on one GPU, captured as a CUDA graph and replayed.
 *
 * A graph freezes addresses. So results are copied out of arrays of the capture's own, and an argument that has been
 * seen at two addresses is copied into one. The first run is an ordinary one, which compiles and plans, and so is any
 * in which an address has changed; the next is captured. The random draws live on the device. */
#pragma once

#include "autograd/trace/plan.h"

bool mx_capture_suits(const mx_plan *plan);

/* In place of mx_frame_run on the plan's frame, whose arrays are all bound. */
mx_status mx_capture_run(mx_plan *plan, const mx_run *run);

void mx_capture_free(struct mx_capture *capture); /* Accepts NULL. */
