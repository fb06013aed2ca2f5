{
  global:
    nccl*;
    pnccl*;
  local:
    *;
};
