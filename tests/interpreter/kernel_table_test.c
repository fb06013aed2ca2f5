/* Each row of the kernel table, on both sides of each of its conditions and limits. Nothing is launched. */
#include <string.h>

#include "interpreter/cuda/direct/parameter.h"
#include "interpreter/cuda/general/parameter.h"
#include "interpreter/cuda/packet_group/parameter.h"
#include "support/file.h"
#include "tests/interpreter/assembler.h"
#include "tests/interpreter/kernel_names.h"
#include "tests/support/cases.h"

/* A launch of rank 0, and all that it points to. A test changes what it likes before it asks the table. */
static struct {
  program code;
  launch work;
  work_item items[3]; /* two, and room for a p2p op after them */
  item_facts facts[2];
  char *arenas[MAX_RANKS];
  launch_request request;
  kernel_cache *cache;
  kernel_launch chosen;
} call;

/* Addresses that are never followed. */
static _Alignas(VECTOR_BYTES) char some_memory[2 * VECTOR_BYTES];
static proxy_fifo some_fifo;
static trace_ring some_ring;

static int end_call(void **state) {
  (void)state;
  arena_free(&call.code.memory);
  memset(&call, 0, sizeof call);
  return 0;
}

static void set_chunk_bytes(uint64_t bytes) {
  work_item *item = call.items;
  item->chunk_bytes = bytes;
  item->slice_bytes = bytes;
  item->share_bytes = bytes;
  item->segment_bytes = bytes * call.code.segment_chunks;
}

/* Starts with one pass of one sum of f32. */
static void start_call(assembly source, entry_mode entries) {
  end_call(NULL);
  call.code = assemble(source);
  call.cache = arena_allocate(&call.code.memory, 1, kernel_cache_bytes());
  for (uint32_t rank = 0; rank < call.code.rank_count; rank++) call.arenas[rank] = some_memory;

  const rank_program *own = call.code.ranks;
  call.work = (launch){.arena = some_memory, .ranks = call.code.rank_count, .max_blocks = 32, .item_count = 1};
  call.facts[0] = (item_facts){.code = own->code, .properties = own->properties, .widest_move = 1, .passes = 1};
  call.items[0] = (work_item){.code = own->code,
                              .lane_words = own->lane_words,
                              .lanes = own->lanes,
                              .own = {.input = some_memory, .output = some_memory},
                              .replicas = 1,
                              .chunk_cells = call.code.chunk_cells,
                              .partner = NONE,
                              .type = TYPE_F32,
                              .reduction = REDUCE_SUM,
                              .entry_mode = entries};
  set_chunk_bytes(1024);
  call.request = (launch_request){
      .launch = &call.work, .items = call.items, .facts = call.facts, .arenas = call.arenas, .blocks = own->lanes};
}

static void start_packet_call(const char *text) { start_call((assembly){.ranks = {text}}, ENTRY_NONE); }
static void start_direct_call(const char *text) { start_call((assembly){.ranks = {text}}, ENTRY_OUT_OF_PLACE); }

static const char *const PACKET_SUM = "move 0:i[0] -> 1:p[0] move 0:i[0] 0:p[0] -> 0:o[0]";
static const char *const LOCAL_COPY = "move 0:i[0] -> 0:o[0]";
static const char *const LOCAL_SUM = "move 0:i[0] 0:i[1] -> 0:o[0]";
static const char *const COPY_TO_SCRATCH = "move 0:i[0] -> 1:s[0]";

/* The tests change a call without changing its signature, so each question starts with an empty cache. */
static const char *refusal_of(const char *name) {
  kernel_cache_clear(call.cache);
  return kernel_prepare(row_named(name), &call.request, call.cache, &call.chosen);
}

#define ACCEPTS(name)                                                                                                  \
  do {                                                                                                                 \
    const char *refusal = refusal_of(name);                                                                            \
    if (refusal) fail_msg("%s refuses: %s", name, refusal);                                                            \
  } while (0)

#define REFUSES(name, words)                                                                                           \
  do {                                                                                                                 \
    const char *refusal = refusal_of(name);                                                                            \
    if (!refusal || !strstr(refusal, words)) fail_msg("%s: \"%s\", not \"%s\"", name, refusal ? refusal : "", words);  \
  } while (0)

static const char *choice_among(uint32_t allowed) {
  kernel_cache_clear(call.cache);
  kernel_choose(&call.request, allowed, call.cache, &call.chosen);
  return kernel_name(call.chosen.kernel);
}

static const char *chosen_entry_point(void) { return kernel_entry_point(call.chosen.kernel, call.chosen.entry_point); }

