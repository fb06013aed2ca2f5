#include "compiler-tools/optimise/flow.h"

enum { MAX_NODES = 1 << 22 };

status flow_add(flow *f, flow_node added, const uint32_t *sources, uint32_t *index) {
  if (f->nodes.count == MAX_NODES) return FAIL(ERROR_LIMIT, "it has more than %d values", MAX_NODES);
  added.first_source = f->sources.count;
  for (uint32_t i = 0; i < added.sources; i++) TRY(VECTOR_PUSH(&f->memory, f->sources, sources[i]));
  *index = f->nodes.count;
  return VECTOR_PUSH(&f->memory, f->nodes, added);
}

status flow_prune(flow *f) {
  uint32_t *new_index, kept = 0;
  TRY(ARENA_INDICES(&f->memory, new_index, f->nodes.count));
  VECTOR_EACH (o, f->outputs) new_index[o->node] = 0;
  for (uint32_t n = f->nodes.count; n--;)
    for (uint32_t i = 0; new_index[n] != NONE && i < f->nodes.at[n].sources; i++)
      new_index[sources_of(f, &f->nodes.at[n])[i]] = 0;
  for (uint32_t n = 0; n < f->nodes.count; n++) {
    if (new_index[n] == NONE) continue;
    flow_node *node = &f->nodes.at[new_index[n] = kept++];
    *node = f->nodes.at[n];
    for (uint32_t i = 0; i < node->sources; i++) sources_of(f, node)[i] = new_index[sources_of(f, node)[i]];
  }
  f->nodes.count = kept;
  VECTOR_EACH (o, f->outputs) o->node = new_index[o->node];
  return OK;
}

void flow_print(const flow *f, FILE *stream) {
  VECTOR_EACH (n, f->nodes) {
    fprintf(stream, "  rank %u: v%u =", n->rank, (uint32_t)(n - f->nodes.at));
    if (!n->sources) fprintf(stream, " i[%u]", n->cell);
    for (uint32_t i = 0; i < n->sources; i++) fprintf(stream, "%s v%u", i ? " +" : "", sources_of(f, n)[i]);
    fputc('\n', stream);
  }
  VECTOR_EACH (o, f->outputs) fprintf(stream, "  rank %u: o[%u] = v%u\n", o->rank, o->cell, o->node);
}
