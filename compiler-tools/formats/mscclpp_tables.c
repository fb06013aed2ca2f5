/* The channels, remote buffers, semaphores and barriers that MSCCL++ ops refer to by number. */
#include <stdlib.h>

#include "compiler-tools/formats/mscclpp.h"

const char *const mscclpp_channel_names[CHANNEL_TYPES] = {"memory", "port", "switch"};
const char *const mscclpp_buffer_names[3] = {"i", "o", "s"};

/* The first word of a key in the map of counters. Channel types come before these. */
enum { KEY_BARRIER = CHANNEL_TYPES, KEY_CHANNEL_COUNT };

static status add_counter(mscclpp_file *file, phrase name, uint32_t initial, uint32_t parties) {
  counter added = {.name = arena_print(&file->header.memory, "%s", name.text), .initial = initial, .parties = parties};
  return added.name ? VECTOR_PUSH(&file->header.memory, file->header.counters, added) : ERROR_MEMORY;
}

/* Finds or adds the counter of one direction of a channel. */
static status channel_counter(mscclpp_file *file, channel_type type, uint32_t from, uint32_t to, uint32_t ordinal,
                              uint32_t *index) {
  uint32_t *slot;
  TRY(map_slot(&file->memory, &file->counters, pair_key(type, ordinal), pair_key(from, to), &slot));
  if (*slot == NONE) {
    *slot = file->header.counters.count;
    TRY(add_counter(file,
                    phrase_of("%s channel %u from rank %u to rank %u", mscclpp_channel_names[type], ordinal, from, to),
                    0, 0));
  }
  *index = *slot;
  return OK;
}

/* The k-th channel of a type from A to B pairs with the k-th from B to A. */
static status read_pair_channels(mscclpp_file *file, const node *entry, channel_type type) {
  uint32_t rank = entry->place.rank;
  node peers = node_member(entry, "connected_to");
  for (size_t i = 0, count = node_length(&peers); i < count; i++) {
    node peer = node_element(&peers, i);
    channel added = {.peer = node_index(&peer, file->header.ranks, "ranks")};
    added.queue = type == CHANNEL_PORT ? file->header.queues++ : NONE;

    uint32_t *latest; /* the ordinal of the rank's last channel of this type to this peer */
    TRY(map_slot(&file->memory, &file->counters, pair_key(KEY_CHANNEL_COUNT, type), pair_key(rank, added.peer),
                 &latest));
    uint32_t ordinal = *latest == NONE ? 0 : *latest + 1;
    *latest = ordinal;
    TRY(channel_counter(file, type, rank, added.peer, ordinal, &added.outgoing));
    TRY(channel_counter(file, type, added.peer, rank, ordinal, &added.incoming));
    TRY(VECTOR_PUSH(&file->memory, file->ranks[rank].channels[type], added));
  }
  return OK;
}

static int compare_ranks(const void *left, const void *right) {
  return compare_u64(*(const uint32_t *)left, *(const uint32_t *)right);
}

static uint64_t group_key(const channel *group) {
  uint64_t key = group->buffer;
  VECTOR_EACH (member, group->members) key = hash_next(key, *member);
  return key;
}

static buffer_kind read_switch_buffer(const node *entry) {
  node type = node_optional(entry, "buff");
  if (type.value && !node_optional(entry, "buffer_type").value)
    node_report(&type, SEVERITY_WARNING, FAULT_SYNTAX, "\"buff\" is read as \"buffer_type\", which MSCCL++ requires");
  else
    type = node_member(entry, "buffer_type");
  uint32_t buffer = node_choice(&type, mscclpp_buffer_names, COUNT_OF(mscclpp_buffer_names));
  return buffer == NONE ? BUFFER_SCRATCH : buffer;
}

