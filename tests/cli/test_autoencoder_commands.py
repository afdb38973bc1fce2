"""The commands on autoencoders and on video files."""

import contextlib
import functools

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import conjugax as cx
from conjugax.cli.models.kinds import candidates
from conjugax.data.schema import Schema
from conjugax.errors import ConjugaxWarning, FileError
from tests.cli.running import run, succeed
from tests.models.autoencoders import LINEAR, linear_networks


def write_video(path, frames, codec="ffv1", pixels="gray"):
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, 30)
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:], pixels
        for frame in frames:
            file.mux(
                stream.encode(
                    av.VideoFrame.from_ndarray(frame, "gray16le" if frame.itemsize == 2 else "gray")
                )
            )
        file.mux(stream.encode())


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path):
    with contextlib.chdir(tmp_path):
        yield


def test_a_video_is_read_grey_whole_and_small():
    depths = np.random.default_rng(0).integers(0, 2**16, (5, 6, 8), np.uint16)
    write_video("depth.mkv", depths, pixels="gray16le")
    np.testing.assert_allclose(cx.io.read_sequences("depth.mkv")[0].values, depths / 65535, atol=1e-6)

    levels = np.arange(0, 256, 15, np.uint8)
    write_video("large.mp4", np.tile(levels[:, None, None], (1, 96, 128)), "mpeg4", "yuv420p")
    with pytest.warns(ConjugaxWarning, match="96 × 128 pixels to 48 × 64"):
        (video,) = cx.io.read_sequences("large.mp4")
    np.testing.assert_allclose(video.values.mean((1, 2)), levels / 255, atol=0.02)

    with open("large.mp4", "r+b") as file:  # noqa: PTH123
        file.truncate(300)
    with pytest.raises(FileError, match=r"large\.mp4: it is damaged"):
        cx.io.read_sequences("large.mp4")


def test_a_model_of_a_video_takes_arrays_too_and_draws_pictures():
    rng = np.random.default_rng(0)
    frames = (rng.uniform(0, 200, (64, 1, 1)) * np.eye(6, 4) + rng.uniform(0, 9, (64, 6, 4))).astype(np.uint8)
    write_video("clip.avi", frames.repeat(2, 1).repeat(2, 2))
    np.save("clip.npy", frames / 255)
    succeed("fit vae clip.avi --shape 6,4 --latent-dim 1 --hidden 4 --iterations 10 -o model.cjx")
    assert cx.load("model.cjx").schema.image == (6, 4)
    video, array = (succeed(f"encode model.cjx clip.{kind}").table["code_0"] for kind in ("avi", "npy"))
    np.testing.assert_allclose(video, array, atol=0.02)
    assert abs(np.corrcoef(video, frames[:, 0, 0])[0, 1]) > 0.99
    succeed("sample model.cjx --steps 3 -o new.gif")
    with Image.open("new.gif") as animation:
        assert animation.size == (80, 120)

    np.save("turned.npy", frames.mT[None])
    assert "pictures of the shape (6, 4)" in run("encode model.cjx turned.npy").err
    assert "a video holds only pictures" in run("encode model.cjx clip.avi --columns 1").err
    assert "a height and a width" in run("fit vae clip.avi --shape 6 -o other.cjx").err


def test_an_svae_filters_and_fills_gaps_in_several_ways():
    model, unit = cx.SVAE(cx.LDS(2), encoder=LINEAR, decoder=LINEAR), np.eye(2)
    walk = {"start_covariance": unit, "dynamics_weights": unit, "dynamics_covariance": unit}
    cx.Fitted(model, walk | linear_networks(model, 1.0), Schema.unscaled(2)).save("model.cjx")
    pd.DataFrame({"a": [4, np.nan, 1], "b": [0, 2, 1]}).to_csv("gap.csv", index=False)
    first = succeed("states model.cjx gap.csv --filtered").table.iloc[0]
    np.testing.assert_allclose(first[["latent_0", "latent_sd_0"]], [2, 0.5**0.5], atol=1e-4)
    ways = succeed("impute model.cjx gap.csv --draws 3").table
    assert ways["sequence"].unique().tolist() == ["gap_1", "gap_2", "gap_3"]
    assert ways.groupby("frame")["a"].nunique().tolist() == [1, 3, 1]


def test_the_flags_reach_the_models():
    def model(kind, **settings):
        (only,) = candidates(kind, {"latent_dim": [3], **settings}).values()
        return only

    conv = functools.partial(cx.SVAE, encoder=cx.nets.ConvNet(hidden=7), decoder=cx.nets.ConvNet(hidden=7))
    assert model("svae-slds", states=[4], network="conv", hidden=(7,)) == conv(cx.SLDS(4, 3))
    assert model("svae-hsmm", states=[4], inference="recurrent") == cx.SVAE(
        cx.HSMM(4), 3, inference="recurrent"
    )
    assert model("svae-lds", observations="count") == cx.SVAE(cx.LDS(3), observations="count")
    assert model("flds", inference="tridiagonal") == cx.FLDS(3, inference="tridiagonal")
    assert model("dmm", observations="binary") == cx.DeepMarkov(3, observations="binary")