/* What all fast kernels ask of a launch. */

static const char *const fast_kernels[] = {"packet", "direct", "single_pass"};

/* A local copy suits each of them, if the call exchanges entries only for the direct one. */
static void start_call_for(const char *name, uint32_t ranks) {
  entry_mode entries = strcmp(name, "direct") == 0 ? ENTRY_OUT_OF_PLACE : ENTRY_NONE;
  start_call((assembly){.ranks = {LOCAL_COPY}, .rank_count = ranks}, entries);
}

static void add_item(void) {
  call.items[1] = call.items[0];
  call.facts[1] = call.facts[0];
  call.work.item_count = 2;
}

static void remove_item(void) { call.work.item_count = 0; }
static void add_p2p_op(void) { call.work.p2p_op_count = 1; }
static void add_pass(void) { call.facts[0].passes = 2; }
static void add_proxy(void) { call.work.fifo = &some_fifo; }
static void add_device_scalar(void) { call.request.has_device_scalars = true; }
static void share_launch(void) { call.request.is_shared = true; }
static void add_rows(void) { call.work.rows.row_bytes = 16; }

static void trace_steps(void) {
  call.work.trace = &some_ring;
  call.work.trace_detail = TRACE_STEPS;
}

static void the_fast_kernels_take_only_one_plain_pass_of_one_call(void **state) {
  (void)state;
  static const struct {
    void (*change)(void);
    const char *refusal, *choice;
  } features[] = {{add_item, "exactly one collective call", "general"},
                  {remove_item, "exactly one collective call", "general"},
                  {add_p2p_op, "a send or a receive", "general"},
                  {add_pass, "more than one pass", "general"},
                  {add_proxy, "has a proxy", "general"},
                  {add_device_scalar, "scalar is on the device", "general"},
                  {share_launch, "share the launch", "general"},
                  {trace_steps, "steps are traced", "general"},
                  {add_rows, "moves rows by index", "indexed"}};

  for (size_t k = 0; k < COUNT_OF(fast_kernels); k++) {
    for (size_t i = 0; i < COUNT_OF(features); i++) {
      start_call_for(fast_kernels[k], 2);
      ACCEPTS(fast_kernels[k]);
      features[i].change();
      REFUSES(fast_kernels[k], features[i].refusal);
      assert_string_equal(choice_among(ALL_KERNELS), features[i].choice);
    }
  }
}

static void a_trace_of_phases_leaves_the_choice_alone(void **state) {
  (void)state;
  for (size_t k = 0; k < COUNT_OF(fast_kernels); k++) {
    start_call_for(fast_kernels[k], 2);
    ACCEPTS(fast_kernels[k]);
    const char *untraced = chosen_entry_point();

    call.work.trace = &some_ring;
    call.work.trace_detail = TRACE_PHASES;
    ACCEPTS(fast_kernels[k]);
    assert_string_not_equal(chosen_entry_point(), untraced);
  }
}

/* The fallback's own program and passes do not matter, since it runs as bytecode. */
static void only_the_direct_kernel_takes_a_fallback(void **state) {
  (void)state;
  start_direct_call(LOCAL_COPY);
  add_item();
  call.items[0].has_fallback = true;
  call.facts[1].properties = 0;
  call.facts[1].passes = 5;

  ACCEPTS("direct");
  REFUSES("packet", "has a staged fallback");
  REFUSES("single_pass", "has a staged fallback");
}

static void the_packet_and_direct_kernels_take_32_ranks(void **state) {
  (void)state;
  for (size_t k = 0; k < COUNT_OF(fast_kernels); k++) {
    start_call_for(fast_kernels[k], 32);
    ACCEPTS(fast_kernels[k]);
  }

  start_call_for("packet", 33);
  REFUSES("packet", "too many ranks");
  start_call_for("direct", 33);
  REFUSES("direct", "too many ranks");

  call.work.ranks = MAX_RANKS;
  ACCEPTS("single_pass");
  ACCEPTS("general");
}

static void the_first_allowed_row_that_accepts_wins(void **state) {
  (void)state;
  const uint32_t packet = 1U << row_named("packet"), direct = 1U << row_named("direct");
  start_packet_call(PACKET_SUM);
  assert_string_equal(choice_among(ALL_KERNELS), "packet");
  assert_string_equal(choice_among(~packet), "single_pass");
  assert_string_equal(choice_among(direct), "general");

  start_direct_call(LOCAL_SUM);
  assert_string_equal(choice_among(ALL_KERNELS), "direct");
  assert_string_equal(choice_among(~direct), "single_pass");
  assert_string_equal(choice_among(0), "general");

  add_rows();
  assert_string_equal(choice_among(0), "indexed");
}

