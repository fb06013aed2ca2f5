/* Which GPU kernel runs a call, and that each gives the bits of the general kernel. Every job states its blocks, so the
 * cost model chooses alike on the simulated GPU and on a real one. */
#include <string.h>

#include "runtime/select/builtin.h"
#include "support/clock.h"
#include "tests/interpreter/assembler.h"
#include "tests/interpreter/kernel_names.h"
#include "tests/support/suite.h"

enum { MAX_JOB_RANKS = 9, SMALL_COUNT = 64, LARGE_COUNT = 1 << 16 };

static weft_plan *generated(algorithm_spec spec) {
  weft_plan *made;
  EXPECT_OK(plan_generate(&spec, &made));
  return made;
}

static phrase describe(const trial *call, sample_options options) {
  return phrase_of("%s, %s, %zu x %s %s", call->plan->checked.plan.name, placement_names[call->where], options.count,
                   type_names[options.type], operator_names[options.op]);
}

/* The launches of each rank so far. */
typedef struct {
  uint64_t of[MAX_JOB_RANKS][MAX_KERNELS];
} launch_counts;

static launch_counts count_launches(const job *ranks) {
  launch_counts counts = {0};
  for (uint32_t rank = 0; rank < ranks->ranks; rank++)
    for (uint32_t kernel = 0; kernel < kernel_count; kernel++)
      counts.of[rank][kernel] = comm_kernel_launches(ranks->at[rank].comm, kernel);
  return counts;
}

/* The kernel of the even ranks, and that of the odd ones. */
typedef struct {
  const char *names[2];
} kernel_pair;

static kernel_pair on_all_ranks(const char *name) { return (kernel_pair){{name, name}}; }

static void expect_one_launch_since(const job *ranks, const launch_counts *before, kernel_pair wanted, phrase what) {
  const launch_counts after = count_launches(ranks);
  for (uint32_t rank = 0; rank < ranks->ranks; rank++) {
    const char *name = wanted.names[rank % 2];
    uint64_t launches = 0;
    for (uint32_t kernel = 0; kernel < kernel_count; kernel++) {
      const uint64_t added = after.of[rank][kernel] - before->of[rank][kernel];
      if (added && kernel != row_named(name))
        fail_msg("%s: rank %u ran %s, not %s", what.text, rank, kernel_name(kernel), name);
      launches += added;
    }
    assert_int_equal(launches, 1);
  }
}

/* The choice that is made when all kernels are allowed. */

static void expect_kernel(job *ranks, trial call, sample_options options, const char *name) {
  const launch_counts before = count_launches(ranks);
  run_trial(ranks, call, options);
  expect_one_launch_since(ranks, &before, on_all_ranks(name), describe(&call, options));
}

static sample_options floats(size_t count) { return (sample_options){.type = WEFT_F32, .count = count}; }

static void small_built_in_calls_run_as_packets_and_large_ones_directly(void **state) {
  (void)state;
  job *ranks = start_job(SHIPPED_RANKS, (weft_comm_options){.blocks = 4});
  for (collective kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_SCATTER; kind++) {
    weft_plan *shape = generated(builtin_example(SHIPPED_RANKS, kind, 0));
    const trial call = {.plan = shape, .selects = true};
    expect_kernel(ranks, call, floats(SMALL_COUNT), "packet");
    expect_kernel(ranks, call, floats(LARGE_COUNT), "direct");
    weft_plan_free(shape);
  }
}

