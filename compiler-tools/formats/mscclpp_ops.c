/* Checks each MSCCL++ op against its form, and resolves its operands and channels. */
#include <inttypes.h>
#include <string.h>

#include "compiler-tools/formats/mscclpp.h"
#include "support/parse.h"

enum { MEMORY = 1 << CHANNEL_MEMORY, PORT = 1 << CHANNEL_PORT };

/* One way to write an op. `channels` has a bit for each type of channel that it takes, or is 0 if it names none. Its
 * operands are given by a letter each: L is local, R remote and W behind a switch. Lower case means packets, and a star
 * allows any number of the kind before it. */
typedef struct {
  const char *name;
  op_kind kind;
  unsigned channels, traits;
  const char *sources, *destinations;
} op_form;

static const op_form forms[] = {
    {"copy", OP_DATA, 0, 0, "L", "L"},
    {"put", OP_DATA, MEMORY | PORT, TRAIT_PAIRWISE, "L*", "R*"},
    {"pws", OP_DATA, PORT, TRAIT_PAIRWISE | TRAIT_SIGNALS, "L*", "R*"},
    {"pwsf", OP_DATA, PORT, TRAIT_PAIRWISE | TRAIT_SIGNALS | TRAIT_FLUSHES, "L*", "R*"},
    {"get", OP_DATA, MEMORY, TRAIT_PAIRWISE, "R*", "L*"},
    {"re", OP_DATA, 0, TRAIT_REDUCES, "LL*", "L"},
    {"res", OP_DATA, MEMORY, TRAIT_REDUCES, "LL*", "LR*"},
    {"rre", OP_DATA, MEMORY, TRAIT_REDUCES, "LR*", "L"},
    {"rres", OP_DATA, MEMORY, TRAIT_REDUCES, "LR*", "LR*"},
    {"cpkt", OP_DATA, 0, TRAIT_PACKETS, "L", "l"},
    {"upkt", OP_DATA, 0, TRAIT_PACKETS, "l", "L"},
    {"ppkt", OP_DATA, MEMORY, TRAIT_PACKETS | TRAIT_PAIRWISE, "L*", "r*"},
    {"ppkt", OP_DATA, PORT, TRAIT_PACKETS | TRAIT_PAIRWISE, "l*", "r*"},
    {"rppkt", OP_DATA, MEMORY | PORT, TRAIT_PACKETS, "l", "r*"},
    {"repkt", OP_DATA, 0, TRAIT_PACKETS | TRAIT_REDUCES, "Ll*", "L"},
    {"respkt", OP_DATA, MEMORY, TRAIT_PACKETS | TRAIT_REDUCES, "Ll*", "Lr*"},
    {"recpkt", OP_DATA, 0, TRAIT_PACKETS | TRAIT_REDUCES, "Ll*", "Ll"},
    {"recspkt", OP_DATA, MEMORY, TRAIT_PACKETS | TRAIT_REDUCES, "Ll*", "Llr*"},
    {"glres", OP_DATA, 0, TRAIT_REDUCES | TRAIT_SWITCH_LOAD | TRAIT_SWITCH_STORE, "W", "W"},
    {"gstore", OP_DATA, 0, TRAIT_SWITCH_STORE, "L", "W"},
    {"gstorepkt", OP_DATA, 0, TRAIT_PACKETS | TRAIT_SWITCH_STORE, "l", "w"},
    {"signal", OP_SIGNAL, MEMORY | PORT, 0, "", ""},
    {"wait", OP_WAIT, MEMORY | PORT, 0, "", ""},
    {"rlxsignal", OP_SIGNAL, MEMORY | PORT, TRAIT_RELAXED, "", ""},
    {"rlxwait", OP_WAIT, MEMORY | PORT, TRAIT_RELAXED, "", ""},
    {"flush", OP_FLUSH, PORT, 0, "", ""},
    {"nop", OP_NOP, 0, 0, "", ""},
    {"barrier", OP_BARRIER, 0, 0, "", ""},
    {"sem_release", OP_SIGNAL, 0, TRAIT_SEMAPHORE, "", ""},
    {"sem_acquire", OP_WAIT, 0, TRAIT_SEMAPHORE, "", ""},
    {"pipeline", OP_PIPELINE, 0, 0, "", ""},
};

typedef struct {
  mscclpp_file *file;
  const block_tables *block;
  const node *at;
  const op_form *form;
  channel_type type;
  op op; /* as far as it has been read */
} op_reader;

