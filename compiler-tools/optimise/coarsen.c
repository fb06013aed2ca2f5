/* Neighbouring cells form a group that can act as one if all its outputs are made in the same way, each from the cells
 * at its own position in other groups. The largest such groups are taken. */
#include "compiler-tools/optimise/flow.h"

/* How a node is made. */
typedef struct {
  uint64_t hash;     /* of its ranks, its sums and the groups of its inputs */
  uint32_t position; /* of its inputs within their groups, or NONE if they differ in it */
} derivation;

static void describe_nodes(const flow *flow, uint32_t group, derivation *made) {
  for (uint32_t index = 0; index < flow->nodes.count; index++) {
    const flow_node *node = &flow->nodes.at[index];
    derivation *own = &made[index];
    *own = (derivation){.hash = hash_next(node->rank, node->sources ? NONE : node->cell / group),
                        .position = node->cell % group};

    for (uint32_t i = 0; i < node->sources; i++) {
      const derivation *source = &made[sources_of(flow, node)[i]];
      own->hash = hash_next(own->hash, scramble(source->hash));
      own->position = i == 0 || own->position == source->position ? source->position : NONE;
    }
  }
}

static bool groups_are_uniform(const flow *flow, uint32_t group, derivation *made) {
  if (flow->outputs.count % group) return false;
  describe_nodes(flow, group, made);

  for (uint32_t i = 0; i < flow->outputs.count; i++) {
    uint32_t position = i % group;
    const flow_output *output = &flow->outputs.at[i], *first = output - position;
    bool is_in_group =
        output->rank == first->rank && output->cell == first->cell + position && output->cell % group == position;
    bool is_made_alike = made[output->node].position == position && made[output->node].hash == made[first->node].hash;
    if (!is_in_group || !is_made_alike) return false;
  }
  return true;
}

/* The first cell of each group stands for all. */
static status merge(flow *flow, uint32_t group) {
  flow->outputs.count /= group;
  for (uint32_t i = 0; i < flow->outputs.count; i++) {
    flow->outputs.at[i] = flow->outputs.at[(size_t)i * group];
    flow->outputs.at[i].cell /= group;
  }
  VECTOR_EACH (node, flow->nodes) node->cell /= group;
  flow->merged_cells = group;
  return flow_prune(flow);
}

status flow_coarsen(flow *flow) {
  const plan *plan = flow->source;
  derivation *made;
  TRY(ARENA_NEW(&flow->memory, made, flow->nodes.count));

  for (uint32_t chunks = plan->segment_chunks; chunks; chunks--)
    if (plan->segment_chunks % chunks == 0 && groups_are_uniform(flow, chunks * plan->chunk_cells, made))
      return merge(flow, chunks * plan->chunk_cells);
  return FAIL(ERROR_LIMIT, "the parts of a chunk go different ways");
}