static void the_shipped_plans_get_their_kernels(void **state) {
  (void)state;
  static const struct {
    const char *large, *as_written;
  } kernels[SHIPPED_PLANS] = {[RING] = {.large = "single_pass", .as_written = "single_pass"},
                              [REDUCESCATTER] = {.large = "direct", .as_written = "single_pass"},
                              [DIRECT] = {.large = "direct", .as_written = "direct"},
                              [PACKETS] = {.large = "direct", .as_written = "packet"},
                              [SWITCH] = {.large = "direct", .as_written = "single_pass"},
                              [ALLTOALL] = {.large = "direct", .as_written = "packet"},
                              [BROADCAST] = {.large = "single_pass", .as_written = "single_pass"},
                              [ALLGATHER] = {.large = "direct", .as_written = "single_pass"}};

  job *ranks = start_job(SHIPPED_RANKS, (weft_comm_options){.blocks = 4});
  for (uint32_t i = 0; i < SHIPPED_PLANS; i++) {
    const trial call = {.plan = shipped_plan(i), .where = some_placement(shipped_plan(i))};
    job_use_protocol(ranks, PROTOCOLS);
    expect_kernel(ranks, call, floats(SMALL_COUNT), "packet");
    expect_kernel(ranks, call, floats(LARGE_COUNT), kernels[i].large);
    job_use_protocol(ranks, PROTOCOL_AS_WRITTEN);
    expect_kernel(ranks, call, floats(SMALL_COUNT), kernels[i].as_written);
  }
}

static void what_no_fast_kernel_takes_runs_in_the_general_one(void **state) {
  (void)state;
  job *ranks = start_job(SHIPPED_RANKS, (weft_comm_options){.blocks = 2, .slice_bytes = 256});
  const trial ring = {.plan = shipped_plan(RING), .where = IN_PLACE};
  expect_kernel(ranks, ring, floats(SMALL_COUNT), "packet");
  expect_kernel(ranks, ring, floats(1024), "general");

  ranks = start_job(SHIPPED_RANKS, (weft_comm_options){.blocks = 2, .transport = "tcp"});
  expect_kernel(ranks, ring, floats(SMALL_COUNT), "general");
}

static void a_large_sum_of_integers_runs_directly(void **state) {
  (void)state;
  job *ranks = start_job(SHIPPED_RANKS, (weft_comm_options){.blocks = 4});
  const trial call = {.plan = shipped_plan(DIRECT), .where = IN_PLACE};
  expect_kernel(ranks, call, (sample_options){.type = WEFT_I32, .count = LARGE_COUNT}, "direct");
}

/* The bits of each kernel. */

/* Sums of these values round, so their bits depend on the order. The scalars are inexact too. */
static void fill_inexactly(sample *data) {
  const weft_type type = data->options.type;
  for (uint32_t rank = 0; rank < data->ranks; rank++) {
    rank_sample *own = &data->by_rank[rank];
    const bool is_real = types[type].precision != 0;
    for (size_t i = 0; i < own->input_bytes / types[type].size; i++) {
      const uint64_t bits = scramble(hash_next(rank, i));
      if (is_real)
        store_real(type, own->input, i, (double)(bits % 1999) / 331 - 3);
      else
        store_integer(type, own->input, i, bits);
    }

    if (is_real)
      store_real(type, &own->scalar, 0, 1.0 / (3 + rank));
    else
      store_integer(type, &own->scalar, 0, 3 + rank);
  }
}

static void run_forced(job *ranks, const trial *call, kernel_pair forced, kernel_pair wanted) {
  for (uint32_t rank = 0; rank < ranks->ranks; rank++)
    comm_allow_kernels(ranks->at[rank].comm, 1U << row_named(forced.names[rank % 2]));

  const phrase what = describe(call, call->sample->options);
  const launch_counts before = count_launches(ranks);
  if (trial_run(call, ranks) != OK) fail_msg("%s: %s", what.text, error_message());
  expect_one_launch_since(ranks, &before, wanted, what);
}

