#include "cli/harness/trial.h"

#include <string.h>

enum { GUARD_BYTES = 4096, GUARD_VALUE = 0xa5 };

typedef struct {
  size_t input, output, end;
} layout;

static layout layout_of(const trial *t, uint32_t rank) {
  const rank_sample *own = &t->sample->by_rank[rank];
  size_t element = types[t->sample->options.type].size;
  layout at = {.input = t->base + GUARD_BYTES + t->input_shift * element};
  at.output = round_up(at.input + own->input_bytes, GUARD_BYTES) + GUARD_BYTES + t->output_shift * element;
  if (t->where == IN_PLACE) {
    const collective_shape *shape = &collectives[t->plan->checked.plan.collective];
    size_t share = rank * t->sample->segment_bytes;
    at.output = at.input + (shape->wide_input && !shape->wide_output ? share : 0);
    at.input += shape->wide_output && !shape->wide_input ? share : 0;
  }
  at.end = round_up(max_u64(at.input + own->input_bytes, at.output + own->output_bytes), GUARD_BYTES) + GUARD_BYTES;
  return at;
}

size_t trial_end(const trial *t) {
  size_t end = 0;
  for (uint32_t rank = 0; rank < t->sample->ranks; rank++) end = max_u64(end, layout_of(t, rank).end);
  return end;
}

weft_call trial_call(const trial *t, const job_rank *self) {
  layout at = layout_of(t, self->rank);
  const sample_options *o = &t->sample->options;
  return (weft_call){.size = sizeof(weft_call),
                     .plan = t->selects ? NULL : t->plan,
                     .collective = (weft_collective)t->plan->checked.plan.collective,
                     .root = (int)plan_outcome(t->plan)->root,
                     .input = self->memory + at.input,
                     .output = self->memory + at.output,
                     .count = o->count,
                     .type = o->type,
                     .op = o->op,
                     .scalar = &t->sample->by_rank[self->rank].scalar};
}

status trial_start(const trial *t, job_rank *self, const weft_call *call) {
  return t->run ? t->run(self, call) : (status)weft_run(self->comm, call, self->stream);
}

static status copy_range(const trial *t, job_rank *self, char *to, const char *from) {
  size_t size = layout_of(t, self->rank).end - t->base;
  return to == from ? OK : self->device->backend->copy(self->device, to + t->base, from + t->base, size, self->stream);
}

status trial_load(const trial *t, job_rank *self) {
  layout at = layout_of(t, self->rank);
  const rank_sample *own = &t->sample->by_rank[self->rank];
  size_t input_end = at.input + own->input_bytes;
  memset(self->mirror + t->base, GUARD_VALUE, at.input - t->base);
  memcpy(self->mirror + at.input, own->input, own->input_bytes);
  memset(self->mirror + input_end, GUARD_VALUE, at.end - input_end);
  return copy_range(t, self, self->memory, self->mirror);
}

static status check_guard(const job_rank *self, size_t begin, size_t end) {
  for (size_t i = begin; i < end; i++)
    if ((unsigned char)self->mirror[i] != GUARD_VALUE)
      return FAIL(ERROR_INTERNAL, "the call wrote outside the buffers of rank %u", self->rank);
  return OK;
}

status trial_check(const trial *t, job_rank *self) {
  layout at = layout_of(t, self->rank);
  const rank_sample *own = &t->sample->by_rank[self->rank];
  TRY(job_finish_calls(self));
  TRY(copy_range(t, self, self->mirror, self->memory));
  TRY(job_finish_calls(self));
  size_t input_end = at.input + own->input_bytes, output_end = at.output + own->output_bytes;
  TRY(check_guard(self, t->base, min_u64(at.input, at.output)));
  TRY(check_guard(self, max_u64(input_end, output_end), at.end));
  if (t->where == OUT_OF_PLACE) {
    TRY(check_guard(self, input_end, at.output));
    if (memcmp(self->mirror + at.input, own->input, own->input_bytes) != 0)
      return FAIL(ERROR_INTERNAL, "the out-of-place call changed the input of rank %u", self->rank);
  }
  return sample_compare(t->sample, self->rank, self->mirror + at.output);
}

const char *trial_output(const trial *t, const job_rank *self) {
  return self->mirror + layout_of(t, self->rank).output;
}

static status run_rank(job_rank *self, void *context) {
  const trial *t = context;
  weft_call call = trial_call(t, self);
  TRY(trial_load(t, self));
  TRY(job_meet(self));
  TRY(trial_start(t, self, &call));
  /* Under compute-sanitizer, reading back while a peer has yet to launch can hold that launch up. */
  TRY(job_meet(self));
  TRY(trial_check(t, self));
  return job_meet(self);
}

status trial_run(const trial *t, job *j) {
  TRY(job_reserve(j, trial_end(t)));
  return job_each(j, run_rank, (void *)t);
}
