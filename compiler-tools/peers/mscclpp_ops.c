/* Checks a plan against the limits of MSCCL++'s executor, and looks for the ops that it gets wrong. The rules depend on
 * how the file is written, so they read its JSON again. The plan is valid, so every key has the right type. */
#include <string.h>

#include "compiler-tools/formats/json.h"
#include "compiler-tools/formats/mscclpp.h"
#include "compiler-tools/formats/mscclpp_limits.h"
#include "compiler-tools/peers/rules.h"
#include "support/parse.h"

enum { H100_MULTIPROCESSORS = 132 };

typedef struct {
  peer_check *check;
  const plan *plan;
  bool doubles_scratch, reuses_resources;
  json_t *gpu, *block;  /* the rank and the thread block at hand */
  size_t ops;           /* seen so far in that block */
  double window_chunks; /* of the pipeline at hand, or 0 outside one */
} auditor;

static const char *text_of(json_t *object, const char *key) {
  const char *text = json_string_value(json_object_get(object, key));
  return text ? text : "";
}

static double number_of(json_t *object, const char *key) { return json_number_value(json_object_get(object, key)); }
static size_t length_of(json_t *object, const char *key) { return json_array_size(json_object_get(object, key)); }

/* Compares as weft's reader does, in any letter case, so that a misspelt word hides no other finding. */
static bool has_word(json_t *object, const char *key, const char *word) {
  return same_name(text_of(object, key), word);
}
static bool is_op(const node *op, const char *name) { return has_word(op->value, "name", name); }
static bool is_on_port(const node *op) { return has_word(op->value, "channel_type", "port"); }

/* A table is written as a list of entries, each with a type and some elements. Those of one type are numbered
 * together. These are the keys of the list, of an entry's type and of its elements. */
typedef struct {
  const char *list, *type, *elements;
} table_keys;

static const table_keys BLOCK_CHANNELS = {"channels", "channel_type", "channel_ids"};
static const table_keys BLOCK_REMOTE_BUFFERS = {"remote_buffer_refs", "access_channel_type", "remote_buffer_ids"};
static const table_keys RANK_SWITCH_GROUPS = {"channels", "channel_type", "rank_groups"};

typedef struct {
  size_t length;           /* of the table */
  json_t *entry, *element; /* at the index that was asked for; NULL past the end */
} table_lookup;

static table_lookup look_up(json_t *owner, table_keys keys, const char *type, size_t index) {
  table_lookup found = {0};
  json_t *list = json_object_get(owner, keys.list);
  for (size_t i = 0; i < json_array_size(list); i++) {
    json_t *entry = json_array_get(list, i);
    if (!has_word(entry, keys.type, type)) continue;

    json_t *elements = json_object_get(entry, keys.elements);
    if (index >= found.length && index - found.length < json_array_size(elements)) {
      found.entry = entry;
      found.element = json_array_get(elements, index - found.length);
    }
    found.length += json_array_size(elements);
  }
  return found;
}

typedef struct {
  uint32_t kind;  /* a buffer_kind, or NONE */
  bool is_remote; /* it is on a peer, or behind a switch */
} named_buffer;

static uint32_t buffer_kind_of(json_t *object, const char *key) {
  return find_name(text_of(object, key), mscclpp_buffer_names, COUNT_OF(mscclpp_buffer_names));
}

/* An operand numbers a remote buffer or a switch within its thread block's table, which points into its rank's. */
static named_buffer buffer_of(const auditor *auditor, const node *op, json_t *argument) {
  if (json_object_get(argument, "buffer_id")) {
    uint32_t type = find_name(text_of(op->value, "channel_type"), mscclpp_channel_names, CHANNEL_TYPES);
    table_lookup in_block =
        look_up(auditor->block, BLOCK_REMOTE_BUFFERS, type == NONE ? "" : mscclpp_channel_names[type],
                (size_t)number_of(argument, "buffer_id"));
    json_t *remote =
        json_array_get(json_object_get(auditor->gpu, "remote_buffers"), (size_t)json_number_value(in_block.element));
    return (named_buffer){.kind = buffer_kind_of(remote, "type"), .is_remote = true};
  }
  if (json_object_get(argument, "switch_channel_id")) {
    table_lookup in_block =
        look_up(auditor->block, BLOCK_CHANNELS, "switch", (size_t)number_of(argument, "switch_channel_id"));
    table_lookup in_rank =
        look_up(auditor->gpu, RANK_SWITCH_GROUPS, "switch", (size_t)json_number_value(in_block.element));
    return (named_buffer){.kind = buffer_kind_of(in_rank.entry, "buffer_type"), .is_remote = true};
  }
  return (named_buffer){.kind = buffer_kind_of(argument, "type")};
}