/* Runs a call in the general kernel, and then with each pair of kernels. */
static void compare_with_general(job *ranks, trial call, sample_options options, const kernel_pair *pairs,
                                 size_t pair_count) {
  sample data;
  EXPECT_OK(sample_start(call.plan, call.where, options, &data));
  fill_inexactly(&data);
  call.sample = &data;

  char **expected = arena_allocate(&data.memory, ranks->ranks, sizeof *expected);
  run_forced(ranks, &call, on_all_ranks("general"), on_all_ranks("general"));
  for (uint32_t rank = 0; rank < ranks->ranks; rank++) {
    expected[rank] = arena_allocate(&data.memory, data.by_rank[rank].output_bytes, 1);
    memcpy(expected[rank], trial_output(&call, &ranks->at[rank]), data.by_rank[rank].output_bytes);
  }

  for (const kernel_pair *pair = pairs; pair < pairs + pair_count; pair++) {
    run_forced(ranks, &call, *pair, *pair);
    for (uint32_t rank = 0; rank < ranks->ranks; rank++)
      if (memcmp(expected[rank], trial_output(&call, &ranks->at[rank]), data.by_rank[rank].output_bytes) != 0)
        fail_msg("%s: with %s and %s, rank %u differs from the general kernel", describe(&call, options).text,
                 pair->names[0], pair->names[1], rank);
  }
  arena_free(&data.memory);
}

/* The kernel runs on all ranks, and then on the even and on the odd ones beside another. */
static void expect_bits_beside(job *ranks, trial call, sample_options options, const char *name, const char *other) {
  const kernel_pair pairs[] = {{{name, name}}, {{name, "general"}}, {{other, name}}};
  compare_with_general(ranks, call, options, pairs, COUNT_OF(pairs));
}

static void expect_bits(job *ranks, trial call, sample_options options, const char *name) {
  expect_bits_beside(ranks, call, options, name, "general");
}

/* The kernel is allowed, but the call lies just past one of its limits. */
static void expect_refusal(job *ranks, trial call, sample_options options, const char *name) {
  sample data;
  EXPECT_OK(sample_random(call.plan, call.where, options, &data));
  call.sample = &data;
  run_forced(ranks, &call, on_all_ranks(name), on_all_ranks("general"));
  arena_free(&data.memory);
}

static void the_packet_kernel_gives_the_same_bits_for_every_type_and_operator(void **state) {
  (void)state;
  job *ranks = start_job(3, (weft_comm_options){.blocks = 2, .protocol = "packets"});
  weft_plan *allreduce = built_in_plan(COLLECTIVE_ALLREDUCE, ALGORITHM_TWO_SHOT, 3);
  for (uint32_t type = 0; type < ELEMENT_TYPES; type++) {
    for (uint32_t op = 0; op < OPERATORS; op++) {
      const trial call = {.plan = allreduce, .where = (type + op) % PLACEMENTS, .input_shift = op % 3};
      const sample_options options = {.type = type, .op = op, .count = 1 + 2 * (scramble(hash_next(type, op)) % 200)};
      expect_bits_beside(ranks, call, options, "packet", "single_pass");
    }
  }
  weft_plan_free(allreduce);
}

/* The kernel loads the sources of a sum in batches of 1, 2, 4 or 8. */
static void the_packet_kernel_gives_the_same_bits_for_any_number_of_sources(void **state) {
  (void)state;
  static const uint32_t rank_counts[] = {2, 4, 5, 8, 9};
  static const weft_type sum_types[] = {WEFT_F32, WEFT_F16, WEFT_BF16, WEFT_F64};
  for (size_t i = 0; i < COUNT_OF(rank_counts); i++) {
    job *ranks = start_job(rank_counts[i], (weft_comm_options){.blocks = 2, .protocol = "packets"});
    weft_plan *allreduce = built_in_plan(COLLECTIVE_ALLREDUCE, ALGORITHM_ONE_SHOT, rank_counts[i]);
    for (size_t k = 0; k < COUNT_OF(sum_types); k++)
      expect_bits(ranks, (trial){.plan = allreduce, .where = k % PLACEMENTS},
                  (sample_options){.type = sum_types[k], .count = 131}, "packet");
    weft_plan_free(allreduce);
  }
}

