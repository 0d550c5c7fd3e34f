"""Muon (Jordan and others, 2024) for hidden layers' weights, and AdamW for all else.

torch's own takes no convolutions, and works in bfloat16, which many CPUs only emulate.
"""

from collections import defaultdict

import torch
from torch import Tensor, nn

# Five rounds of this odd quintic take singular values from about 0.003 and up to within 0.35 of 1.
_QUINTIC, _ROUNDS = (3.4445, -4.7750, 2.0315), 5
# The size of AdamW's steps at rate 1, so that both can take one rate (Liu and others, 2025).
_ADAM_RMS = 0.2


def hidden_weights(network: nn.Module, outputs: list[nn.Module]) -> set[Tensor]:
    """Those that mix channels: not the stem's, a depthwise convolution's, or the `outputs`'."""
    return {
        layer.weight
        for layer in network.modules()
        if isinstance(layer, nn.Conv2d | nn.Linear)
        and layer.weight.shape[1] > 3
        and layer not in outputs
    }


def orthogonalised(matrices: list[Tensor]) -> list[Tensor]:
    """Each wide matrix with its singular values moved close to 1, by Newton and Schulz's iteration.

    All have one height. The iteration runs on their Gram matrices, which are small and stack.
    """
    units = [each / each.norm().clamp(min=1e-12) for each in matrices]
    gram = torch.stack([each @ each.T for each in units])
    linear, cubic, quintic = _QUINTIC
    total = None
    for round_ in range(_ROUNDS):
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        factor.diagonal(dim1=1, dim2=2).add_(linear)
        total = factor if total is None else factor @ total
        if round_ + 1 < _ROUNDS:
            gram = factor @ gram @ factor
    assert total is not None
    return [own @ each for own, each in zip(total, units, strict=True)]


class Muon(torch.optim.AdamW):
    """Groups that are marked `hidden` take orthogonal steps, with Nesterov's momentum."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        by_height = defaultdict(list)
        for group in self.param_groups:
            for weight in group["params"] if group["hidden"] else ():
                if weight.grad is not None:
                    matrix = self._direction(weight, group["betas"][0]).movedim(1, -1).flatten(1)
                    by_height[min(matrix.shape)].append((group, weight, matrix))
                    weight.grad = None  # so AdamW passes over it
        for members in by_height.values():
            wide = [each.T if len(each) > each.shape[1] else each for _, _, each in members]
            for (group, weight, matrix), step in zip(members, orthogonalised(wide), strict=True):
                rows = weight.movedim(1, -1)
                size = group["lr"] * _ADAM_RMS * step.shape[1] ** 0.5
                step = (step if step.shape == matrix.shape else step.T).reshape(rows.shape)
                rows.mul_(1 - group["lr"] * group["weight_decay"]).sub_(step, alpha=size)
        super().step()

    def _direction(self, weight: Tensor, momentum: float) -> Tensor:
        assert weight.grad is not None
        state = self.state[weight]
        if not state:  # AdamW loads no state that lacks a `step`
            state |= {"step": torch.zeros(()), "exp_avg": torch.zeros_like(weight)}
        return weight.grad.lerp(state["exp_avg"].lerp_(weight.grad, 1 - momentum), momentum)