static void rows_by_index_part_the_indexed_kernel_from_the_general_one(void **state) {
  (void)state;
  start_packet_call(COPY_TO_SCRATCH);
  ACCEPTS("general");
  REFUSES("indexed", "moves no rows by index");

  add_rows();
  ACCEPTS("indexed");
  REFUSES("general", "moves rows by index");
}

static void only_the_indexed_kernel_takes_a_move_in_the_switch(void **state) {
  (void)state;
  start_packet_call(PACKET_SUM);
  call.facts[0].uses_switch = true;
  assert_string_equal(choice_among(ALL_KERNELS), "indexed");
  for (uint32_t kernel = 0; kernel < kernel_count; kernel++)
    if (kernel != row_named("indexed")) REFUSES(kernel_name(kernel), "a move in the switch");
}

static void append_times(assembly_text *text, uint32_t times, const char *words) {
  for (uint32_t i = 0; i < times; i++) append(text, "%s", words);
}

/* The packet kernel. */

static void the_packet_kernel_needs_its_property_and_no_entries(void **state) {
  (void)state;
  start_packet_call(COPY_TO_SCRATCH);
  REFUSES("packet", "not proved to need only moves of packets");

  start_packet_call(PACKET_SUM);
  ACCEPTS("packet");
  for (entry_mode entries = ENTRY_STAGED; entries < ENTRY_MODES; entries++) {
    call.items[0].entry_mode = entries;
    REFUSES("packet", "exchanges entries");
  }
}

static void the_packet_kernel_takes_16_lanes(void **state) {
  (void)state;
  assembly_text lanes = {0};
  append_times(&lanes, 15, " lane");
  start_packet_call(lanes.text);
  ACCEPTS("packet");
  assert_int_equal(call.chosen.threads_y, 16);

  append(&lanes, " lane");
  start_packet_call(lanes.text);
  REFUSES("packet", "too many lanes");
}

/* A move takes four words, and one for each operand of packets. */
static void start_packet_call_of(uint32_t words) {
  enum { FORWARDING_WORDS = 6 };
  assembly_text moves = {0};
  append_times(&moves, words / FORWARDING_WORDS, " move 0:p[0] -> 1:p[0]");
  append_times(&moves, words % FORWARDING_WORDS, " 1:p[1]");
  start_packet_call(moves.text);
}

static void the_packet_kernel_takes_480_words(void **state) {
  (void)state;
  start_packet_call_of(96);
  ACCEPTS("packet");
  assert_non_null(strstr(chosen_entry_point(), "short"));

  start_packet_call_of(97);
  ACCEPTS("packet");
  assert_non_null(strstr(chosen_entry_point(), "long"));

  start_packet_call_of(480);
  ACCEPTS("packet");
  start_packet_call_of(481);
  REFUSES("packet", "more words than the parameter has");
}

static void a_move_of_the_packet_kernel_has_254_operands(void **state) {
  (void)state;
  assembly_text move = {0};
  append(&move, "move 0:i[0] ->");
  append_times(&move, 253, " 1:p[0]");
  start_packet_call(move.text);
  ACCEPTS("packet");

  append(&move, " 1:p[0]");
  start_packet_call(move.text);
  REFUSES("packet", "too many operands");
}

static void the_offsets_of_the_packet_kernel_fit_32_bits(void **state) {
  (void)state;
  start_packet_call(PACKET_SUM);
  set_chunk_bytes(INT32_MAX / 4);
  call.work.packet_bytes = INT32_MAX;
  ACCEPTS("packet");

  call.work.packet_bytes++;
  REFUSES("packet", "packet memory is too large");
  call.work.packet_bytes--;
  set_chunk_bytes(INT32_MAX / 4 + 1);
  REFUSES("packet", "A chunk is too long");
}