static void each_kernel_gives_the_same_bits_for_every_collective(void **state) {
  (void)state;
  job *ranks = start_job(3, (weft_comm_options){.blocks = 3});
  for (collective kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_SCATTER; kind++) {
    algorithm method = algorithm_applies(kind, ALGORITHM_ONE_SHOT) ? ALGORITHM_ONE_SHOT : ALGORITHM_PAIRWISE;
    if (kind == COLLECTIVE_ALLREDUCE) method = ALGORITHM_TWO_SHOT;
    weft_plan *all_pairs = built_in_plan(kind, method, 3);

    for (placement where = 0; where < PLACEMENTS; where++) {
      const trial call = {.plan = all_pairs, .where = where};
      job_use_protocol(ranks, PROTOCOL_PACKETS);
      expect_bits_beside(ranks, call, floats(1031), "packet", "single_pass");
      job_use_protocol(ranks, PROTOCOL_AS_WRITTEN);
      expect_bits(ranks, call, floats(1031), "single_pass");

      /* An alltoall in place must save each chunk before a peer writes over it. */
      job_use_protocol(ranks, PROTOCOL_BULK);
      if (kind != COLLECTIVE_ALLTOALL || where != IN_PLACE) expect_bits(ranks, call, floats(6004), "direct");
    }
    weft_plan_free(all_pairs);
  }
}

/* Odd counts leave tails and empty chunks. A misaligned buffer takes the loops that are not inlined. */
static void the_direct_kernel_gives_the_same_bits_at_any_length_and_alignment(void **state) {
  (void)state;
  static const weft_type sum_types[] = {WEFT_F32, WEFT_F16, WEFT_BF16};
  static const size_t counts[] = {1, 1021, 40009};
  job *ranks = start_job(SHIPPED_RANKS, (weft_comm_options){.blocks = 4, .protocol = "bulk"});
  for (size_t k = 0; k < COUNT_OF(sum_types); k++) {
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
      const sample_options options = {.type = sum_types[k], .count = counts[i]};
      const trial aligned = {.plan = shipped_plan(DIRECT), .where = IN_PLACE};
      const trial shifted = {.plan = shipped_plan(DIRECT), .where = IN_PLACE, .input_shift = 1};
      expect_bits_beside(ranks, aligned, options, "direct", "single_pass");
      if (i == k) expect_bits_beside(ranks, shifted, options, "direct", "single_pass");
    }
  }
}

static void the_direct_kernel_gives_the_same_bits_for_every_type_and_operator(void **state) {
  (void)state;
  job *ranks = start_job(3, (weft_comm_options){.blocks = 2, .protocol = "bulk"});
  weft_plan *allreduce = built_in_plan(COLLECTIVE_ALLREDUCE, ALGORITHM_TWO_SHOT, 3);
  for (uint32_t turn = 0; turn < ELEMENT_TYPES * OPERATORS; turn++) {
    const uint64_t chance = scramble(turn + 1);
    const trial call = {.plan = allreduce, .where = chance % PLACEMENTS, .odd_rank_shift = chance / 2 % 2};
    const sample_options options = {.type = turn / OPERATORS, .op = turn % OPERATORS, .count = 2000 + chance % 3001};
    expect_bits(ranks, call, options, "direct");
  }
  weft_plan_free(allreduce);
}

/* These check against the reference, since all kernels share the loops that realign. Each count ends in another row of
 * a tile. */
static void bytes_arrive_from_every_alignment_at_every_other(void **state) {
  (void)state;
  job *ranks = start_job(2, (weft_comm_options){.blocks = 2, .protocol = "bulk"});
  weft_plan *allreduce = built_in_plan(COLLECTIVE_ALLREDUCE, ALGORITHM_TWO_SHOT, 2);
  for (uint32_t turn = 0; turn < 4 * VECTOR_BYTES; turn++) {
    const trial call = {.plan = allreduce,
                        .input_shift = turn % VECTOR_BYTES,
                        .output_shift = scramble(turn) % VECTOR_BYTES,
                        .odd_rank_shift = turn / VECTOR_BYTES};
    expect_kernel(ranks, call, (sample_options){.type = WEFT_U8, .count = 16000 + 149 * turn, .seed = turn}, "direct");
  }
  weft_plan_free(allreduce);
}

