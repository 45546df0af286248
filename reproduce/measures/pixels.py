"""Measurements of pixel agents. Those that compare two agents show both the same states."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from algos.methods.clustering import likeliest_actions
from algos.ppo_cssc import rollout_behaviours
from algos.rainbow_cssc import all_levels
from algos.rainbow_expert import ExpertNetwork, epsilon_greedy
from analysis import saliency
from analysis.agents import (
    PendulumAgent,
    PixelAgent,
    channels_last,
    features_and_actions,
    load_pixel_agent,
    untrained_twin,
)
from analysis.embeddings import embed
from analysis.features import feature_summary
from analysis.files import read_config, read_weights, warn
from analysis.networks.modules import device_of
from analysis.robustness import procgen_returns
from analysis.runs.play import task_returns
from analysis.separability import (
    accuracy_on_all_features,
    clustering_share,
    separability,
    whitened_share,
)
from analysis.states import distinct_states, draw_distinct, load_states, play, play_states
from analysis.triplets import held_out_share, ranked_share
from reproduce.model.jobs import Measurement, Run


def project(agent: PixelAgent | PendulumAgent, states: np.ndarray) -> pd.DataFrame:
    features, actions = features_and_actions(agent, states)
    points = np.hstack([embed(features, actions, "tsne"), embed(features, actions, "pls")])
    table = pd.DataFrame(points, columns=["tsne_x", "tsne_y", "pls_x", "pls_y"])
    return table.assign(action=actions)


def pair(expert: Path, student: Path, cuda: bool) -> dict[str, PixelAgent]:
    """Both on the expert's task."""
    teacher = load_pixel_agent(expert, cuda=cuda)
    return {"expert": teacher, "student": load_pixel_agent(student, teacher.task["name"], cuda)}


def three_networks(expert: Path, student: Path, cuda: bool) -> dict[str, PixelAgent]:
    """The untrained network is a baseline: what the architecture alone gives."""
    agents = pair(expert, student, cuda)
    task = agents["expert"].task
    with torch.random.fork_rng(devices=[]):
        name = [read_config(expert)["settings"]["seed"], *task["name"].encode(), 5]
        torch.default_generator.manual_seed(int(np.random.default_rng(name).integers(2**63)))
        untrained = ExpertNetwork(**read_weights(expert).about["network"])
    channels_last(untrained, device_of(agents["expert"]))
    return agents | {"untrained": PixelAgent(untrained, task).eval().requires_grad_(False)}


def with_agreement(table: pd.DataFrame, agents: Mapping[str, Any], expert: Path) -> pd.DataFrame:
    """Adds the share (%) of the expert's saved states on which each network acts as it does."""
    observations, networks = load_states(expert).observations, table["network"]
    actions = {name: features_and_actions(agents[name], observations)[1] for name in networks}
    shares = [100 * np.mean(actions[name] == actions["expert"]) for name in networks]
    return table.assign(agreement=shares)


def count_salient(agent: PixelAgent, observations: np.ndarray, stride: int) -> pd.DataFrame:
    maps = saliency.saliency_maps(agent, observations, stride)
    counts, sums = saliency.salient_pixel_count(maps).numpy(), saliency.scaled_sum(maps).numpy()
    row = {"pixels": counts.mean(), "pixels_sd": counts.std(), "maps": len(counts)}
    return pd.DataFrame([row | {"scaled_sum": sums.mean()}])


def salient_pixels(
    expert: Path, student: Path, cuda: bool, states: int, stride: int
) -> pd.DataFrame:
    observations = load_states(expert, states).observations
    agents = three_networks(expert, student, cuda)
    table = pd.concat(
        count_salient(agent, observations, stride).assign(network=name)
        for name, agent in agents.items()
    )
    return with_agreement(table, agents, expert)


