"""Muon (Jordan et al. 2024) for matrices and kernels, and Adam for the other parameters."""

import torch
from torch import Tensor, nn

MUON_RATE = 0.01
ADAM_RATES = {"log_pooling": 0.02, "weight": 0.001, "": 0.004}  # by the end of a parameter's name


def orthogonalize(matrices: Tensor) -> Tensor:
    """Apply five Newton-Schulz iterations to (N, rows, columns)."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-9)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.mT if is_tall else x).float()


class Optimizer:
    """Every step has the same operations, so that it can be replayed as a CUDA graph."""

    def __init__(self, model: nn.Module) -> None:
        trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        self.parameters = list(trained.values())
        device = self.parameters[0].device
        self.rate = torch.zeros((), device=device)
        self.groups: dict[torch.Size, list[nn.Parameter]] = {}
        adam_groups: dict[float, list[nn.Parameter]] = {}
        for name, parameter in trained.items():
            if any(part in name for part in ("mixing", "link", "coefficients")) or (
                name.endswith(("stem.weight", "summary.weight", "hidden.weight", "output.weight"))
            ):
                self.groups.setdefault(parameter.shape, []).append(parameter)
            else:
                rate = next(rate for ending, rate in ADAM_RATES.items() if name.endswith(ending))
                adam_groups.setdefault(rate, []).append(parameter)
        self.momenta = [
            torch.zeros(len(group), *shape, device=device) for shape, group in self.groups.items()
        ]
        groups = [
            {"params": group, "lr": self.rate.clone(), "base": rate} for rate, group in adam_groups.items()
        ]
        self.adam = torch.optim.Adam(groups, betas=(0.9, 0.98), fused=True, capturable=device.type == "cuda")

    @torch.no_grad()
    def step(self) -> None:
        gradients = [parameter.grad for parameter in self.parameters]
        flat = torch.cat([gradient.flatten() for gradient in gradients]).nan_to_num(0, 0, 0)
        flat = flat / flat.norm().clamp(min=1)
        parts = flat.split([gradient.numel() for gradient in gradients])
        torch._foreach_copy_(
            gradients, [part.view(gradient.shape) for part, gradient in zip(parts, gradients)]
        )
        for group, momentum in zip(self.groups.values(), self.momenta):
            stacked = torch.stack([parameter.grad for parameter in group])
            momentum.lerp_(stacked, 0.08)
            update = orthogonalize(stacked.lerp(momentum, 0.92).flatten(2)).reshape(stacked.shape)
            torch._foreach_sub_(group, list((update + 0.02 * torch.stack(group)) * (MUON_RATE * self.rate)))
        for group in self.adam.param_groups:
            group["lr"].copy_(group["base"] * self.rate)
        self.adam.step()
