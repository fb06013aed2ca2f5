/* An indexed exchange. Each rank owns some rows of an array x, and wants an array y whose row i is any row of any
 * rank's x. The transposed exchange sums the rows of y back into the rows of x that they came from.
 *
 * Planning turns the indices into one table of chained row numbers on the device, in which a list is a run of chains.
 * Running passes such lists to launches; interpreter/protocol/rows.h says how they are moved. A row crosses between two
 * ranks once, however often it is wanted. */
#ifndef WEFT_RUNTIME_EXCHANGE_EXCHANGE_H
#define WEFT_RUNTIME_EXCHANGE_EXCHANGE_H

#include "runtime/comm/comm.h"

enum { MAX_EXCHANGE_ROWS = 1 << 28 };

typedef struct {
  uint32_t list;  /* where it starts in the table */
  uint32_t count; /* of its chains */
} row_list;

struct weft_exchange {
  weft_comm *comm;
  arena memory;
  device_heap heap;
  uint64_t x_rows, y_rows;
  const row_link *table; /* on the device */

  /* By peer. For the rank itself, the two are the ends of a move that needs no channel. */
  row_list *taken; /* chain k has the rows of y that get the k-th row which the peer sends */
  row_list *given; /* chain k has the k-th row of x that the peer wants */

  /* The transposed exchange receives each peer's partial sums into `staging`, and then adds everything up. */
  uint32_t *first_staged; /* by peer, the row at which its sums start */
  uint32_t staged_rows;
  uint32_t sums; /* the list that has, for each row of x, its rows of y and then those of `staging` */
  char *staging;
  size_t staging_bytes;

  row_transfer *transfers; /* room for a send to and a receive from each peer */
};

#endif
