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
  const char *path; /* of -o */
} showing;

/* -o decides the kind of picture: by its ending an SVG, otherwise a page, and without it a summary. */
static status draw(const void *subject, FILE *stream) {
  const showing *shown = subject;
  if (!shown->path) return draw_summary(&shown->scene, stream);

  const char *ending = strrchr(shown->path, '.');
  bool is_svg = ending && strcasecmp(ending, ".svg") == 0;
  return is_svg ? draw_svg(&shown->scene, stream) : draw_page(&shown->scene, stream);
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
  TRY(print_or_write_drawing(given, draw, showing));
  return showing->checked.valid ? OK : FAIL(ERROR_PLAN, "%s", "");
}

static status show(const arguments *given) {
  showing showing = {.path = given->values[FLAG_OUTPUT]};
  status result = show_with(given, &showing);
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
