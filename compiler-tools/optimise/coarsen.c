/* Neighbouring cells form a group that can act as one if all its outputs are made in the same way, each from the cells
 * at its own position in other groups. The largest such groups are taken. */
#include "compiler-tools/optimise/flow.h"

/* How a node is made. */
typedef struct {
  uint64_t hash;     /* of its ranks, its sums and the groups of its inputs */
  uint32_t position; /* of its inputs within their groups, or NONE if they differ in it */
} derivation;

static void describe_nodes(const flow *f, uint32_t group, derivation *made) {
  for (uint32_t index = 0; index < f->nodes.count; index++) {
    const flow_node *node = &f->nodes.at[index];
    derivation *own = &made[index];
    *own = (derivation){.hash = hash_next(node->rank, node->sources ? NONE : node->cell / group),
                        .position = node->cell % group};

    for (uint32_t i = 0; i < node->sources; i++) {
      const derivation *source = &made[sources_of(f, node)[i]];
      own->hash = hash_next(own->hash, scramble(source->hash));
      own->position = i == 0 || own->position == source->position ? source->position : NONE;
    }
  }
}

static bool groups_are_uniform(const flow *f, uint32_t group, derivation *made) {
  if (f->outputs.count % group) return false;
  describe_nodes(f, group, made);

  for (uint32_t i = 0; i < f->outputs.count; i++) {
    uint32_t position = i % group;
    const flow_output *output = &f->outputs.at[i], *first = output - position;
    bool is_in_group =
        output->rank == first->rank && output->cell == first->cell + position && output->cell % group == position;
    bool is_made_alike = made[output->node].position == position && made[output->node].hash == made[first->node].hash;
    if (!is_in_group || !is_made_alike) return false;
  }
  return true;
}

/* The first cell of each group stands for all. */
static status merge(flow *f, uint32_t group) {
  f->outputs.count /= group;
  for (uint32_t i = 0; i < f->outputs.count; i++) {
    f->outputs.at[i] = f->outputs.at[(size_t)i * group];
    f->outputs.at[i].cell /= group;
  }
  VECTOR_EACH (n, f->nodes) n->cell /= group;
  f->merged_cells = group;
  return flow_prune(f);
}

status flow_coarsen(flow *f) {
  const plan *p = f->source;
  derivation *made;
  TRY(ARENA_NEW(&f->memory, made, f->nodes.count));

  for (uint32_t chunks = p->segment_chunks; chunks; chunks--)
    if (p->segment_chunks % chunks == 0 && groups_are_uniform(f, chunks * p->chunk_cells, made))
      return merge(f, chunks * p->chunk_cells);
  return FAIL(ERROR_LIMIT, "the parts of a chunk go different ways");
}
