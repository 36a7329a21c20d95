"""Trains a prior or the noise estimator on simulated noise, on a GPU if there is one."""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import estimator
import numpy as np
import prior
import torch
from content import Photographs
from optimizer import Optimizer
from torch import Tensor, nn
from transforms import apply_blur, draw_field, draw_flag, draw_uniform

from examples import MIN_LOG_SPECTRUM, Examples, draw_examples, get_active_channels

MODELS: dict[str, Callable[[], nn.Module]] = {
    "estimator": estimator.Estimator,
    "photo": lambda: prior.Prior(64, (32, 64, 96, 96), (1, 1, 2, 2), 3),
    "photo-fast": lambda: prior.Prior(32, (16, 32, 48, 48), (1, 2, 2, 1), 2),
}
Batch = Examples | estimator.Descriptions
WARMUP_UPDATES = 100
REPORT_SECONDS = 60


def shrink_details(clean: Tensor, sigma: Tensor) -> Tensor:
    """Return what a local Wiener filter for white noise of `sigma` keeps of a clean image."""
    kept, fine = 0, clean
    for blur, noise_fraction in ((0.8, 0.3), (1.8, 0.02), (4.0, 0.004)):
        coarse = apply_blur(clean, blur)
        power = apply_blur((fine - coarse).square(), 2 * blur).relu()
        kept, fine = kept + (fine - coarse) * power / (power + noise_fraction * sigma**2 + 1e-12), coarse
    return kept + fine


def perturb_examples(examples: Examples) -> Examples:
    """Add errors like the estimator's to the profile, and noise-free regions such as captions and margins."""
    like, spectrum = examples.sigma, examples.log_spectrum
    error = torch.where(examples.is_white, 0.15, draw_uniform(like, 0.2, 1.4))
    level_error = 0.1 * torch.randn_like(error) + 0.06 * draw_field(like, 20.0) * ~examples.is_white
    sigma = like * (error * level_error).exp()
    sigma = torch.where(draw_flag(like, 0.15), apply_blur(sigma.log(), 6.0).exp(), sigma)
    band_error = 0.1 * torch.randn_like(spectrum[:, :, :4]).repeat_interleave(3, 2) + 0.03 * torch.randn_like(
        spectrum
    )
    is_perturbed = (~examples.is_white | draw_flag(like, 0.2))[..., 0]
    spectrum = (spectrum + error[..., 0] * band_error * is_perturbed).clamp(min=MIN_LOG_SPECTRUM)
    spectrum = spectrum * get_active_channels(examples.inputs)[:, :, None]
    is_noise_free = draw_flag(like, 0.04) & (draw_field(like, 25.0) > 0.5)
    filler = torch.where(draw_flag(like, 0.5), examples.target, examples.target[:, :, :1, :1])
    noisy, target = (torch.where(is_noise_free, filler, image) for image in (examples.noisy, examples.target))
    # A strength above 1 overstates the noise. The descent must then stay stable, and smooth further.
    strength = torch.where(draw_flag(like, 0.09), (draw_uniform(like, 0.2, 1.5) ** 2 + 0.2).exp(), 1)
    target = torch.where(strength > 1, shrink_details(target, sigma * (strength**2 - 1).sqrt()), target)
    return examples._replace(noisy=noisy, target=target, sigma=sigma * strength, log_spectrum=spectrum)


def generate_batches(photographs: Photographs, options: argparse.Namespace) -> Iterator[Examples]:
    """Simulate examples a chunk at a time, and use each chunk in `options.flips` orientations."""
    is_estimator = options.model == "estimator"
    while True:
        chunk = draw_examples(
            photographs, is_estimator, options.batch_size * options.chunk_size, options.crop_size
        )
        chunk = chunk if is_estimator else perturb_examples(chunk)
        for axes in [(2, 3), (2,), (3,), (2,)][: options.flips]:
            order = torch.randperm(len(chunk.noisy), device=chunk.noisy.device)
            chunk = Examples(*(part[order].flip(axes) if part.ndim == 4 else part[order] for part in chunk))
            yield from map(Examples._make, zip(*(part.split(options.batch_size) for part in chunk)))


