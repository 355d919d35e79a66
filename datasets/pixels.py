"""Image arrays: their layout, and the statistics of their channels."""

from pathlib import Path

import numpy as np

from msvr.datasets.spec import DataError, check_limit


def channels_first(x: np.ndarray, path: Path, channels: str | None) -> np.ndarray:
    """A user's images as (rows, channels, height, width), in uint8 or float32."""
    check_limit("cells", x.size, str(path), "save fewer or smaller images")
    if x.ndim == 3:
        x = x[:, None]
    else:
        if channels is None:
            if (x.shape[1] <= 4) == (x.shape[3] <= 4):
                raise DataError(f"{path}: the channel axis of {x.shape} is unclear; set data.channels to first or last")
            channels = "first" if x.shape[1] <= 4 else "last"
        x = x if channels == "first" else x.transpose(0, 3, 1, 2)
    low, high = float(x.min()), float(x.max())
    if not -3e38 < low <= high < 3e38:
        raise DataError(f"{path}: the images hold NaN or infinite values; replace them")
    return x.astype(np.uint8 if x.dtype.kind != "f" and low >= 0 and high <= 255 else np.float32, copy=False)


def channel_statistics(x: np.ndarray) -> tuple[list[float], list[float]]:
    """The mean and standard deviation of each channel, without a float copy of all images."""
    step = max(1, (1 << 20) // x[0].size)
    mean = x.mean(axis=(0, 2, 3), dtype=np.float64)
    squares = np.zeros_like(mean)
    for start in range(0, len(x), step):
        centred = x[start : start + step] - mean[:, None, None]
        squares += np.einsum("nchw,nchw->c", centred, centred)
    std = np.sqrt(squares / x[:, 0].size)
    return mean.tolist(), np.where(std > 0, std, 1).tolist()