static void report_unknown_name(const node *name, const char *text) {
  const char *names[COUNT_OF(forms)];
  for (size_t i = 0; i < COUNT_OF(forms); i++) names[i] = forms[i].name;
  /* "sync" is a likely guess at the name of a nop, which synchronises the threads of a block. */
  uint32_t nearest =
      same_name(text, "sync") ? find_name("nop", names, COUNT_OF(names)) : nearest_name(text, names, COUNT_OF(names));
  node_error(name, FAULT_SYNTAX, "there is no op named \"%s\"%s", text,
             nearest == NONE ? "" : phrase_of(" (did you mean %s?)", names[nearest]).text);
}

/* Finds the form that has the op's name and takes its type of channel. If there is none, that has been reported. */
static bool find_form(op_reader *reader) {
  node name = node_member(reader->at, "name");
  const char *text = node_string(&name);
  const op_form *end = forms + COUNT_OF(forms);
  const op_form *named = forms;
  while (named < end && !same_name(text, named->name)) named++;
  if (named == end) {
    if (json_is_string(name.value)) report_unknown_name(&name, text);
    return false;
  }

  reader->form = named;
  reader->type = CHANNEL_MEMORY;
  if (!named->channels) return true;

  node type_name = node_member(reader->at, "channel_type");
  uint32_t type = node_choice(&type_name, mscclpp_channel_names, CHANNEL_TYPES);
  if (type == NONE) return false;
  reader->type = type;
  for (; reader->form < end; reader->form++)
    if (same_name(text, reader->form->name) && reader->form->channels & 1U << type) return true;

  node_error(reader->at, FAULT_SYNTAX, "%s does not work on a %s channel", named->name, mscclpp_channel_names[type]);
  return false;
}

static const channel *find_channel(const op_reader *reader, const node *id, channel_type type) {
  const index_vector *own = &reader->block->channels[type];
  uint32_t index =
      node_index(id, own->count, phrase_of("%s channels of the thread block", mscclpp_channel_names[type]).text);
  if (index == NONE || own->at[index] == NONE) return NULL;
  return &reader->file->ranks[reader->block->rank].channels[type].at[own->at[index]];
}

/* Reads an operand's index and size. `rank` is NONE where an earlier fault hides whose buffer it is. */
static status add_operand(op_reader *reader, const node *at, uint32_t rank, buffer_kind buffer, bool packets) {
  node index_node = node_member(at, "index"), size_node = node_member(at, "size");
  int64_t index = node_integer(&index_node, 0), size = node_integer(&size_node, 1);
  if (packets && buffer != BUFFER_SCRATCH) node_error(at, FAULT_SYNTAX, "packets must be in scratch");
  operand added = {.rank = rank, .cell = (uint32_t)index, .buffer = packets ? BUFFER_PACKETS : buffer};

  int64_t room = rank == NONE ? INT64_MAX : reader->file->header.buffers[rank].chunks[added.buffer];
  if (index < 0 || size < 1 || size > room - index)
    node_error(at, FAULT_BOUNDS,
               "index %" PRId64 " with size %" PRId64 " leaves buffer %s of rank %u, which holds %" PRId64 " chunks%s",
               index, size, mscclpp_buffer_names[buffer], rank, room, packets ? " of packets" : "");
  else if (reader->op.chunks && size != reader->op.chunks && !(reader->form->traits & TRAIT_PAIRWISE))
    node_error(at, FAULT_BOUNDS, "the size is %" PRId64 " here, and %u in the op's first operand", size,
               reader->op.chunks);

  if (!reader->op.chunks) reader->op.chunks = (uint32_t)size;
  sized_operand sized = {added, (uint32_t)size};
  return VECTOR_PUSH(&reader->file->memory, reader->file->operands, sized);
}

static status read_remote(op_reader *reader, const node *at, bool packets) {
  node id = node_member(at, "buffer_id");
  const index_vector *own = &reader->block->remote_buffers[reader->type];
  uint32_t index = node_index(&id, own->count, "remote buffers that the thread block reaches by this type of channel");
  if (index == NONE || own->at[index] == NONE) return add_operand(reader, at, NONE, BUFFER_SCRATCH, packets);
  const remote_buffer *remote = &reader->file->ranks[reader->block->rank].remote_buffers.at[own->at[index]];
  return add_operand(reader, at, remote->rank, remote->buffer, packets);
}

