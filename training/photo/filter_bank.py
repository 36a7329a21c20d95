"""Learned zero-mean filters, with separate weights for gray images, color images and stacks."""

import math

import torch
from torch import Tensor, nn
from transforms import make_band_windows, make_dct_matrix

from examples import MODE_CHANNELS

FILTER_SIZE = 6


def expand_modes(images: Tensor, inputs: Tensor) -> Tensor:
    """Copy (N, 4, H, W) to the input channels of each image's mode, giving (N, 8, H, W)."""
    return torch.cat([images[:, :1], images[:, :3], images], 1) * inputs[:, :, None, None]


class FilterBank(nn.Module):
    """6 x 6 filters, initialized as cosines in order of frequency."""

    def __init__(self, filter_count: int) -> None:
        super().__init__()
        dct, taps = make_dct_matrix(FILTER_SIZE), torch.arange(FILTER_SIZE).float()
        positions = torch.cartesian_prod(taps, taps)
        self.register_buffer("basis", torch.kron(dct, dct)[1:], persistent=False)
        blocks = []
        for channels in MODE_CHANNELS.values():
            penalty = 1 + 0.8 * torch.arange(channels.stop - channels.start).sqrt()
            order = torch.outer(penalty, positions[1:].norm(dim=1)).flatten().argsort(stable=True)
            # A mode with fewer cosines than filters repeats each one.
            ranks = torch.arange(filter_count) * min(len(order), filter_count) // filter_count
            blocks.append(torch.eye(len(order))[order[ranks]])
        cosines = torch.cat(blocks, 1)
        self.coefficients = nn.Parameter(cosines + 0.03 * torch.randn_like(cosines))
        lags = (positions[:, None] - positions).long() % 32
        autocorrelation = torch.fft.ifft2(make_band_windows(math.tau / 32 * torch.arange(32))).real
        self.register_buffer(
            "band_covariance", autocorrelation[:, lags[..., 0], lags[..., 1]], persistent=False
        )

    def get_filters(self) -> Tensor:
        """Return (filters, 8, 6, 6)."""
        return (self.coefficients.unflatten(1, (8, -1)) @ self.basis).unflatten(2, (FILTER_SIZE, FILTER_SIZE))

    def compute_band_energy(self) -> Tensor:
        """Return (filters, 8, bands): the variance of each response to unit noise in one channel and band."""
        filters = self.get_filters().flatten(2)
        return (torch.einsum("fci,bij->fcbj", filters, self.band_covariance) * filters[:, :, None]).sum(3)