static weft_plan *sends_to_next_rank(uint32_t ranks) {
  assembly_text text = {0};
  append(&text, "{\"weft\": 1, \"collective\": \"sendrecv\", \"ranks\": %u, \"moves\": [", ranks);
  for (uint32_t rank = 0; rank < ranks; rank++)
    append(&text, "%s{\"from\": \"%u:i[0]\", \"to\": \"%u:o[0]\"}", rank ? ", " : "", rank, (rank + 1) % ranks);
  append(&text, "]}");

  weft_plan *made;
  EXPECT_OK(weft_plan_load_memory(text.text, text.length, "ring", &made));
  return made;
}

/* The longest message takes several passes in each of its stripes. */
static void the_channel_kernel_exchanges_messages_with_the_general_one(void **state) {
  (void)state;
  static const size_t counts[] = {1, 1000, 4099, 16385, 70001, 600003};
  job *ranks = start_job(SHIPPED_RANKS, (weft_comm_options){.blocks = 2, .scratch_bytes = 4 << 20});
  weft_plan *ring = sends_to_next_rank(SHIPPED_RANKS);
  for (size_t i = 0; i < 2 * COUNT_OF(counts); i++) {
    const trial call = {
        .plan = ring, .selects = true, .sends_to_next = true, .input_shift = i % 2 * i, .odd_rank_shift = i % 2};
    expect_bits(ranks, call, (sample_options){.type = WEFT_U8, .count = counts[i / 2]}, "channel");
  }
  weft_plan_free(ring);
}

/* Each call is checked against the reference. */
static void run_forced_group(job *ranks, trial_group group, kernel_pair allowed, kernel_pair wanted) {
  for (uint32_t rank = 0; rank < ranks->ranks; rank++)
    comm_allow_kernels(ranks->at[rank].comm, 1U << row_named(allowed.names[rank % 2]));

  const launch_counts before = count_launches(ranks);
  EXPECT_OK(group_run(group, ranks));
  expect_one_launch_since(ranks, &before, wanted, phrase_of("a group"));
}

/* Runs a group of every collective, of which the last has the given count. */
static void expect_group_kernels(job *ranks, size_t last_count, kernel_pair allowed, kernel_pair wanted) {
  enum { CALLS = 3 * COLLECTIVE_SCATTER };
  weft_plan *shapes[CALLS];
  sample data[CALLS];
  trial calls[CALLS];
  for (uint32_t i = 0; i < CALLS; i++) {
    const sample_options options = {
        .type = i % ELEMENT_TYPES, .op = i % OPERATORS, .count = i + 1 < CALLS ? 1 + 7 * i : last_count, .seed = i};
    shapes[i] = generated(builtin_example(SHIPPED_RANKS, COLLECTIVE_ALLREDUCE + i / 3, i % SHIPPED_RANKS));
    calls[i] =
        (trial){.plan = shapes[i], .sample = &data[i], .where = i % PLACEMENTS, .input_shift = i % 3, .selects = true};
    calls[i].base = i ? trial_end(&calls[i - 1]) : 0;
    EXPECT_OK(sample_random(shapes[i], calls[i].where, options, &data[i]));
  }

  run_forced_group(ranks, (trial_group){.at = calls, .count = CALLS}, allowed, wanted);
  for (uint32_t i = 0; i < CALLS; i++) {
    arena_free(&data[i].memory);
    weft_plan_free(shapes[i]);
  }
}

static void a_group_of_small_calls_runs_as_packets_also_beside_the_general_kernel(void **state) {
  (void)state;
  const kernel_pair packets = on_all_ranks("packet_group"), mixed = {{"packet_group", "general"}};
  job *ranks = start_job(SHIPPED_RANKS, (weft_comm_options){.blocks = 3});
  expect_group_kernels(ranks, 200, packets, packets);
  expect_group_kernels(ranks, 200, mixed, mixed);
  expect_group_kernels(ranks, 4 * (size_t)LARGE_COUNT, packets, on_all_ranks("general"));
}

