#include "compiler-tools/optimise/flow.h"

enum { MAX_NODES = 1 << 22 };

status flow_add(flow *f, flow_node added, const uint32_t *sources, uint32_t *index) {
  if (f->nodes.count == MAX_NODES) return FAIL(ERROR_LIMIT, "it has more than %d values", MAX_NODES);
  added.first_source = f->sources.count;
  for (uint32_t i = 0; i < added.sources; i++) TRY(VECTOR_PUSH(&f->memory, f->sources, sources[i]));
  *index = f->nodes.count;
  return VECTOR_PUSH(&f->memory, f->nodes, added);
}

/* Sets the entry of each node that some output needs to 0. One pass backwards is enough, since sources come first. */
static void mark_needed(const flow *f, uint32_t *marks) {
  VECTOR_EACH (o, f->outputs) marks[o->node] = 0;
  for (uint32_t index = f->nodes.count; index--;) {
    const flow_node *node = &f->nodes.at[index];
    if (marks[index] == NONE) continue;
    for (uint32_t i = 0; i < node->sources; i++) marks[sources_of(f, node)[i]] = 0;
  }
}

status flow_prune(flow *f) {
  uint32_t *new_index;
  TRY(ARENA_INDICES(&f->memory, new_index, f->nodes.count));
  mark_needed(f, new_index);

  uint32_t kept = 0;
  for (uint32_t index = 0; index < f->nodes.count; index++) {
    if (new_index[index] == NONE) continue;
    flow_node node = f->nodes.at[index];
    uint32_t *sources = sources_of(f, &node);
    for (uint32_t i = 0; i < node.sources; i++) sources[i] = new_index[sources[i]];
    new_index[index] = kept;
    f->nodes.at[kept++] = node;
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
