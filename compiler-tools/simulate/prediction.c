#include "compiler-tools/simulate/prediction.h"

#include <math.h>

#include "compiler-tools/compile.h"

/* No job has more ranks, so a larger plan is never compiled whole. */
enum { MAX_COMPILED_WHOLE = 1024 };

/* Buffers count as registered, but only where all ranks are on one host. */
static compile_target target_of(const prediction *self, plan_form form, uint32_t lanes) {
  return (compile_target){.where = self->source->plan.serves[OUT_OF_PLACE] ? OUT_OF_PLACE : IN_PLACE,
                          .blocks = lanes,
                          .private_buffers = form != FORM_DIRECT,
                          .hosts = self->setup->hosts,
                          .protocol = form == FORM_PACKETS ? PROTOCOL_PACKETS : PROTOCOL_BULK};
}

static bool allows_form(const prediction *self, plan_form form) {
  const protocol named = self->setup->protocol;
  if (named == PROTOCOL_AS_WRITTEN || self->source->plan.ranks > MAX_COMPILED_WHOLE) return false;
  if (form == FORM_STAGED) return true;
  if (!self->has_form[FORM_STAGED]) return false;
  if (form == FORM_DIRECT) return !self->setup->hosts;

  /* Packets go between the ranks of a host. */
  return named != PROTOCOL_BULK && (!self->setup->hosts || self->setup->model.hosts.most_ranks > 1);
}

static status measure_forms(prediction *self) {
  for (plan_form form = 0; form < FORMS; form++) {
    if (!allows_form(self, form)) continue;
    status measured = cost_of_plan(self->source, target_of(self, form, 1), &self->costs[form]);
    if (measured != ERROR_LIMIT) TRY(measured);
    self->has_form[form] = measured == OK;
  }
  self->is_measured = true;
  return OK;
}

static double segment_bytes_of(const plan *source, double size) {
  return size * source->segment_chunks / chunks_of_larger_buffer(source);
}

static double room_per_chunk(const plan *lowered, buffer_kind kind, double room) {
  uint32_t chunks = 0;
  for (uint32_t rank = 0; rank < lowered->ranks; rank++) chunks = max_u32(chunks, lowered->buffers[rank].chunks[kind]);
  return chunks ? room / chunks : INFINITY;
}

/* The longest slice for which a half of the arena has room. A chunk of packets takes twice its data. */
static double longest_slice(const prediction *self) {
  return fmin(room_per_chunk(&self->lowered, BUFFER_SCRATCH, self->setup->model.scratch_room),
              room_per_chunk(&self->lowered, BUFFER_PACKETS, self->setup->packet_room / 2));
}

/* The estimate has no lanes if the plan cannot take that form. */
static estimate estimate_form(const prediction *self, plan_form form, uint64_t segment_bytes) {
  const runtime_setup *setup = self->setup;
  const protocol how = target_of(self, form, 1).protocol;
  plan_cost cost = self->costs[form];
  cost.preferred_lanes = self->source->plan.preferred_lanes;

  if (!self->has_form[form] || !form_fits_arena(&cost, how, setup->protocol, segment_bytes, setup->packet_room))
    return (estimate){0};
  return estimate_call(&setup->model, &cost, how, segment_bytes, setup->blocks);
}

static estimate choose_form(prediction *self, double segment_bytes) {
  static const double ALL_REGISTERED = 1;
  estimate by_form[FORMS];
  for (plan_form form = 0; form < FORMS; form++)
    by_form[form] = estimate_form(self, form, (uint64_t)ceil(segment_bytes));

  self->form = by_form[FORM_STAGED].lanes ? form_choose(by_form, self->setup->protocol, ALL_REGISTERED) : FORMS;
  return self->form == FORMS ? (estimate){0} : by_form[self->form];
}

void prediction_free(prediction *self) {
  arena_free(&self->simulation.memory);
  plan_free(&self->lowered);
  self->simulation = (simulation){0};
  self->lowered = (plan){0};
  self->lowered_key = 0;
}

static status lower_for(prediction *self, compile_target target) {
  if (self->lowered_key == target_key(&target)) return OK;
  prediction_free(self);

  TRY(compile_to_lowered(self->source, target, &self->lowered));
  TRY(simulation_start_lowered(&self->lowered, self->topology, &self->simulation));
  self->lowered_key = target_key(&target);
  return OK;
}

/* This follows the runtime's slicing, but for its rounding to whole vectors. */
static pipeline pipeline_for(const prediction *self, estimate best, double segment_bytes) {
  const runtime_setup *setup = self->setup;
  const double chunk_bytes = segment_bytes / self->lowered.segment_chunks;
  const double preferred = setup->slice_bytes ? (double)setup->slice_bytes : chunk_bytes / (double)best.passes;
  const double passes = ceil(chunk_bytes / fmin(preferred, longest_slice(self)));

  const uint32_t max_replicas = setup->blocks / best.lanes;
  const double replicas = ceil(chunk_bytes / passes / fmax((double)best.min_share, 1));
  return (pipeline){.replicas = (uint32_t)fmin(replicas, max_replicas), .passes = (uint64_t)passes};
}

status prediction_run(prediction *self, double size) {
  if (!self->is_measured) TRY(measure_forms(self));
  const double segment_bytes = segment_bytes_of(&self->source->plan, size);
  const estimate best = choose_form(self, segment_bytes);
  self->lanes = best.lanes;

  if (self->form == FORMS) {
    if (!self->simulation.plan) TRY(simulation_start(self->source, self->topology, &self->simulation));
    return simulation_run(&self->simulation, size);
  }

  TRY(lower_for(self, target_of(self, self->form, best.lanes)));
  self->simulation.pipeline = pipeline_for(self, best, segment_bytes);
  return simulation_run(&self->simulation, size);
}