static status run_summing_in_f32(job_rank *self, const weft_call *calls, size_t count) {
  weft_call summing[MAX_GROUP_TRIALS];
  for (size_t i = 0; i < count; i++) {
    summing[i] = calls[i];
    summing[i].accumulate_in_f32 = 1;
  }
  return (status)weft_run_group(self->comm, summing, count, self->stream);
}

/* A call of each operator, whose chunks take a block two or three rounds of a word for each thread. Between them, the
 * types and shifts give every misalignment of a word. */
static void expect_long_packet_members(job *ranks, const weft_plan *all_pairs, weft_type type, call_runner run) {
  enum { ROUND_BYTES = 512 * PACKET_DATA_BYTES };
  sample data[OPERATORS];
  trial calls[OPERATORS];
  for (uint32_t op = 0; op < OPERATORS; op++) {
    const size_t count = (1 + op % 2) * (size_t)ROUND_BYTES / type_bytes(type) + 1 + 37 * (size_t)op;
    calls[op] = (trial){.plan = all_pairs,
                        .sample = &data[op],
                        .where = (type + op) % PLACEMENTS,
                        .input_shift = op,
                        .output_shift = type % 4,
                        .odd_rank_shift = 2,
                        .base = op ? trial_end(&calls[op - 1]) : 0,
                        .run = run};
    const sample_options options = {.type = type, .op = op, .count = count, .seed = op};
    EXPECT_OK(sample_random(all_pairs, calls[op].where, options, &data[op]));
  }

  const kernel_pair kernels = {{"packet_group", type % 2 ? "general" : "packet_group"}};
  run_forced_group(ranks, (trial_group){.at = calls, .count = OPERATORS}, kernels, kernels);
  for (uint32_t op = 0; op < OPERATORS; op++) arena_free(&data[op].memory);
}

/* Two sources are one batch, and five are two. */
static void members_of_several_rounds_run_as_packets_for_every_type_operator_and_alignment(void **state) {
  (void)state;
  for (uint32_t rank_count = 2; rank_count <= 5; rank_count += 3) {
    job *ranks = start_job(rank_count, (weft_comm_options){.blocks = 2, .protocol = "packets"});
    weft_plan *reducescatter = built_in_plan(COLLECTIVE_REDUCESCATTER, ALGORITHM_ONE_SHOT, rank_count);
    weft_plan *allreduce = built_in_plan(COLLECTIVE_ALLREDUCE, ALGORITHM_ONE_SHOT, rank_count);
    for (uint32_t type = 0; type < ELEMENT_TYPES; type++)
      expect_long_packet_members(ranks, rank_count == 2 ? reducescatter : allreduce, type, NULL);
    expect_long_packet_members(ranks, allreduce, WEFT_F16, run_summing_in_f32);

    weft_plan_free(reducescatter);
    weft_plan_free(allreduce);
  }
}

static void the_single_pass_kernel_gives_the_same_bits_for_every_shipped_plan(void **state) {
  (void)state;
  job *ranks = start_job(SHIPPED_RANKS, (weft_comm_options){.blocks = 4});
  for (uint32_t i = 0; i < SHIPPED_PLANS; i++) {
    const trial call = {.plan = shipped_plan(i), .where = some_placement(shipped_plan(i)), .input_shift = i % 2};
    for (protocol how = 0; how < PROTOCOLS; how++) {
      const uint32_t turn = i * PROTOCOLS + how;
      job_use_protocol(ranks, how);
      expect_bits(ranks, call, (sample_options){.type = turn % ELEMENT_TYPES, .op = turn % OPERATORS, .count = 1031},
                  "single_pass");
    }
  }
}

/* The limits that few ranks can reach. */

