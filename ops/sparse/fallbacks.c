/* Counting the calls that went through dense copies, and telling the host of each operator's first. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "ops/sparse/kernel.h"

enum { MOST_OPERATORS = 1024, DESCRIBED_INPUTS = 6 };

/* By name, since a descriptor that was made at run time may be gone. */
static mx_fallback_tally tallies[MOST_OPERATORS];
static int num_tallies;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static mx_fallback_listener *_Atomic current;

mx_fallback_listener *mx_fallback_listen(mx_fallback_listener *listener) { return atomic_exchange(&current, listener); }

bool mx_fallback_tally_at(int index, mx_fallback_tally *tally) {
    pthread_mutex_lock(&lock);
    const bool exists = index < num_tallies;
    if (exists) *tally = tallies[index];
    pthread_mutex_unlock(&lock);
    return exists;
}

static bool count_as_first(const char *op) {
    pthread_mutex_lock(&lock);
    mx_fallback_tally *tally = tallies;
    while (tally < tallies + num_tallies && strncmp(tally->op, op, sizeof tally->op - 1) != 0) tally++;
    if (tally == tallies + num_tallies && num_tallies < MOST_OPERATORS)
        snprintf(tallies[num_tallies++].op, sizeof tally->op, "%s", op);
    const bool is_first = tally < tallies + num_tallies && tally->calls++ == 0;
    pthread_mutex_unlock(&lock);
    return is_first;
}

void mx_note_fallback(const mx_call *call) {
    mx_fallback_listener *listener = current;
    if (!count_as_first(call->op->name) || !listener) return;
    char stypes[DESCRIBED_INPUTS * sizeof ", row_sparse" + sizeof ", ..."] = "", *end = stypes, message[320];
    for (int i = 0; i < call->num_in && i <= DESCRIBED_INPUTS; i++)
        end = stpcpy(stpcpy(end, i ? ", " : ""), i < DESCRIBED_INPUTS ? mx_stype_name(call->in[i].layout) : "...");
    snprintf(message, sizeof message, "%.80s has no sparse kernel for (%s) -> %s, so it falls back to dense copies",
             call->op->name, stypes, mx_stype_name(call->out[0].layout));
    listener(message);
}
