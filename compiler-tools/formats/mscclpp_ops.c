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
    {"glres", OP_DATA, 0, TRAIT_REDUCES | TRAIT_SWITCH_LOAD, "W", "W"},
    {"gstore", OP_DATA, 0, 0, "L", "W"},
    {"gstorepkt", OP_DATA, 0, TRAIT_PACKETS, "l", "w"},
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
static bool find_form(op_reader *r) {
  node name = node_member(r->at, "name");
  const char *text = node_string(&name);
  const op_form *end = forms + COUNT_OF(forms);
  const op_form *named = forms;
  while (named < end && !same_name(text, named->name)) named++;
  if (named == end) {
    if (json_is_string(name.value)) report_unknown_name(&name, text);
    return false;
  }

  r->form = named;
  r->type = CHANNEL_MEMORY;
  if (!named->channels) return true;

  node type_name = node_member(r->at, "channel_type");
  uint32_t type = node_choice(&type_name, mscclpp_channel_names, CHANNEL_TYPES);
  if (type == NONE) return false;
  r->type = type;
  for (; r->form < end; r->form++)
    if (same_name(text, r->form->name) && r->form->channels & 1U << type) return true;

  node_error(r->at, FAULT_SYNTAX, "%s does not work on a %s channel", named->name, mscclpp_channel_names[type]);
  return false;
}

static const channel *find_channel(const op_reader *r, const node *id, channel_type type) {
  const index_vector *own = &r->block->channels[type];
  uint32_t index =
      node_index(id, own->count, phrase_of("%s channels of the thread block", mscclpp_channel_names[type]).text);
  if (index == NONE || own->at[index] == NONE) return NULL;
  return &r->file->ranks[r->block->rank].channels[type].at[own->at[index]];
}

/* Reads an operand's index and size. `rank` is NONE where an earlier fault hides whose buffer it is. */
static status add_operand(op_reader *r, const node *at, uint32_t rank, buffer_kind buffer, bool packets) {
  node index_node = node_member(at, "index"), size_node = node_member(at, "size");
  int64_t index = node_integer(&index_node, 0), size = node_integer(&size_node, 1);
  if (packets && buffer != BUFFER_SCRATCH) node_error(at, FAULT_SYNTAX, "packets must be in scratch");
  operand added = {.rank = rank, .cell = (uint32_t)index, .buffer = packets ? BUFFER_PACKETS : buffer};

  int64_t room = rank == NONE ? INT64_MAX : r->file->header.buffers[rank].chunks[added.buffer];
  if (index < 0 || size < 1 || size > room - index)
    node_error(at, FAULT_BOUNDS,
               "index %" PRId64 " with size %" PRId64 " leaves buffer %s of rank %u, which holds %" PRId64 " chunks%s",
               index, size, mscclpp_buffer_names[buffer], rank, room, packets ? " of packets" : "");
  else if (r->op.chunks && size != r->op.chunks && !(r->form->traits & TRAIT_PAIRWISE))
    node_error(at, FAULT_BOUNDS, "the size is %" PRId64 " here, and %u in the op's first operand", size, r->op.chunks);

  if (!r->op.chunks) r->op.chunks = (uint32_t)size;
  sized_operand sized = {added, (uint32_t)size};
  return VECTOR_PUSH(&r->file->memory, r->file->operands, sized);
}

static status read_remote(op_reader *r, const node *at, bool packets) {
  node id = node_member(at, "buffer_id");
  const index_vector *own = &r->block->remote_buffers[r->type];
  uint32_t index = node_index(&id, own->count, "remote buffers that the thread block reaches by this type of channel");
  if (index == NONE || own->at[index] == NONE) return add_operand(r, at, NONE, BUFFER_SCRATCH, packets);
  const remote_buffer *remote = &r->file->ranks[r->block->rank].remote_buffers.at[own->at[index]];
  return add_operand(r, at, remote->rank, remote->buffer, packets);
}

static status read_operand(op_reader *r, const node *at, char letter) {
  bool packets = letter == 'l' || letter == 'r' || letter == 'w';
  if (letter == 'R' || letter == 'r') return read_remote(r, at, packets);
  if (letter == 'L' || letter == 'l') {
    node type = node_member(at, "type");
    uint32_t buffer = node_choice(&type, mscclpp_buffer_names, COUNT_OF(mscclpp_buffer_names));
    return add_operand(r, at, r->block->rank, buffer == NONE ? BUFFER_SCRATCH : buffer, packets);
  }

  /* A switch operand stands for the same place on every member of its group. */
  node id = node_member(at, "switch_channel_id");
  const channel *group = find_channel(r, &id, CHANNEL_SWITCH);
  if (!group || !group->members.count) return add_operand(r, at, NONE, BUFFER_SCRATCH, packets);
  VECTOR_EACH (member, group->members) TRY(add_operand(r, at, *member, group->buffer, packets));
  return OK;
}

