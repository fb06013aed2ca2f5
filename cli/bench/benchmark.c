#include "cli/bench/benchmark.h"

status benchmark_join_baseline(benchmark *self) {
  TRY(self->baseline->load(self->given->values[FLAG_AGAINST], &self->setup.job, &self->baseline_name));
  return job_each(&self->setup.job, self->baseline->join, NULL);
}

double bus_share(collective kind, uint32_t ranks) {
  double of_others = (ranks - 1.0) / ranks;
  if (kind == COLLECTIVE_ALLREDUCE) return 2 * of_others;
  return collectives[kind].wide_input || collectives[kind].wide_output ? of_others : 1;
}

bandwidth bandwidth_of(collective kind, uint32_t ranks, uint64_t size, double us) {
  double gb_per_s = (double)size / us / 1e3;
  return (bandwidth){.algorithm = gb_per_s, .bus = gb_per_s * bus_share(kind, ranks)};
}

json_t *benchmark_describe(const benchmark *self, const timed_call *call, const char *library, timing taken) {
  const job *ranks = &self->setup.job;
  bandwidth rates = bandwidth_of(call->collective, ranks->ranks, call->size, taken.us);

  json_t *object = json_object();
  json_object_set_new(object, "library", json_string(library));
  json_object_set_new(object, "collective", json_string(collectives[call->collective].name));
  json_object_set_new(object, "ranks", json_integer(ranks->ranks));
  json_object_set_new(object, "bytes", json_integer((json_int_t)call->size));
  json_object_set_new(object, "us", json_real(taken.us));
  json_object_set_new(object, "device", json_string(ranks->at->device->name));
  json_object_set_new(object, "backend", json_string(ranks->at->device->backend->name));
  json_object_set_new(object, "dtype", json_string(type_names[call->type]));
  json_object_set_new(object, "op", json_string(operator_names[call->op]));
  json_object_set_new(object, "placement", json_string(placement_names[call->where]));
  json_object_set_new(object, "buffers", json_string(buffer_names[ranks->at->registered]));
  if (taken.enqueue_us > 0) json_object_set_new(object, "enqueue_us", json_real(taken.enqueue_us));
  json_object_set_new(object, "algbw", json_real(rates.algorithm));
  json_object_set_new(object, "busbw", json_real(rates.bus));
  return object;
}
