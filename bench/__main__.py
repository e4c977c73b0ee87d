"""Kintune's benchmarks. Each exports the models that it lacks, and prints Markdown tables."""

import argparse
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench import agreement, catalog, devices, lookups, report, sizes, speed, strategies, transfer
from bench.catalog import Model
from bench.dynamic import measure as dynamic
from bench.dynamic import report as dynamic_report
from bench.dynamic.subjects import SUBJECTS
from bench.workspace import Workspace

ROOT = Path(__file__).resolve().parent.parent


def model_named(name: str) -> Model:
    if name not in catalog.BY_NAME:
        raise argparse.ArgumentTypeError(f"choose from {', '.join(catalog.BY_NAME)}")
    return catalog.BY_NAME[name]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("expected a number from 1 up")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/run", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, takes_models: bool = True) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        if takes_models:
            sub.add_argument("models", nargs="*", type=model_named, metavar="MODEL")
        sub.add_argument("--folder", type=Path, help="for models, builds and results")
        sub.add_argument("--build", type=Path, help="an existing build of Kintune")
        sub.add_argument("--env", help="an existing virtual environment")
        sub.add_argument("--resume", action="store_true", help="keep the rows measured before")
        sub.set_defaults(folder=ROOT / "build-bench", build=ROOT / "build")
        return sub

    command("export", "Only export the models")
    command("agreement", "Compare outputs with ONNX Runtime's")
    agreed = command("sizes", "The same for builds with ranges, at many sizes", takes_models=False)
    agreed.add_argument("--only", nargs="+", choices=sizes.SUBJECTS, help="default: all")
    agreed.add_argument("--quick", action="store_true", help="a few sizes of each")
    command("scaling", "Compile time against the number of nodes", takes_models=False)
    command("lookups", "Look-ups and donor choice among a million records")
    nodes = command("nodes", "Run ONNX's node suite through compiled code", takes_models=False)
    nodes.add_argument("--match", default="", metavar="REGEX", help="only cases with such names")
    nodes.add_argument("--seconds", type=float, help="start no case after this long")
    timed = command("speed", "Latency beside ONNX Runtime and OpenVINO")
    timed.add_argument("--threads", type=int, nargs="+", default=[1, 2], help="default: 1 2")
    timed.add_argument("--time", type=int, default=120, help="seconds of tuning; default: 120")
    timed.add_argument(
        "--short-time", type=int, default=20, help="the same for batch 8 and x86-64-v3; default: 20"
    )
    timed.add_argument("--rounds", type=int, help="rounds of timing; default: 7")
    timed.add_argument("--quick", action="store_true", help="untuned only, batch 1, 3 rounds")

    def tuning(name: str, summary: str, seconds: int) -> argparse.ArgumentParser:
        sub = command(name, summary)
        sub.add_argument("--threads", type=positive, help="default: 2")
        sub.add_argument("--time", type=positive, help=f"seconds of one run; default: {seconds}")
        sub.add_argument("--quick", action="store_true", help="small models, for a minute or two")
        return sub

    compared = tuning("strategies", "How soon each strategy gets as far as Ansor", 300)
    compared.add_argument("--seeds", type=positive, help="runs of each strategy; default: 3")
    compared.add_argument(
        "--only", choices=strategies.STRATEGIES[1:], help="set just this one against Ansor"
    )
    shared = tuning("transfer", "What a new model gains from the others' schedules", 180)
    shared.add_argument(
        "--patience", type=positive, help="cut Ansor off at so many times the transfer; default: 15"
    )
    many = command("devices", "Trials a second with two workers and with one")
    many.add_argument("--trials", type=positive, default=300, help="of one run; default: 300")
    many.add_argument("--rounds", type=positive, default=3, help="runs of each; default: 3")
    many.add_argument("--quick", action="store_true", help="ResNet-18, 100 trials, one round")
    ranged = command("dynamic", "One library for all lengths", takes_models=False)
    ranged.add_argument("--only", nargs="+", choices=SUBJECTS, help="default: all")
    ranged.add_argument("--batch", type=positive, help="default: 16")
    ranged.add_argument("--threads", type=positive, help="default: 2")
    ranged.add_argument("--time", type=positive, help="seconds to tune a model; default: 60")
    ranged.add_argument("--cutoff", type=positive, help="seconds of one Ansor run; default: 60")
    ranged.add_argument("--quick", action="store_true", help="two operators at two lengths")
    peers = command("gpu", "The CUDA target beside cuBLAS and cuDNN", takes_models=False)
    peers.add_argument("--time", type=positive, default=30, help="seconds a shape; default: 30")
    peers.add_argument("--match", default="", metavar="REGEX", help="only such groups and shapes")
    peers.add_argument("--quick", action="store_true", help="default schedules, 3 rounds")
    whole = command("gpu-models", "Tune through OpenCL, and compile for CUDA", takes_models=False)
    whole.add_argument("--time", type=positive, default=400, help="seconds a model; default: 400")
    whole.add_argument("--match", default="", metavar="REGEX", help="only models with such names")
    arguments = parser.parse_args()
    if arguments.command == "speed" and arguments.rounds is not None and arguments.rounds < 2:
        parser.error("--rounds must be at least 2")
    return arguments


