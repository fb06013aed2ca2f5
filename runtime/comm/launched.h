/* Ranks that mpirun, torchrun or srun has started. They find their places in the launcher's variables, and the unique
 * id in a file. */
#ifndef WEFT_RUNTIME_COMM_LAUNCHED_H
#define WEFT_RUNTIME_COMM_LAUNCHED_H

#include <stdint.h>

#include "support/status.h"

/* This process's rank, and the number of ranks. Both are 0 without a launcher. */
status launched_place(uint32_t *rank, uint32_t *ranks);

#endif
