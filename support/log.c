#include "support/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "support/parse.h"
#include "support/settings.h"

status log_is_on(log_topic topic, bool *on) {
  static const char *const names[] = {"0", "selection", "transport", "compiler"};
  uint32_t index;
  TRY(parse_choice(settings[SETTING_LOG].name, setting_value(SETTING_LOG), names, COUNT_OF(names), &index));
  *on = index == topic;
  return OK;
}

void log_line(log_topic topic, const char *format, ...) {
  bool on;
  if (log_is_on(topic, &on) != OK || !on) return;
  char line[ERROR_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  fprintf(stderr, "weft: %s\n", line);
}