static void the_packet_kernel_has_variants_for_sums_and_averages_of_common_floats(void **state) {
  (void)state;
  static const struct {
    uint8_t type, reduction;
    bool scales;
    const char *variant;
  } calls[] = {{.type = TYPE_F32, .reduction = REDUCE_SUM, .variant = "_f32_"},
               {.type = TYPE_F16, .reduction = REDUCE_SUM, .variant = "_f16_"},
               {.type = TYPE_BF16, .reduction = REDUCE_SUM, .variant = "_bf16_"},
               {.type = TYPE_F64, .reduction = REDUCE_SUM, .variant = "_any_"},
               {.type = TYPE_F32, .reduction = REDUCE_MAX, .variant = "_any_"},
               {.type = TYPE_F32, .reduction = REDUCE_SUM, .scales = true, .variant = "_f32_"},
               {.type = TYPE_F64, .reduction = REDUCE_SUM, .scales = true, .variant = "_any_"}};

  start_packet_call(PACKET_SUM);
  for (size_t i = 0; i < COUNT_OF(calls); i++) {
    call.items[0].type = calls[i].type;
    call.items[0].reduction = calls[i].reduction;
    call.items[0].epilogue.scales = calls[i].scales;
    ACCEPTS("packet");
    assert_non_null(strstr(chosen_entry_point(), calls[i].variant));
  }
}

/* The direct kernel. */

static void the_direct_kernel_needs_its_property_and_entries(void **state) {
  (void)state;
  start_direct_call("move 0:i[0] -> 0:o[0] move 0:o[0] -> 0:o[1]");
  REFUSES("direct", "not proved to be direct moves that need no order");

  start_direct_call(LOCAL_COPY);
  ACCEPTS("direct");
  call.items[0].entry_mode = ENTRY_IN_PLACE;
  ACCEPTS("direct");
  call.items[0].entry_mode = ENTRY_STAGED;
  REFUSES("direct", "does not offer its buffers");
  call.items[0].entry_mode = ENTRY_NONE;
  REFUSES("direct", "does not offer its buffers");
}

static void the_direct_kernel_takes_16_moves(void **state) {
  (void)state;
  assembly_text moves = {0};
  for (uint32_t i = 0; i < 16; i++) append(&moves, " move 0:i[0] -> 0:o[%u]", i);
  start_direct_call(moves.text);
  ACCEPTS("direct");

  append(&moves, " move 0:i[0] -> 0:o[16]");
  start_direct_call(moves.text);
  REFUSES("direct", "too many moves");
}

static void the_direct_kernel_takes_64_operands(void **state) {
  (void)state;
  assembly_text moves = {0};
  for (uint32_t i = 0; i < 16; i++) append(&moves, " move 0:i[0] 0:i[1] 0:i[2] -> 0:o[%u]", i);
  start_direct_call(moves.text);
  ACCEPTS("direct");

  append(&moves, " 0:o[16]");
  start_direct_call(moves.text);
  REFUSES("direct", "too many operands");
}

static void a_move_of_the_direct_kernel_has_8_sources(void **state) {
  (void)state;
  start_direct_call("move 0:i[0] 0:i[1] 0:i[2] 0:i[3] 0:i[4] 0:i[5] 0:i[6] 0:i[7] -> 0:o[0]");
  ACCEPTS("direct");
  start_direct_call("move 0:i[0] 0:i[1] 0:i[2] 0:i[3] 0:i[4] 0:i[5] 0:i[6] 0:i[7] 0:i[8] -> 0:o[0]");
  REFUSES("direct", "too many sources");
}

static void the_numbers_of_the_direct_kernel_fit_its_fields(void **state) {
  (void)state;
  start_direct_call("move 0:i[0] -> 0:o[63]");
  ACCEPTS("direct");
  start_direct_call("move 0:i[0] -> 0:o[64]");
  REFUSES("direct", "segment is too high");

  start_call((assembly){.ranks = {"move 0:i[1048575] -> 0:o[0]"}, .segment_chunks = 1 << 21}, ENTRY_IN_PLACE);
  ACCEPTS("direct");
  start_call((assembly){.ranks = {"move 0:i[1048576] -> 0:o[0]"}, .segment_chunks = 1 << 21}, ENTRY_IN_PLACE);
  REFUSES("direct", "chunk is too high");

  start_call((assembly){.ranks = {"signal 1:f[254] wait 1:f[254]", "signal 0:f[254] wait 0:f[254]"}}, ENTRY_IN_PLACE);
  ACCEPTS("direct");
  start_call((assembly){.ranks = {"signal 1:f[255]", "wait 0:f[255]"}}, ENTRY_IN_PLACE);
  REFUSES("direct", "slot is too high");
  start_call((assembly){.ranks = {"wait 1:f[255]", "signal 0:f[255]"}}, ENTRY_IN_PLACE);
  REFUSES("direct", "slot is too high");
}

static void the_operands_of_a_direct_move_are_equally_long(void **state) {
  (void)state;
  start_call((assembly){.ranks = {"move 0:i[1] -> 0:o[0]"}, .segment_chunks = 2}, ENTRY_OUT_OF_PLACE);
  ACCEPTS("direct");
  call.items[0].segment_bytes -= sizeof(float);
  REFUSES("direct", "differ in length");
}

