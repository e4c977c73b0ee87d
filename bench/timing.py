"""Times several runtimes on one model, in alternation, after checking their outputs."""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from bench.accuracy import Comparison, relative_error
from bench.catalog import Arrays, Files, load_arrays
from bench.engines import Engine, Inference
from bench.process import BenchError

BLOCK_SECONDS = 0.12
PAUSE_SECONDS = 0.02


@dataclass
class Timings:
    errors: dict[str, float]
    milliseconds: dict[str, list[float]]  # one figure for each round


@dataclass
class Startup:
    milliseconds: float
    peak_megabytes: float


def pause() -> None:
    """Waits until no thread of this process spins. ONNX Runtime's do, long after their last job."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(PAUSE_SECONDS)
        if time.process_time() - used < PAUSE_SECONDS / 10:
            return
    raise BenchError("a runtime's threads stay busy between inferences")


def time_block(infer: Inference, inputs: Arrays) -> float:
    """The median latency of a short block of runs, in milliseconds."""
    pause()
    samples: list[float] = []
    while sum(samples) < BLOCK_SECONDS:
        start = time.perf_counter()
        infer(inputs)
        samples.append(time.perf_counter() - start)
    # The first run wakes the threads and fills the caches. That is lost in a run long enough to
    # be a block by itself.
    return 1e3 * statistics.median(samples[1:] or samples)


def take_turns(loaded: dict[str, Inference], inputs: Arrays, rounds: int) -> dict[str, list[float]]:
    milliseconds: dict[str, list[float]] = {name: [] for name in loaded}
    order = list(loaded)
    for _ in range(rounds):
        for name in order:
            milliseconds[name].append(time_block(loaded[name], inputs))
        order.append(order.pop(0))
    return milliseconds


def alternate(
    engines: dict[str, Engine],
    files: Files,
    bounds: dict[str, float],
    rounds: int,
    compare: Comparison = relative_error,
) -> Timings:
    inputs, expected = load_arrays(files.inputs), load_arrays(files.expected)
    loaded = {name: engine.load() for name, engine in engines.items()}
    errors = {}
    for name, infer in loaded.items():
        errors[name] = error = compare(infer(inputs), expected.values())
        if error > bounds[name]:
            raise BenchError(f"{name}: the outputs are off by {error:.1e}")
    return Timings(errors, take_turns(loaded, inputs, rounds))


def peak_megabytes() -> float:
    # Unlike getrusage, this does not start from the parent's peak.
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def start_up(engine: Engine, files: Files) -> Startup:
    """Loads the model and runs it once. Call it in a fresh process."""
    inputs = load_arrays(files.inputs)
    engine.module()
    start = time.perf_counter()
    engine.load()(inputs)
    return Startup(1e3 * (time.perf_counter() - start), peak_megabytes())
