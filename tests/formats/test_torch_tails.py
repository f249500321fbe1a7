"""PyTorch's ranking, scattering, sampling and Fourier operators, against PyTorch."""

import pytest
from support.native import assert_close
from support.pytorch import Calling, exported_file, randn, torch

import snugnet
from snugnet import reference
from snugnet.errors import UnsupportedError

F = torch.nn.functional
TABLE, WINDOW = randn(8, 3, seed=1), torch.hann_window(12)


def assigned(x):
    y = x.clone()
    y[:, [2, 0]] = x[:, :2] * 2
    y[y > 1] = 0.5
    return y


def spectrogram(x):
    return torch.stft(x.flatten(1), 16, 5, 12, WINDOW, normalized=True, return_complex=True)


def grids(x):
    grid = x[:, :2].permute(0, 2, 3, 1)
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return [F.grid_sample(x, grid, m, p, corners) for m in modes for p in paddings for corners in (False, True)]


# Of a tensor [2,3,6,8]. Each capture is slow, so a case has many outputs.
CASES = {
    "ranking": lambda x: [*x.topk(3), *x.topk(2, 1, largest=False), *x.sort(2), x.argsort(descending=True)],
    "look-ups": lambda x: [
        F.embedding(x.argmax(-1), TABLE),
        F.one_hot(x.argmax(1), 3),
        x.gather(2, x[:, :2].argsort(2)),
        x[:, x.argmax(1)[0], [1]],
        x[[[0], [1]], :, x.argmax(2)[:, 0]],
        x.take_along_dim(x[:1].argsort(3), 3),
    ],
    "scatters": lambda x: [
        x.scatter(3, x.topk(2).indices, 0.0),
        x.scatter_add(1, x.argmax(1, keepdim=True), x),
        x.scatter_reduce(3, x.topk(2).indices, -x, "amin"),
        assigned(x),
    ],
    "sums and masks": lambda x: [
        x.cumsum(1),
        (x > 0).cumsum(-1),
        x.triu(1),
        x.tril(-2),
        torch.ones(4, 5).triu() + x.sum(),
    ],
    "einsum": lambda x: [
        torch.einsum("bhqd,bhkd->bhqk", x, x),
        torch.einsum("...ii->...i", x[..., :6]),
        torch.einsum("abcd,de,ab", x, TABLE, x[:, :, 0, 0]),
        torch.einsum("abcd,abcd->", x, x[:, :1]),
    ],
    "grids": grids,
    "affine grids": lambda x: [F.affine_grid(x[:, 0, :2, :3], (2, 3, 4, 5), corners) for corners in (False, True)],
    "resizing": lambda x: [
        F.interpolate(x, (9, 5), mode="bicubic"),
        F.interpolate(x, scale_factor=1.7, mode="bicubic", align_corners=True),
        F.interpolate(x, scale_factor=(0.4, 1.3), mode="bicubic", antialias=True),
        F.interpolate(x, (2, 3), mode="bilinear", antialias=True),
    ],
    "spectra": lambda x: [
        spectrogram(x).abs(),
        torch.view_as_real(spectrogram(x)),
        torch.fft.rfft(x, 10, 2, "ortho").imag,
        torch.fft.rfft(x).real,
    ],
}


@pytest.mark.parametrize("name", CASES)
def test_it_computes_what_pytorch_does(name):
    x = randn(2, 3, 6, 8)
    model = snugnet.load(exported_file(Calling(CASES[name]), x))
    assert_close(reference.evaluate(model.graph, [x.numpy()]), [each.numpy() for each in CASES[name](x)])


@pytest.mark.parametrize("function", [spectrogram, lambda x: (spectrogram(x) * 2).abs()])
def test_other_work_on_complex_numbers_is_refused(function):
    with pytest.raises(UnsupportedError, match="complex"):
        snugnet.load(exported_file(Calling(function), randn(2, 3, 6, 8)))
