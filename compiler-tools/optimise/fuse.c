#include "compiler-tools/optimise/flow.h"

enum { MAX_FUSED = 128 };

static bool is_local_copy(const flow *flow, const flow_node *user, uint32_t source) {
  return flow->nodes.at[source].rank == user->rank && flow->nodes.at[source].sources == 1;
}

/* A sum can take over the sources of a partial sum of its own rank that nothing else reads. */
static bool can_absorb(const flow *flow, const uint32_t *uses, const flow_node *user, uint32_t source) {
  const flow_node *part = &flow->nodes.at[source];
  return part->rank == user->rank && part->sources > 1 && uses[source] == 1 &&
         part->sources + user->sources <= MAX_FUSED;
}

static status fuse_sum(flow *flow, const uint32_t *uses, flow_node *sum) {
  /* The sum reads the original of each copy that has come to its rank. */
  uint32_t *own = sources_of(flow, sum);
  for (uint32_t i = 0; i < sum->sources; i++)
    if (is_local_copy(flow, sum, own[i])) own[i] = *sources_of(flow, &flow->nodes.at[own[i]]);

  /* Only the first source can be absorbed without changing the order. But a + b is b + a, so the second may go
   * first. */
  uint32_t absorbed = can_absorb(flow, uses, sum, own[0]) ? 0 : 1;
  if (!can_absorb(flow, uses, sum, own[absorbed])) return OK;
  const flow_node *part = &flow->nodes.at[own[absorbed]];

  /* The sum gets a new list of sources: those of the part, and then its others. */
  TRY(VECTOR_RESERVE(&flow->memory, flow->sources, part->sources + sum->sources));
  uint32_t first = flow->sources.count;
  for (uint32_t i = 0; i < part->sources; i++) flow->sources.at[flow->sources.count++] = sources_of(flow, part)[i];
  for (uint32_t i = 0; i < sum->sources; i++)
    if (i != absorbed) flow->sources.at[flow->sources.count++] = sources_of(flow, sum)[i];
  sum->first_source = first;
  sum->sources = flow->sources.count - first;
  return OK;
}

status flow_fuse(flow *flow) {
  uint32_t *uses;
  TRY(ARENA_NEW(&flow->memory, uses, flow->nodes.count));
  VECTOR_EACH (output, flow->outputs) uses[output->node]++;
  VECTOR_EACH (node, flow->nodes)
    for (uint32_t i = 0; i < node->sources; i++) uses[sources_of(flow, node)[i]]++;

  VECTOR_EACH (node, flow->nodes)
    if (node->sources > 1) TRY(fuse_sum(flow, uses, node));
  return flow_prune(flow);
}
