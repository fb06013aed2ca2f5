#include "interpreter/table.h"

#include <string.h>

#include "interpreter/cuda/channel/prepare.h"
#include "interpreter/cuda/direct/prepare.h"
#include "interpreter/cuda/direct_norm/prepare.h"
#include "interpreter/cuda/general/prepare.h"
#include "interpreter/cuda/packet/prepare.h"
#include "interpreter/cuda/packet_group/prepare.h"
#include "interpreter/cuda/packet_norm/prepare.h"

/* What a launch may have beyond one pass of one work item. A kernel that leaves a feature out is shorter. */
typedef enum {
  FEATURE_ROWS = 1 << 0,
  FEATURE_P2P = 1 << 1,
  FEATURE_ITEM_LIST = 1 << 2,
  FEATURE_FALLBACK = 1 << 3, /* of any program and any number of passes */
  FEATURE_PASSES = 1 << 4,
  FEATURE_PROXY = 1 << 5,
  FEATURE_DEVICE_SCALARS = 1 << 6,
  FEATURE_SHARED = 1 << 7,
  FEATURE_STEP_TRACE = 1 << 8,
  FEATURE_SWITCH = 1 << 9,
  FEATURE_NORM = 1 << 10,
  ALL_FEATURES = (1 << 11) - 1,
} launch_feature;

/* Each variant of a kernel is compiled twice, so that a launch without a trace pays nothing for tracing. */
enum { UNTRACED, TRACED, ENTRY_POINTS_PER_VARIANT, MAX_VARIANTS = MAX_ENTRY_POINTS / ENTRY_POINTS_PER_VARIANT };

typedef struct {
  const char *name;
  uint32_t properties; /* that the program of each item must have, unless the item is a fallback */
  uint32_t features;   /* that the launch may have */
  uint32_t max_ranks;
  bool is_essential; /* some launches have no other kernel */
  prepare_function *prepare;
  uint32_t cache_bytes, max_shared_bytes;
  const char *entry_points[MAX_VARIANTS][ENTRY_POINTS_PER_VARIANT];
} kernel_row;

static const kernel_row rows[] = {
    {.name = "packet",
     .properties = PROPERTY_PACKETS_ONLY,
     .max_ranks = MAX_PACKET_RANKS,
     .prepare = prepare_packet,
     .cache_bytes = sizeof(packet_cache),
     .entry_points = {{"weft_packet_f32_short", "weft_packet_f32_traced"},
                      {"weft_packet_f32_long", "weft_packet_f32_traced"},
                      {"weft_packet_f16_short", "weft_packet_f16_traced"},
                      {"weft_packet_f16_long", "weft_packet_f16_traced"},
                      {"weft_packet_bf16_short", "weft_packet_bf16_traced"},
                      {"weft_packet_bf16_long", "weft_packet_bf16_traced"},
                      {"weft_packet_any_short", "weft_packet_any_traced"},
                      {"weft_packet_any_long", "weft_packet_any_traced"},
                      {"weft_packet_in_floats_short", "weft_packet_in_floats_traced"},
                      {"weft_packet_in_floats_long", "weft_packet_in_floats_traced"}}},

    {.name = "direct",
     .properties = PROPERTY_UNORDERED_DIRECT,
     .features = FEATURE_FALLBACK,
     .max_ranks = MAX_DIRECT_KERNEL_RANKS,
     .prepare = prepare_direct,
     .cache_bytes = sizeof(direct_parameter),
     .max_shared_bytes = MAX_GENERAL_SHARED_BYTES,
     .entry_points = {{"weft_direct", "weft_direct_traced"}}},

    {.name = "single_pass",
     .properties = PROPERTY_NO_PROXY | PROPERTY_ONE_WINDOW,
     .max_ranks = MAX_RANKS,
     .prepare = prepare_single_pass,
     .max_shared_bytes = MAX_GENERAL_SHARED_BYTES,
     .entry_points = {{"weft_single_pass", "weft_single_pass_traced"},
                      {"weft_single_pass_tiled", "weft_single_pass_traced"}}},

    {.name = "multi_pass",
     .properties = PROPERTY_NO_PROXY | PROPERTY_ONE_WINDOW | PROPERTY_ONE_CHUNK_MOVES,
     .features = FEATURE_PASSES,
     .max_ranks = MAX_RANKS,
     .prepare = prepare_multi_pass,
     .max_shared_bytes = MAX_GENERAL_SHARED_BYTES,
     .entry_points = {{"weft_multi_pass"}}},

    {.name = "packet_group",
     .features = FEATURE_ITEM_LIST | FEATURE_FALLBACK | FEATURE_PASSES, /* of the calls alone */
     .max_ranks = MAX_RANKS,
     .prepare = prepare_packet_group,
     .max_shared_bytes = MAX_GENERAL_SHARED_BYTES,
     .entry_points = {{"weft_packet_group"}}},

    {.name = "channel",
     .features = FEATURE_P2P | FEATURE_ITEM_LIST,
     .max_ranks = MAX_RANKS,
     .prepare = prepare_channel,
     .cache_bytes = sizeof(channel_parameter),
     .entry_points = {{"weft_channel"}}},

    {.name = "packet_norm",
     .properties = PROPERTY_PACKETS_ONLY,
     .features = FEATURE_NORM,
     .max_ranks = MAX_PACKET_RANKS,
     .prepare = prepare_packet_norm,
     .cache_bytes = sizeof(packet_norm_cache),
     .entry_points = {{"weft_packet_norm_f32"}, {"weft_packet_norm_f16"}, {"weft_packet_norm_bf16"}}},

    {.name = "direct_norm",
     .properties = PROPERTY_UNORDERED_DIRECT,
     .features = FEATURE_NORM | FEATURE_FALLBACK,
     .max_ranks = MAX_DIRECT_KERNEL_RANKS,
     .prepare = prepare_direct_norm,
     .cache_bytes = sizeof(direct_parameter),
     .max_shared_bytes = MAX_GENERAL_SHARED_BYTES,
     .entry_points = {{"weft_direct_norm"}}},

    {.name = "indexed",
     .features = ALL_FEATURES,
     .max_ranks = MAX_RANKS,
     .is_essential = true,
     .prepare = prepare_indexed,
     .max_shared_bytes = MAX_GENERAL_SHARED_BYTES,
     .entry_points = {{"weft_indexed", "weft_general_traced"}}},

    {.name = "general",
     .features = ALL_FEATURES & ~(FEATURE_ROWS | FEATURE_NORM | FEATURE_SWITCH),
     .max_ranks = MAX_RANKS,
     .is_essential = true,
     .prepare = prepare_general,
     .max_shared_bytes = MAX_GENERAL_SHARED_BYTES,
     .entry_points = {{"weft_general", "weft_general_traced"}}},
};

