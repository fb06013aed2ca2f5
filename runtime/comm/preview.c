/* What a communicator would choose and compile, without making one. */
#include "runtime/comm/private.h"
#include "runtime/enqueue/variant.h"
#include "support/log.h"

/* No rank shares a GPU with another, which is also how ranks on the CPU appear in a peer table. */
static status open_imagined_peers(peer_table *peers, uint32_t ranks, uint32_t host_ranks) {
  peer_location *locations = calloc(ranks, sizeof *locations);
  if (!locations) return FAIL(ERROR_MEMORY, "out of memory for %u ranks", ranks);
  for (uint32_t rank = 0; rank < ranks; rank++) locations[rank].host = rank / host_ranks;

  status result = peer_table_open(peers, locations, ranks, host_ranks < ranks ? PEERS_BY_HOST : PEERS_IN_ONE_CLIQUE);
  free(locations);
  return result;
}

/* All ranks are taken to have a device like this one, and their set-up to succeed. */
static void imagine_multicast(comm_preview *preview) {
  multicast_state *state = &preview->selector.multicast;
  if (!state->is_wanted) return;

  state->is_ready = comm_check_multicast(&preview->peers, preview->device) == OK;
  if (!state->is_ready) state->lack = phrase_of("%s", error_message());
}

status comm_preview_open(comm_preview *preview, uint32_t ranks, uint32_t host_ranks) {
  TRY(open_imagined_peers(&preview->peers, ranks, host_ranks));
  TRY(options_open_device(&preview->options, 0, 0, &preview->device));

  const device *own = preview->device;
  block_limits limits;
  uint32_t blocks = MAX_BLOCKS;
  TRY(options_block_limits(&preview->options, &limits));
  TRY(fit_blocks(limits, &own->capacity, 1, &blocks));
  TRY(selector_fit(&preview->selector, &preview->peers, blocks, own->backend->is_asynchronous, own->kind));
  imagine_multicast(preview);
  return selector_start_tuner(&preview->selector, 0);
}

void comm_preview_close(comm_preview *preview) {
  if (preview->device) preview->device->backend->close(preview->device);
  peer_table_close(&preview->peers);
  selector_close(&preview->selector);
}

static status make_variants(const enqueue_context *context, shape_cache *shapes, weft_call call, placement where) {
  /* Nothing touches the buffers. On rank 0, a call is in place if they start together. */
  static char buffers[USER_BUFFERS];
  call.input = &buffers[BUFFER_INPUT];
  call.output = &buffers[where == IN_PLACE ? BUFFER_INPUT : BUFFER_OUTPUT];

  call_shape *shape;
  TRY(shape_cache_find(shapes, context, &call, (call_role){0}, &shape));
  if (!call.count) return OK;

  TRY(variant_choose(context, shape, where));
  TRY(variant_make(context, shape, where, VARIANT_STAGED, NULL));
  return shape->variants[where].exchanges_entries ? variant_make(context, shape, where, VARIANT_DIRECT, NULL) : OK;
}

status comm_preview_compile(comm_preview *preview, const weft_call *call, placement where) {
  const peer_table *peers = &preview->peers;
  const uint32_t blocks = preview->selector.context.blocks;
  const bool has_proxy = peer_table_uses_network(peers), on_gpu = preview->device->backend->is_asynchronous;
  const arena_map arenas = {.layout = options_arena_layout(&preview->options, peers->ranks, blocks, on_gpu, has_proxy)};
  program_store programs = {0};
  enqueue_context context = {.info = &(rank_info){.ranks = peers->ranks},
                             .peers = peers,
                             .device = preview->device,
                             .selector = &preview->selector,
                             .programs = &programs,
                             .arenas = &arenas,
                             .target = peer_table_target(peers, blocks),
                             .slice_bytes = preview->options.slice_bytes};
  TRY(log_stream(LOG_COMPILER, &context.target.listing));
  TRY(log_stream(LOG_BYTECODE, &context.target.disassembly));

  shape_cache shapes = {0};
  status result = program_store_open(&programs, preview->device, preview->options.suspendable);
  if (result == OK) result = shape_cache_open(&shapes);
  if (result == OK) result = make_variants(&context, &shapes, *call, where);
  shape_cache_close(&shapes);
  program_store_close(&programs);
  return result;
}
