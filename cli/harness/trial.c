#include "cli/harness/trial.h"

#include <string.h>

enum { GUARD_BYTES = 4096, GUARD_VALUE = 0xa5 };

typedef struct {
  size_t input, output, end;
} layout;

static layout layout_of(const trial *t, uint32_t rank) {
  const rank_sample *own = &t->sample->by_rank[rank];
  size_t element = types[t->sample->options.type].size;
  size_t rank_shift = rank % 2 ? t->odd_rank_shift : 0;
  layout at = {.input = t->base + GUARD_BYTES + (t->input_shift + rank_shift) * element};
  at.output =
      round_up(at.input + own->input_bytes, GUARD_BYTES) + GUARD_BYTES + (t->output_shift + rank_shift) * element;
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

static weft_call as_message(weft_call call, weft_collective kind, uint32_t peer) {
  call.collective = kind;
  call.peer = (int)peer;
  return call;
}

void group_list_calls(trial_group group, const job_rank *self, group_calls *calls) {
  uint32_t ranks = self->job->ranks;
  calls->count = 0;
  for (const trial *t = group.at; t < group.at + group.count; t++) {
    weft_call call = trial_call(t, self);
    if (t->sends_to_next) {
      calls->at[calls->count++] = as_message(call, WEFT_SEND, (self->rank + 1) % ranks);
      calls->at[calls->count++] = as_message(call, WEFT_RECEIVE, (self->rank + ranks - 1) % ranks);
    } else {
      calls->at[calls->count++] = call;
    }
  }
}

status group_start(trial_group group, job_rank *self, const group_calls *calls) {
  if (group.at->run) return group.at->run(self, calls->at, calls->count);
  return (status)weft_run_group(self->comm, calls->at, calls->count, self->stream);
}

static status run_rank(job_rank *self, void *context) {
  const trial_group *group = context;
  group_calls calls;
  group_list_calls(*group, self, &calls);
  for (uint32_t i = 0; i < group->count; i++) TRY(trial_load(&group->at[i], self));

  TRY(job_meet(self));
  TRY(group_start(*group, self, &calls));
  /* Under compute-sanitizer, reading back while a peer has yet to launch can hold that launch up. */
  TRY(job_meet(self));

  for (uint32_t i = 0; i < group->count; i++) TRY(trial_check(&group->at[i], self));
  return job_meet(self);
}

status group_run(trial_group group, job *j) {
  TRY(job_reserve(j, trial_end(&group.at[group.count - 1])));
  return job_each(j, run_rank, &group);
}

status trial_run(const trial *t, job *j) { return group_run((trial_group){.at = t, .count = 1}, j); }
