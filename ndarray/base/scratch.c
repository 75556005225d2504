#include "ndarray/base/scratch.h"

#include <pthread.h>
#include <stdlib.h>

#include "ndarray/base/alloc.h"
#include "ndarray/base/error.h"

static _Thread_local void *own;
static pthread_key_t owner;
static bool has_owner;

static void release(void *scratch) {
    own = NULL;
    free(scratch);
}

static void create_owner(void) { has_owner = pthread_key_create(&owner, release) == 0; }

/* Like a stack, it is charged to no account, and only the pages that are touched take memory. */
void *mx_thread_scratch(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (own) return own;
    pthread_once(&once, create_owner);
    own = aligned_alloc(MX_ALIGNMENT, MX_THREAD_SCRATCH_BYTES);
    if (!has_owner || pthread_setspecific(owner, own) != 0) release(own);
    if (!own) mx_error_set("out of memory: the system refused a thread's %d bytes of scratch", MX_THREAD_SCRATCH_BYTES);
    return own;
}