static bool direct_kernel_inlines(void) {
  ACCEPTS("direct");
  return ((const direct_parameter *)call.chosen.parameter)->call.fan_in != NOT_INLINED;
}

static void the_direct_kernel_takes_any_arithmetic_and_inlines_copies_and_usual_sums(void **state) {
  (void)state;
  for (element_type type = 0; type < TYPE_COUNT; type++) {
    start_direct_call(LOCAL_COPY);
    call.items[0].type = type;
    call.items[0].reduction = REDUCE_MAX;
    assert_true(direct_kernel_inlines());

    start_direct_call(LOCAL_SUM);
    call.items[0].type = type;
    assert_int_equal(direct_kernel_inlines(), type == TYPE_F32 || type == TYPE_F16 || type == TYPE_BF16);
    call.items[0].reduction = REDUCE_MAX;
    assert_false(direct_kernel_inlines());
  }

  static const reduction_epilogue epilogues[] = {{.scales = true}, {.divisor = 2}, {.rounds_once = true}};
  start_direct_call(LOCAL_COPY);
  for (size_t i = 0; i < COUNT_OF(epilogues); i++) {
    call.items[0].epilogue = epilogues[i];
    assert_false(direct_kernel_inlines());
  }

  start_direct_call(LOCAL_COPY);
  call.items[0].own.output += 4;
  assert_false(direct_kernel_inlines());
}

/* The kernels that end in the norm. */

static rmsnorm_operands *end_in_norm(void) {
  call.work.row_operator = OPERATOR_RMSNORM;
  call.work.packet_bytes = 1 << 20;
  call.work.operands.norm = (rmsnorm_operands){.rows = some_memory,
                                               .kept = some_memory + VECTOR_BYTES,
                                               .gamma = some_memory,
                                               .tokens = 2,
                                               .hidden = 2 * STRIP_COLUMNS,
                                               .type = TYPE_F32};
  return &call.work.operands.norm;
}

static void only_three_kernels_have_the_norm(void **state) {
  (void)state;
  start_packet_call(PACKET_SUM);
  REFUSES("packet_norm", "does not end in the norm");
  end_in_norm();
  assert_string_equal(choice_among(ALL_KERNELS), "packet_norm");
  assert_string_equal(choice_among(~(1U << row_named("packet_norm"))), "indexed");
  REFUSES("general", "ends in the norm");

  start_direct_call(LOCAL_SUM);
  REFUSES("direct_norm", "does not end in the norm");
  end_in_norm();
  assert_string_equal(choice_among(ALL_KERNELS), "direct_norm");
  call.work.trace = &some_ring;
  call.work.trace_detail = TRACE_PHASES;
  assert_string_equal(choice_among(ALL_KERNELS), "indexed");
}

static void the_packet_norm_kernel_takes_whole_aligned_strips(void **state) {
  (void)state;
  start_packet_call(PACKET_SUM);
  rmsnorm_operands *norm = end_in_norm();
  norm->hidden = STRIP_COLUMNS;
  ACCEPTS("packet_norm");
  norm->hidden += VECTOR_BYTES;
  REFUSES("packet_norm", "not whole strips");

  end_in_norm();
  norm->gamma += sizeof(float);
  REFUSES("packet_norm", "not aligned");

  end_in_norm();
  set_chunk_bytes(STRIP_COLUMNS * sizeof(float));
  ACCEPTS("packet_norm");
  set_chunk_bytes(STRIP_COLUMNS * sizeof(float) + VECTOR_BYTES);
  REFUSES("packet_norm", "not whole strips");
}

static void the_packet_norm_kernel_takes_96_words_and_needs_room_for_its_tables(void **state) {
  (void)state;
  start_packet_call_of(97);
  end_in_norm();
  REFUSES("packet_norm", "more words than the parameter has");

  start_packet_call_of(96);
  end_in_norm();
  call.facts[0].packet_bytes = call.work.packet_bytes - UINT64_C(2) * LINE_BYTES;
  ACCEPTS("packet_norm");
  call.facts[0].packet_bytes++;
  REFUSES("packet_norm", "no room");
}

static void the_packet_norm_kernel_rounds_a_sum_once(void **state) {
  (void)state;
  start_packet_call(PACKET_SUM);
  end_in_norm()->type = TYPE_BF16;
  call.items[0].type = TYPE_BF16;
  ACCEPTS("packet_norm");
  assert_string_equal(chosen_entry_point(), "weft_packet_norm_bf16");

  call.work.ranks = 3;
  REFUSES("packet_norm", "rounds its partial sums");
  call.items[0].epilogue.rounds_once = true;
  ACCEPTS("packet_norm");
}

