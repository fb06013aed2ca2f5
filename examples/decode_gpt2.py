"""Decodes with a pretrained GPT-2 whose layers are split over CPU ranks, and compares it with the whole model.

torchrun --nproc_per_node 4 examples/decode_gpt2.py

It needs the package transformers, which downloads the model.
"""

import argparse
import sys

import torch
import torch.distributed as dist
import transformers
import weft.torch  # noqa: F401


def own_share(weights: torch.Tensor, dimension: int) -> torch.Tensor:
    return weights.detach().chunk(dist.get_world_size(), dimension)[dist.get_rank()].clone()


class ColumnsOf(torch.nn.Module):
    """This rank's columns of a linear layer. That may be several layers side by side, each of which is split."""

    def __init__(self, layer: torch.nn.Module, side_by_side: int = 1) -> None:
        super().__init__()
        self.weight = torch.cat([own_share(part, 1) for part in layer.weight.chunk(side_by_side, 1)], 1)
        self.bias = torch.cat([own_share(part, 0) for part in layer.bias.chunk(side_by_side)])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x @ self.weight + self.bias


class RowsOf(torch.nn.Module):
    """This rank's rows of a linear layer. An allreduce adds the ranks' products."""

    def __init__(self, layer: torch.nn.Module) -> None:
        super().__init__()
        self.weight, self.bias = own_share(layer.weight, 0), layer.bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        product = x @ self.weight
        dist.all_reduce(product)
        return product + self.bias


def split(model: transformers.GPT2LMHeadModel) -> None:
    """Leaves each rank its share of the heads and of the hidden units. A block then makes two allreduces."""
    for block in model.transformer.h:
        attention, mlp = block.attn, block.mlp
        attention.c_attn = ColumnsOf(attention.c_attn, side_by_side=3)  # queries, keys and values
        attention.c_proj = RowsOf(attention.c_proj)
        attention.num_heads //= dist.get_world_size()
        attention.split_size //= dist.get_world_size()
        mlp.c_fc, mlp.c_proj = ColumnsOf(mlp.c_fc), RowsOf(mlp.c_proj)


def decode(model: transformers.GPT2LMHeadModel, prompt: list[int], count: int) -> list[int]:
    """Takes the likeliest token at each step."""
    tokens, unseen, cache = [], prompt, None
    for _ in range(count):
        output = model(torch.tensor([unseen]), past_key_values=cache, use_cache=True)
        unseen, cache = [int(output.logits[0, -1].argmax())], output.past_key_values
        tokens += unseen
    return tokens


@torch.inference_mode()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2", help="its name on the hub, or a folder")
    parser.add_argument("--prompt", default="The fastest way to add the numbers on many computers is")
    parser.add_argument("--tokens", type=int, default=32)
    given = parser.parse_args()

    dist.init_process_group("weft")
    tokenizer = transformers.AutoTokenizer.from_pretrained(given.model)
    model = transformers.GPT2LMHeadModel.from_pretrained(given.model).eval()
    if model.config.n_head % dist.get_world_size():
        parser.error(f"{dist.get_world_size()} ranks cannot share the model's {model.config.n_head} heads evenly")

    prompt = tokenizer.encode(given.prompt)
    expected = [decode(model, prompt, given.tokens) if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(expected)

    split(model)
    tokens = decode(model, prompt, given.tokens)
    is_same = tokens == expected[0]
    if dist.get_rank() == 0:
        print(tokenizer.decode(prompt + tokens))
        print(f"{dist.get_world_size()} ranks give {'the' if is_same else 'OTHER'} {len(tokens)} tokens", end=" ")
        print("of the whole model" if is_same else f"than the whole model: {tokenizer.decode(expected[0])}")
    dist.destroy_process_group()
    return 0 if is_same else 1


if __name__ == "__main__":
    sys.exit(main())
