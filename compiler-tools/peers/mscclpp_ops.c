/* The limits of MSCCL++'s executor, and the ops that it gets wrong. The plan is valid, so every key has its type. */
#include <string.h>

#include "compiler-tools/formats/json.h"
#include "compiler-tools/peers/rules.h"

enum {
  BLOCK_OPS = 64,
  BLOCK_TABLE = 16,
  OP_CHANNELS = 8,
  OP_OPERANDS = 10,
  OP_SEMAPHORES = 16,
  BARRIERS = 16,
  RESIDENT_BLOCKS = 132
};

typedef struct {
  peer_check *check;
  const plan *plan;
  bool doubles_scratch, reuses;
  json_t *gpu, *block;
  size_t ops;
  double window_chunks; /* of the pipeline at hand, or 0 */
} auditor;

static const char *text_of(json_t *object, const char *key) {
  const char *text = json_string_value(json_object_get(object, key));
  return text ? text : "";
}

static double number_of(json_t *object, const char *key) { return json_number_value(json_object_get(object, key)); }
static size_t length_of(json_t *object, const char *key) { return json_array_size(json_object_get(object, key)); }
static bool is(const char *text, const char *name) { return strcmp(text, name) == 0; }

/* The entries of one type in a list of tables form one table. Gives its length, and its element at `index`. */
static size_t find_in_tables(json_t *tables, const char *type_key, const char *type, const char *list_key, size_t index,
                             json_t **table, json_t **found) {
  size_t length = 0, i;
  json_t *entry;
  json_array_foreach(tables, i, entry) {
    if (!is(text_of(entry, type_key), type)) continue;
    if (index >= length && index - length < length_of(entry, list_key))
      *table = entry, *found = json_array_get(json_object_get(entry, list_key), index - length);
    length += length_of(entry, list_key);
  }
  return length;
}

/* The buffer that an operand names, in upper case if it is remote or behind a switch. */
static char buffer_of(const auditor *a, json_t *op, json_t *operand_text) {
  json_t *table = NULL, *id = NULL;
  if (json_object_get(operand_text, "buffer_id")) {
    find_in_tables(json_object_get(a->block, "remote_buffer_refs"), "access_channel_type", text_of(op, "channel_type"),
                   "remote_buffer_ids", (size_t)number_of(operand_text, "buffer_id"), &table, &id);
    return (char)(*text_of(json_array_get(json_object_get(a->gpu, "remote_buffers"), (size_t)json_number_value(id)),
                           "type") &
                  ~0x20);
  }
  if (!json_object_get(operand_text, "switch_channel_id")) return *text_of(operand_text, "type");
  find_in_tables(json_object_get(a->block, "channels"), "channel_type", "switch", "channel_ids",
                 (size_t)number_of(operand_text, "switch_channel_id"), &table, &id);
  find_in_tables(json_object_get(a->gpu, "channels"), "channel_type", "switch", "rank_groups",
                 (size_t)json_number_value(id), &table, &id);
  return (char)(*text_of(table, "buffer_type") & ~0x20);
}

static void audit_operand(const auditor *a, const node *op, json_t *each, bool is_source) {
  peer_check *c = a->check;
  const char *name = text_of(op->value, "name");
  char buffer = buffer_of(a, op->value, each);
  bool by_port = is(text_of(op->value, "channel_type"), "port"), is_plain = !strstr(name, "pkt"),
       in_place = a->plan->serves[IN_PLACE];
  if (a->doubles_scratch && is_plain && (buffer == 'S' || (buffer == 's' && is_source && by_port)))
    refuse(c, op->place, "misses the second half of a double scratch buffer in this op, so every other call is wrong");
  if (json_object_get(each, "buffer_id") && in_place &&
      buffer == (a->plan->collective == COLLECTIVE_ALLGATHER       ? 'I'
                 : a->plan->collective == COLLECTIVE_REDUCESCATTER ? 'O'
                                                                   : 0))
    refuse(c, op->place,
           "finds a peer's buffer at this rank's own offset, which in place is wrong for this one; name the larger "
           "buffer");
  if (a->reuses && (buffer == 'I' || buffer == 'O'))
    caution(c, op->place,
            "with reuse_resources keeps the peers' buffers of the first call, so later calls must pass the same ones");
  double slices = number_of(json_object_get(op->value, "tbg_info"), "tbg_size");
  if (is_plain && a->window_chunks * (slices ? slices : 1) > number_of(each, "size"))
    refuse(c, op->place,
           "runs past the end of this operand, since its pipeline covers more than the operand or its slice");
  if (a->reuses && (buffer == 's' || buffer == 'S') && !a->window_chunks) {
    double room = (a->doubles_scratch ? 32 : 64) * 0x1p20 / number_of(a->gpu, "scratch_chunks");
    double safe =
        room * number_of(a->gpu, a->plan->collective == COLLECTIVE_ALLGATHER ? "output_chunks" : "input_chunks");
    if ((double)a->plan->max_bytes > safe)
      caution(c, op->place, "overflows the fixed scratch of reuse_resources in calls above %.0f bytes", safe);
  }
}

