/* Training an executor's parameters with one of mx.optimizer's formulas. */
#ifndef MX_TRAINER_H
#define MX_TRAINER_H

#include "mx/symbol.h"

/* It keeps the optimizer's state for each parameter, by name. One thread at a time may use it. */
typedef struct mx_trainer mx_trainer;

/* `optimizer` is "sgd", "nag", "adam", "adamw", "rmsprop", "adagrad", "adadelta", "adamax", "ftrl", "ftml" or "signum",
 * in any case. `settings` is as mx_invoke's attributes are: {"learning_rate", "0.01", "wd", "1e-4", NULL}. */
MX_API mx_status mx_trainer_create(const char *optimizer, const char *const *settings, mx_trainer **out);
MX_API void mx_trainer_free(mx_trainer *trainer); /* Accepts NULL. */

/* Changes a setting for the steps that follow, as a schedule does "learning_rate". */
MX_API mx_status mx_trainer_set(mx_trainer *trainer, const char *setting, double value);

/* Updates the parameters of an executor that has just run backward, from their gradients divided by `batch_size`. A
 * failure changes no weight. A gradient that is not finite is one: MX_ERR_STATE. */
MX_API mx_status mx_trainer_step(mx_trainer *trainer, mx_exec *exec, double batch_size);

#endif