static status read_operand(op_reader *reader, const node *at, char letter) {
  bool packets = letter == 'l' || letter == 'r' || letter == 'w';
  if (letter == 'R' || letter == 'r') return read_remote(reader, at, packets);
  if (letter == 'L' || letter == 'l') {
    node type = node_member(at, "type");
    uint32_t buffer = node_choice(&type, mscclpp_buffer_names, COUNT_OF(mscclpp_buffer_names));
    return add_operand(reader, at, reader->block->rank, buffer == NONE ? BUFFER_SCRATCH : buffer, packets);
  }

  /* A switch operand stands for the same place on every member of its group. */
  node id = node_member(at, "switch_channel_id");
  const channel *group = find_channel(reader, &id, CHANNEL_SWITCH);
  if (!group || !group->members.count) return add_operand(reader, at, NONE, BUFFER_SCRATCH, packets);
  VECTOR_EACH (member, group->members) TRY(add_operand(reader, at, *member, group->buffer, packets));
  return OK;
}

static status read_operands(op_reader *reader, const char *key, const char *letters, uint32_t *count) {
  node list = node_member(reader->at, key);
  size_t length = node_length(&list);
  size_t kinds = strcspn(letters, "*");
  bool last_repeats = letters[kinds] == '*';
  size_t least = last_repeats ? kinds - 1 : kinds;
  if (length < least || (!last_repeats && length > least)) {
    if (json_is_array(list.value))
      node_error(&list, FAULT_SYNTAX, "%s takes %s%zu in \"%s\", not %zu", reader->form->name,
                 last_repeats ? "at least " : "", least, key, length);
    return OK;
  }

  uint32_t first = reader->file->operands.count;
  for (size_t i = 0; i < length; i++) {
    node entry = node_object(node_element(&list, i));
    TRY(read_operand(reader, &entry, letters[min_u64(i, kinds - 1)]));
  }
  *count = reader->file->operands.count - first;
  return OK;
}

static void check_pairs(const op_reader *reader) {
  if (reader->op.sources != reader->op.destinations) {
    node_error(reader->at, FAULT_SYNTAX, "%s needs as many sources as destinations", reader->form->name);
    return;
  }
  for (uint32_t k = 0; k < reader->op.sources; k++) {
    const sized_operand *source = &reader->file->operands.at[reader->op.first_operand + k];
    if (source->chunks != source[reader->op.sources].chunks)
      node_error(reader->at, FAULT_BOUNDS, "source %u and its destination differ in size", k);
  }
}

/* An op's "sum" is taken as whatever operator the call has. All ops that reduce must agree. */
static void read_combiner(op_reader *reader) {
  static const char *const names[] = {[COMBINE_AS_CALLED] = "sum", [COMBINE_MIN] = "min", [COMBINE_MAX] = "max"};
  mscclpp_file *file = reader->file;
  node name = node_optional_among_any(reader->at, "reduce_op");
  uint32_t stated = name.value ? node_choice(&name, names, COUNT_OF(names)) : COMBINE_AS_CALLED;
  if (stated == NONE || !(reader->form->traits & TRAIT_REDUCES) || reader->op.sources < 2) return;

  if (file->combiner_stated && file->header.combiner != stated)
    node_error(reader->at, FAULT_POSTCONDITION,
               "this op reduces by %s and an earlier one by %s; a plan has one operator", names[stated],
               names[file->header.combiner]);
  else
    file->header.combiner = stated;
  file->combiner_stated = true;
}

/* Several thread blocks may share an op, each taking one slice of its operands. */
static void read_group(op_reader *reader) {
  node group = node_object(node_optional_among_any(reader->at, "tbg_info"));
  if (!group.value) return;
  node id = node_member(&group, "tb_id"), size = node_member(&group, "tbg_size");
  int64_t slices = node_integer(&size, INT32_MAX);
  reader->op.slices = slices < 0 ? 0 : (uint32_t)min_u64((uint64_t)slices, INT32_MAX);
  reader->op.slice = node_index(&id, reader->op.slices, "thread blocks of the group");
}

static status add_target(op_reader *reader, uint32_t counter_index, uint32_t queue) {
  reader->op.targets++;
  return VECTOR_PUSH(&reader->file->memory, reader->file->targets, (op_target){counter_index, queue});
}

static status read_channels(op_reader *reader) {
  node ids = node_member(reader->at, "channel_ids");
  size_t count = node_length(&ids);
  bool moves = reader->form->kind == OP_DATA, waits = reader->form->kind == OP_WAIT;
  if (moves && count != reader->op.destinations) {
    node_error(&ids, FAULT_SYNTAX, "%s needs one channel for each destination", reader->form->name);
    return OK;
  }

  for (size_t k = 0; k < count; k++) {
    node id = node_element(&ids, k);
    const channel *used = find_channel(reader, &id, reader->type);
    if (!used) continue;
    uint32_t owner =
        moves ? reader->file->operands.at[reader->op.first_operand + reader->op.sources + k].start.rank : used->peer;
    if (owner != used->peer)
      node_error(&id, FAULT_UNMATCHED, "this channel leads to rank %u, but its destination is on rank %u", used->peer,
                 owner);
    TRY(add_target(reader, waits ? used->incoming : used->outgoing, waits ? NONE : used->queue));
  }
  return OK;
}