static status read_switch_group(mscclpp_file *file, const node *group, buffer_kind buffer) {
  node size = node_member(group, "size"), members = node_member(group, "ranks");
  node_integer(&size, 0); /* only its type is checked */

  channel added = {.buffer = buffer};
  for (size_t i = 0, count = node_length(&members); i < count; i++) {
    node member = node_element(&members, i);
    uint32_t rank = node_index(&member, file->header.ranks, "ranks");
    if (rank != NONE) TRY(VECTOR_PUSH(&file->memory, added.members, rank));
  }
  VECTOR_SORT(added.members, compare_ranks);

  uint32_t *declared;
  TRY(map_slot(&file->memory, &file->switch_groups, group->place.rank, group_key(&added), &declared));
  *declared = 1;
  return VECTOR_PUSH(&file->memory, file->ranks[group->place.rank].channels[CHANNEL_SWITCH], added);
}

static status read_switch_channels(mscclpp_file *file, const node *entry) {
  buffer_kind buffer = read_switch_buffer(entry);
  node groups = node_member(entry, "rank_groups");
  for (size_t i = 0, count = node_length(&groups); i < count; i++) {
    node group = node_object(node_element(&groups, i));
    TRY(read_switch_group(file, &group, buffer));
  }
  return OK;
}

static status read_remote_buffer(mscclpp_file *file, const node *entry) {
  node rank = node_member(entry, "rank"), type = node_member(entry, "type");
  node accesses = node_member(entry, "access_channel_types");
  remote_buffer added = {.rank = node_index(&rank, file->header.ranks, "ranks")};
  uint32_t buffer = node_choice(&type, mscclpp_buffer_names, COUNT_OF(mscclpp_buffer_names));
  added.buffer = buffer == NONE ? BUFFER_SCRATCH : buffer;

  for (size_t i = 0, count = node_length(&accesses); i < count; i++) {
    node access = node_element(&accesses, i);
    uint32_t by = node_choice(&access, mscclpp_channel_names, CHANNEL_SWITCH);
    if (by != NONE) added.reached_by[by] = true;
  }
  return VECTOR_PUSH(&file->memory, file->ranks[entry->place.rank].remote_buffers, added);
}

static status read_semaphores(mscclpp_file *file, const node *gpu) {
  node semaphores = node_optional_among_any(gpu, "semaphores");
  rank_tables *tables = &file->ranks[gpu->place.rank];
  tables->first_semaphore = file->header.counters.count;
  tables->semaphores = (uint32_t)node_length(&semaphores);
  for (uint32_t i = 0; i < tables->semaphores; i++) {
    node entry = node_object(node_element(&semaphores, i)), value = node_member(&entry, "init_value");
    int64_t initial = node_integer(&value, 0);
    if (initial < 0) node_error(&value, FAULT_SYNTAX, "\"init_value\" is negative");
    TRY(add_counter(file, phrase_of("semaphore %u of rank %u", i, gpu->place.rank),
                    (uint32_t)min_u64((uint64_t)initial, INT32_MAX), 0));
  }
  return OK;
}

status mscclpp_read_rank_tables(mscclpp_file *file, const node *gpu) {
  node channels = node_member(gpu, "channels"), buffers = node_member(gpu, "remote_buffers");
  file->ranks[gpu->place.rank].place = channels.place;
  for (size_t i = 0, count = node_length(&channels); i < count; i++) {
    node entry = node_object(node_element(&channels, i)), name = node_member(&entry, "channel_type");
    uint32_t type = node_choice(&name, mscclpp_channel_names, CHANNEL_TYPES);
    if (type == CHANNEL_SWITCH)
      TRY(read_switch_channels(file, &entry));
    else if (type != NONE)
      TRY(read_pair_channels(file, &entry, type));
  }
  for (size_t i = 0, count = node_length(&buffers); i < count; i++) {
    node entry = node_object(node_element(&buffers, i));
    TRY(read_remote_buffer(file, &entry));
  }
  return read_semaphores(file, gpu);
}

static void match_switch(const mscclpp_file *file, uint32_t rank, const channel *group) {
  place where = file->ranks[rank].place;
  bool is_member = false;
  uint64_t key = group_key(group);
  VECTOR_EACH (member, group->members) {
    is_member |= *member == rank;
    if (map_get(&file->switch_groups, *member, key) == NONE)
      report_error(file->out, FAULT_UNMATCHED, where,
                   "rank %u is in a switch group of rank %u, but declares none with the same buffer and ranks", *member,
                   rank);
  }
  if (!is_member)
    report_error(file->out, FAULT_UNMATCHED, where, "rank %u declares a switch group without itself", rank);
}