static bool sums_go_straight_into_norm(void) {
  ACCEPTS("direct_norm");
  return ((const direct_parameter *)call.chosen.parameter)->call.feeds_norm;
}

static void only_the_one_sum_of_a_ranks_output_goes_straight_into_the_norm(void **state) {
  (void)state;
  start_direct_call(LOCAL_SUM);
  rmsnorm_operands *norm = end_in_norm();
  assert_true(sums_go_straight_into_norm());
  norm->kept = call.items[0].own.input;
  assert_false(sums_go_straight_into_norm());
  end_in_norm()->hidden++;
  REFUSES("direct_norm", "rows are not aligned");
  end_in_norm();
  call.items[0].own.input += sizeof(float);
  REFUSES("direct_norm", "input is not aligned");

  start_direct_call(LOCAL_COPY);
  end_in_norm();
  REFUSES("direct_norm", "sums nothing");

  start_call((assembly){.ranks = {LOCAL_SUM}, .segment_chunks = 2}, ENTRY_OUT_OF_PLACE);
  end_in_norm();
  assert_false(sums_go_straight_into_norm());
  start_call((assembly){.ranks = {"move 0:i[0] 1:i[0] -> 1:o[0] signal 1:f[0]", "wait 0:f[0]"}}, ENTRY_OUT_OF_PLACE);
  end_in_norm();
  assert_false(sums_go_straight_into_norm());
}

/* The packet_group kernel. */

enum { GROUP_ROOM_BYTES = 8 << 10 };

/* Starts a launch whose one call also has a member, and returns the one block's first turn. */
static group_turn *start_group(const char *text) {
  start_packet_call(text);
  work_item *list = arena_allocate(&call.code.memory, 3, sizeof *list);
  list[0] = list[1] = call.items[0];
  call.facts[1] = call.facts[0];

  call.work.item_count = 2;
  call.work.member_items = 1;
  call.work.turn_count = 2;
  call.work.work_list = call.request.items = list;
  call.request.room = arena_allocate(&call.code.memory, 1, GROUP_ROOM_BYTES);
  call.request.room_bytes = GROUP_ROOM_BYTES;

  group_turn *turns = (group_turn *)group_turns_of(&call.work);
  turns[0] = (group_turn){.item = 1, .next = 1};
  turns[1] = (group_turn){.item = TURN_END};
  return turns;
}

static void the_packet_group_kernel_takes_one_pass_of_members_that_move_packets(void **state) {
  (void)state;
  start_packet_call(PACKET_SUM);
  REFUSES("packet_group", "not a fused group");

  group_turn *turn = start_group(PACKET_SUM);
  assert_string_equal(choice_among(ALL_KERNELS), "packet_group");
  turn->item = 0;
  REFUSES("packet_group", "of one pass");
  turn->item = TURN_NEXT_PASS;
  REFUSES("packet_group", "of one pass");

  start_group(COPY_TO_SCRATCH);
  REFUSES("packet_group", "not proved to need only moves of packets");
  start_group(PACKET_SUM);
  add_p2p_op();
  REFUSES("packet_group", "a send or a receive");
}

static void the_decoded_members_must_fit_their_room(void **state) {
  (void)state;
  start_group(PACKET_SUM);
  ACCEPTS("packet_group");
  call.request.room_bytes = call.work.task_count * sizeof(packet_task) + sizeof(packet_parameter);
  ACCEPTS("packet_group");
  call.request.room_bytes--;
  REFUSES("packet_group", "too long");
}

/* The channel kernel. */

/* Starts a launch of one send to each of so many peers. */
static void start_sends(uint32_t peers, uint8_t stripes, uint32_t max_blocks) {
  start_packet_call(LOCAL_COPY);
  p2p_op *ops = arena_allocate(&call.code.memory, peers, sizeof *ops);
  for (uint32_t i = 0; i < peers; i++) ops[i] = (p2p_op){.bytes = 1 << 20, .next = NONE, .stripes = i ? 1 : stripes};

  call.request.items = (const work_item *)ops;
  call.work = (launch){.ranks = MAX_RANKS,
                       .max_blocks = max_blocks,
                       .p2p_op_count = peers,
                       .p2p_lists = peers,
                       .stripes = stripes,
                       .work_list = call.request.items};
}

