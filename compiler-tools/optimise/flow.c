#include "compiler-tools/optimise/flow.h"

enum { MAX_NODES = 1 << 22 };

status flow_add(flow *flow, flow_node added, const uint32_t *sources, uint32_t *index) {
  if (flow->nodes.count == MAX_NODES) return FAIL(ERROR_LIMIT, "it has more than %d values", MAX_NODES);
  added.first_source = flow->sources.count;
  for (uint32_t i = 0; i < added.sources; i++) TRY(VECTOR_PUSH(&flow->memory, flow->sources, sources[i]));
  *index = flow->nodes.count;
  return VECTOR_PUSH(&flow->memory, flow->nodes, added);
}

/* Sets the entry of each node that some output needs to 0. One pass backwards is enough, since sources come first. */
static void mark_needed(const flow *flow, uint32_t *marks) {
  VECTOR_EACH (output, flow->outputs) marks[output->node] = 0;
  for (uint32_t index = flow->nodes.count; index--;) {
    const flow_node *node = &flow->nodes.at[index];
    if (marks[index] == NONE) continue;
    for (uint32_t i = 0; i < node->sources; i++) marks[sources_of(flow, node)[i]] = 0;
  }
}

status flow_prune(flow *flow) {
  uint32_t *new_index;
  TRY(ARENA_INDICES(&flow->memory, new_index, flow->nodes.count));
  mark_needed(flow, new_index);

  uint32_t kept = 0;
  for (uint32_t index = 0; index < flow->nodes.count; index++) {
    if (new_index[index] == NONE) continue;
    flow_node node = flow->nodes.at[index];
    uint32_t *sources = sources_of(flow, &node);
    for (uint32_t i = 0; i < node.sources; i++) sources[i] = new_index[sources[i]];
    new_index[index] = kept;
    flow->nodes.at[kept++] = node;
  }
  flow->nodes.count = kept;

  VECTOR_EACH (output, flow->outputs) output->node = new_index[output->node];
  return OK;
}

void flow_print(const flow *flow, FILE *stream) {
  VECTOR_EACH (node, flow->nodes) {
    fprintf(stream, "  rank %u: v%u =", node->rank, (uint32_t)(node - flow->nodes.at));
    if (!node->sources) fprintf(stream, " i[%u]", node->cell);
    for (uint32_t i = 0; i < node->sources; i++) fprintf(stream, "%s v%u", i ? " +" : "", sources_of(flow, node)[i]);
    fputc('\n', stream);
  }
  VECTOR_EACH (output, flow->outputs)
    fprintf(stream, "  rank %u: o[%u] = v%u\n", output->rank, output->cell, output->node);
}
