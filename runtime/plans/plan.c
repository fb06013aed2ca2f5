#include "runtime/plans/plan.h"

#include <stdlib.h>
#include <string.h>

#include "compiler-tools/export/export.h"
#include "support/log.h"
#include "support/parse.h"

typedef struct compiled {
  struct compiled *next;
  compile_target target;
  program program;
} compiled;

static char *render(const checked_plan *checked) {
  char *text = NULL;
  size_t size;
  FILE *stream = open_memstream(&text, &size);
  if (!stream) return NULL;
  check_print(checked, stream);
  if (fclose(stream) == 0) return text;
  free(text);
  return NULL;
}

status plan_adopt(checked_plan *checked, weft_plan **result) {
  char *text = render(checked);
  weft_plan *p = text && checked->runnable ? calloc(1, sizeof *p) : NULL;
  if (!p) {
    status refusal = text && !checked->runnable ? FAIL(ERROR_PLAN, "%.*s", (int)strlen(text) - 1, text)
                                                : FAIL(ERROR_MEMORY, "out of memory for a plan");
    free(text);
    check_free(checked);
    return refusal;
  }
  check_drop_source(checked);
  *p = (weft_plan){.checked = *checked, .diagnostics = text, .references = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
  p->checked.file = NULL;
  p->reaches_buffers = plan_reaches_buffers(&p->checked.plan);
  *result = p;
  return OK;
}

static status finish_loading(status checked_status, checked_plan *checked, weft_plan **result) {
  if (checked_status == OK) return plan_adopt(checked, result);
  check_free(checked);
  return checked_status;
}

static status load_file(const char *path, weft_plan **result) {
  REQUIRE(result);
  *result = NULL;
  REQUIRE(path);
  checked_plan checked;
  return finish_loading(check_file(path, &checked), &checked, result);
}

static status load_text(const char *text, size_t size, const char *name, weft_plan **result) {
  REQUIRE(result);
  *result = NULL;
  REQUIRE(text);
  checked_plan checked;
  return finish_loading(check_text(name ? name : "<memory>", (bytes){text, size}, &checked), &checked, result);
}

status plan_generate(const algorithm_spec *wanted, weft_plan **result) {
  checked_plan checked;
  return finish_loading(check_algorithm(wanted, &checked), &checked, result);
}

weft_status weft_plan_load(const char *path, weft_plan **result) { return to_public(load_file(path, result)); }

weft_status weft_plan_load_memory(const void *text, size_t size, const char *name, weft_plan **result) {
  return to_public(load_text(text, size, name, result));
}

static status save(const weft_plan *p, const char *format, const char *path) {
  uint32_t index;
  char *text;
  size_t size;
  REQUIRE(p);
  REQUIRE(format);
  REQUIRE(path);
  TRY(parse_choice("the format", format, export_names, EXPORT_FORMATS, &index));
  status result =
      export_plan(&p->checked, (export_options){.format = index, .where = NONE, .peer = NONE}, &text, &size);
  if (result == OK) result = file_write(path, &(bytes){text, size}, 1);
  free(text);
  return result;
}

weft_status weft_plan_save(const weft_plan *p, const char *format, const char *path) {
  return to_public(save(p, format, path));
}

weft_plan *plan_retain(const weft_plan *p) {
  weft_plan *shared = (weft_plan *)p;
  atomic_fetch_add(&shared->references, 1);
  return shared;
}

static void free_variant(compiled *v) {
  arena_free(&v->program.memory);
  free(v);
}

void weft_plan_free(weft_plan *p) {
  if (!p || atomic_fetch_sub(&p->references, 1) > 1) return;
  for (compiled *v = p->variants, *next; v; v = next) {
    next = v->next;
    free_variant(v);
  }
  pthread_mutex_destroy(&p->lock);
  arena_free(&p->memory);
  check_free(&p->checked);
  free(p->diagnostics);
  free(p);
}

static status find_or_compile(weft_plan *p, compile_target target, const program **result) {
  compiled *v = p->variants;
  while (v && (target_key(&v->target) != target_key(&target) || v->target.topology != target.topology)) v = v->next;
  if (!v) {
    if (!(v = malloc(sizeof *v))) return FAIL(ERROR_MEMORY, "out of memory for a program");
    *v = (compiled){.next = p->variants, .target = target};
    status made = compile(&p->checked, target, &v->program);
    if (made != OK) {
      free_variant(v);
      return made;
    }
    p->variants = v;
  }
  *result = &v->program;
  return OK;
}

status plan_program(weft_plan *p, compile_target target, const program **result) {
  pthread_mutex_lock(&p->lock);
  status found = find_or_compile(p, target, result);
  pthread_mutex_unlock(&p->lock);
  return found;
}

typedef struct known_cost {
  bool optimises;
  plan_cost load;
} known_cost;

static status find_or_measure(weft_plan *p, compile_target target, const plan_cost **result) {
  known_cost **slot = &p->loads[target.where][target.protocol][target.private_buffers], *known = *slot;
  if (!known) {
    TRY(ARENA_NEW(&p->memory, known, 1));
    status measured = cost_of_plan(&p->checked, target, &known->load);
    if (measured != ERROR_LIMIT) TRY(measured);
    if (measured != OK)
      log_line(LOG_COMPILER, "plan \"%s\" runs as written, since %s", p->checked.plan.name, error_message());
    known->optimises = measured == OK;
    *slot = known;
  }
  *result = known->optimises ? &known->load : NULL;
  return OK;
}

status plan_cost_for(weft_plan *p, compile_target target, const plan_cost **result) {
  pthread_mutex_lock(&p->lock);
  status found = find_or_measure(p, target, result);
  pthread_mutex_unlock(&p->lock);
  return found;
}

const outcome *plan_outcome(const weft_plan *p) {
  return &p->checked.outcomes[p->checked.plan.serves[OUT_OF_PLACE] ? OUT_OF_PLACE : IN_PLACE];
}

int plan_required_op(const weft_plan *p) {
  static const int required[] = {[COMBINE_AS_CALLED] = -1, [COMBINE_MIN] = WEFT_MIN, [COMBINE_MAX] = WEFT_MAX};
  return required[p->checked.plan.combiner];
}

bool plan_takes_op(const weft_plan *p, weft_op op) { return plan_required_op(p) < 0 || plan_required_op(p) == (int)op; }

status plan_check_op(const weft_plan *handle, weft_op op) {
  const plan *p = &handle->checked.plan;
  if (!plan_outcome(handle)->reduces) return OK;
  if ((unsigned)op > WEFT_PREMUL_SUM) return FAIL(ERROR_ARGUMENT, "%d is not a weft_op", (int)op);
  if (!plan_takes_op(handle, op))
    return FAIL(ERROR_ARGUMENT, "plan \"%s\" reduces by %s, and takes no other operator", p->name,
                p->combiner == COMBINE_MIN ? "min" : "max");
  if (op >= WEFT_AVG && p->collective == COLLECTIVE_CUSTOM)
    return FAIL(ERROR_ARGUMENT,
                "plan \"%s\" states no collective, so an average or premultiplied sum has no meaning in it", p->name);
  return OK;
}

uint64_t plan_segment_count(const weft_plan *p, uint64_t count) {
  return divide_up(count, p->checked.plan.count_segments);
}

uint32_t plan_segments(const weft_plan *p, uint32_t rank, buffer_kind buffer) {
  return p->checked.plan.buffers[rank].chunks[buffer] / p->checked.plan.segment_chunks;
}

static status describe(const weft_plan *handle, weft_plan_info *info) {
  REQUIRE(handle);
  const plan *p = &handle->checked.plan;
  uint32_t root = plan_outcome(handle)->root;
  weft_plan_info facts = {.name = p->name,
                          .format = p->dialect->name,
                          .warnings = handle->diagnostics,
                          .collective = (weft_collective)p->collective,
                          .ranks = (int)p->ranks,
                          .root = root == NONE ? -1 : (int)root,
                          .in_place = p->serves[IN_PLACE],
                          .out_of_place = p->serves[OUT_OF_PLACE],
                          .required_op = plan_required_op(handle),
                          .min_bytes = p->min_bytes,
                          .max_bytes = p->max_bytes};
  return struct_write("weft_plan_info", info, &facts, sizeof facts);
}

weft_status weft_plan_describe(const weft_plan *p, weft_plan_info *info) { return to_public(describe(p, info)); }

static status buffer_counts(const weft_plan *handle, int rank, size_t count, size_t *input, size_t *output) {
  REQUIRE(handle);
  REQUIRE(input);
  REQUIRE(output);
  uint32_t ranks = handle->checked.plan.ranks;
  if ((uint32_t)rank >= ranks) return FAIL(ERROR_ARGUMENT, "rank %d is not among the plan's %u", rank, ranks);
  uint64_t segment = plan_segment_count(handle, count);
  if (__builtin_mul_overflow(segment, plan_segments(handle, (uint32_t)rank, BUFFER_INPUT), input) ||
      __builtin_mul_overflow(segment, plan_segments(handle, (uint32_t)rank, BUFFER_OUTPUT), output))
    return FAIL(ERROR_ARGUMENT, "a count of %zu is too large", count);
  return OK;
}

weft_status weft_plan_buffer_counts(const weft_plan *p, int rank, size_t count, size_t *input, size_t *output) {
  return to_public(buffer_counts(p, rank, count, input, output));
}
