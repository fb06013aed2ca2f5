/* A call whose length is known only when it runs. Its item is made for full segments, and then gets shorter chunks,
 * which cover only the start of each segment. The segments stay where they are. The program, the passes, the replicas
 * and the requests to the proxy stay too, so all that has been verified still holds. */
#ifndef WEFT_INTERPRETER_PROTOCOL_SHORTENING_H
#define WEFT_INTERPRETER_PROTOCOL_SHORTENING_H

#include "interpreter/abi/launch.h"

/* All ranks must give the same `needed_bytes`. The item is left as it is where that would gain nothing, and where it is
 * a short call on the CPU, whose decoded form is remembered. */
SHARED_INLINE void shorten_item(work_item *item, uint64_t needed_bytes) {
  const uint64_t chunks = divide_up(item->segment_bytes, item->chunk_bytes);
  const uint64_t passes = divide_up(item->chunk_bytes, item->slice_bytes);
  const uint64_t least_share =
      max_u64(divide_up(needed_bytes, chunks * passes * item->replicas), (uint64_t)item->chunk_cells * VECTOR_BYTES);

  const uint64_t share = round_up(least_share, LINE_BYTES);
  const uint64_t slice = share * item->replicas;
  if (item->uses_call_slot || slice >= item->slice_bytes || slice * passes >= item->chunk_bytes) return;

  item->share_bytes = share;
  item->slice_bytes = slice;
  item->chunk_bytes = slice * passes;
}

#endif
