#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli/call_flags.h"
#include "cli/command.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "compiler-tools/advise/advise.h"
#include "compiler-tools/draw/draw.h"

typedef struct {
  checked_plan checked;
  topology topology;
  simulation simulation;
  scene scene;
  char *text;
} showing;

/* -o decides the kind of picture: by its ending an SVG, otherwise a page, and without it a summary. */
static status draw(const char *path, const scene *c, FILE *stream) {
  if (!path) return draw_summary(c, stream);
  const char *ending = strrchr(path, '.');
  return ending && strcasecmp(ending, ".svg") == 0 ? draw_svg(c, stream) : draw_page(c, stream);
}

static status write_picture(const arguments *given, showing *s) {
  size_t size;
  FILE *stream = open_memstream(&s->text, &size);
  if (!stream) return FAIL(ERROR_MEMORY, "out of memory for a picture");

  status result = draw(given->values[FLAG_OUTPUT], &s->scene, stream);
  bool has_failed = ferror(stream);
  if (fclose(stream) != 0 || has_failed) return FAIL(ERROR_MEMORY, "out of memory for a picture");
  return result == OK ? print_or_write(given, (bytes){s->text, size}) : result;
}

/* A wrong plan is drawn with its faults, and still gives the exit status of one. */
static status show_with(const arguments *given, showing *s) {
  uint64_t size = DEFAULT_SIZE;
  if (given->operand_count != 1) return FAIL(ERROR_ARGUMENT, "name one plan");
  TRY(flag_number(given, FLAG_SIZE, 1, INT64_MAX, &size));

  progress_show();
  TRY(check_file(given->operands[0], &s->checked));
  TRY(advise(&s->checked));
  progress_clear();
  check_print(&s->checked, stderr);
  if (!s->checked.order || first_fault(&s->checked.diagnostics, SEVERITY_ERROR) <= FAULT_LIMIT)
    return FAIL(ERROR_PLAN, "%s cannot be drawn until these faults are mended", s->checked.file);

  TRY(topology_load(given->values[FLAG_TOPOLOGY], &s->topology));
  TRY(topology_build(&s->topology, s->checked.plan.ranks));
  TRY(simulation_start(&s->checked, &s->topology, &s->simulation));
  TRY(simulation_run(&s->simulation, (double)size));

  TRY(scene_build(&s->checked, &s->simulation, (double)size, &s->scene));
  TRY(write_picture(given, s));
  return s->checked.valid ? OK : FAIL(ERROR_PLAN, "%s", "");
}

static status show(const arguments *given) {
  showing s = {0};
  status result = show_with(given, &s);
  free(s.text);
  arena_free(&s.scene.memory);
  arena_free(&s.simulation.memory);
  topology_free(&s.topology);
  check_free(&s.checked);
  return result;
}

const command show_command = {"show", "PLAN",
                              "Draw a plan as a page (-o X.html) or a picture (-o X.svg), or sum it up.",
                              TAKES(FLAG_OUTPUT) | TAKES(FLAG_SIZE) | TAKES(FLAG_TOPOLOGY), show};
