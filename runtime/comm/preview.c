/* What a communicator would choose, without making one. */
#include "runtime/comm/comm.h"

/* No rank shares a GPU with another, which is also how ranks on the CPU appear in a peer table. */
static status open_imagined_peers(peer_table *peers, uint32_t ranks) {
  peer_location *locations = calloc(ranks, sizeof *locations);
  if (!locations) return FAIL(ERROR_MEMORY, "out of memory for %u ranks", ranks);
  status result = peer_table_open(peers, locations, ranks, PEERS_IN_ONE_CLIQUE);
  free(locations);
  return result;
}

static status fit_to_device(const weft_comm_options *options, const device *own, const peer_table *peers,
                            selector *fitted) {
  block_limits limits;
  uint32_t blocks = MAX_BLOCKS;
  TRY(options_block_limits(options, &limits));
  TRY(fit_blocks(limits, &own->capacity, 1, &blocks));
  return selector_fit(fitted, peers, blocks, own->backend->is_asynchronous, own->kind);
}

status comm_preview_selection(const weft_comm_options *options, uint32_t ranks, selector *fitted, peer_table *peers) {
  TRY(open_imagined_peers(peers, ranks));

  device *own = NULL;
  status result = options_open_device(options, 0, 0, &own);
  if (result == OK) result = fit_to_device(options, own, peers, fitted);
  if (own) own->backend->close(own);
  return result;
}