def run_speed(workspace: Workspace, arguments: argparse.Namespace) -> bool:
    if arguments.quick:
        settings = speed.Settings(arguments.threads, arguments.rounds or 3, 0, 0)
        models = catalog.TIMED
    else:
        times = (arguments.time, arguments.short_time)
        settings = speed.Settings(arguments.threads, arguments.rounds or 7, *times)
        models = catalog.TIMED + catalog.BATCHED
    rows = speed.measure_all(workspace, settings, arguments.models or models)
    text = report.markdown(rows)
    workspace.result_path(f"{settings.benchmark}.md").write_text(text)
    print(text, end="")
    if charted := [row for row in rows if row["batch"] == 1 and "tuned" in row.get("builds", ())]:
        from bench import chart

        chart.draw(charted, workspace.result_path("speed.svg"))
    return not any("failure" in row for row in rows)


def run_strategies(workspace: Workspace, arguments: argparse.Namespace) -> bool:
    settings = strategies.QUICK if arguments.quick else strategies.FULL
    given = overrides(arguments, seeds=arguments.seeds)
    given |= {"rivals": (arguments.only,)} if arguments.only else {}
    return strategies.main(workspace, replace(settings, **given))


def run_transfer(workspace: Workspace, arguments: argparse.Namespace) -> bool:
    settings = transfer.QUICK if arguments.quick else transfer.FULL
    given = overrides(arguments, patience=arguments.patience)
    return transfer.main(workspace, replace(settings, **given))


def run_dynamic(workspace: Workspace, arguments: argparse.Namespace) -> bool:
    given = {key: getattr(arguments, key) for key in ("batch", "threads", "cutoff")}
    given |= {"seconds": arguments.time, "subjects": [SUBJECTS[n] for n in arguments.only or ()]}
    settings = dynamic.QUICK if arguments.quick else dynamic.FULL
    return dynamic_report.main(
        workspace, replace(settings, **{k: v for k, v in given.items() if v})
    )


def run_devices(workspace: Workspace, arguments: argparse.Namespace) -> bool:
    if arguments.quick:
        return devices.main(workspace, arguments.models or [catalog.BY_NAME["resnet18"]], 100, 1)
    models = arguments.models or [catalog.BY_NAME["resnet50"]]
    return devices.main(workspace, models, arguments.trials, arguments.rounds)


def overrides(arguments: argparse.Namespace, **own: int | None) -> dict[str, Any]:
    """The settings of a tuning benchmark that the command line gives."""
    shared = {"models": arguments.models, "threads": arguments.threads, "seconds": arguments.time}
    return {key: value for key, value in (shared | own).items() if value}


def run(workspace: Workspace, arguments: argparse.Namespace) -> bool:
    # Large imports wait until they are needed: a child's peak memory starts from this process's.
    match arguments.command:
        case "speed":
            return run_speed(workspace, arguments)
        case "strategies":
            return run_strategies(workspace, arguments)
        case "transfer":
            return run_transfer(workspace, arguments)
        case "dynamic":
            return run_dynamic(workspace, arguments)
        case "devices":
            return run_devices(workspace, arguments)
        case "agreement":
            return agreement.main(workspace, arguments.models or catalog.ALL)
        case "sizes":
            return sizes.main(workspace, arguments.only or [], arguments.quick)
        case "lookups":
            return lookups.main(workspace, arguments.models or [catalog.BY_NAME["efficientnet_b0"]])
        case "gpu":
            from bench import gpu

            tuned = gpu.Settings(0, 3) if arguments.quick else gpu.Settings(arguments.time, 7)
            return gpu.main(workspace, tuned, arguments.match)
        case "gpu-models":
            from bench import gpu_models

            return gpu_models.main(workspace, arguments.match, arguments.time)
        case "scaling":
            from bench import scaling

            return scaling.main(workspace)
        case "nodes":
            from bench import node_suite

            path = workspace.result_path("nodes.jsonl")
            return node_suite.run(path, workspace.resume, arguments.match, arguments.seconds)
    for model in arguments.models or catalog.ALL:
        print(workspace.files(model).onnx)
    return True


def main() -> int:
    arguments = parse_arguments()
    build = arguments.build.resolve()
    os.environ["KINTUNE_LIBRARY"] = str(build / "libkintune.so")
    workspace = Workspace(arguments.folder.resolve(), build / "kintune", arguments.resume)
    return 0 if run(workspace, arguments) else 1


if __name__ == "__main__":
    sys.exit(main())
