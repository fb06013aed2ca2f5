#include "compiler-tools/optimise/flow.h"

/* How a node is made, but for the place of its inputs within their groups of cells. */
typedef struct {
  uint64_t hash;
  uint32_t within; /* that place, or NONE if its inputs differ in it */
} making;

static void describe_nodes(const flow *f, uint32_t group, making *made) {
  for (uint32_t n = 0; n < f->nodes.count; n++) {
    const flow_node *node = &f->nodes.at[n];
    made[n] = (making){hash_next(node->rank, node->sources ? NONE : node->cell / group), node->cell % group};
    for (uint32_t i = 0; i < node->sources; i++) {
      const making *source = &made[sources_of(f, node)[i]];
      made[n].hash = hash_next(made[n].hash, scramble(source->hash));
      made[n].within = i == 0 || made[n].within == source->within ? source->within : NONE;
    }
  }
}

static bool groups_are_uniform(const flow *f, uint32_t group, making *made) {
  if (f->outputs.count % group) return false;
  describe_nodes(f, group, made);
  for (uint32_t i = 0; i < f->outputs.count; i++) {
    const flow_output *o = &f->outputs.at[i], *first = o - i % group;
    if (o->rank != first->rank || o->cell != first->cell + i % group || made[o->node].within != o->cell % group ||
        o->cell % group != i % group || made[o->node].hash != made[first->node].hash)
      return false;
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
  making *made;
  TRY(ARENA_NEW(&f->memory, made, f->nodes.count));
  for (uint32_t chunks = p->segment_chunks; chunks; chunks--)
    if (p->segment_chunks % chunks == 0 && groups_are_uniform(f, chunks * p->chunk_cells, made))
      return merge(f, chunks * p->chunk_cells);
  return FAIL(ERROR_LIMIT, "the parts of a chunk go different ways");
}