static void the_channel_kernel_has_a_row_for_each_queue_that_is_not_empty(void **state) {
  (void)state;
  start_sends(25, 8, 2);
  ACCEPTS("channel");
  assert_int_equal(call.chosen.threads_y, 16);
  start_sends(26, 8, 2);
  REFUSES("channel", "too many channels");

  start_sends(256, 1, 32);
  assert_string_equal(choice_among(ALL_KERNELS), "channel");
  start_sends(257, 1, 32);
  assert_string_equal(choice_among(ALL_KERNELS), "general");
}

static void the_channel_kernel_takes_no_collective_proxy_or_trace(void **state) {
  (void)state;
  start_packet_call(LOCAL_COPY);
  add_p2p_op();
  REFUSES("channel", "only sends and receives");

  start_sends(2, 1, 2);
  call.work.pool.piece_bytes = 1 << 10;
  REFUSES("channel", "through the pool");

  start_sends(2, 1, 2);
  add_proxy();
  REFUSES("channel", "has a proxy");

  start_sends(2, 1, 2);
  call.work.trace = &some_ring;
  call.work.trace_detail = TRACE_PHASES;
  REFUSES("channel", "no traced entry point");
}

/* The single-pass kernel. */

static void the_single_pass_kernel_needs_one_window_and_no_proxy_opcode(void **state) {
  (void)state;
  assembly_text moves = {0};
  append_times(&moves, 169, " move 0:i[0] -> 0:s[0]");
  append(&moves, " 0:s[1]");
  start_packet_call(moves.text);
  assert_int_equal(call.items[0].lane_words, WINDOW_WORDS);
  ACCEPTS("single_pass");

  append(&moves, " 0:s[2]");
  start_packet_call(moves.text);
  REFUSES("single_pass", "longer than one window");

  start_call((assembly){.ranks = {"send 0:s[0] -> 1:s[0] notify 1:f[0]", "wait 0:f[0]"}}, ENTRY_NONE);
  REFUSES("single_pass", "makes requests to the proxy");
}

static void the_single_pass_kernel_has_tiles_for_long_moves_that_are_not_inlined(void **state) {
  (void)state;
  static const struct {
    uint64_t bytes;
    element_type type;
    uint32_t shift;
    const char *entry_point;
  } cases[] = {{1 << 20, TYPE_F32, 0, "weft_single_pass"},
               {4096, TYPE_F64, 8, "weft_single_pass"},
               {4112, TYPE_F64, 0, "weft_single_pass_tiled"},
               {4112, TYPE_F32, 4, "weft_single_pass_tiled"}};

  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    start_packet_call(LOCAL_SUM);
    set_chunk_bytes(cases[i].bytes);
    call.items[0].type = cases[i].type;
    call.items[0].own.input += cases[i].shift;
    ACCEPTS("single_pass");
    assert_string_equal(chosen_entry_point(), cases[i].entry_point);
  }
}

static void each_move_of_the_single_pass_kernel_is_one_row(void **state) {
  (void)state;
  start_packet_call(COPY_TO_SCRATCH);
  call.items[0].share_bytes /= 2;
  ACCEPTS("single_pass");

  start_packet_call("move chunks=2 0:s[0] -> 1:s[0]");
  ACCEPTS("single_pass");
  call.items[0].share_bytes /= 2;
  REFUSES("single_pass", "covers several chunks");
}

static void start_long_staged_call(const char *text) {
  start_call((assembly){.ranks = {text}}, ENTRY_STAGED);
  set_chunk_bytes((uint64_t)(KERNEL_THREADS + 1) * VECTOR_BYTES);
  add_pass();
}

static void shorten_share(void) { call.items[0].share_bytes -= VECTOR_BYTES; }
static void remove_pass(void) { call.facts[0].passes = 1; }
static void offer_buffers(void) { call.items[0].entry_mode = ENTRY_IN_PLACE; }
static void misalign_input(void) { call.items[0].own.input += sizeof(float); }
static void sum_doubles(void) { call.items[0].type = TYPE_F64; }

static void the_multi_pass_kernel_takes_long_staged_calls_that_need_no_tiles(void **state) {
  (void)state;
  static const struct {
    void (*change)(void);
    const char *refusal;
  } limits[] = {{shorten_share, "in one round"}, {remove_pass, "only one pass"},    {offer_buffers, "not staged"},
                {misalign_input, "misaligned"},  {sum_doubles, "of a common type"}, {add_proxy, "has a proxy"}};

  for (size_t i = 0; i < COUNT_OF(limits); i++) {
    start_long_staged_call(LOCAL_SUM);
    assert_string_equal(choice_among(ALL_KERNELS), "multi_pass");
    limits[i].change();
    REFUSES("multi_pass", limits[i].refusal);
  }

  start_long_staged_call(COPY_TO_SCRATCH);
  call.items[0].type = TYPE_U8;
  ACCEPTS("multi_pass");
}

