#include "compiler-tools/simulate/prediction.h"

#include <math.h>

#include "compiler-tools/compile.h"

/* No job has more ranks, so a larger plan is never compiled whole. */
enum { MAX_COMPILED_WHOLE = 1024 };

/* Buffers count as registered, so the ranks of one host reach each other's. */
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
  return !self->setup->hosts && self->has_form[FORM_STAGED] && (form != FORM_PACKETS || named != PROTOCOL_BULK);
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

/* The longest slice for which a half of the arena has room. */
static double longest_slice(const prediction *self, plan_form form) {
  const plan *lowered = &self->lowered;
  const buffer_kind kind = form == FORM_PACKETS ? BUFFER_PACKETS : BUFFER_SCRATCH;
  uint32_t chunks = 0;
  for (uint32_t rank = 0; rank < lowered->ranks; rank++) chunks = max_u32(chunks, lowered->buffers[rank].chunks[kind]);

  const double room = form == FORM_PACKETS ? self->setup->packet_room / 2 : self->setup->model.scratch_room;
  return chunks ? room / chunks : INFINITY;
}

/* Packets are taken only for a call of one pass, unless the user names them. */
static estimate choose_form(prediction *self, double segment_bytes) {
  const runtime_setup *setup = self->setup;
  estimate best = {0};
  self->form = FORMS;

  for (plan_form form = 0; form < FORMS; form++) {
    if (!self->has_form[form]) continue;
    plan_cost *cost = &self->costs[form];
    cost->preferred_lanes = self->source->plan.preferred_lanes;
    const protocol how = target_of(self, form, 1).protocol;
    const bool is_named = how == PROTOCOL_PACKETS && setup->protocol == PROTOCOL_PACKETS;
    const double packet_bytes = 2 * cost->scratch_chunks * segment_bytes / cost->segment_chunks;
    if (form == FORM_PACKETS && !is_named && packet_bytes > setup->packet_room) continue;

    const estimate found = estimate_call(&setup->model, cost, how, (uint64_t)ceil(segment_bytes), setup->blocks);
    if (best.lanes && !is_named && found.ns >= best.ns) continue;
    best = found;
    self->form = form;
  }
  return best;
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
  const double passes = ceil(chunk_bytes / fmin(preferred, longest_slice(self, self->form)));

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