def beside_baselines(
    agents: Mapping[str, Any], states: np.ndarray, raw: np.ndarray
) -> pd.DataFrame:
    """A row for the expert's actions and one for the student's: how well they are told from their
    own network's features, from the other's, from an untrained one's and from the `raw` input.
    """
    seen = {name: features_and_actions(agent, states) for name, agent in agents.items()}
    rows = []
    for network, other in (("expert", "student"), ("student", "expert")):
        features, actions = seen[network]
        sources = {"other": seen[other][0], "untrained": seen["untrained"][0], "input": raw}
        row = separability(features, actions)._asdict() | {"states": len(states)}
        row |= {f"from_{name}": accuracy_on_all_features(x, actions) for name, x in sources.items()}
        rows.append(row | {"network": network})
    return pd.DataFrame(rows)


def pixel_separability(expert: Path, student: Path, cuda: bool, states: int) -> pd.DataFrame:
    observations = load_states(expert, states).observations
    pixels = observations.reshape(len(observations), -1) / 255
    agents = three_networks(expert, student, cuda)
    return with_agreement(beside_baselines(agents, observations, pixels), agents, expert)


def pixel_embedding(expert: Path, student: Path, cuda: bool, states: int) -> pd.DataFrame:
    observations, agents = load_states(expert, states).observations, pair(expert, student, cuda)
    return pd.concat(project(agents[name], observations).assign(network=name) for name in agents)


def saliency_overlay(
    expert: Path, student: Path, cuda: bool, states: int, stride: int
) -> pd.DataFrame:
    """A row for each line of pixels, as hexadecimal RGB: the frame, and the frame under its map."""
    observations, rows = load_states(expert, states).observations, []
    frames = saliency.as_pictures(observations)
    for name, agent in pair(expert, student, cuda).items():
        maps = saliency.saliency_maps(agent, observations, stride)
        for state, overlay in enumerate(saliency.overlay(observations, maps)):
            for lines in zip(frames[state], overlay, strict=True):
                rows.append([state, *(f"#{line.tobytes().hex()}" for line in lines), name])
    return pd.DataFrame(rows, columns=["state", "frame", "overlay", "network"])


def level_returns(
    run: Path,
    cuda: bool,
    levels: list[int],
    episodes: int = 1,
    epsilon: float | None = None,
    draws: int | None = None,
) -> pd.DataFrame:
    """A row for each episode, played as in evaluation or else ε-greedily.

    With `draws`, it plays that many episodes in all, on random ones of the consecutive `levels`.
    """
    agent, rng = load_pixel_agent(run, cuda=cuda), np.random.default_rng(0)
    policy = partial(agent.act, rng)
    if epsilon is not None:
        device, actions = device_of(agent), agent.task["actions"]
        policy = partial(epsilon_greedy, agent, device, actions, epsilon, rng=rng)
    if draws:
        among = {"start_level": levels[0], "num_levels": len(levels)}
        drawn = task_returns(policy, agent.task, draws, [0, 4, 4], **among)
        return pd.DataFrame({"return": drawn})
    returns = procgen_returns(policy, agent.task["env_id"], levels, episodes)
    return pd.DataFrame({"level": np.repeat(levels, episodes), "return": returns.ravel()})


def principal_components(baseline: Path, cssc: Path, cuda: bool, states: int) -> pd.DataFrame:
    """On states of the baseline's replay, each with the agent's own greedy action."""
    observations, tables = load_states(baseline, states).observations, []
    for name, run in (("base", baseline), ("bigram", cssc)):
        features, actions = features_and_actions(load_pixel_agent(run, cuda=cuda), observations)
        x, y = embed(features, actions, "pca").T
        tables.append(pd.DataFrame({"method": name, "pca_x": x, "pca_y": y, "action": actions}))
    return pd.concat(tables)


