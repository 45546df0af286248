"""A GIF of a trained pixel agent playing one episode.

python -m analysis.video RUN --output play.gif --saliency
"""

from pathlib import Path

import numpy as np
from PIL import Image

from analysis.agents import PixelAgent, load_pixel_agent
from analysis.files import stop
from analysis.output import cli
from analysis.runs.play import is_atari, open_games
from analysis.saliency import as_pictures, overlay, saliency_maps


def episode(agent: PixelAgent, steps: int, seed: int, **options: int) -> np.ndarray:
    rng, states = np.random.default_rng(seed), []
    with open_games(agent.task, 1, [seed, 2, 2], **options) as games:
        for _ in range(steps):
            states.append(games.observations[0].copy())
            if games.step(agent.act(rng, games.observations)).episodes:
                break
    return np.stack(states)


def main(
    run: Path,
    /,
    output: Path = Path("play.gif"),
    saliency: bool = False,
    stride: int = 4,
    steps: int = 500,
    task: cli.Task = None,
    level: int | None = None,
    seed: int = 0,
    cuda: cli.Cuda = True,
    script: cli.Script = None,
) -> None:
    """Write a GIF of what the agent sees.

    Args:
        run: a finished pixel run's folder
        output: the GIF to write
        saliency: show the saliency, overlaid on a second copy of the frame
        stride: pixels between the points where saliency is measured
        steps: agent steps after which the video ends, if the episode has not; up to 20,000
        level: a Procgen level to play; by default one that it trained on
        seed: seed of the episode
    """
    cli.check_limits(steps=steps, stride=stride, level=level, seed=seed)
    if output.suffix.lower() != ".gif":
        stop(f"--output must end in .gif, unlike {output}")
    agent = load_pixel_agent(run, task, cuda, script)
    if level is not None and is_atari(agent.task["env_id"]):
        stop(f"--level does not apply to {agent.task['env_id']}")
    options = {} if level is None else {"num_levels": 1, "start_level": level}
    states = episode(agent, steps, seed, **options)
    pictures = as_pictures(states)
    if saliency:
        shaded = overlay(states, saliency_maps(agent, states, stride))
        pictures = np.concatenate([pictures, shaded], 2)
    frames = (Image.fromarray(picture.repeat(4, 0).repeat(4, 1)) for picture in pictures)
    print(f"{output}: {len(pictures)} steps")
    film = {"save_all": True, "append_images": frames, "duration": 70, "loop": 0}
    cli.write_output(output, lambda file: next(frames).save(file, "GIF", **film))


if __name__ == "__main__":
    cli.run_command(main)