void mscclpp_match_switches(const mscclpp_file *file) {
  for (uint32_t rank = 0; rank < file->header.ranks; rank++)
    VECTOR_EACH (group, file->ranks[rank].channels[CHANNEL_SWITCH]) match_switch(file, rank, group);
}

static status read_indices(mscclpp_file *file, const node *list, size_t bound, const char *table,
                           index_vector *indices) {
  for (size_t i = 0, count = node_length(list); i < count; i++) {
    node id = node_element(list, i);
    uint32_t index = node_index(&id, bound, table);
    TRY(VECTOR_PUSH(&file->memory, *indices, index));
  }
  return OK;
}

static void check_access(const rank_tables *rank, const index_vector *used, channel_type type, const node *ids) {
  VECTOR_EACH (index, *used)
    if (*index != NONE && !rank->remote_buffers.at[*index].reached_by[type])
      node_error(ids, FAULT_BOUNDS, "remote buffer %u does not list \"%s\" in its access_channel_types", *index,
                 mscclpp_channel_names[type]);
}

status mscclpp_read_block_tables(mscclpp_file *file, const node *block, block_tables *tables) {
  const rank_tables *rank = &file->ranks[tables->rank];
  node channels = node_member(block, "channels"), references = node_optional_among_any(block, "remote_buffer_refs");
  for (size_t i = 0, count = node_length(&channels); i < count; i++) {
    node entry = node_object(node_element(&channels, i));
    node name = node_member(&entry, "channel_type"), ids = node_member(&entry, "channel_ids");
    uint32_t type = node_choice(&name, mscclpp_channel_names, CHANNEL_TYPES);
    if (type == NONE) continue;
    TRY(read_indices(file, &ids, rank->channels[type].count, "channels of that type in the rank",
                     &tables->channels[type]));
  }

  for (size_t i = 0, count = node_length(&references); i < count; i++) {
    node entry = node_object(node_element(&references, i));
    node name = node_member(&entry, "access_channel_type"), ids = node_member(&entry, "remote_buffer_ids");
    uint32_t type = node_choice(&name, mscclpp_channel_names, CHANNEL_SWITCH);
    if (type == NONE) continue;
    TRY(read_indices(file, &ids, rank->remote_buffers.count, "remote buffers of the rank",
                     &tables->remote_buffers[type]));
    check_access(rank, &tables->remote_buffers[type], type, &ids);
  }
  return OK;
}

status mscclpp_barrier_counter(mscclpp_file *file, const node *barrier, uint32_t *counter_index) {
  node id_node = node_member(barrier, "barrier_id"), count_node = node_member(barrier, "num_threadblocks");
  uint32_t id = node_index(&id_node, INT32_MAX, "possible barriers");
  uint32_t rank = barrier->place.rank;
  int64_t stated = node_integer(&count_node, 1);
  uint32_t parties = stated < 1 ? NONE : (uint32_t)min_u64((uint64_t)stated, NONE);

  uint32_t *slot;
  TRY(map_slot(&file->memory, &file->counters, pair_key(KEY_BARRIER, 0), pair_key(rank, id), &slot));
  if (*slot == NONE) {
    *slot = file->header.counters.count;
    TRY(add_counter(file, phrase_of("barrier %u of rank %u", id, rank), 0, parties));
  }
  *counter_index = *slot;

  if (stated < 1)
    node_error(&count_node, FAULT_UNMATCHED, "a barrier needs at least one thread block");
  else if (file->header.counters.at[*slot].parties != parties)
    node_error(&count_node, FAULT_UNMATCHED,
               "barrier %u is for %u thread blocks here, and for %u where it is first used", id, parties,
               file->header.counters.at[*slot].parties);
  return OK;
}