static void audit_data(const auditor *a, const node *op) {
  peer_check *c = a->check;
  const char *name = text_of(op->value, "name");
  json_t *sources = json_object_get(op->value, "src_buff"), *targets = json_object_get(op->value, "dst_buff"), *each;
  bool by_port = is(text_of(op->value, "channel_type"), "port");
  size_t i;
  if (json_array_size(sources) > OP_OPERANDS || json_array_size(targets) > OP_OPERANDS)
    refuse(c, op->place, "takes %d sources and %d destinations in an op", OP_OPERANDS, OP_OPERANDS);
  json_array_foreach(targets, i, each) audit_operand(a, op, each, false);
  json_array_foreach(sources, i, each) {
    audit_operand(a, op, each, true);
    bool differs = buffer_of(a, op->value, each) != buffer_of(a, op->value, json_array_get(sources, 0));
    if (differs && !by_port && (is(name, "put") || is(name, "ppkt")))
      refuse(c, op->place, "reads all sources of a %s from the buffer of the first", name);
    if (differs && a->reuses && a->window_chunks && (is(name, "re") || is(name, "res")))
      caution(c, op->place,
              "may wrap the further sources of this %s wrongly, once the scratch ring of reuse_resources wraps", name);
    if (is(name, "get") && number_of(each, "index") != number_of(json_array_get(targets, i), "index"))
      refuse(c, op->place, "exchanges the offsets of a get's source and destination, and here they differ");
  }
  if (by_port && is(name, "ppkt"))
    caution(c, op->place, "finds the source of a ppkt on a port only in the first plan that it sets up");
  if (name[0] == 'g' && !is(name, "get"))
    caution(c, op->place, "silently does nothing for a switch op on GPUs before sm_90");
}

static void audit_ops(auditor *a, const node *owner) {
  peer_check *c = a->check;
  node list = node_optional(owner, "ops");
  for (size_t i = 0; i < node_length(&list); i++) {
    *(a->window_chunks ? &list.place.inner : &list.place.step) = (uint32_t)i;
    node op = node_element(&list, i);
    const char *name = text_of(op.value, "name"), *combiner_name = text_of(op.value, "reduce_op");
    if (++a->ops > BLOCK_OPS) refuse(c, op.place, "takes %d ops in a thread block", BLOCK_OPS);
    if (name[strspn(name, "abcdefghijklmnopqrstuvwxyz_")])
      refuse(c, op.place, "knows the names of ops only in lower case");
    if (length_of(op.value, "channel_ids") > OP_CHANNELS)
      refuse(c, op.place, "takes %d channels in an op", OP_CHANNELS);
    if (length_of(op.value, "semaphore_ids") > OP_SEMAPHORES)
      refuse(c, op.place, "takes %d semaphores in an op", OP_SEMAPHORES);
    if (number_of(op.value, "barrier_id") >= BARRIERS) refuse(c, op.place, "has %d barriers on a rank", BARRIERS);
    if (*combiner_name && a->plan->combiner != COMBINE_AS_CALLED)
      refuse(c, op.place, "ignores reduce_op, and always sums");
    if (length_of(op.value, "src_buff")) audit_data(a, &op);
    if (!is(name, "pipeline")) continue;
    a->window_chunks = number_of(json_object_get(op.value, "iter_context"), "num_chunks");
    audit_ops(a, &op);
    a->window_chunks = 0;
  }
}

