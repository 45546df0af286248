"""The losses of algos/methods/ against plain references, and the pixel student on a real game."""

import colorsys
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import LinearRegression

from algos import distill_gym, ppo_cssc
from algos.distill_pendulum_madelon import LabelledBatch, StackedC51
from algos.methods import (
    clustering,
    drac,
    gym_lasso,
    pendulum_clustering,
    pendulum_cssc,
    pendulum_lasso,
    pendulum_weight_decay,
    pixel_student,
)
from analysis.agents import load_pixel_agent
from tests.support import episode_rows, resumed_at, same_weights, stop_in_iteration

EXPERTS = ("unread",)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_clustering_share_is_the_r_squared_of_the_features_on_the_actions():
    actions = torch.randint(3, (2, 50))  # A fourth action is never taken.
    features = torch.randn(2, 50, 6) + actions[..., None] * torch.arange(6) + 9
    shares = clustering.clustering_share(features, actions, 4)
    for share, y, labels in zip(shares, features, actions, strict=True):
        x, y = torch.eye(3)[labels].double().numpy(), y.double().numpy()
        errors = y - LinearRegression().fit(x, y).predict(x)
        assert share.item() == pytest.approx(1 - errors.var() / y.var(0).mean(), abs=1e-5)


def test_shrinking_the_features_does_not_raise_their_share():
    features, actions = torch.rand(40, 5, requires_grad=True), torch.arange(40) % 2
    share = clustering.clustering_share(features, actions, 2)
    assert clustering.clustering_share(features / 100, actions, 2).item() == pytest.approx(
        share.item(), rel=1e-4
    )
    share.backward()
    assert abs(torch.cosine_similarity(features.grad.ravel(), features.ravel(), 0)) < 1e-4


def test_dead_features_give_a_finite_loss_and_gradient():
    features = torch.zeros(8, 3, requires_grad=True)
    (share := clustering.clustering_share(features, torch.arange(8) % 2, 2)).backward()
    assert share == 0 and features.grad.isfinite().all()


