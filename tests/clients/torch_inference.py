"""One of three ranks that try the operators for inference against plain PyTorch: torch_inference.py CLASS..."""

import random
import sys
import unittest

import numpy
import torch
import weft
import weft.torch
from weft import Chunk
from weft.torch import deep_ep, flashinfer
from weft.torch.experts import FP8

DTYPES = [torch.bfloat16, torch.float16, torch.float32]
EPS = 1e-5
EMPTY_RANK = 1
E4M3 = torch.tensor([(code % 8 + (8 if code > 7 else 0)) * 2.0 ** (max(code // 8, 1) - 10) for code in range(127)])


def normal(seed, *shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def here(*tensors):
    return [tensor.to(comm.device, copy=True) for tensor in tensors]


def from_e4m3(tensor):
    codes = tensor.cpu().view(torch.uint8).long()
    return E4M3[codes % 128] * (1 - codes // 128 * 2)


def through_e4m3(values):
    """Rounds to three bits of mantissa, ties to even."""
    values = values.clamp(-448, 448)
    step = torch.exp2((torch.frexp(values).exponent - 4).clamp(min=-9).float())
    return torch.round(values / step) * step


def one_shot(order):
    builder = weft.Builder("allreduce", comm.ranks, name="mine", in_place=True, out_of_place=True)
    builder.move([Chunk(rank, "input") for rank in order], [Chunk(rank, "output") for rank in order], on=0)
    return builder.finish()


class NormCase:
    def __init__(self, seed, dtype=None):
        choose = random.Random(seed)
        self.dtype = dtype or choose.choice(DTYPES)
        shape = (*choose.choice([(1,), (7,), (2, 3)]), choose.choice([5, 64, 777, 4100]))
        self.inputs = [normal(10 * seed + rank, *shape, dtype=self.dtype) for rank in range(comm.ranks)]
        self.residual, self.gamma = normal(-seed, *shape, dtype=self.dtype), normal(seed, shape[-1], dtype=self.dtype)

    def arguments(self):
        return here(self.inputs[comm.rank], self.residual, self.gamma)

    def check(self, y, r, bias=0.0):
        total = sum(each.float() for each in self.inputs).to(self.dtype)
        wanted = (total.float() + self.residual.float()).to(self.dtype)
        assert torch.equal(r.cpu(), wanted)

        factor = torch.rsqrt(wanted.float().square().mean(-1, keepdim=True) + EPS)
        tolerance = max(torch.finfo(self.dtype).eps, 1e-6)
        expected = (wanted.float() * factor * (bias + self.gamma.float())).to(self.dtype)
        torch.testing.assert_close(y.cpu(), expected, rtol=tolerance, atol=1e-7)


class Routing:
    """The tokens and choices of all ranks. One rank has none, and most tokens choose among the first experts."""

    def __init__(self, seed, shape_seed=None):
        choose = random.Random(seed if shape_seed is None else shape_seed)
        self.local, self.max_tokens = choose.randint(1, 4), choose.randint(2, 9)
        self.experts, self.hidden = self.local * comm.ranks, choose.choice([3, 128, 200])
        self.dtype, top_k = choose.choice(DTYPES), choose.randint(1, self.experts)
        tokens = [0 if rank == EMPTY_RANK else self.max_tokens - rank // 2 for rank in range(comm.ranks)]

        self.x = [normal(10 * seed + rank, count, self.hidden, dtype=self.dtype) for rank, count in enumerate(tokens)]
        self.choices = []
        for rank, count in enumerate(tokens):
            scores = normal(-10 * seed - rank, count, self.experts) - torch.arange(self.experts)
            chosen = scores.topk(top_k)
            self.choices.append(chosen.indices.masked_fill((chosen.values * 100).long() % 5 == 0, -1))
        self.weights = normal(seed, tokens[comm.rank], top_k)

    def exchange(self, **options):
        shape = {"experts": self.experts, "max_tokens": self.max_tokens, "hidden": self.hidden, "dtype": self.dtype}
        return weft.torch.ExpertExchange(comm, **shape | options)

    def arguments(self):
        return here(self.x[comm.rank], self.choices[comm.rank], self.weights)

    def rows_of(self, local):
        expert = comm.rank * self.local + local
        return torch.cat([x[(choices == expert).any(1)] for x, choices in zip(self.x, self.choices, strict=True)])

    def check_rows(self, rows, counts):
        assert rows.shape == (self.local, comm.ranks * self.max_tokens, self.hidden)
        for local, count in enumerate(counts.tolist()):
            assert torch.equal(rows[local, :count].cpu(), self.rows_of(local))

    def apply_experts(self, rows):
        """Expert e multiplies by e + 1."""
        factors = comm.rank * self.local + 1 + torch.arange(self.local, device=rows.device)
        return (rows.float() * factors[:, None, None]).to(self.dtype)

    def layer(self, exchange, x, choices, weights):
        rows, _counts, handle = exchange.dispatch(x, choices)
        return exchange.combine(self.apply_experts(rows), weights, handle)

    def check_combined(self, y):
        x, total = self.x[comm.rank], 0
        for choice, weight in zip(self.choices[comm.rank].T, self.weights.T, strict=True):
            total = total + (weight * (choice >= 0))[:, None] * (x.float() * (choice + 1)[:, None]).to(x.dtype).float()
        assert torch.equal(y.cpu(), total.to(x.dtype))


class Norm(unittest.TestCase):
    def test_random_shapes_match_in_each_form_of_aliasing(self):
        for seed in range(1, 13):
            case, bias = NormCase(seed), seed % 2
            x, residual, gamma = case.arguments()
            outputs = [{}, {"output": x, "residual_output": residual}, {"residual_output": x}][seed % 3]
            y, r = comm.allreduce_rmsnorm(x, residual, gamma, EPS, bias=bias, **outputs)
            case.check(y, r, bias)
            self.assertIs(r, outputs.get("residual_output", r))

    def test_fp8_comes_by_a_static_or_a_tokens_scale(self):
        case = NormCase(5, torch.bfloat16)
        x, residual, gamma = case.arguments()
        q, scales = torch.empty_like(x, dtype=FP8), x.new_empty((*x.shape[:-1], 1), dtype=torch.float32)

        y, _ = comm.allreduce_rmsnorm(x, residual, gamma, EPS, quantised=q, token_scales=scales)
        self.assertTrue(torch.equal(scales.cpu(), y.cpu().float().abs().amax(-1, keepdim=True) / torch.tensor([448.0])))
        self.assertTrue(torch.equal(from_e4m3(q), through_e4m3(y.cpu().float() / scales.cpu())))

        comm.allreduce_rmsnorm(x, residual, gamma, EPS, quantised=q, static_scale=here(torch.tensor([2.0**-8]))[0])
        self.assertTrue(torch.equal(from_e4m3(q), through_e4m3(y.cpu().float() * 256)))

    def test_a_users_plan_serves_only_if_it_adds_in_rank_order_or_is_excused(self):
        case = NormCase(3)
        case.check(*comm.allreduce_rmsnorm(*case.arguments(), EPS, plan=one_shot([0, 1, 2])))
        with self.assertRaisesRegex(weft.Error, "does not add the ranks in their order"):
            comm.allreduce_rmsnorm(*case.arguments(), EPS, plan=one_shot([2, 1, 0]))

        ones = torch.ones(2, 8, device=comm.device)
        _, r = comm.allreduce_rmsnorm(ones, None, ones[0], EPS, plan=one_shot([2, 1, 0]), any_sum_order=True)
        self.assertTrue(r.eq(3).all())

    def test_wrong_arguments_are_named(self):
        x, gamma = torch.ones(4, 8, device=comm.device), torch.ones(8, device=comm.device)
        for says, arguments in [
            ("residual has shape", (x, x[:2], gamma)),
            ("gamma has type f16, but must have f32", (x, x, gamma.half())),
            ("input is not contiguous", (x.t(), None, gamma[:4])),
            ("f16, bf16 or f32, not f64", (x.double(), None, gamma.double())),
        ]:
            with self.assertRaisesRegex(weft.Error, says):
                comm.allreduce_rmsnorm(*arguments, EPS)

    def test_other_arrays_work_too(self):
        if comm.gpu is not None:
            self.skipTest("NumPy's arrays are on the CPU")
        y, r = comm.allreduce_rmsnorm(numpy.ones((2, 4), "f4"), numpy.ones((2, 4), "f4"), numpy.full(4, 5, "f4"), 0)
        self.assertEqual((y.tolist(), r.tolist()), ([[5] * 4] * 2, [[4] * 4] * 2))


class Experts(unittest.TestCase):
    def test_random_shapes_match_with_skewed_routing_and_an_empty_rank(self):
        for seed in range(1, 13):
            routing = Routing(seed)
            exchange, (x, choices, weights) = routing.exchange(), routing.arguments()
            rows, counts, handle = exchange.dispatch(x, choices)
            routing.check_rows(rows, counts)
            routing.check_combined(exchange.combine(routing.apply_experts(rows), weights, handle))

    def test_handles_outlive_later_dispatches_with_any_k(self):
        first, second = Routing(4), Routing(5, shape_seed=4)
        exchange, (x, choices, weights) = first.exchange(), first.arguments()
        rows, _, handle = exchange.dispatch(x, choices)
        second.check_combined(second.layer(exchange, *second.arguments()))
        _, counts, _ = exchange.dispatch(x, torch.cat([choices, torch.full_like(choices, -1)], 1))

        first.check_rows(rows, counts)
        first.check_combined(exchange.combine(first.apply_experts(rows), weights, handle))

    def test_fp8_has_a_scale_for_every_128_columns(self):
        routing = Routing(next(seed for seed in range(1, 99) if Routing(seed).hidden == 200))
        (rows, scales), counts, _ = routing.exchange(fp8=True, round_scales=True).dispatch(*routing.arguments()[:2])
        for local, count in enumerate(counts.tolist()):
            groups = routing.rows_of(local).float().split(128, dim=1)
            for group, (sent, got) in enumerate(zip(groups, rows[local, :count].split(128, dim=1), strict=True)):
                scale = torch.exp2(torch.log2(sent.abs().amax(1, keepdim=True) / 448).ceil())
                self.assertTrue(torch.equal(scales[local, :count, group, None].cpu(), scale))
                self.assertTrue(torch.equal(from_e4m3(got), through_e4m3(sent / scale)))

    def test_wrong_plans_and_arguments_are_named(self):
        routing = Routing(1)
        with self.assertRaisesRegex(weft.Error, "needs an alltoall"):
            routing.exchange(plan=one_shot([0, 1, 2]))
        with self.assertRaisesRegex(weft.Error, "7 experts cannot be shared equally among 3 ranks"):
            routing.exchange(experts=7)

        x, choices, _ = routing.arguments()
        with self.assertRaisesRegex(weft.Error, "topk_idx has type i32, but must have i64"):
            routing.exchange().dispatch(x, choices.int())
        with self.assertRaisesRegex(weft.Error, "input has shape"):
            routing.exchange(hidden=routing.hidden + 1).dispatch(x, choices)

    def test_a_dropped_exchange_is_freed_by_the_next(self):
        routing = Routing(2)
        routing.exchange().dispatch(*routing.arguments()[:2])[1].cpu()
        self.assertGreater(len(comm._dropped), 1)
        kept = routing.exchange()
        self.assertEqual((len(comm._dropped), kept.comm), (1, comm))

    def test_a_bad_index_is_named_on_every_rank(self):
        with comm.split(0) as doomed:
            exchange = weft.torch.ExpertExchange(doomed, experts=3, max_tokens=1, hidden=4, dtype=torch.float32)
            with self.assertRaisesRegex(weft.Error, "token 0 of rank 2 names expert 3"):
                _, counts, _ = exchange.dispatch(*here(torch.ones(1, 4), torch.tensor([[comm.rank + 1]])))
                counts.cpu()
                doomed.check()


class Adapters(unittest.TestCase):
    def test_flashinfers_function(self):
        patterns, case = flashinfer.AllReduceFusionPattern, NormCase(2, torch.bfloat16)
        x, residual, gamma = case.arguments()
        total = flashinfer.allreduce_fusion(x, comm, patterns.kAllReduce, fp32_acc=True)
        self.assertTrue(torch.equal(total.cpu(), sum(each.float() for each in case.inputs).bfloat16()))

        norm = {"input": x, "workspace": comm, "residual_in": residual, "rms_gamma": gamma, "rms_eps": EPS}
        static = flashinfer.allreduce_fusion(pattern=2, scale_factor=0.25, weight_bias=1.0, **norm)
        scales = x.new_empty((*x.shape[:-1], 1), dtype=torch.float32)
        dynamic = flashinfer.allreduce_fusion(pattern=10, scale_out=scales, weight_bias=1.0, **norm)
        y = flashinfer.allreduce_fusion(pattern=1, norm_out=x, residual_out=residual, weight_bias=1.0, **norm)

        self.assertIs(y, x)
        case.check(y, residual, bias=1)
        self.assertTrue(torch.equal(from_e4m3(static), through_e4m3(y.cpu().float() * 4)))
        self.assertTrue(torch.equal(from_e4m3(dynamic), through_e4m3(y.cpu().float() / scales.cpu())))
        with self.assertRaisesRegex(weft.Error, "the pattern 3 is none"):
            flashinfer.allreduce_fusion(pattern=3, **norm)

    def test_deep_eps_buffer(self):
        routing, buffer = Routing(6), deep_ep.Buffer(comm)
        x, choices, weights = routing.arguments()
        received = torch.ones(routing.local, dtype=torch.int32, device=comm.device)
        sizes = x, choices, routing.max_tokens, routing.experts

        rows, counts, handle, _, hook = buffer.low_latency_dispatch(
            *sizes, received, use_fp8=False, return_recv_hook=True
        )
        hook()
        routing.check_rows(rows, counts)
        self.assertTrue(torch.equal(received, counts + 1))

        out = torch.empty_like(x)
        results = routing.apply_experts(rows)
        y, event, hook = buffer.low_latency_combine(results, choices, weights, handle, async_finish=True, out=out)
        event.current_stream_wait()
        self.assertEqual((y is out, hook), (True, None))
        routing.check_combined(y)

        (values, scales), *_ = buffer.low_latency_dispatch(*sizes)
        self.assertEqual((values.dtype, scales.shape[:2], scales.stride(1)), (FP8, rows.shape[:2], 1))
        with self.assertRaisesRegex(weft.Error, "use_ue8m0"):
            buffer.low_latency_dispatch(*sizes, use_ue8m0=True)


class Compiled(unittest.TestCase):
    def test_the_norm_is_traced_without_a_break_also_in_place_and_with_a_plan(self):
        plan = one_shot([0, 1, 2])

        @torch.compile(fullgraph=True)
        def block(x, residual, gamma):
            y, r = comm.allreduce_rmsnorm(x, residual, gamma, EPS)
            comm.allreduce_rmsnorm(x, residual, gamma, EPS, output=x, residual_output=residual, plan=plan)
            return y, r

        for seed in [1, 2]:
            case = NormCase(seed, torch.bfloat16)
            x, residual, gamma = case.arguments()
            case.check(*block(x, residual, gamma))
            case.check(x, residual)

    def test_dispatch_and_combine_are_traced_without_a_break(self):
        exchange = Routing(7).exchange()
        layer = torch.compile(Routing(7).layer, fullgraph=True)
        for seed in [7, 8]:
            routing = Routing(seed, shape_seed=7)
            routing.check_combined(layer(exchange, *routing.arguments()))


class Graphs(unittest.TestCase):
    def replayer(self, run):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            results = run()
        return graph.replay, results

    def test_a_replay_takes_new_tokens_and_new_routing(self):
        first = Routing(9)
        exchange, arguments = first.exchange(), first.arguments()
        replay, y = self.replayer(lambda: first.layer(exchange, *arguments))
        for seed in range(10, 14):
            routing = Routing(seed, shape_seed=9)
            for fixed, fresh in zip(arguments, routing.arguments(), strict=True):
                fixed.copy_(fresh)
            replay()
            routing.check_combined(y)

    def test_a_kernel_behind_the_norm_sees_its_results(self):
        case = NormCase(4)
        arguments = case.arguments()
        replay, copies = self.replayer(lambda: [each.clone() for each in comm.allreduce_rmsnorm(*arguments, EPS)])
        replay()
        case.check(*copies)


with weft.torch.Communicator.from_launcher(device=0, timeout=300) as comm:
    if unittest.main(exit=False, failfast=True).result.wasSuccessful():
        print("all is right")
    else:
        sys.exit(1)
