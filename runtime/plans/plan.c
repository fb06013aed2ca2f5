/* A plan's life: loading, saving, counting references and freeing. */
#include "runtime/plans/plan.h"

#include <stdlib.h>
#include <string.h>

#include "compiler-tools/export/export.h"
#include "compiler-tools/ir/switch_steps.h"
#include "support/parse.h"

/* Returns NULL if memory runs out. */
static char *render_diagnostics(const checked_plan *checked) {
  char *text = NULL;
  size_t size;
  FILE *stream = open_memstream(&text, &size);
  if (!stream) return NULL;

  check_print(checked, stream);
  if (fclose(stream) == 0) return text;
  free(text);
  return NULL;
}

static status make_handle(checked_plan *checked, char *diagnostics, weft_plan **result) {
  if (diagnostics && !checked->runnable) {
    int length_without_newline = (int)strlen(diagnostics) - 1;
    return FAIL(ERROR_PLAN, "%.*s", length_without_newline, diagnostics);
  }
  weft_plan *handle = diagnostics ? calloc(1, sizeof *handle) : NULL;
  if (!handle) return FAIL(ERROR_MEMORY, "out of memory for a plan");

  /* The text and its name are the caller's, and may go. */
  check_drop_source(checked);
  checked->file = NULL;

  *handle = (weft_plan){.checked = *checked,
                        .diagnostics = diagnostics,
                        .reaches_buffers = plan_reaches_buffers(&checked->plan),
                        .has_switch_steps = plan_has_switch_steps(&checked->plan),
                        .multicast_sides = plan_multicast_sides(&checked->plan),
                        .owners = 1,
                        .references = 1,
                        .lock = PTHREAD_MUTEX_INITIALIZER};
  *result = handle;
  return OK;
}

status plan_adopt(checked_plan *checked, weft_plan **result) {
  char *diagnostics = render_diagnostics(checked);
  status made = make_handle(checked, diagnostics, result);
  if (made != OK) {
    free(diagnostics);
    check_free(checked);
  }
  return made;
}

static status adopt_if_checked(status checking, checked_plan *checked, weft_plan **result) {
  if (checking == OK) return plan_adopt(checked, result);
  check_free(checked);
  return checking;
}

status plan_generate(const algorithm_spec *spec, weft_plan **result) {
  checked_plan checked;
  status checking = check_algorithm(spec, &checked);
  return adopt_if_checked(checking, &checked, result);
}

static status load_file(const char *path, weft_plan **result) {
  REQUIRE(result);
  *result = NULL;
  REQUIRE(path);

  checked_plan checked;
  status checking = check_file(path, &checked);
  return adopt_if_checked(checking, &checked, result);
}

weft_status weft_plan_load(const char *path, weft_plan **result) { return to_public(load_file(path, result)); }

static status load_text(const char *text, size_t size, const char *name, weft_plan **result) {
  REQUIRE(result);
  *result = NULL;
  REQUIRE(text);

  checked_plan checked;
  status checking = check_text(name ? name : "<memory>", (bytes){text, size}, &checked);
  return adopt_if_checked(checking, &checked, result);
}

weft_status weft_plan_load_memory(const void *text, size_t size, const char *name, weft_plan **result) {
  return to_public(load_text(text, size, name, result));
}

static status save(const weft_plan *p, const char *format, const char *path) {
  REQUIRE(p);
  REQUIRE(format);
  REQUIRE(path);
  uint32_t format_index;
  TRY(parse_choice("the format", format, export_names, EXPORT_FORMATS, &format_index));

  export_options options = {.format = format_index, .where = NONE, .peer = NONE};
  char *text;
  size_t size;
  status result = export_plan(&p->checked, options, &text, &size);
  if (result == OK) result = file_write(path, &(bytes){text, size}, 1);
  free(text);
  return result;
}

weft_status weft_plan_save(const weft_plan *handle, const char *format, const char *path) {
  return to_public(save(handle, format, path));
}

/* Whoever adds a reference holds one already, so an increment needs no order with anything. */
weft_plan *plan_pin(const weft_plan *handle) {
  weft_plan *shared = (weft_plan *)handle;
  atomic_fetch_add(&shared->references, 1);
  return shared;
}

weft_plan *plan_retain(const weft_plan *handle) {
  weft_plan *shared = plan_pin(handle);
  atomic_fetch_add(&shared->owners, 1);
  return shared;
}

void plan_unpin(weft_plan *handle) {
  if (!handle) return;
  /* The decrements pair with each other, so the last holder sees all that the others did. */
  unsigned references_before = atomic_fetch_sub(&handle->references, 1);
  if (references_before > 1) return;

  plan_free_programs(handle);
  pthread_mutex_destroy(&handle->lock);
  check_free(&handle->checked);
  free(handle->diagnostics);
  free(handle);
}

void weft_plan_free(weft_plan *handle) {
  if (!handle) return;
  atomic_fetch_sub(&handle->owners, 1); /* pairs with plan_is_abandoned */
  plan_unpin(handle);
}
