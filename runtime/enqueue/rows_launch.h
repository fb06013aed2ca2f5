/* A launch that moves rows by index: some within the rank, and then some to and from its peers. */
#ifndef WEFT_RUNTIME_ENQUEUE_ROWS_LAUNCH_H
#define WEFT_RUNTIME_ENQUEUE_ROWS_LAUNCH_H

#include "kernels/types.h"
#include "weft.h"

typedef struct {
  bool sends;
  uint32_t peer;
  char *buffer;
  uint32_t list; /* where the rows' numbers start in the table; with NONE, the rows follow each other at `buffer` */
  uint64_t rows;
} row_transfer;

typedef struct {
  row_move local; /* it may have no bytes, but it gives the table, the type and the length of all rows */
  const row_transfer *transfers;
  uint32_t transfer_count;
  const weft_call *seen_as; /* the call that hooks are told of, or NULL */
} rows_launch;

#endif
