/* Memory for the buffers of a kernel that are too large for a host's stack. */
#pragma once

enum { MX_THREAD_SCRATCH_BYTES = 5 << 19 };

/* The calling thread's scratch, aligned to MX_ALIGNMENT, which lasts as long as the thread. It belongs to the driver of
 * the micro-kernels. Only a thread's first call can fail, with NULL and the message set; steps and workers make that
 * call before they run any kernel. */
void *mx_thread_scratch(void);
