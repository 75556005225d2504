/* What the files of the MPI module share. */
#pragma once

#include <mpi.h>

#include "ndarray/cluster/cluster.h"

MX_API mx_mpi mx_mpi_module;

static inline MPI_Comm *mx_mpi_comm(const mx_mpi_handle *channel) { return (MPI_Comm *)channel; }

/* NULL for success, and otherwise MPI's words, which last until the next failure. */
const char *mx_mpi_failure(int code);

const char *mx_nccl_load(void);
const char *mx_nccl_enqueue(const mx_collective *works, int count, void *stream);
