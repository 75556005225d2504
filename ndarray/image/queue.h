/* Loading and editing images ahead of their use, on threads of the queue's own. They come out in the order asked for,
 * and none depends on who made it. The pool of workers cannot do this, as it only works while its caller waits. */
#pragma once

#include "ndarray/image/augment.h"
#include "ndarray/image/codec.h"

typedef struct mx_image_queue mx_image_queue; /* One thread uses it at a time. */

typedef struct mx_image_recipe {
    const char *records; /* The RecordIO file that holds the images, or NULL if each has a file. */
    mx_decoding decoding;
    const mx_edit *edits;
    int num_edits;
} mx_image_recipe;

/* Copies the recipe. With no workers, or under an account with a limit, the work is done by mx_image_queue_pop. */
mx_status mx_image_queue_create(const mx_image_recipe *recipe, int workers, mx_image_queue **out);
void mx_image_queue_free(mx_image_queue *queue); /* Accepts NULL. Drops what is still queued. */

/* Asks for the file at `path`, or for the record at `offset`. The caller bounds how many are outstanding. */
mx_status mx_image_queue_push(mx_image_queue *queue, const char *path, int64_t offset, uint64_t seed);

/* Waits for the oldest request, and gives its row-major image, and for a record the bytes that come before the image.
 * Both are the caller's to free. MX_ERR_FORMAT or MX_ERR_IO means a bad image, after which the queue goes on. */
mx_status mx_image_queue_pop(mx_image_queue *queue, mx_image *image, mx_buffer *header);
