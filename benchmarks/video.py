"""How well and how fast `conjugax extract` works. See docs/benchmarks/video.md.

python -m benchmarks.video DATA accuracy
python -m benchmarks.video DATA speed
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import av
import h5py
import numpy as np
from PIL import Image

from benchmarks.timing import peak_megabytes, print_header, print_machine, print_row
from conjugax import behavior, io, simulate
from conjugax.errors import ConjugaxWarning
from conjugax.io.video.frames import open_video, video_writer, write_depth

VIDEO = "video/openfield/m3v1mp4.mp4"


def score(name, video, places, headings, length, present=True):
    """Prints a row. `places` are complex, and `present` says which frames should have an animal."""
    with tempfile.TemporaryDirectory() as folder:
        crops = behavior.extract(video, Path(folder, "crops.h5"), preview=False)
    both = crops.present & present
    distances = np.abs(crops.centroid @ [1, 1j] - places)[both] / length
    turns = np.degrees(np.abs(np.angle(np.exp(1j * (crops.heading - headings)))))[both]
    print_row(
        name,
        f"{np.count_nonzero(crops.present != present)} of {len(places):,}",
        f"{np.median(distances):.2f}, {distances.max():.2f}",
        f"{np.mean(turns < 45):.1%}",
        f"{np.median(turns):.1f}°",
    )


def variants(count):
    """By name: the frames to take, what to do to the nth picture, and what that does to a place."""
    random, everything, turn = np.random.default_rng(0), np.arange(count), np.exp(-1j * np.radians(30))
    across, middle = np.linspace(-1, 1, 640, dtype=np.float32), 319.5 + 239.5j
    noise = random.normal(0, 25, (960, 640)).astype(np.float32)

    def rotated(picture, _):
        return np.asarray(Image.fromarray(np.pad(picture, ((160, 160), (80, 80)))).rotate(30, Image.BILINEAR))

    def smaller(picture, _):
        return np.asarray(Image.fromarray(picture).reduce(4))

    def lit(picture, n):
        return picture * (0.7 + 0.15 * np.sin(n / 200) + 0.15 * np.sin(n / 70) * across)

    return {
        "Light on dark": (everything, lambda picture, _: 255 - picture, None),
        "A quarter of the size": (everything, smaller, lambda z: (z - 1.5 - 1.5j) / 4),
        "Rotated by 30°": (everything, rotated, lambda z: (z - middle) * turn + 399.5 + 399.5j),
        "Noise of 25 greys": (everything, lambda picture, n: picture + noise[n * 37 % 480 :][:480], None),
        "Uneven light, drifting from 0.4 to 1": (everything, lit, None),
        "Still for 90% of the time": (np.r_[[100] * 900, 100:200], None, None),
        "Every sixth frame": (everything[::6], None, None),
        "The first 10 s": (everything[:300], None, None),
        "The first second": (everything[:30], None, None),
    }


def accuracy(data, folder):
    print_header(
        "Video",
        "Wrongly present or missing",
        "Centroid: median, worst",
        "Heading within 45°",
        "Its median error",
    )
    (pose,) = io.read_poses(data / "video/openfield/*.h5")
    snout, tail = (pose.positions[:, pose.keypoints.index(name)] @ [1, 1j] for name in ("snout", "tailbase"))
    video = open_video(data / VIDEO)
    for name, (numbers, alter, move) in ({"Open field": (None,) * 3} | variants(len(video))).items():
        path, front, back = video.path, snout, tail
        if numbers is not None:
            path, front, back = folder / "variant.mp4", snout[numbers], tail[numbers]
            with video_writer(path, video.fps / np.diff(numbers).max(), preset="ultrafast") as write:
                for n, picture in enumerate(video.frames(numbers)):
                    write(np.clip(alter(picture, n), 0, 255).astype(np.uint8) if alter else picture)
        front, back = (move(front), move(back)) if move else (front, back)
        score(name, path, (front + back) / 2, np.angle(front - back), np.median(np.abs(front - back)))
    for seed, noise in enumerate((1.5, 5)):
        truth = simulate.depth_recording(60, noise=noise, seed=seed)
        write_depth(folder / "depth.dat", truth.frames(), truth.fps)
        name, length = f"Rendered depth, noise of {noise} mm", 46
        score(name, folder / "depth.dat", truth.centroid @ [1, 1j], truth.heading, length, truth.present)


def speed(data, folder, seconds=40):
    raw, ffv1, hdf5, crops = (folder / name for name in ("depth.dat", "depth.avi", "depth.h5", "crops.h5"))
    write_depth(raw, simulate.depth_recording(seconds).frames(), 30)
    with av.open(str(ffv1), "w") as container, h5py.File(hdf5, "w") as file:
        stream = container.add_stream("ffv1", 30)  # with FFmpeg's defaults, which are the slowest to decode
        stream.width, stream.height, stream.pix_fmt = 512, 424, "gray16le"
        stack = file.create_dataset("frames", (30 * seconds, 424, 512), np.uint16)
        for number, frame in enumerate(open_video(raw).frames()):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray16le")))
            stack[number] = frame
        container.mux(stream.encode())

    print_machine()
    print_header("Video", "Length", "Times real time", "The same, by CPU time", "Added memory")
    videos = {"Raw depth": raw, "HDF5 depth": hdf5, "FFV1 depth": ffv1, "Open field, H.264": data / VIDEO}
    for name, path in videos.items():
        length, wall, cpu = len(open_video(path)) / 30, time.perf_counter(), time.process_time()
        memory = peak_megabytes(lambda path=path: behavior.extract(path, crops, overwrite=True).name)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print_row(name, f"{length:.0f} s", f"{length / wall:.1f}", f"{length / cpu:.1f}", f"{memory:.0f} MB")
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import conjugax.behavior"], check=True)
    print(f"\nThe command also takes {time.perf_counter() - start:.1f} s to start.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=["accuracy", "speed"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConjugaxWarning)
    with tempfile.TemporaryDirectory() as scratch:
        {"accuracy": accuracy, "speed": speed}[arguments.part](arguments.data, Path(scratch))
