#include "runtime/enqueue/launch_time.h"

#include <math.h>

/* The model only compares the ways to run a call, so it leaves out what all have in common. On an H100 that is the time
 * from one short kernel of a graph to the next. */
enum { GPU_LAUNCH_NS = 1000, CPU_LAUNCH_NS = 100, NS_PER_MICROSECOND = 1000 };

/* Rates count loads and stores. Each end of a message loads and stores every byte. */
enum { ACCESSES_PER_BYTE = 2 };

static status check_known(const enqueue_context *context, const launch_builder *builder) {
  for (uint32_t index = 0; index < builder->items.count; index++) {
    if (builder->facts.at[index].ns > 0) continue;
    return FAIL(ERROR_UNAVAILABLE, "plan \"%s\" runs as written, which the model has no time for; try weft simulate",
                program_store_name(context->programs, builder->items.at[index].program));
  }
  return OK;
}

/* A fallback is taken not to run. */
static double calls_in_turn_ns(const launch_builder *builder) {
  double ns = 0;
  for (uint32_t index = 0; index < builder->items.count; index += items_of_call(&builder->items.at[index]))
    ns += builder->facts.at[index].ns;
  return ns;
}

static double block_ns(const machine_model *model, const launch_builder *builder, uint32_t block) {
  double ns = 0;
  const group_turn *turns = builder->turns.at;
  for (const group_turn *turn = &turns[block]; turn->item != TURN_END; turn = &turns[turn->next])
    ns += turn->item == TURN_NEXT_PASS ? model->pass : builder->facts.at[turn->item].ns;
  return ns;
}

/* A fused group lasts as long as its busiest block. */
static double collectives_ns(const machine_model *model, const launch_builder *builder) {
  if (!has_fused_group(&builder->launch)) return calls_in_turn_ns(builder);

  double ns = 0;
  for (uint32_t block = 0; block < builder->blocks; block++) ns = fmax(ns, block_ns(model, builder, block));
  return ns;
}

/* All ops progress together, so they take one latency, and then as long as the busiest of a channel, the rank's memory
 * and its links in either direction. */
static double p2p_ns(const machine_model *model, const launch_builder *builder) {
  double latency = 0, transfer = 0, memory_ns = 0;
  double link_ns[2] = {0}, network_ns[2] = {0}; /* of receives, and of sends */

  VECTOR_EACH (op, builder->p2p_ops) {
    const protocol how = op->as_packets ? PROTOCOL_PACKETS : PROTOCOL_BULK;
    const double bytes = (double)op->bytes;
    latency = fmax(latency, 2 * model->move[how] + model->hop[how] + (op->proxied ? model->network.hop : 0));
    transfer = fmax(transfer, ACCESSES_PER_BYTE * bytes / (model->block_rate[how] * op->stripes));

    memory_ns += ACCESSES_PER_BYTE * bytes / model->rank_rate[how];
    if (op->proxied)
      network_ns[op->sends] += model->network.request + bytes / model->network.rate;
    else
      link_ns[op->sends] += bytes / model->link_rate;
    transfer = fmax(transfer, fmax(memory_ns, fmax(link_ns[op->sends], network_ns[op->sends])));
  }
  return latency + transfer;
}

status launch_time(const enqueue_context *context, const launch_builder *builder, double *microseconds) {
  TRY(check_known(context, builder));
  *microseconds = 0;
  if (!builder->items.count && !builder->p2p_ops.count) return OK;

  const machine_model *model = &context->selector->context.model;
  const double launch_ns = context->device->backend->is_asynchronous ? GPU_LAUNCH_NS : CPU_LAUNCH_NS;
  *microseconds = (launch_ns + collectives_ns(model, builder) + p2p_ns(model, builder)) / NS_PER_MICROSECOND;
  return OK;
}