def feature_criteria(
    baseline: Path, cssc: Path, cuda: bool, states: int, maps: int, stride: int
) -> pd.DataFrame:
    """Separability and saliency, on states that the baseline plays through."""
    agents = {
        "base": load_pixel_agent(baseline, cuda=cuda),
        "bigram": load_pixel_agent(cssc, cuda=cuda),
    }
    observations, tables = play_states(agents["base"], states).observations, []
    for name, agent in agents.items():
        scores = separability(*features_and_actions(agent, observations))._asdict()
        row = pd.DataFrame([scores | {"states": len(observations)}])
        row = row.join(count_salient(agent, observations[:maps], stride))
        tables.append(row.assign(method=name))
    return pd.concat(tables)


def pixel_clustering(
    run: Path,
    cuda: bool,
    episodes: int,
    states: int,
    first_unseen: int,
    unseen: int,
    same_actions: list[int],
) -> pd.DataFrame:
    """An agent's return, and its clustering share on its own play: on its levels, and on others."""
    agent, rows = load_pixel_agent(run, cuda=cuda), []
    policy = partial(agent.act, np.random.default_rng(0))
    seed = read_config(run)["settings"]["seed"]
    others = {"start_level": first_unseen, "num_levels": unseen}
    for split, levels in {"train": {}, "test": others}.items():
        task = agent.task | {"options": agent.task["options"] | levels}
        observations = distinct_states(policy, task, states).observations
        features, _ = features_and_actions(agent, observations)
        actions = likeliest_actions(agent(observations), tuple(same_actions)).cpu().numpy()
        shares = clustering_share(features, actions), whitened_share(features, actions)
        # Each seed draws unseen levels of its own, which its arms share.
        score = task_returns(policy, task, episodes, [seed, 5, 5]).mean()
        rows.append([split, *shares, np.bincount(actions).max() / len(actions), score])
    return pd.DataFrame(rows, columns=["split", "share", "whitened", "commonest", "return"])


def feature_statistics(
    run: Path, cuda: bool, states: int, script: Path | None = None
) -> pd.DataFrame:
    """On its own play on all levels, beside an untrained network. Empty if it can't be rebuilt."""
    table = pd.DataFrame(columns=["network", "statistic", "value"])
    try:
        agent = load_pixel_agent(run, cuda=cuda, script=script)
        policy = partial(agent.act, np.random.default_rng(0))
        observations = distinct_states(policy, all_levels(agent.task), states).observations
        trained, actions = features_and_actions(agent, observations)
        untrained, _ = features_and_actions(untrained_twin(agent, run, script), observations)
    except Exception as error:  # An edited network may fail in any way, and still has its scores.
        warn(str(error))
        return table
    for network, features in {"trained": trained, "untrained": untrained}.items():
        for statistic, value in feature_summary(features, actions).items():
            table.loc[len(table)] = [network, statistic, value]
    return table


def features_of(run: Run) -> Measurement:
    return Measurement(feature_statistics, (run,), {"states": 2_048}, takes_script=True)


def ranked_triplets(run: Path, cuda: bool, steps: int) -> pd.DataFrame:
    share = held_out_share(load_pixel_agent(run, cuda=cuda), steps, ngram=2)
    return pd.DataFrame([{"share": share}])


def unseen_features(run: Path, cuda: bool, steps: int, states: int) -> pd.DataFrame:
    """On distinct states of its own play on all levels: triplets, and separability on `states`."""
    agent = load_pixel_agent(run, cuda=cuda)
    policy = partial(agent.act, np.random.default_rng(0))
    observations, played, ended = play(policy, agent.task, steps, num_levels=0)
    observations = observations.reshape(-1, *observations.shape[2:])
    chosen = draw_distinct(observations, steps)
    features, actions = features_and_actions(agent, observations[chosen])
    row = separability(features[:states], actions[:states])._asdict()
    for name, ngram in (("unigrams", 1), ("bigrams", 2)):
        behaviours = rollout_behaviours(played, ended, ngram).ravel()[chosen]
        row[f"ranked_{name}"] = 100 * ranked_share(features, behaviours)
    return pd.DataFrame([row])
