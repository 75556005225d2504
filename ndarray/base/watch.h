/* Cooperative cancellation. A watch is an interrupt flag and a deadline, which its thread polls before each kernel. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "mx/status.h"

/* Zeroed, it stops nothing. */
typedef struct mx_watch {
    atomic_bool is_interrupted; /* Any thread or signal handler may set it. Only the watch's owner clears it. */
    int64_t deadline;           /* In nanoseconds, or 0 for none. */
} mx_watch;

/* Sets the calling thread's watch, or with NULL removes it, and gives the previous one. */
mx_watch *mx_watch_swap(mx_watch *watch);

/* The deadline passes no sooner than this, and at most two ticks of the system's clock later. 0 lifts it. */
void mx_watch_set_deadline(mx_watch *watch, uint32_t milliseconds);

/* MX_OK, MX_ERR_INTERRUPTED or MX_ERR_TIMEOUT. It sets no message. */
mx_status mx_watch_poll(const mx_watch *watch);

/* Fails, with a message, if the calling thread's watch says to stop. */
mx_status mx_check_interrupt(void);