static void the_direct_and_single_pass_kernels_read_their_item_from_the_parameter(void **state) {
  (void)state;
  start_direct_call(LOCAL_COPY);
  ACCEPTS("direct");
  ACCEPTS("single_pass");

  call.work.work_list = call.items;
  REFUSES("direct", "not in the kernel's parameter");
  REFUSES("single_pass", "not in the kernel's parameter");
  ACCEPTS("general");
}

static void the_manual_lists_the_rows_in_their_order(void **state) {
  (void)state;
  bytes manual;
  EXPECT_OK(file_read(&call.code.memory, "docs/bytecode.md", SIZE_MAX / 2, &manual));

  const char *rest = manual.at;
  for (uint32_t kernel = 0; kernel < kernel_count && rest; kernel++) {
    const phrase row = phrase_of("\n| `%s` |", kernel_name(kernel));
    rest = memmem(rest, (size_t)(manual.at + manual.size - rest), row.text, strlen(row.text));
  }
  assert_non_null(rest);
}

#define TABLE_TEST(function) TEST(function, .tear_down = end_call)

TEST_SUITE(kernel_table) {
  const test_case cases[] = {
      TABLE_TEST(the_fast_kernels_take_only_one_plain_pass_of_one_call),
      TABLE_TEST(a_trace_of_phases_leaves_the_choice_alone),
      TABLE_TEST(only_the_direct_kernel_takes_a_fallback),
      TABLE_TEST(the_packet_and_direct_kernels_take_32_ranks),
      TABLE_TEST(the_first_allowed_row_that_accepts_wins),
      TABLE_TEST(rows_by_index_part_the_indexed_kernel_from_the_general_one),
      TABLE_TEST(only_the_indexed_kernel_takes_a_move_in_the_switch),
      TABLE_TEST(the_packet_kernel_needs_its_property_and_no_entries),
      TABLE_TEST(the_packet_kernel_takes_16_lanes),
      TABLE_TEST(the_packet_kernel_takes_480_words),
      TABLE_TEST(a_move_of_the_packet_kernel_has_254_operands),
      TABLE_TEST(the_offsets_of_the_packet_kernel_fit_32_bits),
      TABLE_TEST(the_packet_kernel_has_variants_for_sums_and_averages_of_common_floats),
      TABLE_TEST(the_direct_kernel_needs_its_property_and_entries),
      TABLE_TEST(the_direct_kernel_takes_16_moves),
      TABLE_TEST(the_direct_kernel_takes_64_operands),
      TABLE_TEST(a_move_of_the_direct_kernel_has_8_sources),
      TABLE_TEST(the_numbers_of_the_direct_kernel_fit_its_fields),
      TABLE_TEST(the_operands_of_a_direct_move_are_equally_long),
      TABLE_TEST(the_direct_kernel_takes_any_arithmetic_and_inlines_copies_and_usual_sums),
      TABLE_TEST(only_three_kernels_have_the_norm),
      TABLE_TEST(the_packet_norm_kernel_takes_whole_aligned_strips),
      TABLE_TEST(the_packet_norm_kernel_takes_96_words_and_needs_room_for_its_tables),
      TABLE_TEST(the_packet_norm_kernel_rounds_a_sum_once),
      TABLE_TEST(only_the_one_sum_of_a_ranks_output_goes_straight_into_the_norm),
      TABLE_TEST(the_packet_group_kernel_takes_one_pass_of_members_that_move_packets),
      TABLE_TEST(the_decoded_members_must_fit_their_room),
      TABLE_TEST(the_channel_kernel_has_a_row_for_each_queue_that_is_not_empty),
      TABLE_TEST(the_channel_kernel_takes_no_collective_proxy_or_trace),
      TABLE_TEST(the_single_pass_kernel_needs_one_window_and_no_proxy_opcode),
      TABLE_TEST(the_single_pass_kernel_has_tiles_for_long_moves_that_are_not_inlined),
      TABLE_TEST(each_move_of_the_single_pass_kernel_is_one_row),
      TABLE_TEST(the_multi_pass_kernel_takes_long_staged_calls_that_need_no_tiles),
      TABLE_TEST(the_direct_and_single_pass_kernels_read_their_item_from_the_parameter),
      TABLE_TEST(the_manual_lists_the_rows_in_their_order),
  };
  return RUN_CASES(cases);
}