/* In place, the smaller user buffer lies inside the larger, at an offset that differs from rank to rank. */
static bool is_inner_buffer(const plan *plan, uint32_t kind) {
  if (!plan->serves[IN_PLACE]) return false;
  return (plan->collective == COLLECTIVE_ALLGATHER && kind == BUFFER_INPUT) ||
         (plan->collective == COLLECTIVE_REDUCESCATTER && kind == BUFFER_OUTPUT);
}

/* With reuse_resources the scratch has a fixed size, which bounds the calls of a plan that uses it outside a
 * pipeline. */
static void audit_fixed_scratch(const auditor *auditor, const node *op) {
  double scratch_bytes = MSCCLPP_REUSED_SCRATCH_BYTES / (auditor->doubles_scratch ? 2.0 : 1.0);
  double chunk_bytes = scratch_bytes / number_of(auditor->gpu, "scratch_chunks");
  const char *measured = auditor->plan->collective == COLLECTIVE_ALLGATHER ? "output_chunks" : "input_chunks";
  double safe_bytes = chunk_bytes * number_of(auditor->gpu, measured);
  if ((double)auditor->plan->max_bytes > safe_bytes)
    caution(auditor->check, op->place, "overflows the fixed scratch of reuse_resources in calls above %.0f bytes",
            safe_bytes);
}

static void audit_operand(const auditor *auditor, const node *op, json_t *argument, bool is_source) {
  peer_check *check = auditor->check;
  named_buffer buffer = buffer_of(auditor, op, argument);
  bool is_scratch = buffer.kind == BUFFER_SCRATCH;
  bool uses_packets = strcasestr(text_of(op->value, "name"), "pkt") != NULL;

  if (auditor->doubles_scratch && !uses_packets && is_scratch && (buffer.is_remote || (is_source && is_on_port(op))))
    refuse(check, op->place,
           "misses the second half of a double scratch buffer in this op, so every other call is wrong");
  if (json_object_get(argument, "buffer_id") && is_inner_buffer(auditor->plan, buffer.kind))
    refuse(check, op->place,
           "finds a peer's buffer at this rank's own offset, which in place is wrong for this one; name the larger "
           "buffer");
  if (auditor->reuses_resources && buffer.is_remote && (buffer.kind == BUFFER_INPUT || buffer.kind == BUFFER_OUTPUT))
    caution(check, op->place,
            "with reuse_resources keeps the peers' buffers of the first call, so later calls must pass the same ones");

  double slices = number_of(json_object_get(op->value, "tbg_info"), "tbg_size");
  if (!uses_packets && auditor->window_chunks * (slices ? slices : 1) > number_of(argument, "size"))
    refuse(check, op->place,
           "runs past the end of this operand, since its pipeline covers more than the operand or its slice");
  if (auditor->reuses_resources && is_scratch && !auditor->window_chunks) audit_fixed_scratch(auditor, op);
}

static void audit_source(const auditor *auditor, const node *op, size_t index) {
  peer_check *check = auditor->check;
  const char *name = text_of(op->value, "name");
  json_t *sources = json_object_get(op->value, "src_buff");
  json_t *source = json_array_get(sources, index);
  audit_operand(auditor, op, source, true);

  named_buffer own = buffer_of(auditor, op, source);
  named_buffer first = buffer_of(auditor, op, json_array_get(sources, 0));
  bool differs = own.kind != first.kind || own.is_remote != first.is_remote;
  if (differs && !is_on_port(op) && (is_op(op, "put") || is_op(op, "ppkt")))
    refuse(check, op->place, "reads all sources of a %s from the buffer of the first", name);
  if (differs && auditor->reuses_resources && auditor->window_chunks && (is_op(op, "re") || is_op(op, "res")))
    caution(check, op->place,
            "may wrap the further sources of this %s wrongly, once the scratch ring of reuse_resources wraps", name);

  json_t *destination = json_array_get(json_object_get(op->value, "dst_buff"), index);
  if (is_op(op, "get") && number_of(source, "index") != number_of(destination, "index"))
    refuse(check, op->place, "exchanges the offsets of a get's source and destination, and here they differ");
}