static void the_direct_kernel_sums_up_to_8_ranks(void **state) {
  (void)state;
  static const uint32_t rank_counts[] = {2, 5, 8, 9};
  for (size_t i = 0; i < COUNT_OF(rank_counts); i++) {
    job *ranks = start_job(rank_counts[i], (weft_comm_options){.blocks = 2, .protocol = "bulk"});
    weft_plan *allreduce = built_in_plan(COLLECTIVE_ALLREDUCE, ALGORITHM_TWO_SHOT, rank_counts[i]);
    const trial call = {.plan = allreduce, .where = i % PLACEMENTS};
    if (rank_counts[i] <= 8)
      expect_bits(ranks, call, floats(20011), "direct");
    else
      expect_refusal(ranks, call, floats(20011), "direct");
    weft_plan_free(allreduce);
  }
}

/* Writes the keys of one move, which rank `own` does on its own segment. */
typedef void move_writer(assembly_text *text, uint32_t own, uint32_t segment);

static void copy_to_peer(assembly_text *text, uint32_t own, uint32_t segment) {
  append(text, "\"from\": \"%u:i[%u]\", \"to\": \"%u:o[%u]\"", own, segment, 1 - own, segment);
}

static void copy_locally(assembly_text *text, uint32_t own, uint32_t segment) {
  append(text, "\"from\": \"%u:i[%u]\", \"to\": \"%u:o[%u]\"", own, segment, own, segment);
}

static void sum_for_both(assembly_text *text, uint32_t own, uint32_t segment) {
  (void)own;
  append(text, "\"from\": [\"0:i[%u]\", \"1:i[%u]\"], \"to\": [\"0:o[%u]\", \"1:o[%u]\"]", segment, segment, segment,
         segment);
}

/* A custom plan in which each of two ranks does so many moves. No two of them share a segment. */
static weft_plan *plan_of_moves(uint32_t moves, move_writer *write_move) {
  assembly_text text = {0};
  append(&text, "{\"weft\": 1, \"collective\": \"custom\", \"ranks\": 2, \"inputs\": %u, \"outputs\": %u, \"moves\": [",
         2 * moves, 2 * moves);
  for (uint32_t segment = 0; segment < 2 * moves; segment++) {
    append(&text, "%s{\"on\": %u, ", segment ? ", " : "", segment % 2);
    write_move(&text, segment % 2, segment);
    append(&text, "}");
  }
  append(&text, "]}");

  weft_plan *made;
  EXPECT_OK(weft_plan_load_memory(text.text, text.length, "moves", &made));
  return made;
}

static void expect_limit_of_moves(job *ranks, uint32_t limit, move_writer *write_move, const char *name) {
  enum { COUNT = 260 }; /* whole vectors, so that every segment is aligned */
  weft_plan *largest = plan_of_moves(limit, write_move);
  expect_bits(ranks, (trial){.plan = largest}, floats(COUNT), name);
  weft_plan_free(largest);

  weft_plan *too_large = plan_of_moves(limit + 1, write_move);
  expect_refusal(ranks, (trial){.plan = too_large}, floats(COUNT), name);
  weft_plan_free(too_large);
}

static void the_direct_kernel_runs_16_moves_with_64_operands(void **state) {
  (void)state;
  job *ranks = start_job(2, (weft_comm_options){.blocks = 3, .protocol = "bulk"});
  expect_limit_of_moves(ranks, 16, copy_to_peer, "direct");
  expect_limit_of_moves(ranks, 16, sum_for_both, "direct");
}

/* A send and a receive take ten words together, and the last move needs room for one more while it is decoded. */
static void the_packet_kernel_runs_a_full_parameter(void **state) {
  (void)state;
  job *ranks = start_job(2, (weft_comm_options){.blocks = 1, .protocol = "packets"});
  expect_limit_of_moves(ranks, 47, copy_to_peer, "packet");

  /* With so many blocks the same moves are dealt out to 16 lanes. */
  ranks = start_job(2, (weft_comm_options){.blocks = 16, .protocol = "packets"});
  expect_limit_of_moves(ranks, 47, copy_to_peer, "packet");
}

