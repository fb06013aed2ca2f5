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
static status draw(const char *path, const scene *scene, FILE *stream) {
  if (!path) return draw_summary(scene, stream);
  const char *ending = strrchr(path, '.');
  return ending && strcasecmp(ending, ".svg") == 0 ? draw_svg(scene, stream) : draw_page(scene, stream);
}

static status write_picture(const arguments *given, showing *showing) {
  size_t size;
  FILE *stream = open_memstream(&showing->text, &size);
  if (!stream) return FAIL(ERROR_MEMORY, "out of memory for a picture");

  status result = draw(given->values[FLAG_OUTPUT], &showing->scene, stream);
  bool has_failed = ferror(stream);
  if (fclose(stream) != 0 || has_failed) return FAIL(ERROR_MEMORY, "out of memory for a picture");
  return result == OK ? print_or_write(given, (bytes){showing->text, size}) : result;
}

/* A wrong plan is drawn with its faults, and still gives the exit status of one. */
static status show_with(const arguments *given, showing *showing) {
  uint64_t size = DEFAULT_SIZE;
  if (given->operand_count != 1) return FAIL(ERROR_ARGUMENT, "name one plan");
  TRY(flag_number(given, FLAG_SIZE, 1, INT64_MAX, &size));

  progress_show();
  TRY(check_file(given->operands[0], &showing->checked));
  TRY(advise(&showing->checked));
  progress_clear();
  check_print(&showing->checked, stderr);
  if (!showing->checked.order || first_fault(&showing->checked.diagnostics, SEVERITY_ERROR) <= FAULT_LIMIT)
    return FAIL(ERROR_PLAN, "%s cannot be drawn until these faults are mended", showing->checked.file);

  TRY(topology_load(given->values[FLAG_TOPOLOGY], &showing->topology));
  TRY(topology_build(&showing->topology, showing->checked.plan.ranks));
  TRY(simulation_start(&showing->checked, &showing->topology, &showing->simulation));
  TRY(simulation_run(&showing->simulation, (double)size));

  TRY(scene_build(&showing->checked, &showing->simulation, (double)size, &showing->scene));
  TRY(write_picture(given, showing));
  return showing->checked.valid ? OK : FAIL(ERROR_PLAN, "%s", "");
}

static status show(const arguments *given) {
  showing showing = {0};
  status result = show_with(given, &showing);
  free(showing.text);
  arena_free(&showing.scene.memory);
  arena_free(&showing.simulation.memory);
  topology_free(&showing.topology);
  check_free(&showing.checked);
  return result;
}

const command show_command = {
    .name = "show",
    .operands = "PLAN",
    .summary = "Draw a plan as a page (-o X.html) or a picture (-o X.svg), or sum it up.",
    .flags = TAKES(FLAG_OUTPUT) | TAKES(FLAG_SIZE) | TAKES(FLAG_TOPOLOGY),
    .run = show,
};