static void audit_data(const auditor *auditor, const node *op) {
  peer_check *check = auditor->check;
  json_t *destinations = json_object_get(op->value, "dst_buff");
  size_t source_count = length_of(op->value, "src_buff");
  if (source_count > MSCCLPP_MAX_OP_OPERANDS || json_array_size(destinations) > MSCCLPP_MAX_OP_OPERANDS)
    refuse(check, op->place, "takes %d sources and %d destinations in an op", MSCCLPP_MAX_OP_OPERANDS,
           MSCCLPP_MAX_OP_OPERANDS);

  for (size_t i = 0; i < json_array_size(destinations); i++)
    audit_operand(auditor, op, json_array_get(destinations, i), false);
  for (size_t i = 0; i < source_count; i++) audit_source(auditor, op, i);

  if (is_on_port(op) && is_op(op, "ppkt"))
    caution(check, op->place, "finds the source of a ppkt on a port only in the first plan that it sets up");
  if (is_op(op, "glres") || is_op(op, "gstore") || is_op(op, "gstorepkt"))
    caution(check, op->place, "silently does nothing for a switch op on GPUs before sm_90");
}

static void audit_op(auditor *auditor, const node *op) {
  peer_check *check = auditor->check;
  auditor->ops++;
  if (auditor->ops > MSCCLPP_MAX_BLOCK_OPS)
    refuse(check, op->place, "takes %d ops in a thread block", MSCCLPP_MAX_BLOCK_OPS);
  if (length_of(op->value, "channel_ids") > MSCCLPP_MAX_OP_CHANNELS)
    refuse(check, op->place, "takes %d channels in an op", MSCCLPP_MAX_OP_CHANNELS);
  if (length_of(op->value, "semaphore_ids") > MSCCLPP_MAX_OP_SEMAPHORES)
    refuse(check, op->place, "takes %d semaphores in an op", MSCCLPP_MAX_OP_SEMAPHORES);
  if (number_of(op->value, "barrier_id") >= MSCCLPP_MAX_RANK_BARRIERS)
    refuse(check, op->place, "has %d barriers on a rank", MSCCLPP_MAX_RANK_BARRIERS);

  if (*text_of(op->value, "reduce_op") && auditor->plan->combiner != COMBINE_AS_CALLED)
    refuse(check, op->place, "ignores reduce_op, and always sums");
  if (length_of(op->value, "src_buff")) audit_data(auditor, op);
}

/* Gives an element of a list, with its number in its place if it is a thread block or an op. */
static node numbered_element(const node *list, size_t index) {
  node element = node_element(list, index);
  if (!list->key) return element;

  if (strcmp(list->key, "threadblocks") == 0) element.place.lane = (uint32_t)index;
  if (strcmp(list->key, "ops") == 0) {
    bool in_pipeline = list->place.step != NONE;
    if (in_pipeline)
      element.place.inner = (uint32_t)index;
    else
      element.place.step = (uint32_t)index;
  }
  return element;
}

/* `owner` is a thread block, or a pipeline within one. */
static void audit_ops(auditor *auditor, const node *owner) {
  node list = node_optional(owner, "ops");
  for (size_t i = 0; i < node_length(&list); i++) {
    node op = numbered_element(&list, i);
    audit_op(auditor, &op);
    if (!is_op(&op, "pipeline")) continue;

    auditor->window_chunks = number_of(json_object_get(op.value, "iter_context"), "num_chunks");
    audit_ops(auditor, &op);
    auditor->window_chunks = 0;
  }
}

