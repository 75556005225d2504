/* Settings and counters of the whole runtime. */
#ifndef MX_RUNTIME_H
#define MX_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "mx/status.h"

/* "major.minor.patch" */
MX_API const char *mx_version(void);

/* How many threads one operator may use. The default is OMP_NUM_THREADS, or else the processors that the process's
 * affinity and CPU quota allow. All of a host's threads share one pool of workers. */
MX_API int mx_num_threads(void);
MX_API mx_status mx_set_num_threads(int count); /* Not while another thread is computing. */

/* Keeps the calling thread's operators on that thread, as suits a host with many threads. Gives the old setting. */
MX_API bool mx_set_single_threaded(bool is_single_threaded);

/* Restarts the calling thread's random stream. The stream does not depend on the number of threads. */
MX_API void mx_random_seed(uint64_t seed);

/* Bytes held by arrays and workspaces now, at most since the last trim, and kept for reuse. */
MX_API size_t mx_memory_live(void);
MX_API size_t mx_memory_peak(void);
MX_API size_t mx_memory_pooled(void);

/* Caps the live bytes: an allocation past the cap fails with MX_ERR_MEMORY. 0 lifts the cap. */
MX_API void mx_memory_set_limit(size_t bytes);

/* Returns the pooled bytes to the system, and restarts the peak from the live bytes. */
MX_API void mx_memory_trim(void);

#endif
