/* An indexed exchange: the lists of rows that its launches move. See interpreter/rows.h. */
#ifndef WEFT_RUNTIME_EXCHANGE_EXCHANGE_H
#define WEFT_RUNTIME_EXCHANGE_EXCHANGE_H

#include "runtime/comm/comm.h"

enum { MAX_EXCHANGE_ROWS = 1 << 28 };

typedef struct {
  uint32_t list, count;
} row_list;

struct weft_exchange {
  weft_comm *comm;
  arena memory;
  device_heap heap;
  const row_link *table; /* on the device */
  uint64_t own_rows, count;
  /* By peer. Entry k of `taken` chains the rows of y that want the k-th row that it sends; `given` has those of x that
   * it wants. For the rank itself, the two are the ends of a move that needs no channel. */
  row_list *taken, *given;
  uint32_t *first_staged; /* by peer, where its sums start in `staging` */
  uint32_t staged_rows;
  uint32_t sums; /* the list that has, for each row of x, its rows of y and then those of `staging` */
  char *staging;
  size_t staging_bytes;
};

#endif