static void audit_block(auditor *a, const node *block) {
  static const char *const types[] = {"memory", "port", "switch"};
  json_t *unused;
  a->block = block->value;
  a->ops = 0;
  for (size_t i = 0; i < COUNT_OF(types); i++)
    if (find_in_tables(json_object_get(a->block, "channels"), "channel_type", types[i], "channel_ids", 0, &unused,
                       &unused) > BLOCK_TABLE ||
        find_in_tables(json_object_get(a->block, "remote_buffer_refs"), "access_channel_type", types[i],
                       "remote_buffer_ids", 0, &unused, &unused) > BLOCK_TABLE)
      refuse(a->check, block->place, "takes %d channels and %d remote buffers of a type in a thread block", BLOCK_TABLE,
             BLOCK_TABLE);
  if (block->index == RESIDENT_BLOCKS)
    caution(a->check, block->place,
            "needs all thread blocks of a rank resident together, and an H100 has %d multiprocessors", RESIDENT_BLOCKS);
  audit_ops(a, block);
}

static bool is_lower_case(const char *text) { return !strpbrk(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ"); }

/* Returns a type of channel or buffer, at any depth, that is not in lower case; or NULL. */
static const char *misspelt_type(json_t *value) {
  static const char *const keys[] = {"type", "buffer_type", "channel_type", "access_channel_type"};
  const char *found = NULL;
  for (size_t i = 0; i < COUNT_OF(keys); i++)
    if (!is_lower_case(text_of(value, keys[i]))) return text_of(value, keys[i]);
  for (size_t i = 0; !found && i < json_array_size(value); i++) found = misspelt_type(json_array_get(value, i));
  for (void *at = json_object_iter(value); !found && at; at = json_object_iter_next(value, at))
    found = misspelt_type(json_object_iter_value(at));
  return found;
}

static void audit_rank(auditor *a, const node *gpu) {
  node blocks = node_optional(gpu, "threadblocks"), channels = node_optional(gpu, "channels");
  a->gpu = gpu->value;
  const char *misspelt = misspelt_type(a->gpu);
  if (misspelt) {
    refuse(a->check, gpu->place, "knows the types of channels and buffers only in lower case, unlike \"%s\"", misspelt);
    return;
  }
  if (!a->plan->fragment && (!number_of(a->gpu, "input_chunks") || !number_of(a->gpu, "output_chunks")))
    refuse(a->check, gpu->place, "divides by a chunk count of 0");
  for (size_t i = 0; i < node_length(&channels); i++) {
    node entry = node_element(&channels, i);
    if (is(text_of(entry.value, "channel_type"), "switch") && !*text_of(entry.value, "buffer_type"))
      refuse(a->check, entry.place, "requires \"buffer_type\" of a switch channel");
  }
  for (size_t i = 0; i < node_length(&blocks); i++) {
    blocks.place.lane = (uint32_t)i;
    node block = node_element(&blocks, i);
    audit_block(a, &block);
  }
}

status check_mscclpp_ops(peer_check *c) {
  document parsed = {0};
  node root;
  status result = node_parse(c->checked->source, c->out, &parsed, &root);
  auditor a = {c, &c->checked->plan, c->checked->plan.scratch_copies > 1,
               .reuses = json_is_true(json_object_get(root.value, "reuse_resources"))};
  node gpus = node_optional(&root, "gpus");
  if (c->checked->saved.wide) refuse(c, root.place, "does not read UTF-16");
  if (c->checked->saved.loose) refuse(c, root.place, "reads no comments, single quotes, True or False");
  if (a.plan->min_bytes >> 32) refuse(c, root.place, "has 32-bit offsets, so buffers must stay below 4 GiB");
  for (size_t rank = 0; result == OK && rank < node_length(&gpus); rank++) {
    gpus.place.rank = (uint32_t)rank;
    node gpu = node_element(&gpus, rank);
    audit_rank(&a, &gpu);
  }
  document_free(&parsed);
  return result;
}
