#include "compiler-tools/optimise/flow.h"

enum { MAX_FUSED = 128 };

static bool is_local_copy(const flow *f, const flow_node *user, uint32_t source) {
  return f->nodes.at[source].rank == user->rank && f->nodes.at[source].sources == 1;
}

/* A sum can take over the sources of a partial sum of its own rank that nothing else reads. */
static bool can_absorb(const flow *f, const uint32_t *uses, const flow_node *user, uint32_t source) {
  const flow_node *part = &f->nodes.at[source];
  return part->rank == user->rank && part->sources > 1 && uses[source] == 1 &&
         part->sources + user->sources <= MAX_FUSED;
}

static status fuse_sum(flow *f, const uint32_t *uses, flow_node *sum) {
  /* The sum reads the original of each copy that has come to its rank. */
  uint32_t *own = sources_of(f, sum);
  for (uint32_t i = 0; i < sum->sources; i++)
    if (is_local_copy(f, sum, own[i])) own[i] = *sources_of(f, &f->nodes.at[own[i]]);

  /* Only the first source can be absorbed without changing the order. But a + b is b + a, so the second may go first.
   */
  uint32_t absorbed = can_absorb(f, uses, sum, own[0]) ? 0 : 1;
  if (!can_absorb(f, uses, sum, own[absorbed])) return OK;
  const flow_node *part = &f->nodes.at[own[absorbed]];

  /* The sum gets a new list of sources: those of the part, and then its others. */
  TRY(VECTOR_RESERVE(&f->memory, f->sources, part->sources + sum->sources));
  uint32_t first = f->sources.count;
  for (uint32_t i = 0; i < part->sources; i++) f->sources.at[f->sources.count++] = sources_of(f, part)[i];
  for (uint32_t i = 0; i < sum->sources; i++)
    if (i != absorbed) f->sources.at[f->sources.count++] = sources_of(f, sum)[i];
  sum->first_source = first;
  sum->sources = f->sources.count - first;
  return OK;
}

status flow_fuse(flow *f) {
  uint32_t *uses;
  TRY(ARENA_NEW(&f->memory, uses, f->nodes.count));
  VECTOR_EACH (o, f->outputs) uses[o->node]++;
  VECTOR_EACH (n, f->nodes)
    for (uint32_t i = 0; i < n->sources; i++) uses[sources_of(f, n)[i]]++;

  VECTOR_EACH (n, f->nodes)
    if (n->sources > 1) TRY(fuse_sum(f, uses, n));
  return flow_prune(f);
}