static status read_semaphore_ids(op_reader *reader) {
  const rank_tables *rank = &reader->file->ranks[reader->block->rank];
  node ids = node_member(reader->at, "semaphore_ids");
  for (size_t k = 0, count = node_length(&ids); k < count; k++) {
    node id = node_element(&ids, k);
    uint32_t index = node_index(&id, rank->semaphores, "semaphores of the rank");
    if (index != NONE) TRY(add_target(reader, rank->first_semaphore + index, NONE));
  }
  return OK;
}

static status read_data(op_reader *reader) {
  TRY(read_operands(reader, "src_buff", reader->form->sources, &reader->op.sources));
  TRY(read_operands(reader, "dst_buff", reader->form->destinations, &reader->op.destinations));
  if ((uint64_t)reader->op.sources + reader->op.destinations > LIMIT_OPERANDS)
    node_error(reader->at, FAULT_LIMIT, "the op passes the limit of %d operands", LIMIT_OPERANDS);
  if (reader->form->traits & TRAIT_PAIRWISE) check_pairs(reader);
  read_combiner(reader);
  read_group(reader);
  return reader->type == CHANNEL_PORT ? read_channels(reader) : OK;
}

static status read_pipeline(op_reader *reader) {
  node context = node_object(node_member(reader->at, "iter_context"));
  node unit = node_member(&context, "unit_size"), chunks = node_member(&context, "num_chunks");
  int64_t window = node_integer(&unit, 1), covered = node_integer(&chunks, 1);
  if (window < 1 || covered < 1) node_error(&context, FAULT_SYNTAX, "unit_size and num_chunks must be at least 1");
  if (reader->op.place.inner != NONE) node_error(reader->at, FAULT_SYNTAX, "a pipeline may not hold another");
  reader->op.window_bytes = (uint64_t)window;
  reader->op.chunks = (uint32_t)min_u64((uint64_t)covered, NONE);
  return OK;
}

static status read_barrier(op_reader *reader) {
  uint32_t counter_index;
  TRY(mscclpp_barrier_counter(reader->file, reader->at, &counter_index));
  return add_target(reader, counter_index, NONE);
}

static status read_fields(op_reader *reader) {
  switch (reader->form->kind) {
  case OP_DATA: return read_data(reader);
  case OP_NOP: return OK;
  case OP_PIPELINE: return read_pipeline(reader);
  case OP_BARRIER: return read_barrier(reader);
  default: return reader->form->traits & TRAIT_SEMAPHORE ? read_semaphore_ids(reader) : read_channels(reader);
  }
}

static status read_op(mscclpp_file *file, const block_tables *tables, const node *at) {
  op_reader reader = {.file = file, .block = tables, .at = at};
  if (!find_form(&reader)) return OK;

  /* On a port channel an op is a request to the proxy, which has no relaxed form. */
  reader.op = (op){.kind = reader.form->kind,
                   .traits = reader.type == CHANNEL_PORT ? (reader.form->traits & ~TRAIT_RELAXED) | TRAIT_QUEUED
                                                         : reader.form->traits,
                   .place = at->place,
                   .lane = tables->lane,
                   .first_operand = file->operands.count,
                   .first_target = file->targets.count,
                   .slices = 1};
  TRY(read_fields(&reader));
  return VECTOR_PUSH(&file->memory, file->ops, reader.op);
}

static status read_inner_ops(mscclpp_file *file, const block_tables *tables, const node *pipeline) {
  uint32_t first = file->ops.count;
  node list = node_member(pipeline, "ops");
  for (size_t i = 0, count = node_length(&list); i < count; i++) {
    list.place.inner = (uint32_t)i;
    node entry = node_object(node_element(&list, i));
    TRY(read_op(file, tables, &entry));
  }
  file->ops.at[first - 1].inner = file->ops.count - first;
  return OK;
}

status mscclpp_read_ops(mscclpp_file *file, const block_tables *tables, const node *block) {
  node list = node_member(block, "ops");
  for (size_t i = 0, count = node_length(&list); i < count; i++) {
    list.place.step = (uint32_t)i;
    node entry = node_object(node_element(&list, i));
    uint32_t index = file->ops.count;
    TRY(read_op(file, tables, &entry));
    if (file->ops.count > index && file->ops.at[index].kind == OP_PIPELINE) TRY(read_inner_ops(file, tables, &entry));
  }
  return OK;
}