def test_ppo_clusters_by_its_likeliest_action_and_not_by_the_one_that_it_played():
    features = torch.eye(2).repeat(4, 1)
    network = SimpleNamespace(actor=lambda features: features)
    batch = SimpleNamespace(actions=torch.arange(8) // 4)
    loss, metrics = clustering.auxiliary_loss(network, features, batch, clustering.Args())
    assert (loss, metrics["clustering_share"]) == (0, 1)


@pytest.mark.parametrize(("same", "likeliest"), [((), 0), ((3, 1), 3), ((1, 1), 0), ((2, 3), 0)])
def test_actions_that_count_as_one_add_their_probabilities(same, likeliest):
    logits = torch.tensor([[0.4, 0.3, 0.1, 0.2]]).log()
    assert clustering.likeliest_actions(logits, same).item() == likeliest


def pendulum_batch(actions):
    """Its expert is sure of the best atom for these actions, and of the worst for the others."""
    best = torch.eye(3)[actions].mT
    probs = torch.zeros(len(actions), 51, 3, actions.shape[1])
    probs[:, -1], probs[:, 0] = best, 1 - best
    return LabelledBatch(None, probs, None)


def test_pendulum_students_cluster_by_the_experts_action_unless_that_is_shuffled():
    actions = torch.randint(3, (2, 600))
    features = torch.stack([torch.eye(3)[actions[0]], torch.randn(600, 3)])
    inputs = StackedC51(2), features, pendulum_batch(actions)
    args = pendulum_clustering.Args(EXPERTS, clustering_coef=2)
    losses, _ = pendulum_clustering.auxiliary_loss(*inputs, args)
    assert losses.tolist() == pytest.approx([0, 2], abs=0.03)
    losses, _ = pendulum_clustering.auxiliary_loss(*inputs, replace(args, shuffle_actions=True))
    assert losses.tolist() == pytest.approx([2, 2], abs=0.03)


def test_the_pendulums_cssc_loss_has_its_hand_worked_value():
    actions = torch.tensor([[0, 0, 2, 2]])
    inputs = StackedC51(1), torch.eye(3)[actions], pendulum_batch(actions)
    loss, _ = pendulum_cssc.auxiliary_loss(*inputs, pendulum_cssc.Args(EXPERTS, cssc_coef=10))
    assert loss.item() == pytest.approx(3.13262)  # −10 ln σ(1 − 0).


def test_the_lasso_favours_few_inputs_only_along_its_own_axes():
    network, args = StackedC51(2), pendulum_lasso.Args(EXPERTS, lasso_coef=2)
    column = torch.tensor([[3.0], [4]])
    network.w1.data[0, :2, :1] = column
    network.w1.data[1, :2] = column * pendulum_lasso.ROTATION[:, 0]
    plain, _ = pendulum_lasso.auxiliary_loss(network, None, None, args)
    rotated, _ = pendulum_lasso.auxiliary_loss(
        network, None, None, replace(args, rotate_inputs=True)
    )
    assert [plain[0].item(), rotated[1].item()] == pytest.approx([10, 10], abs=1e-3)
    assert plain[1] > 30 and rotated[0] > 30
    plain.sum().backward()
    assert network.w1.grad.isfinite().all()


def test_the_gymnasium_lasso_sums_the_length_of_each_inputs_weights():
    network, args = distill_gym.MLPNetwork(3, 2), gym_lasso.Args(EXPERTS, lasso_coef=2)
    weights = network.body[0].weight.data.zero_()
    weights[:2, 0], weights[0, 2] = torch.tensor([3.0, 4]), 1
    assert gym_lasso.auxiliary_loss(network, None, None, args)[0].item() == 2 * (5 + 1)


def test_weight_decay_has_the_gradient_of_adams_and_spares_the_biases():
    network = StackedC51(2)
    for layer in network.parameters():
        layer.data.normal_()
    args = pendulum_weight_decay.Args(EXPERTS, weight_decay=0.1)
    pendulum_weight_decay.auxiliary_loss(network, None, None, args)[0].sum().backward()
    assert all(torch.allclose(x.grad, 0.1 * x) for x in (network.w1, network.w2, network.w3))
    assert network.b1.grad is None


def test_an_overlay_keeps_most_of_each_frame_and_differs_between_frames():
    overlaid = drac.random_overlay(torch.full((50, 3, 64, 64), 255, dtype=torch.uint8), 0.4)
    assert 0.6 * 255 <= overlaid.min() < 0.7 * 255 and overlaid.max() <= 255
    assert len(overlaid.mean((1, 2, 3)).unique()) == 50


def frames(count, side=64):
    return torch.randint(256, (count, 3, side, side), dtype=torch.uint8)


def test_a_crop_is_any_window_of_the_padded_frame():
    (frame,) = frames(1, 8)
    padded = F.pad(frame.float(), [2] * 4, "replicate")
    windows = torch.stack([padded[:, y : y + 8, x : x + 8] for y in range(5) for x in range(5)])
    crops = drac.random_crop(frame.expand(300, -1, -1, -1), padding=2)
    matches = (crops[:, None] == windows).flatten(2).all(2)
    assert matches.any(1).all() and matches.any(0).all()


def test_colours_convert_as_the_standard_librarys_do():
    colours = torch.cat(
        [torch.rand(200, 3), torch.cartesian_prod(*[torch.tensor([0, 0.5, 1])] * 3)]
    )
    hue, saturation, value = drac.rgb_to_hsv(colours[..., None, None])
    expected = torch.tensor([colorsys.rgb_to_hsv(*colour) for colour in colours.tolist()])
    torch.testing.assert_close(torch.cat([hue % 1, saturation, value], 1)[..., 0, 0], expected)
    turned = torch.tensor(
        [colorsys.hsv_to_rgb((h - 0.3) % 1, s, v) for h, s, v in expected.tolist()]
    )
    torch.testing.assert_close(drac.hsv_to_rgb(hue - 0.3, saturation, value)[..., 0, 0], turned)


def test_colour_jitter_covers_its_ranges():
    colour = 255 * torch.tensor(colorsys.hsv_to_rgb(0.5, 0.5, 0.5))
    jittered = drac.color_jitter(colour.reshape(1, 3, 1, 1).expand(3_000, -1, -1, -1))
    ranges = [x.item() for part in drac.rgb_to_hsv(jittered / 255) for x in (part % 1).aminmax()]
    assert ranges == pytest.approx([0.146, 0.854, 0.3, 0.7, 0.3, 0.7], abs=0.005)


def test_each_frame_gets_a_convolution_of_its_own_at_xaviers_scale():
    dots = torch.zeros(200, 3, 3, 3)
    dots[1:, 0, 1, 1] = 1  # A dot's picture is then the kernel itself.
    kernels = drac.random_conv(dots)
    assert not kernels[0].any()
    assert kernels[1:].std(0).mean().item() == pytest.approx((2 / (27 + 27)) ** 0.5, rel=0.05)


@pytest.mark.parametrize("augmentation", drac.AUGMENTATIONS)
def test_drac_moves_only_the_outputs_on_the_augmented_frames(augmentation):
    network = ppo_cssc.PPONetwork((3, 64, 64), 15, "pooled")
    batch = SimpleNamespace(observations=frames(4))
    features = network.features(batch.observations).detach().requires_grad_()
    args = drac.Args(augmentation=augmentation)
    loss, metrics = drac.auxiliary_loss(network, features, batch, args)
    loss.backward()
    assert min(metrics.values()) > 0
    assert features.grad is None and network.hidden.weight.grad.any()


def test_dracs_gradient_is_the_mean_of_one_from_sampled_actions(monkeypatch):
    monkeypatch.setitem(drac.AUGMENTATIONS, "crop", lambda seen: 255 - seen)
    network, seen = ppo_cssc.PPONetwork((3, 64, 64), 15, "pooled"), frames(4)
    torch.nn.init.normal_(network.actor.weight, std=0.1)
    batch = SimpleNamespace(observations=seen)
    loss, _ = drac.auxiliary_loss(network, network.features(seen), batch, drac.Args())
    real, real_values = (x.detach() for x in network.log_probs_and_values(seen))
    log_probs, values = network.log_probs_and_values(255 - seen)
    actions = real.exp().multinomial(100_000, replacement=True)
    sampled = 0.5 * (values - real_values).square().mean() - log_probs.gather(1, actions).mean()
    for layer in (network.actor, network.critic):
        ours, theirs = (
            torch.autograd.grad(x, layer.weight, retain_graph=True)[0]
            for x in (loss, 0.1 * sampled)
        )
        assert (ours - theirs).norm() < 0.02 * theirs.norm()


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """All but sure of action 3."""

    def build_network(*arguments):
        network = ppo_cssc.build_network(*arguments)
        network.actor.bias.data[3] = 8
        return network

    short = {"total_timesteps": 16, "num_envs": 1, "num_steps": 16, "final_episodes": 0}
    args = ppo_cssc.Args("starpilot", encoder="small", eval_frequency=0, cuda=False, **short)
    run_dir = tmp_path_factory.mktemp("teacher")
    return ppo_cssc.train(replace(args, run_dir=run_dir), build_network=build_network)


def student_args(teacher, **settings):
    short = {"total_timesteps": 64, "num_envs": 2, "num_steps": 16, "num_minibatches": 2}
    short |= {"env_id": "starpilot", "update_epochs": 3, "final_episodes": 0, "cuda": False}
    return pixel_student.Args(experts=(teacher,), **short | settings)


def test_a_pixel_student_resumes_takes_its_teachers_action_and_can_be_analysed(teacher, tmp_path):
    args = student_args(teacher, final_episodes=1, run_dir=tmp_path)
    script = SimpleNamespace(Run=ppo_cssc.Run, train=pixel_student.train)
    assert not stop_in_iteration(script, args, 1)
    assert resumed_at(pixel_student.train(args)) == [32]
    frames = torch.randint(256, (5, 3, 64, 64))
    assert load_pixel_agent(tmp_path, cuda=False)(frames).argmax(1).tolist() == [3] * 5
    assert [row["split"] for row in episode_rows(tmp_path)] == ["final_train", "final_test"]
    checksum = json.loads((teacher / "result.json").read_text())["sha256"]["model.safetensors"]
    assert json.loads((tmp_path / "config.json").read_text())["settings"]["experts"] == [checksum]


def test_a_pixel_students_overlay_changes_what_it_learns(teacher, tmp_path):
    plain, again, overlaid = (
        pixel_student.train(student_args(teacher, overlay=share, run_dir=tmp_path / str(index)))
        for index, share in enumerate([0, 0, 0.5])
    )
    assert same_weights(plain, again) and not same_weights(plain, overlaid)


def test_a_pixel_student_clusters_by_the_teachers_action_unless_that_is_shuffled():
    features = torch.eye(2)[torch.tensor([0, 0, 1, 1])]
    student = SimpleNamespace(features=lambda frames: features, actor=lambda features: features)
    args = student_args("unread", clustering_coef=2)
    for shuffled, expected in [(False, 0), (True, 2)]:
        own = replace(args, shuffle_actions=shuffled)
        loss, _ = pixel_student.student_losses(student, None, features.log_softmax(1), own)
        assert loss.item() == pytest.approx(expected)


def test_a_pixel_student_needs_one_ppo_teacher_of_its_own_game(teacher, experts, tmp_path):
    with pytest.raises(SystemExit, match="takes one run folder"):
        pixel_student.Args()
    with pytest.raises(SystemExit, match="plays StarpilotEasy-v0, but --env-id is BigfishEasy-v0"):
        pixel_student.train(student_args(teacher, env_id="bigfish", run_dir=tmp_path))
    with pytest.raises(SystemExit, match="not by ppo_cssc"):
        pixel_student.train(student_args(experts["bigfish"], run_dir=tmp_path))
    assert not list(tmp_path.iterdir())
