WEFT_0.1 {
  global:
    weft_*;
  local:
    *;
};
