import numpy as np
import pytest
import torch
from scipy import ndimage
from torch import nn

from analysis.saliency import overlay, saliency_maps, salient_pixel_count


def slow_saliency(network, state, newest):
    def policy(frames):
        return network(torch.tensor(frames[None]).float()).softmax(1).detach().numpy()

    blurred = ndimage.gaussian_filter(
        state.astype(float), (0, 5, 5), radius=(0, 2, 2), mode="mirror"
    )
    rows, columns = np.indices(state.shape[1:])
    scores = np.zeros(state.shape[1:])
    for y, x in np.ndindex(scores.shape):
        mask = (
            np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / 50)
            * (abs(rows - y) <= 17)
            * (abs(columns - x) <= 17)
        )
        changed = state.astype(float)
        changed[newest] = (state * (1 - mask) + blurred * mask)[newest]
        scores[y, x] = abs(policy(changed) - policy(state)).sum()
    return scores


def linear(*shape):
    torch.manual_seed(0)
    layer = nn.Linear(np.prod(shape), 3)
    layer.weight.data /= 50
    return nn.Sequential(nn.Flatten(), layer)


@pytest.mark.parametrize(("channels", "newest"), [(3, slice(None)), (4, slice(3, 4))])
def test_maps_match_one_pass_for_each_pixel(channels, newest):
    state, network = (
        np.random.default_rng(0).integers(256, size=(channels, 12, 44), dtype=np.uint8),
        linear(channels, 12, 44),
    )
    state[:, :, 14:] = 90
    fast = saliency_maps(network, state[None], batch_size=50)[0].numpy()
    assert fast == pytest.approx(slow_saliency(network, state, newest), abs=2e-6)
    assert fast.max() > 0.01 and not fast[:, 33:].any()


def test_a_stride_keeps_the_measured_pixels_in_place():
    state, network = np.random.default_rng(0).integers(256, size=(1, 3, 12, 12)), linear(3, 12, 12)
    torch.testing.assert_close(
        *(saliency_maps(network, state, stride)[:, 1::3, 1::3] for stride in (1, 3))
    )


def test_the_count_scales_each_map_and_a_flat_one_counts_nothing():
    maps = torch.tensor([[[10, 10.4], [10.6, 20]], [[3, 3], [3, 3]], [[0, 0], [0, 1e-9]]])
    assert salient_pixel_count(maps).tolist() == [2, 0, 1]


def test_an_overlay_is_yellow_only_where_salient():
    plain, salient = overlay(np.full((1, 4, 1, 2), 100, np.uint8), torch.tensor([[[0.0, 1]]]))[
        0, 0
    ].tolist()
    assert plain == [70, 70, 70] and salient[0] > salient[1] > 70 > salient[2]