static status read_operands(op_reader *r, const char *key, const char *letters, uint32_t *count) {
  node list = node_member(r->at, key);
  size_t length = node_length(&list);
  size_t kinds = strcspn(letters, "*");
  bool last_repeats = letters[kinds] == '*';
  size_t least = last_repeats ? kinds - 1 : kinds;
  if (length < least || (!last_repeats && length > least)) {
    if (json_is_array(list.value))
      node_error(&list, FAULT_SYNTAX, "%s takes %s%zu in \"%s\", not %zu", r->form->name,
                 last_repeats ? "at least " : "", least, key, length);
    return OK;
  }

  uint32_t first = r->file->operands.count;
  for (size_t i = 0; i < length; i++) {
    node entry = node_object(node_element(&list, i));
    TRY(read_operand(r, &entry, letters[min_u64(i, kinds - 1)]));
  }
  *count = r->file->operands.count - first;
  return OK;
}

static void check_pairs(const op_reader *r) {
  if (r->op.sources != r->op.destinations) {
    node_error(r->at, FAULT_SYNTAX, "%s needs as many sources as destinations", r->form->name);
    return;
  }
  for (uint32_t k = 0; k < r->op.sources; k++) {
    const sized_operand *source = &r->file->operands.at[r->op.first_operand + k];
    if (source->chunks != source[r->op.sources].chunks)
      node_error(r->at, FAULT_BOUNDS, "source %u and its destination differ in size", k);
  }
}

/* An op's "sum" is taken as whatever operator the call has. All ops that reduce must agree. */
static void read_combiner(op_reader *r) {
  static const char *const names[] = {[COMBINE_AS_CALLED] = "sum", [COMBINE_MIN] = "min", [COMBINE_MAX] = "max"};
  mscclpp_file *f = r->file;
  node name = node_optional_among_any(r->at, "reduce_op");
  uint32_t stated = name.value ? node_choice(&name, names, COUNT_OF(names)) : COMBINE_AS_CALLED;
  if (stated == NONE || !(r->form->traits & TRAIT_REDUCES) || r->op.sources < 2) return;

  if (f->combiner_stated && f->header.combiner != stated)
    node_error(r->at, FAULT_POSTCONDITION, "this op reduces by %s and an earlier one by %s; a plan has one operator",
               names[stated], names[f->header.combiner]);
  else
    f->header.combiner = stated;
  f->combiner_stated = true;
}

/* Several thread blocks may share an op, each taking one slice of its operands. */
static void read_group(op_reader *r) {
  node group = node_object(node_optional_among_any(r->at, "tbg_info"));
  if (!group.value) return;
  node id = node_member(&group, "tb_id"), size = node_member(&group, "tbg_size");
  int64_t slices = node_integer(&size, INT32_MAX);
  r->op.slices = slices < 0 ? 0 : (uint32_t)min_u64((uint64_t)slices, INT32_MAX);
  r->op.slice = node_index(&id, r->op.slices, "thread blocks of the group");
}

static status add_target(op_reader *r, uint32_t counter_index, uint32_t queue) {
  r->op.targets++;
  return VECTOR_PUSH(&r->file->memory, r->file->targets, (op_target){counter_index, queue});
}

static status read_channels(op_reader *r) {
  node ids = node_member(r->at, "channel_ids");
  size_t count = node_length(&ids);
  bool moves = r->form->kind == OP_DATA, waits = r->form->kind == OP_WAIT;
  if (moves && count != r->op.destinations) {
    node_error(&ids, FAULT_SYNTAX, "%s needs one channel for each destination", r->form->name);
    return OK;
  }

  for (size_t k = 0; k < count; k++) {
    node id = node_element(&ids, k);
    const channel *used = find_channel(r, &id, r->type);
    if (!used) continue;
    uint32_t owner = moves ? r->file->operands.at[r->op.first_operand + r->op.sources + k].start.rank : used->peer;
    if (owner != used->peer)
      node_error(&id, FAULT_UNMATCHED, "this channel leads to rank %u, but its destination is on rank %u", used->peer,
                 owner);
    TRY(add_target(r, waits ? used->incoming : used->outgoing, waits ? NONE : used->queue));
  }
  return OK;
}