static void audit_block(auditor *auditor, const node *block) {
  auditor->block = block->value;
  auditor->ops = 0;

  for (channel_type type = 0; type < CHANNEL_TYPES; type++) {
    size_t channels = look_up(auditor->block, BLOCK_CHANNELS, mscclpp_channel_names[type], 0).length;
    size_t remote_buffers = look_up(auditor->block, BLOCK_REMOTE_BUFFERS, mscclpp_channel_names[type], 0).length;
    if (channels > MSCCLPP_MAX_BLOCK_TABLE || remote_buffers > MSCCLPP_MAX_BLOCK_TABLE)
      refuse(auditor->check, block->place, "takes %d channels and %d remote buffers of a type in a thread block",
             MSCCLPP_MAX_BLOCK_TABLE, MSCCLPP_MAX_BLOCK_TABLE);
  }
  if (block->index == H100_MULTIPROCESSORS)
    caution(auditor->check, block->place,
            "needs all thread blocks of a rank resident together, and an H100 has %d multiprocessors",
            H100_MULTIPROCESSORS);

  audit_ops(auditor, block);
}

static bool has_key(const node *at, const char *key) { return at->key && strcmp(at->key, key) == 0; }

static bool names_an_op(const node *word) { return has_key(word, "name") && has_key(word->parent->parent, "ops"); }

static bool names_a_type(const node *word) {
  static const char *const keys[] = {"type", "buffer_type", "channel_type", "access_channel_type"};
  for (size_t i = 0; i < COUNT_OF(keys); i++)
    if (has_key(word, keys[i])) return true;
  return has_key(word->parent, "access_channel_types");
}

/* weft reads the names of ops and types in any letter case, and MSCCL++ only in lower case. This checks all such words
 * at or below `at`, which is within the rank `gpu`. */
static void audit_spelling(peer_check *check, const node *gpu, const node *at) {
  const char *word = json_string_value(at->value);
  if (word && word[strspn(word, "abcdefghijklmnopqrstuvwxyz_")] != '\0') {
    if (names_an_op(at)) refuse(check, at->parent->place, "knows the names of ops only in lower case");
    if (names_a_type(at))
      refuse(check, gpu->place, "knows the types of channels and buffers only in lower case, unlike \"%s\"", word);
  }

  for (size_t i = 0; i < json_array_size(at->value); i++) {
    node element = numbered_element(at, i);
    audit_spelling(check, gpu, &element);
  }
  for (void *member = json_object_iter(at->value); member; member = json_object_iter_next(at->value, member)) {
    node child = node_optional(at, json_object_iter_key(member));
    audit_spelling(check, gpu, &child);
  }
}

static void audit_rank(auditor *auditor, const node *gpu) {
  auditor->gpu = gpu->value;
  audit_spelling(auditor->check, gpu, gpu);
  if (!auditor->plan->fragment &&
      (!number_of(auditor->gpu, "input_chunks") || !number_of(auditor->gpu, "output_chunks")))
    refuse(auditor->check, gpu->place, "divides by a chunk count of 0");

  node channels = node_optional(gpu, "channels");
  for (size_t i = 0; i < node_length(&channels); i++) {
    node entry = node_element(&channels, i);
    if (has_word(entry.value, "channel_type", "switch") && !*text_of(entry.value, "buffer_type"))
      refuse(auditor->check, entry.place, "requires \"buffer_type\" of a switch channel");
  }

  node blocks = node_optional(gpu, "threadblocks");
  for (size_t i = 0; i < node_length(&blocks); i++) {
    node block = numbered_element(&blocks, i);
    audit_block(auditor, &block);
  }
}

status check_mscclpp_ops(peer_check *check) {
  const plan *plan = &check->checked->plan;
  document parsed = {0};
  node root;
  status result = node_parse(check->checked->source, check->out, &parsed, &root);

  if (check->checked->saved.wide) refuse(check, root.place, "does not read UTF-16");
  if (check->checked->saved.loose) refuse(check, root.place, "reads no comments, single quotes, True or False");
  if (plan->min_bytes > UINT32_MAX) refuse(check, root.place, "has 32-bit offsets, so buffers must stay below 4 GiB");

  auditor auditor = {.check = check,
                     .plan = plan,
                     .doubles_scratch = plan->scratch_copies > 1,
                     .reuses_resources = json_is_true(json_object_get(root.value, "reuse_resources"))};
  node gpus = node_optional(&root, "gpus");
  for (size_t rank = 0; result == OK && rank < node_length(&gpus); rank++) {
    gpus.place.rank = (uint32_t)rank;
    node gpu = node_element(&gpus, rank);
    audit_rank(&auditor, &gpu);
  }
  document_free(&parsed);
  return result;
}