/* The kernel of the row before the last can run whatever any other can. */
enum { INDEXED_ROW = COUNT_OF(rows) - 2 };

_Static_assert(COUNT_OF(rows) <= MAX_KERNELS, "a set of kernels is one word");
const uint32_t kernel_count = COUNT_OF(rows);

const char *kernel_name(uint32_t kernel) { return rows[kernel].name; }

bool entry_point_is_traced(uint32_t entry_point) { return entry_point % ENTRY_POINTS_PER_VARIANT == TRACED; }

const char *kernel_entry_point(uint32_t kernel, uint32_t entry_point) {
  return rows[kernel].entry_points[entry_point / ENTRY_POINTS_PER_VARIANT][entry_point % ENTRY_POINTS_PER_VARIANT];
}

uint32_t kernel_max_shared_bytes(uint32_t kernel) { return rows[kernel].max_shared_bytes; }

/* A cache holds the rows' own memories, one after another. */
static size_t cache_offset(uint32_t kernel) {
  size_t offset = 0;
  for (uint32_t earlier = 0; earlier < kernel; earlier++) offset += round_up(rows[earlier].cache_bytes, sizeof(void *));
  return offset;
}

size_t kernel_cache_bytes(void) { return cache_offset(kernel_count); }

void kernel_cache_clear(kernel_cache *cache) { memset(cache, 0, kernel_cache_bytes()); }

/* What the rows are compared with. */
typedef struct {
  uint32_t features;
  uint32_t properties; /* that all items have, fallbacks aside */
} launch_summary;

