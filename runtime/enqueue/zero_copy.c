#include "runtime/enqueue/zero_copy.h"

static bool has_long_whole_chunks(const work_item *item, const program *code) {
  return item->chunk_bytes >= MIN_SOURCE_BYTES && item->segment_bytes == item->chunk_bytes * code->segment_chunks;
}

/* The checker has kept the code within the buffer's `user_chunks`. */
static const region *find_source(const enqueue_context *context, const stored_program *stored, const work_item *item,
                                 buffer_kind buffer) {
  const char *begin = buffer == BUFFER_INPUT ? item->own.input : item->own.output;
  const uint64_t bytes = stored->program->ranks[stored->rank].user_chunks[buffer] * item->chunk_bytes;
  return (uintptr_t)begin % VECTOR_BYTES ? NULL : registry_find_source(context->registry, begin, bytes);
}

/* The many sends of an uneven all-to-all need only one reference. */
static status keep_for_graph(launch_builder *builder, const region *used) {
  const uint32_t count = builder->graph_refs.count;
  if (count && builder->graph_refs.at[count - 1] == used->graphs) return OK;
  return VECTOR_PUSH(&builder->memory, builder->graph_refs, used->graphs);
}

status zero_copy_choose(const enqueue_context *context, program_id id, launch_builder *builder, work_item *item) {
  const stored_program *stored = program_store_at(context->programs, id);
  if (!stored->zero_copy_code.memory || item->epilogue.scales || !has_long_whole_chunks(item, stored->program))
    return OK;

  const region *regions[USER_BUFFERS] = {NULL, NULL};
  for (buffer_kind buffer = BUFFER_INPUT; buffer <= BUFFER_OUTPUT; buffer++) {
    if (!stored->sends_from[buffer]) continue;
    regions[buffer] = find_source(context, stored, item, buffer);
    if (!regions[buffer]) return OK;
  }

  for (buffer_kind buffer = BUFFER_INPUT; buffer <= BUFFER_OUTPUT; buffer++)
    if (regions[buffer]) TRY(keep_for_graph(builder, regions[buffer]));
  item->code = stored->zero_copy_code.memory;
  return OK;
}
