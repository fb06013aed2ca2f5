#include "runtime/topology/path.h"

#include "support/parse.h"
#include "support/settings.h"

#define PATH_NAMES "LOC", "NVL", "NVB", "C2C", "PIX", "PXB", "P2C", "PXN", "PHB", "SYS"

const char *const path_names[PATH_KINDS] = {PATH_NAMES};

status path_p2p_level(path_kind *level) {
  uint32_t chosen;
  TRY(parse_choice(setting_name(SETTING_P2P_LEVEL), setting_value(SETTING_P2P_LEVEL), path_names, PATH_KINDS, &chosen));
  *level = (path_kind)chosen;
  return OK;
}

status path_gpu_direct_level(path_kind *level) {
  /* GPUDirect through a CPU's root complex is often slow, so "auto" stops short of that. */
  static const path_kind plain_levels[] = {PATH_LOC, PATH_SYS, PATH_P2C};
  static const char *const names[] = {"0", "1", "auto", PATH_NAMES};

  uint32_t chosen;
  TRY(parse_choice(setting_name(SETTING_GPU_DIRECT), setting_value(SETTING_GPU_DIRECT), names, COUNT_OF(names),
                   &chosen));
  *level = chosen < COUNT_OF(plain_levels) ? plain_levels[chosen] : (path_kind)(chosen - COUNT_OF(plain_levels));
  return OK;
}
