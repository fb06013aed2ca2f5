"""The fused norm behind the arguments of FlashInfer's `allreduce_fusion`, with a communicator as the workspace."""

import enum

import torch

import weft
from weft.torch.experts import FP8


class AllReduceFusionPattern(enum.IntEnum):
    """The patterns that weft serves, by FlashInfer's names and numbers."""

    kAllReduce = 0
    kARResidualRMSNorm = 1
    kARResidualRMSNormFP8Quant = 2
    kARResidualRMSNormOutFP8Quant = 4
    kARResidualRMSNormDynamicFP8Quant = 10
    kARResidualRMSNormOutDynamicFP8Quant = 11


_Pattern = AllReduceFusionPattern
_BY_STATIC_SCALE = (_Pattern.kARResidualRMSNormFP8Quant, _Pattern.kARResidualRMSNormOutFP8Quant)
_BY_TOKEN = (_Pattern.kARResidualRMSNormDynamicFP8Quant, _Pattern.kARResidualRMSNormOutDynamicFP8Quant)
_SERVED = tuple(_Pattern)


def allreduce_fusion(
    input: torch.Tensor,
    workspace: weft.Communicator,
    pattern: int,
    launch_with_pdl: bool = False,
    trigger_completion_at_end: bool = True,
    output: torch.Tensor | None = None,
    residual_out: torch.Tensor | None = None,
    norm_out: torch.Tensor | None = None,
    quant_out: torch.Tensor | None = None,
    scale_out: torch.Tensor | None = None,
    residual_in: torch.Tensor | None = None,
    rms_gamma: torch.Tensor | None = None,
    rms_eps: float = 1e-6,
    scale_factor: torch.Tensor | float | None = None,
    layout_code: int | None = None,
    use_oneshot: bool | None = None,
    fp32_acc: bool = False,
    *,
    weight_bias: float = 0.0,
) -> torch.Tensor:
    """Returns `quant_out` if the pattern quantises, and else `norm_out` or `output`. It makes any that is None.

    weft chooses its own algorithm and launch, and a norm always sums in f32. So the hints for those change nothing.
    """
    if pattern not in _SERVED:
        served = ", ".join(f"{each.value} ({each.name})" for each in _SERVED)
        raise weft.Error(f"the pattern {pattern} is none of those that weft serves: {served}")
    if pattern == _Pattern.kAllReduce:
        output = torch.empty_like(input) if output is None else output
        return workspace.allreduce(input, output, accumulate_in_f32=fp32_acc)
    if rms_gamma is None:
        raise weft.Error("a pattern with a norm needs rms_gamma")

    quantises = pattern != _Pattern.kARResidualRMSNorm
    if quantises and quant_out is None:
        quant_out = torch.empty_like(input, dtype=FP8)
    if pattern in _BY_STATIC_SCALE and isinstance(scale_factor, int | float):
        scale_factor = input.new_full((1,), scale_factor, dtype=torch.float32)

    normalised, _ = workspace.allreduce_rmsnorm(
        input,
        residual_in,
        rms_gamma,
        rms_eps,
        bias=weight_bias,
        output=norm_out,
        residual_output=residual_out,
        quantised=quant_out if quantises else None,
        static_scale=scale_factor if pattern in _BY_STATIC_SCALE else None,
        token_scales=scale_out if pattern in _BY_TOKEN else None,
    )
    return quant_out if quantises else normalised