static status read_semaphore_ids(op_reader *r) {
  const rank_tables *rank = &r->file->ranks[r->block->rank];
  node ids = node_member(r->at, "semaphore_ids");
  for (size_t k = 0, count = node_length(&ids); k < count; k++) {
    node id = node_element(&ids, k);
    uint32_t index = node_index(&id, rank->semaphores, "semaphores of the rank");
    if (index != NONE) TRY(add_target(r, rank->first_semaphore + index, NONE));
  }
  return OK;
}

static status read_data(op_reader *r) {
  TRY(read_operands(r, "src_buff", r->form->sources, &r->op.sources));
  TRY(read_operands(r, "dst_buff", r->form->destinations, &r->op.destinations));
  if ((uint64_t)r->op.sources + r->op.destinations > LIMIT_OPERANDS)
    node_error(r->at, FAULT_LIMIT, "the op passes the limit of %d operands", LIMIT_OPERANDS);
  if (r->form->traits & TRAIT_PAIRWISE) check_pairs(r);
  read_combiner(r);
  read_group(r);
  return r->type == CHANNEL_PORT ? read_channels(r) : OK;
}

static status read_pipeline(op_reader *r) {
  node context = node_object(node_member(r->at, "iter_context"));
  node unit = node_member(&context, "unit_size"), chunks = node_member(&context, "num_chunks");
  int64_t window = node_integer(&unit, 1), covered = node_integer(&chunks, 1);
  if (window < 1 || covered < 1) node_error(&context, FAULT_SYNTAX, "unit_size and num_chunks must be at least 1");
  if (r->op.place.inner != NONE) node_error(r->at, FAULT_SYNTAX, "a pipeline may not hold another");
  r->op.window_bytes = (uint64_t)window;
  r->op.chunks = (uint32_t)min_u64((uint64_t)covered, NONE);
  return OK;
}

static status read_barrier(op_reader *r) {
  uint32_t counter_index;
  TRY(mscclpp_barrier_counter(r->file, r->at, &counter_index));
  return add_target(r, counter_index, NONE);
}

static status read_fields(op_reader *r) {
  switch (r->form->kind) {
  case OP_DATA: return read_data(r);
  case OP_NOP: return OK;
  case OP_PIPELINE: return read_pipeline(r);
  case OP_BARRIER: return read_barrier(r);
  default: return r->form->traits & TRAIT_SEMAPHORE ? read_semaphore_ids(r) : read_channels(r);
  }
}

static status read_op(mscclpp_file *f, const block_tables *tables, const node *at) {
  op_reader r = {.file = f, .block = tables, .at = at};
  if (!find_form(&r)) return OK;

  /* On a port channel an op is a request to the proxy, which has no relaxed form. */
  r.op = (op){.kind = r.form->kind,
              .traits = r.type == CHANNEL_PORT ? (r.form->traits & ~TRAIT_RELAXED) | TRAIT_QUEUED : r.form->traits,
              .place = at->place,
              .lane = tables->lane,
              .first_operand = f->operands.count,
              .first_target = f->targets.count,
              .slices = 1};
  TRY(read_fields(&r));
  return VECTOR_PUSH(&f->memory, f->ops, r.op);
}

static status read_inner_ops(mscclpp_file *f, const block_tables *tables, const node *pipeline) {
  uint32_t first = f->ops.count;
  node list = node_member(pipeline, "ops");
  for (size_t i = 0, count = node_length(&list); i < count; i++) {
    list.place.inner = (uint32_t)i;
    node entry = node_object(node_element(&list, i));
    TRY(read_op(f, tables, &entry));
  }
  f->ops.at[first - 1].inner = f->ops.count - first;
  return OK;
}

status mscclpp_read_ops(mscclpp_file *f, const block_tables *tables, const node *block) {
  node list = node_member(block, "ops");
  for (size_t i = 0, count = node_length(&list); i < count; i++) {
    list.place.step = (uint32_t)i;
    node entry = node_object(node_element(&list, i));
    uint32_t index = f->ops.count;
    TRY(read_op(f, tables, &entry));
    if (f->ops.count > index && f->ops.at[index].kind == OP_PIPELINE) TRY(read_inner_ops(f, tables, &entry));
  }
  return OK;
}
