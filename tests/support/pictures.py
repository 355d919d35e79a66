"""Small folders of images and tables of texts that a model can learn."""

import numpy as np
import pandas as pd
from PIL import Image

COLOURS = {"blue": (40, 60, 200), "green": (40, 200, 60), "red": (200, 60, 40)}


def write_classes(folder, count=14, seed=0):
    random = np.random.default_rng(seed)
    for name, colour in COLOURS.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = random.normal(colour, 25, (*random.integers(20, 40, 2), 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{number}{'.JPG' if number % 2 else '.png'}")
    return folder


def reviews(count=120):
    random, good, bad = np.random.default_rng(0), ["great", "lovely", "superb"], ["awful", "broken", "dreadful"]
    liked = random.random(count) < 0.4
    texts = [
        f'Order {i}, "the {random.choice(["café", "lamp"])}",\nis {random.choice(good if y else bad)}'
        for i, y in enumerate(liked)
    ]
    return pd.DataFrame({"review": texts, "liked": liked.astype(int)})