def replay_descriptions(
    model: estimator.Estimator, photographs: Photographs, options: argparse.Namespace
) -> Iterator[estimator.Descriptions]:
    """Draw batches from all examples so far, which are stored as the features of the frozen filters.

    Simulating and filtering an example costs ten times as much as an update of the layers above the filters.
    """
    stored: list[tuple[Tensor, ...]] = []
    while True:
        chunk = draw_examples(photographs, True, options.batch_size * options.chunk_size, options.crop_size)
        for batch in zip(*(part.split(8) for part in chunk)):
            stored += zip(*model.describe(Examples(*batch)))
        for _ in range(options.chunk_size * min(options.replays, 1 + len(stored) // 1000)):
            selection = [stored[index] for index in np.random.randint(len(stored), size=options.batch_size)]
            yield estimator.Descriptions(*map(torch.stack, zip(*selection)))


def make_update(model: nn.Module, optimizer: Optimizer, first: Batch) -> Callable[[Batch], Tensor]:
    """Return a function that trains on one batch and returns its loss."""

    def run_update(batch: Batch) -> Tensor:
        model.zero_grad()
        loss = model.compute_loss(batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    if not first[0].is_cuda:
        return run_update
    if isinstance(model, prior.Prior):
        model.compute_gradient = torch.compile(model.compute_gradient, dynamic=False)
    static, graph = type(first)(*(part.contiguous().clone() for part in first)), torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            run_update(static)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        loss = run_update(static)

    def replay_update(batch: Batch) -> Tensor:
        for target, source in zip(static, batch):
            target.copy_(source)
        graph.replay()
        return loss.clone()

    return replay_update


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("photo_directory", type=Path)
    parser.add_argument("checkpoint", type=Path, help="the .npz file to write; export.py converts it")
    parser.add_argument("--seconds", type=float, default=3600, help="wall time, including compilation")
    parser.add_argument("--rates", type=float, nargs=2, default=(1, 0), help="first and last rate factor")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--chunk-size", type=int, default=128, help="batches that are simulated at once")
    parser.add_argument("--flips", type=int, default=2, choices=range(1, 5), help="uses of each example")
    parser.add_argument("--crop-size", type=int, default=128, help="a multiple of 32, at most 256")
    parser.add_argument("--replays", type=int, help="freeze the estimator's filters; uses of each example")
    parser.add_argument("--resume", type=Path, help="a checkpoint with the initial weights")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def load_checkpoint(model: nn.Module, path: Path) -> None:
    model.load_state_dict({name: torch.from_numpy(array).float() for name, array in np.load(path).items()})


def main() -> None:
    options, launch_time = parse_options(), time.time()
    torch.manual_seed(options.seed)
    np.random.seed(options.seed)
    torch.set_flush_denormal(True)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = MODELS[options.model]().to(device)
    if options.resume:
        load_checkpoint(model, options.resume)
    photographs = Photographs(options.photo_directory, device)
    if options.replays:
        model.banks.requires_grad_(False)
        model.log_pooling.requires_grad_(False)
        batches = replay_descriptions(model, photographs, options)
    else:
        batches = generate_batches(photographs, options)
    optimizer = Optimizer(model)
    run_update = make_update(model, optimizer, next(batches))
    start_time = report_time = time.time()
    losses = []
    print(f"{options.model}: ready after {start_time - launch_time:.0f} s", flush=True)
    for update, batch in enumerate(batches, 1):
        progress = min((time.time() - start_time) / (launch_time + options.seconds - start_time), 1)
        optimizer.rate.fill_(np.interp(progress, (0, 1), options.rates) * min(update / WARMUP_UPDATES, 1))
        losses.append(run_update(batch))
        if update % 20 == 0:
            losses[-1].item()  # keeps the host's clock, which sets the rate, in step with the device
        if time.time() > report_time + REPORT_SECONDS or progress == 1:
            losses, report_time = losses[-1000:], time.time()
            recent = torch.stack(losses)
            print(
                f"{options.model}: update {update}, {time.time() - launch_time:.0f} s, "
                f"loss {recent.nanmean():.4f}, {recent.isnan().sum()} not finite",
                flush=True,
            )
            np.savez(
                options.checkpoint,
                **{name: array.cpu().numpy() for name, array in model.state_dict().items()},
            )
        if progress == 1:
            break


if __name__ == "__main__":
    main()