static launch_summary summarise(const launch_request *request) {
  const launch *work = request->launch;
  launch_summary summary = {.properties = UINT32_MAX};

  uint32_t calls = 0;
  for (uint32_t i = 0; i < work->item_count; i += items_of_call(&request->items[i])) {
    calls++;
    summary.properties &= request->facts[i].properties;
    if (request->items[i].has_fallback) summary.features |= FEATURE_FALLBACK;
    if (request->facts[i].passes > 1) summary.features |= FEATURE_PASSES;
  }

  if (calls != 1) summary.features |= FEATURE_ITEM_LIST;
  if (work->row_operator == OPERATOR_RMSNORM)
    summary.features |= FEATURE_NORM;
  else if (moves_rows(work) || work->row_operator)
    summary.features |= FEATURE_ROWS;
  if (request_uses_switch(request)) summary.features |= FEATURE_SWITCH;
  if (request->launch->p2p_op_count) summary.features |= FEATURE_P2P;
  if (work->fifo) summary.features |= FEATURE_PROXY;
  if (request->has_device_scalars) summary.features |= FEATURE_DEVICE_SCALARS;
  if (request->is_shared) summary.features |= FEATURE_SHARED;
  if (work->trace && work->trace_detail == TRACE_STEPS) summary.features |= FEATURE_STEP_TRACE;
  return summary;
}

static const char *explain_features(uint32_t unsupported) {
  if (unsupported & FEATURE_ROWS) return "The launch moves rows by index, or has a row operator.";
  if (unsupported & FEATURE_NORM) return "The launch ends in the norm.";
  if (unsupported & FEATURE_SWITCH) return "The launch has a move in the switch.";
  if (unsupported & FEATURE_P2P) return "The launch has a send or a receive.";
  if (unsupported & FEATURE_ITEM_LIST) return "The launch does not have exactly one collective call.";
  if (unsupported & FEATURE_FALLBACK) return "The call has a staged fallback.";
  if (unsupported & FEATURE_PASSES) return "The call takes more than one pass.";
  if (unsupported & FEATURE_PROXY) return "The rank has a proxy.";
  if (unsupported & FEATURE_DEVICE_SCALARS) return "The call's scalar is on the device.";
  if (unsupported & FEATURE_SHARED) return "Several ranks share the launch.";
  return "The launch's steps are traced.";
}

static const char *explain_properties(uint32_t missing) {
  if (missing & PROPERTY_NO_PROXY) return "The program makes requests to the proxy.";
  if (missing & PROPERTY_ONE_WINDOW) return "A lane of the program is longer than one window.";
  if (missing & PROPERTY_ONE_CHUNK_MOVES) return "A move of the program covers several chunks.";
  if (missing & PROPERTY_PACKETS_ONLY) return "The program is not proved to need only moves of packets.";
  if (missing & PROPERTY_UNORDERED_DIRECT) return "The program is not proved to be direct moves that need no order.";
  return "The program lacks a property that the kernel relies on.";
}

static const char *try_row(uint32_t kernel, const launch_request *request, launch_summary summary, kernel_cache *cache,
                           kernel_launch *chosen) {
  const kernel_row *row = &rows[kernel];
  if (summary.features & ~row->features) return explain_features(summary.features & ~row->features);
  if (row->properties & ~summary.properties) return explain_properties(row->properties & ~summary.properties);
  if (request->launch->ranks > row->max_ranks) return "The communicator has too many ranks.";

  const char *refusal = row->prepare(request, (char *)cache + cache_offset(kernel), chosen);
  if (refusal) return refusal;

  uint32_t variant = chosen->entry_point;
  uint32_t tracing = request->launch->trace ? TRACED : UNTRACED;
  if (!row->entry_points[variant][tracing]) return "The kernel has no traced entry point.";
  chosen->kernel = kernel;
  chosen->entry_point = variant * ENTRY_POINTS_PER_VARIANT + tracing;
  return NULL;
}

const char *kernel_prepare(uint32_t kernel, const launch_request *request, kernel_cache *cache, kernel_launch *chosen) {
  return try_row(kernel, request, summarise(request), cache, chosen);
}

/* One of the essential rows accepts every launch, so the loop always ends with a choice. */
void kernel_choose(const launch_request *request, uint32_t allowed, kernel_cache *cache, kernel_launch *chosen) {
  launch_summary summary = summarise(request);
  for (uint32_t kernel = 0; kernel < kernel_count; kernel++) {
    bool is_allowed = rows[kernel].is_essential || allowed & UINT32_C(1) << kernel;
    if (is_allowed && !try_row(kernel, request, summary, cache, chosen)) return;
  }
}

/* A row that supports shared launches has one variant, whose traced entry point also runs ranks without a trace. */
void kernel_merge(kernel_launch *joint, const kernel_launch *rank) {
  if (joint->kernel != rank->kernel) joint->kernel = INDEXED_ROW;
  if (rank->entry_point == TRACED) joint->entry_point = TRACED;
  joint->blocks = max_u32(joint->blocks, rank->blocks);
}
