/* What a plan is compiled for. A target owns nothing: `hosts` and the streams belong to whoever made it. */
#ifndef WEFT_COMPILER_TARGET_H
#define WEFT_COMPILER_TARGET_H

#include <stdio.h>

#include "compiler-tools/ir/plan.h"

typedef enum {
  PROTOCOL_AS_WRITTEN, /* the plan is not optimised, and keeps the protocol that it names */
  PROTOCOL_PACKETS,    /* optimised, with messages whose words carry their own flags */
  PROTOCOL_BULK,       /* optimised, with plain moves that a fence and one flag follow */
  PROTOCOLS
} protocol;

/* How the ranks are spread over hosts. */
typedef struct {
  uint32_t count;
  uint32_t least_ranks, most_ranks; /* of one host */
} host_sizes;

typedef struct {
  placement where;
  uint32_t blocks;      /* the most lanes that a rank may have */
  bool private_buffers; /* no rank can reach another's input or output, even on its own host */
  /* By rank, the number of its host, or NULL where all share one. */
  const uint32_t *hosts;
  uint64_t topology; /* stands for `hosts` in caches */
  protocol protocol;
  bool multicast;    /* switch steps stay in the switch. It goes with PROTOCOL_AS_WRITTEN, and one host */
  FILE *listing;     /* unless NULL, gets the plan after each pass */
  FILE *disassembly; /* unless NULL, gets the bytecode */
  /* A value that several ranks read is staged once, by its own rank, and they load it from there. It goes with
   * PROTOCOL_BULK, private buffers and one host. */
  bool pulls_messages;
  bool has_network_packets; /* under PROTOCOL_PACKETS, the messages between hosts are packets too */
  /* Other hosts may run another program with the same messages, so no host relies on the order of steps elsewhere. */
  bool hosts_may_differ;
} compile_target;

/* Whether two ranks share no memory, so that all that passes between them goes through their proxies. */
static inline bool target_needs_proxy(const compile_target *target, uint32_t rank, uint32_t peer) {
  return target->hosts && target->hosts[rank] != target->hosts[peer];
}

/* The same for two ranks as a plan names them. All ranks run a plan in offsets, so there only a rank's own row of the
 * grid is sure to be on its host. */
static inline bool plan_needs_proxy(const plan *plan, const compile_target *target, uint32_t rank, uint32_t peer) {
  if (!is_in_offsets(plan)) return target_needs_proxy(target, rank, peer);
  return target->hosts && grid_row(plan->grid, rank) != grid_row(plan->grid, peer);
}

static inline bool edge_needs_proxy(const plan *plan, const compile_target *target, const edge *order) {
  return plan_needs_proxy(plan, target, awaited_rank(plan, order), step_rank(plan, &plan->steps.at[order->to]));
}

/* A plan that runs as written may have moves of several rows, whose gaps no reader would wait for. */
static inline bool target_sends_packets(const compile_target *target) {
  return target->has_network_packets && target->protocol == PROTOCOL_PACKETS;
}

/* Together with `topology`, this tells apart any two targets that may give different code. */
static inline uint64_t target_key(const compile_target *target) {
  uint32_t choices = target->where | (uint32_t)target->private_buffers << 1 | target->protocol << 2 |
                     (uint32_t)target->multicast << 4 | (uint32_t)target->pulls_messages << 5 |
                     (uint32_t)target->has_network_packets << 6 | (uint32_t)target->hosts_may_differ << 7;
  return pair_key(target->blocks, choices);
}

#endif