/* The credit takes two words, each move three, and the end one. */
static void the_single_pass_kernel_runs_a_full_window(void **state) {
  (void)state;
  job *ranks = start_job(2, (weft_comm_options){.blocks = 1, .protocol = "as-written"});
  expect_limit_of_moves(ranks, (WINDOW_WORDS - 3) / 3, copy_locally, "single_pass");
}

/* The last rank comes when the others have several calls waiting. If those began early, their blocks would leave it no
 * multiprocessor. */
static status sum_with_a_late_rank(job_rank *self, void *context) {
  enum { CALLS = 3, DELAY_NS = 100000000 };
  const weft_call call = {.size = sizeof call,
                          .input = self->memory,
                          .output = self->memory,
                          .count = *(const size_t *)context,
                          .type = WEFT_F32,
                          .collective = WEFT_ALLREDUCE};
  TRY((status)weft_run(self->comm, &call, self->stream));
  TRY(job_finish_calls(self));

  if (self->rank == self->job->ranks - 1) sleep_ns(DELAY_NS);
  for (int i = 0; i < CALLS; i++) TRY((status)weft_run(self->comm, &call, self->stream));
  return job_finish_calls(self);
}

/* Here the ranks take all the blocks that they may. */
static void a_call_that_waits_for_a_late_rank_lets_no_later_one_begin(void **state) {
  (void)state;
  static const struct { const char *protocol, *kernel; } ways[] = {{"packets", "packet"}, {"bulk", "direct"}};

  for (size_t i = 0; i < COUNT_OF(ways); i++) {
    job *ranks = start_job(SHIPPED_RANKS, (weft_comm_options){.protocol = ways[i].protocol});
    size_t count = (size_t)LARGE_COUNT * 3 / 2;
    EXPECT_OK(job_reserve(ranks, count * sizeof(float)));
    EXPECT_OK(job_each(ranks, sum_with_a_late_rank, &count));
    assert_int_equal(comm_kernel_launches(ranks->at->comm, row_named(ways[i].kernel)), 4);
  }
}

#define GPU_TEST(function) TEST(function, .gpu_only = true)

TEST_SUITE(kernel_choice) {
  const test_case cases[] = {
      GPU_TEST(small_built_in_calls_run_as_packets_and_large_ones_directly),
      GPU_TEST(the_shipped_plans_get_their_kernels),
      GPU_TEST(what_no_fast_kernel_takes_runs_in_the_general_one),
      GPU_TEST(a_large_sum_of_integers_runs_directly),
      GPU_TEST(the_packet_kernel_gives_the_same_bits_for_every_type_and_operator),
      GPU_TEST(the_packet_kernel_gives_the_same_bits_for_any_number_of_sources),
      GPU_TEST(each_kernel_gives_the_same_bits_for_every_collective),
      GPU_TEST(the_direct_kernel_gives_the_same_bits_at_any_length_and_alignment),
      GPU_TEST(the_direct_kernel_gives_the_same_bits_for_every_type_and_operator),
      GPU_TEST(bytes_arrive_from_every_alignment_at_every_other),
      GPU_TEST(the_channel_kernel_exchanges_messages_with_the_general_one),
      GPU_TEST(a_group_of_small_calls_runs_as_packets_also_beside_the_general_kernel),
      GPU_TEST(members_of_several_rounds_run_as_packets_for_every_type_operator_and_alignment),
      GPU_TEST(the_single_pass_kernel_gives_the_same_bits_for_every_shipped_plan),
      GPU_TEST(the_direct_kernel_sums_up_to_8_ranks),
      GPU_TEST(the_direct_kernel_runs_16_moves_with_64_operands),
      GPU_TEST(the_packet_kernel_runs_a_full_parameter),
      GPU_TEST(the_single_pass_kernel_runs_a_full_window),
      GPU_TEST(a_call_that_waits_for_a_late_rank_lets_no_later_one_begin),
  };
  return RUN_CASES(cases);
}
