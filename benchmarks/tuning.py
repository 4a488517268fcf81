"""Compares the default plan with what `onekernel tune` finds. No stored winner is used or replaced."""

import argparse
import collections

import decode
from rows import Row, report, run_afresh

OPTIONS = ["--random-weights", "--max-model-len", "4096", "--max-num-seqs", "16"]


def search(preset: str, device: str, seconds: float) -> Row:
    [found] = run_afresh("tune", preset, *OPTIONS, "--device", device, "--budget", str(seconds))
    verdicts = collections.Counter(attempt["verdict"] for attempt in found["attempts"])
    return {
        "device": found["device_name"],
        "Seconds": found["seconds"],
        "Timed": verdicts["kept"] + verdicts["no_faster"] + verdicts["slower_elsewhere"],
        "Pruned": verdicts["pruned"],
        "Untried": verdicts["untried"],
        "Faults": verdicts["failed"],
        "Default, µs": found["default_us"],
        "Tuned, µs": found["tuned_us"],
        "Winner": found["choices"] or "The default plan",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--budget", type=float, default=45, metavar="SECONDS", help="for each search")
    arguments = decode.parse_with_presets(parser, ["Qwen3-0.6B", "Qwen3-8B"])
    searches = ((name, search(name, arguments.device, arguments.budget)) for name in arguments.presets)
    report(searches, arguments.output)


if __name__ == "__main__":
    main()
